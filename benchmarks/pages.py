"""Puts a command's output on its page in docs/benchmarks, between two comments that name it."""

import shlex
import sys
from contextlib import contextmanager, redirect_stdout
from io import StringIO
from pathlib import Path

import click

PAGE_DIRECTORY = Path(__file__).parents[1] / "docs" / "benchmarks"

data_argument = click.argument(
    "data", type=click.Path(exists=True, file_okay=False, path_type=Path)
)
write_option = click.option(
    "--write", "section", metavar="SECTION", help="Also replace this section of the page."
)


class _Transcript(StringIO):
    """Keeps what it writes to `stream`."""

    def __init__(self, stream):
        super().__init__()
        self._stream = stream

    def write(self, text):
        print(text, end="", file=self._stream, flush=True)
        return super().write(text)


@contextmanager
def record_section(page, section, command=None):
    """Replace `section` of `page` by `command` and what the block prints. None writes nothing.

    By default, `command` is the one that is running.
    """
    with redirect_stdout(output := _Transcript(sys.stdout)):
        yield
    if section is None:
        return
    path, start, end = PAGE_DIRECTORY / page, f"<!-- {section} -->\n", f"\n<!-- /{section} -->"
    before, _, rest = path.read_text("utf-8").partition(start)
    if end in rest:
        text = f"`{command or _format_running_command()}`\n\n{output.getvalue()}"
        path.write_text(before + start + text + rest[rest.index(end) :], "utf-8")
    else:
        click.echo(f"{path.name} has no section {section!r}", err=True)


def _format_running_command():
    context = click.get_current_context()
    arguments = ["DATA" if Path(x) == context.params.get("data") else x for x in sys.argv[1:]]
    return f"{context.command_path} {shlex.join(arguments)}"


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*names):
    print_row(*names)
    print_row(*["---"] * len(names))


def format_accuracies(result):
    """Return the accuracy and the balanced accuracy, which are the first two items of `result`."""
    return f"{result[0]:.3f} / {result[1]:.3f}"
