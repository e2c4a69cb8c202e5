"""Runs a worker's threads, and restarts them after a transient error."""

import logging
from collections.abc import Callable

from stream_alp.errors import TransientError
from stream_alp_connectors.worker.context import WorkerContext

log = logging.getLogger(__name__)


def supervise_threads(context: WorkerContext, **loops: Callable[[], None]) -> None:
    """Run each of `loops` until `context.stop` is set: the first on this thread.

    A loop restarts after a TransientError. Any other error stops them all, and is raised.
    """

    def run_with_retries(name: str) -> None:
        try:
            while not context.stop.is_set():
                try:
                    loops[name]()
                except TransientError as error:
                    log.warning("%s: %s; retrying", name, error)
                    context.stop.wait(context.config.retry_interval_seconds)
        finally:
            context.stop.set()

    first_name, *other_names = loops
    with context.config.create_executor(len(other_names), "worker") as executor:
        futures = [executor.submit(run_with_retries, name) for name in other_names]
        run_with_retries(first_name)
        for future in futures:
            future.result()
