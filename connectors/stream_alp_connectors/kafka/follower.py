"""Follows the journal topic, from a snapshot if there is one."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from threading import Lock

from stream_alp.errors import JournalError
from stream_alp.formats.snapshot import Snapshot
from stream_alp.runtime.replica import Replica
from stream_alp.state import JournalState
from stream_alp_connectors.kafka.adapters.base import Client
from stream_alp_connectors.kafka.adapters.factory import create_client
from stream_alp_connectors.kafka.config import KafkaConfig
from stream_alp_connectors.kafka.journal import JournalReader
from stream_alp_connectors.kafka.topics import find_topics
from stream_alp_connectors.worker.config import WorkerConfig
from stream_alp_connectors.worker.follower import JournalFollower
from stream_alp_connectors.worker.snapshot_store import SnapshotStore, create_replica

MAX_ENTRIES_PER_STEP = 1_000


class KafkaFollower(JournalFollower):
    """Reads `topic`, whose id is `topic_id`. Raises JournalError if it ends before the snapshot."""

    def __init__(
        self,
        client: Client,
        topic: str,
        topic_id: str,
        snapshots: SnapshotStore | None,
        config: WorkerConfig,
        lock: AbstractContextManager[object] | None = None,
    ) -> None:
        self._topic_id = topic_id
        self._snapshots = snapshots
        self._lock = lock or Lock()
        self.replica, offset = self._load_replica(config)
        if offset and offset > client.get_offset(topic, 0, "high_watermark"):
            raise JournalError(
                f"{topic} has lost its tail: it ends before this worker's snapshot does. "
                "Restore a backup, or delete the snapshot to accept the loss"
            )
        state = self.replica.state
        self.reader = JournalReader(client, topic, state, offset, config.clock, self._lock)

    def read_to_end(self) -> Iterator[object]:
        return self.reader.read_to_end()

    def read_batch(self) -> bool:
        return len(self.reader.read_batch(MAX_ENTRIES_PER_STEP).keys) == MAX_ENTRIES_PER_STEP

    def copy_for_reporting(self) -> JournalState:
        return self.reader.copy_for_reporting()

    def save_snapshot_if_due(self, last: bool = False) -> None:
        if self._snapshots is not None:
            resume_offset = f"{self._topic_id} {self.reader.resume_offset}"
            with self._lock:
                self._snapshots.save_if_due(self.replica, resume_offset, last=last)

    def close(self) -> None:
        self.reader.close()

    def _load_replica(self, config: WorkerConfig) -> tuple[Replica, int]:
        """Return a replica, and the journal offset at which its reader starts."""
        if self._snapshots is None:
            return create_replica(config), 0

        def matches_journal(snapshot: Snapshot) -> bool:
            return snapshot.resume_offset.partition(" ")[0] == self._topic_id

        replica, resume_offset = self._snapshots.load(matches_journal)
        return replica, int(resume_offset.partition(" ")[2] or 0)


@contextmanager
def open_follower(
    kafka_config: KafkaConfig,
    config: WorkerConfig,
    lock: AbstractContextManager[object],
    snapshot_directory: Path | None,
) -> Iterator[KafkaFollower]:
    """Yield a follower that has its own client."""
    topic = kafka_config.topics.journal
    snapshots = SnapshotStore(snapshot_directory, config) if snapshot_directory else None
    with create_client(kafka_config) as client:
        topic_id = find_topics(client, topic)[topic].id
        with KafkaFollower(client, topic, topic_id, snapshots, config, lock) as follower:
            yield follower
