"""Writes events, proposals and labels to the service, which may be unreachable."""

import logging
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from threading import Lock

from stream_alp.decoding.validation import ErrorsByIndex
from stream_alp.errors import StreamAlpError
from stream_alp.messages.proposals import EventCount, Proposal
from stream_alp.messages.records import LabelRecord
from stream_alp.state import JournalState
from stream_alp_connectors.client import ServiceClient
from stream_alp_connectors.http.scoring.config import ServeConfig
from stream_alp_connectors.worker.config import Clock
from stream_alp_connectors.worker.event_buffer import EventBuffer

log = logging.getLogger(__name__)


class ServiceWriter:
    """Shares `service` between threads. It only reads `state`, which needs no lock for that."""

    def __init__(
        self,
        service: ServiceClient,
        state: JournalState,
        event_buffer: EventBuffer,
        config: ServeConfig,
        clock: Clock,
    ) -> None:
        self._service = service
        self._state = state
        self._event_buffer = event_buffer
        self._config = config
        self._clock = clock
        self._service_lock = Lock()
        self._write_start_time: float | None = None
        self._error: str | None = None
        self._outbox_lock = Lock()
        # Each item is a monotonic time and the proposals that were made then.
        self._outbox: deque[tuple[float, list[Proposal]]] = deque()
        self._event_count = 0
        self._erasure_position = state.erasure_position

    def validate_storage(self) -> None:
        """Raise StreamAlpError if the service retains events, but has no topic for them."""
        if self._state.event_retention_seconds:
            with self._service_lock:
                self._service.store_blocks([])

    def get_problem(self) -> str | None:
        """Return why writes are failing or slow, or None."""
        if (start_time := self._write_start_time) is not None and not self._error:
            seconds = self._clock.monotonic() - start_time
            if seconds > self._config.slow_write_seconds:
                return f"a write has not been acknowledged for {seconds:.0f} s"
        return self._error

    def add_proposals(self, proposals: Sequence[Proposal]) -> None:
        """Queue `proposals` for the next `flush`. It never waits for the service."""
        with self._outbox_lock:
            self._event_count += sum(x.event_count for x in proposals if type(x) is EventCount)
            candidates = [proposal for proposal in proposals if type(proposal) is not EventCount]
            self._outbox.append((self._clock.monotonic(), list(candidates)))
            self._drop_obsolete_proposals()

    def flush(self, last: bool = False) -> None:
        """Write the buffered events and proposals. After a failure, only the events are retried."""
        with suppress(StreamAlpError, OSError), self._begin_write():
            self._service.send_proposals(self._take_proposals(), last)

    def send_labels(self, labels: Sequence[LabelRecord]) -> ErrorsByIndex:
        """See `ServiceClient.send_labels`. Raises StreamAlpError or OSError."""
        with self._begin_write():
            return self._service.send_labels(labels)

    @contextmanager
    def _begin_write(self) -> Iterator[None]:
        """Store the buffered events first, because a label may refer to one."""
        with self._service_lock:
            self._write_start_time = self._clock.monotonic()
            try:
                self._event_buffer.flush(self._service.store_blocks)
                yield
            except (StreamAlpError, OSError) as error:
                if self._error is None:
                    log.warning("%s; predictions continue, and writes are retried", error)
                self._error = str(error)
                raise
            finally:
                self._write_start_time = None
            if self._error is not None:
                log.info("writes succeed again")
            self._error = None

    def _take_proposals(self) -> list[Proposal]:
        with self._outbox_lock:
            self._drop_obsolete_proposals()
            proposals = [proposal for _, batch in self._outbox for proposal in batch]
            event_count, self._event_count = self._event_count, 0
            self._outbox.clear()
        return [EventCount(event_count), *proposals] if event_count else proposals

    def _drop_obsolete_proposals(self) -> None:
        if (erasure_position := self._state.erasure_position) != self._erasure_position:
            self._erasure_position = erasure_position
            self._outbox.clear()
        cutoff_time = self._clock.monotonic() - self._config.proposal_ttl_seconds
        while self._outbox and self._outbox[0][0] < cutoff_time:
            self._outbox.popleft()
