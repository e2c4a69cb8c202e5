"""Tells the user that kernels are being compiled, which makes the first run slow."""

import logging
import sys


class CompilationProgress(logging.Handler):
    """Counts the compiler's log records, and prints at most one line in `interval_seconds`."""

    def __init__(self, interval_seconds: float = 4.0) -> None:
        super().__init__()
        self._interval_seconds = interval_seconds
        self._kernel_count = 0
        self._last_record_time = self._last_report_time = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        # A kernel that is compiled long after the others is no reason for a message.
        if record.created - self._last_record_time > 2 * self._interval_seconds:
            self._last_report_time = record.created
        self._last_record_time = record.created
        self._kernel_count += 1
        if record.created - self._last_report_time >= self._interval_seconds:
            self._last_report_time = record.created
            # A progress bar replaces `sys.stderr`, to keep lines above itself.
            message = f"INFO Compiling kernels, on the first run only: {self._kernel_count} so far."
            print(message, file=sys.stderr, flush=True)


def report_compilation() -> None:
    """Print the progress of any compilation in this process to standard error."""
    logger = logging.getLogger("stream_alp.compilation")
    logger.setLevel(logging.DEBUG)
    logger.propagate = False
    logger.handlers = [CompilationProgress()]
