"""The `stream-alp` command."""

import atexit
import gc
import logging
import os
import signal
import sys
from functools import cache
from pkgutil import resolve_name
from typing import NoReturn

import click

from stream_alp.errors import StreamAlpError
from stream_alp_connectors.cli.compilation_progress import report_compilation
from stream_alp_connectors.cli.config import read_config_and_variables

_MODULES_BY_COMMAND = {
    "demo": "demo",
    "replay": "replay",
    "init": "admin",
    "preview": "preview",
    "run": "run",
    "serve": "serve",
    "explain": "explain",
    "send": "ingest",
    "teach": "ingest",
    "generate": "demo",
    "label": "label",
    "label-studio": "label_studio",
    "oracle": "teacher",
    "llm-teacher": "llm_teacher",
    "requests": "teacher",
    "answer": "teacher",
    "status": "status",
    "configure": "configure",
    "promote": "configure",
    "rename-class": "configure",
    "correct": "correct",
    "retract": "admin",
    "erase": "admin",
    "export": "export",
    "backup": "backup",
    "restore": "backup",
}


@cache
def create_command_group() -> click.Group:
    """Return the root command. Commands import heavy modules only when they run."""
    group = click.Group(
        "stream-alp",
        help="Online classifiers for many tasks that consult peer tasks before a teacher.",
        epilog="Example: stream-alp replay messages.csv --budget 0.05",
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    click.version_option(package_name="stream-alp")(group)
    for name, module in _MODULES_BY_COMMAND.items():
        group.add_command(
            resolve_name(f"{__name__}.commands.{module}:{name.replace('-', '_')}"), name
        )
    read_config_and_variables(group)
    return group


def main() -> NoReturn:
    """Run the command in `sys.argv`. An expected error is one line and a non-zero exit status."""
    logging.basicConfig(format="%(levelname)s %(message)s")
    logging.getLogger("stream_alp_connectors").setLevel(logging.INFO)
    report_compilation()
    # Batches create many short-lived objects and no cycles, and so does importing Numba.
    gc.set_threshold(200_000)
    # Freeing one large block raises glibc's mmap threshold, so batches reuse heap memory.
    bytes(30 * 2**20)
    # Skips the final garbage collection.
    atexit.register(gc.freeze)
    # The matrices are small, so more threads would only busy-wait.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        exit_status = create_command_group().main(prog_name="stream-alp", standalone_mode=False)
        sys.stdout.flush()
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message(), err=True)
        exit_status = error.exit_code
    except click.ClickException as error:
        exit_status = _report_error(_format_click_error(error), error.exit_code)
    except click.Abort:
        exit_status = 128 + signal.SIGINT
    except BrokenPipeError:
        # Python would flush the closed pipe again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        exit_status = 1
    except (StreamAlpError, OSError) as error:
        exit_status = _report_error(str(error), 1)
    sys.exit(exit_status)


def _format_click_error(error: click.ClickException) -> str:
    """Click does not say what a command expects when an argument is missing or extra."""
    message = error.format_message()
    is_vague = message.startswith(("Got unexpected extra", "Missing argument"))
    if is_vague and isinstance(error, click.UsageError) and error.ctx:
        return f"{message.rstrip('.')}. {error.ctx.command.epilog}"
    return message


def _report_error(message: str, exit_status: int) -> int:
    click.echo(f"Error: {' '.join(message.split())}", err=True)
    return exit_status
