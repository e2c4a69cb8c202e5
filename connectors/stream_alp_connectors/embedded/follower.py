"""Follows the journal of a state directory."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from stream_alp.state import JournalState
from stream_alp_connectors.embedded.service_client import EmbeddedServiceClient
from stream_alp_connectors.worker.config import WorkerConfig
from stream_alp_connectors.worker.follower import JournalFollower


class EmbeddedFollower(JournalFollower):
    """Only reads the database, so no writer in any process can block it."""

    def __init__(
        self, state_directory: Path, config: WorkerConfig, lock: AbstractContextManager[object]
    ) -> None:
        self._service = EmbeddedServiceClient(state_directory, config)
        self._lock = lock
        self.replica = self._service.load_replica()

    def read_to_end(self) -> Iterator[object]:
        yield self.read_batch()

    def read_batch(self) -> bool:
        with self._lock:
            self._service.load_replica()
        return False

    def copy_for_reporting(self) -> JournalState | None:
        return self._service.copy_state()

    def save_snapshot_if_due(self, last: bool = False) -> None:
        with self._lock:
            self._service.snapshots.save_if_due(self.replica, last=last)

    def close(self) -> None:
        self._service.close()
