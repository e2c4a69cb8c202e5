"""The journal topic: entries keyed by position, and the coordinator's checkpoint records."""

import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from threading import Lock

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from stream_alp.errors import JournalError
from stream_alp.journal import JournalEntry, encode_entry
from stream_alp.messages.commands import Retract
from stream_alp.state import JournalState, apply_encoded_entries
from stream_alp_connectors.closeable import Closeable
from stream_alp_connectors.kafka.adapters.base import (
    REQUEST_TIMEOUT_SECONDS,
    Client,
    Consumer,
    Producer,
    RecordBatch,
    TransientKafkaError,
)
from stream_alp_connectors.kafka.config import KafkaConfig
from stream_alp_connectors.worker.config import Clock

CHECKPOINT_KEY = b"progress"
CATCH_UP_BATCH_SIZE = 10_000


class FeedbackRetraction(Struct, frozen=True):
    """A retraction, which also covers the unfinished feedback before `offsets`."""

    command: Retract = field(name="command")
    offsets: dict[int, int] = field(name="offsets")


class LabelCheckpoint(Struct, frozen=True):
    """The coordinator's `offsets` in the labels topic with `topic_id`. It ends every transaction.

    Group offsets are not enough: brokers expire them after a week without workers, and labels that
    were read a second time would undo retractions and erasures.
    """

    version: int = field(name="version", default=1)
    topic_id: str = field(name="topic_id", default="")
    offsets: dict[int, int] = field(name="offsets", default_factory=dict)
    # A copy of the scorers' offsets in the events topic with this id, for when theirs expire.
    events_topic_id: str = field(name="events_topic_id", default="")
    event_offsets: dict[int, int] = field(name="event_offsets", default_factory=dict)
    # The first `event_offsets` of a service that started at the end of its events topic.
    start_offsets: dict[int, int] = field(name="start_offsets", default_factory=dict)
    # By topic role, the position of the latest erasure that needs no more heartbeats.
    purged: dict[str, int] = field(name="purged", default_factory=dict)
    # For each partition and lane, the offset from which feedback is read but not yet ingested.
    feedback_offsets: dict[int, dict[int, int]] = field(
        name="feedback_offsets", default_factory=dict
    )
    retractions: tuple[FeedbackRetraction, ...] = field(name="retractions", default=())

    def get_offsets(self, topic_id: str) -> dict[int, int]:
        """Return a copy of `offsets`, or none if they belong to a topic that was recreated."""
        return dict(self.offsets) if topic_id == self.topic_id else {}

    def get_finished_offsets(self, topic_id: str) -> dict[int, int]:
        """As `get_offsets`, but before any unfinished feedback. Earlier records can be deleted."""
        return {
            partition: min([offset, *self.feedback_offsets.get(partition, {}).values()])
            for partition, offset in self.get_offsets(topic_id).items()
        }

    def is_retracted(self, partition: int, offset: int, teacher: str | None, time: float) -> bool:
        """Return whether a retraction covers the feedback at `offset`, which was sent at `time`."""
        return any(
            offset < retraction.offsets.get(partition, 0)
            and (command := retraction.command).teacher in (None, teacher)
            and (command.since is None or time >= command.since)
            and (command.until is None or time < command.until)
            for retraction in self.retractions
        )

    def update_feedback(self, feedback_offsets: dict[int, dict[int, int]]) -> "LabelCheckpoint":
        """Return a copy with `feedback_offsets`, and only the retractions that they need."""
        retractions = tuple(
            retraction
            for retraction in self.retractions
            if any(
                min(offsets.values()) < retraction.offsets.get(partition, 0)
                for partition, offsets in feedback_offsets.items()
            )
        )
        return replace(self, feedback_offsets=feedback_offsets, retractions=retractions)


def create_journal_producer(
    client: Client, kafka_config: KafkaConfig, timeout_seconds: float = 60
) -> Producer:
    """Return the journal's only producer, which fences the previous one of any release."""
    return client.create_transactional_producer(kafka_config.qualify_name("clerk"), timeout_seconds)


def send_entries(producer: Producer, topic: str, entries: Sequence[JournalEntry]) -> None:
    """Send `entries`, each keyed by its position."""
    keys = [b"%d" % entry.position for entry in entries]
    producer.send(topic, keys, list(map(encode_entry, entries)))


def send_tombstones(producer: Producer, topic: str, positions: Sequence[int]) -> None:
    """Mark the entries at `positions` for deletion by compaction."""
    producer.send(topic, [b"%d" % position for position in positions], [None] * len(positions))


def send_checkpoint(
    producer: Producer, topic: str, checkpoint: LabelCheckpoint, status: bytes | None = None
) -> None:
    """Send `checkpoint`, which must be the transaction's last record in `topic`.

    `status` is a report from `StatusPublisher`.
    """
    record = checkpoint if status is None else msgspec.to_builtins(checkpoint) | {"status": status}
    producer.send_json(topic, [record], [CHECKPOINT_KEY])


class JournalReader(Closeable):
    """Applies the committed records of `topic` to `state`. The copy methods are thread-safe.

    `resume_offset` is the offset of the latest checkpoint. A reader that starts there reads the
    checkpoint again, and skips the entries that `state` already contains. It holds `lock` while
    it changes `state`.
    """

    def __init__(
        self,
        client: Client,
        topic: str,
        state: JournalState,
        resume_offset: int = 0,
        clock: Clock = time,
        lock: AbstractContextManager[object] | None = None,
    ) -> None:
        self.state = state
        self.checkpoint = LabelCheckpoint()
        self.resume_offset = resume_offset
        # The monotonic time by which the state's last entry had certainly been written.
        self.last_entry_time = clock.monotonic()
        self._client = client
        self._topic = topic
        self._clock = clock
        self._offset = resume_offset
        # Entries up to this position are skipped. It is 0 after the first new entry.
        self._skip_position = state.position
        self._consumer: Consumer | None = None
        self._lock = lock or Lock()

    def read_batch(self, max_records: int, timeout_seconds: float = 0.0) -> RecordBatch:
        """Apply one batch and return it. It can be called again after a TransientKafkaError."""
        if self._consumer is None:
            self._consumer = self._client.create_reader(self._topic, {0: self._offset})
        try:
            batch = self._consumer.poll(max_records, timeout_seconds)
            offset = self._consumer.get_position(0)
        except TransientKafkaError:
            self.close()
            raise
        with self._lock:
            self._apply_batch(batch)
            self._offset = max(self._offset, offset or 0)
        return batch

    def read_to_end(self) -> Iterator[RecordBatch]:
        """Apply and yield batches up to the last stable offset, never ending in a transaction."""
        end_offset = self._client.get_offset(self._topic, 0, "last_stable")
        is_in_transaction = False
        deadline = self._clock.monotonic() + REQUEST_TIMEOUT_SECONDS
        while self._offset < end_offset or is_in_transaction:
            batch = self.read_batch(CATCH_UP_BATCH_SIZE, 0.01)
            if batch.keys:
                is_in_transaction = batch.keys[-1] != CHECKPOINT_KEY
                yield batch
                deadline = self._clock.monotonic() + REQUEST_TIMEOUT_SECONDS
            elif self._clock.monotonic() > deadline:
                raise TransientKafkaError(f"cannot read {self._topic} beyond offset {self._offset}")

    def copy_at(self, offset: int) -> tuple[JournalState, LabelCheckpoint] | None:
        """Return a copy of the state and the checkpoint, or None until `offset` is reached."""
        with self._lock:
            return (self.state.copy(), self.checkpoint) if self._offset >= offset else None

    def copy_for_reporting(self) -> JournalState:
        with self._lock:
            return self.state.copy_for_reporting()

    def close(self) -> None:
        if self._consumer is not None:
            self._consumer.close()
            self._consumer = None

    def _apply_batch(self, batch: RecordBatch) -> None:
        values = []
        for index, (key, value) in enumerate(zip(batch.keys, batch.values, strict=True)):
            if key == CHECKPOINT_KEY:
                self.checkpoint = _decode_checkpoint(value)
                self.resume_offset = batch.get_origin(index)[1]
            elif key is None or not key.isdigit():
                raise JournalError(
                    f"{self._topic} holds a record that is not a journal entry, "
                    f"at offset {batch.get_origin(index)[1]}"
                )
            elif not self._skip_position or int(key) > self._skip_position:
                self._skip_position = 0
                values.append(value)
        if values:
            self.last_entry_time = self._clock.monotonic()
        apply_encoded_entries(self.state, values)


def _decode_checkpoint(value: bytes | None) -> LabelCheckpoint:
    try:
        checkpoint = msgspec.json.decode(value or b"", type=LabelCheckpoint)
    except msgspec.DecodeError as error:
        raise JournalError(f"the journal holds a corrupt checkpoint record: {error}") from None
    if checkpoint.version != LabelCheckpoint().version:
        raise JournalError(
            f"the journal's checkpoint has the newer format {checkpoint.version}; upgrade"
        )
    return checkpoint
