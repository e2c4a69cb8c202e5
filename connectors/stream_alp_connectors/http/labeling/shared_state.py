"""One service client and its label index, shared by the console's threads."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from stream_alp.analytics.label_index import LabelIndex
from stream_alp.errors import TransientError
from stream_alp.settings import Settings
from stream_alp.state import JournalState
from stream_alp_connectors.client import ServiceClient
from stream_alp_connectors.closeable import Closeable
from stream_alp_connectors.http.auth import HttpError
from stream_alp_connectors.http.labeling.background import BackgroundJob
from stream_alp_connectors.http.labeling.config import ConsoleConfig


class SharedState(Closeable):
    """Use `client` only inside `read`.

    Labelers do not need the index, so it is built in the background, from a copy of the state.
    """

    def __init__(self, client: ServiceClient, config: ConsoleConfig) -> None:
        self.client = client
        self.config = config
        self._lock = threading.Lock()
        self._state = client.read_state()
        self.service_name = self._state.original_service
        self._index: LabelIndex | None = None
        self._index_job = BackgroundJob("index", self._build_index)
        self._index_job.start()

    @property
    def settings(self) -> Settings:
        """The settings as last read, which are available during an outage too."""
        return self._state.settings

    @contextmanager
    def read(self) -> Iterator[JournalState]:
        """Hold the lock, and yield the state at the journal's end. Raises StreamAlpError."""
        if not self._lock.acquire(timeout=self.config.lock_timeout_seconds):
            raise TransientError("the service's storage is busy or unreachable")
        try:
            yield self.refresh()
        finally:
            self._lock.release()

    @contextmanager
    def read_index(self) -> Iterator[tuple[JournalState, LabelIndex]]:
        """As `read`, with the index. Raises HttpError 503 if it is not built in time."""
        while True:
            with self.read() as state:
                if self._index is not None:
                    yield state, self._index
                    return
            self._index_job.start()
            is_finished = self._index_job.wait(self.config.index_timeout_seconds)
            if not is_finished or self._index_job.stop.is_set():
                raise HttpError(503, "the labels are being indexed", "indexing")

    def refresh(self) -> JournalState:
        """Read the journal again, inside `read`."""
        self._state = self.client.read_state()
        if self._index is not None and self._index.needs_rebuild(self._state):
            self._index = None
        if self._index is not None:
            self._index.update(self._state)
        return self._state

    def wait_until(self, predicate: Callable[[JournalState], bool], timeout_seconds: float) -> bool:
        """Return whether `predicate` held in time. The lock is released between polls."""
        clock = self.config.clock
        deadline = clock.monotonic() + timeout_seconds
        while True:
            with self.read() as state:
                if predicate(state):
                    return True
            if clock.monotonic() >= deadline:
                return False
            clock.sleep(self.config.poll_interval_seconds)

    def close(self) -> None:
        self._index_job.close()

    def _build_index(self) -> None:
        with self.read() as state:
            if self._index is not None:
                return
            state = state.copy_for_reporting()
        index = LabelIndex(state, self._index_job.stop.is_set)
        with self._lock:
            self._index = None if self._index_job.stop.is_set() else index
