"""Progress bars, tables, signal handling and other utilities that the commands share."""

import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

import click

from stream_alp.errors import MissingExtraError

if TYPE_CHECKING:
    from stream_alp.accuracy import Estimate, ShadowComparison

# Redirected output is never wrapped.
_REDIRECTED_WIDTH = 1_000_000


@contextmanager
def show_progress(description: str) -> Iterator[Callable[[int, int | None], None]]:
    """Yield a callback for the completed and total amounts. It draws only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda completed, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task_id = progress.add_task(description, total=None)
        yield lambda completed, total: progress.update(task_id, completed=completed, total=total)


def print_table(
    rows: Iterable[Sequence[object]], header: Sequence[str] = (), *, to_stderr: bool = False
) -> None:
    """Print `rows` in aligned columns. Cells are literal text, with control characters escaped."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(*header, box=None, pad_edge=False, show_header=bool(header))
    for row in rows:
        table.add_row(*(Text(escape_control_characters(cell), overflow="fold") for cell in row))
    is_terminal = (sys.stderr if to_stderr else sys.stdout).isatty()
    console = Console(stderr=to_stderr, width=None if is_terminal else _REDIRECTED_WIDTH)
    with console.capture() as capture:
        console.print(table)
    click.echo("\n".join(map(str.rstrip, capture.get().splitlines())), err=to_stderr)


def install_stop_handler() -> threading.Event:
    """Return an event that the first SIGINT or SIGTERM sets. A second one kills the process."""
    stop = threading.Event()

    def handle_signal(signal_number: int, _: object) -> None:
        signal.signal(signal_number, signal.SIG_DFL)
        stop.set()

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, handle_signal)
    return stop


def require_web_extra(*module_names: str) -> None:
    """Raise MissingExtraError unless all of `module_names` are installed."""
    if not all(map(find_spec, module_names)):
        raise MissingExtraError("this command", "web")


def escape_control_characters(value: object) -> str:
    """Return `value` as text that cannot inject terminal escape sequences."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))


def format_values(values: Sequence[object], max_count: int = 20) -> str:
    """Return up to `max_count` of `values`, safe to print on a terminal."""
    text = ", ".join(map(escape_control_characters, values[:max_count]))
    return text if len(values) <= max_count else f"{text} and {len(values) - max_count:,} more"


def format_estimate(estimate: "Estimate | None") -> str:
    """Return `estimate` with its interval, or say that it has too few labels."""
    if estimate is None:
        return "too few labels"
    return f"{estimate.value:.3f} (95% interval {estimate.low:.3f} to {estimate.high:.3f})"


def format_comparison(comparison: "ShadowComparison") -> str:
    """Return the shadow's verdict, with its difference from the serving models."""
    if comparison.difference is None:
        return f"undecided, with only {comparison.audits:,} answered audits"
    return (
        f"{comparison.verdict}; its {comparison.metric.replace('_', ' ')} differs by "
        f"{format_estimate(comparison.difference)} on {comparison.audits:,} audits"
    )
