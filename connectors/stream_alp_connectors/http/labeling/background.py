"""Runs slow work on its own thread, so that no request waits long for it."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

from stream_alp_connectors.closeable import Closeable


class BackgroundJob(Closeable):
    """Runs `function`, at most one call at a time. A long one must check `stop`. Thread-safe."""

    def __init__(self, name: str, function: Callable[[], None]) -> None:
        self.stop = threading.Event()
        self._function = function
        self._executor = ThreadPoolExecutor(1, name)
        self._lock = threading.Lock()
        self._future: Future[None] | None = None

    def start(self) -> None:
        """Start a call, unless one is running."""
        with self._lock:
            if (self._future is None or self._future.done()) and not self.stop.is_set():
                self._future = self._executor.submit(self._function)

    def wait(self, timeout_seconds: float) -> bool:
        """Return whether no call is running. Raises the error of a failed call, once."""
        if (future := self._future) is None:
            return True
        if wait([future], timeout_seconds).not_done:
            return False
        with self._lock:
            self._future = None if self._future is future else self._future
        future.result()
        return True

    def close(self) -> None:
        with self._lock:
            self.stop.set()
        self._executor.shutdown()
