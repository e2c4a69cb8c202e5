"""Reads scored events again: from the events topic, or from the blocks of the served topic."""

from collections.abc import Iterator
from typing import NamedTuple

from stream_alp.errors import BadRecord
from stream_alp.messages.event_blocks import EventBlock
from stream_alp.messages.records import Event
from stream_alp.settings import Settings
from stream_alp_connectors.closeable import Closeable
from stream_alp_connectors.kafka.adapters.base import (
    Client,
    Consumer,
    RecordBatch,
    TransientKafkaError,
)
from stream_alp_connectors.kafka.config import KafkaConfig
from stream_alp_connectors.worker.context import WorkerContext
from stream_alp_connectors.worker.event_decoder import EventDecoder

POLL_TIMEOUT_SECONDS = 0.002
# A read that has returned nothing for this long may be for records that were deleted.
LOG_START_CHECK_SECONDS = 0.2
READ_TIMEOUT_SECONDS = 5.0


class EventRecord(NamedTuple):
    """One record. `events` has one item, or one for each index of a block; None is unreadable."""

    offset: int
    timestamp_ms: int
    events: list[Event | None]


class TopicScanner(Closeable):
    """Reads offset ranges of `topic`, and seeks only where they are not consecutive."""

    def __init__(
        self, client: Client, topic: str, context: WorkerContext, is_random_access: bool
    ) -> None:
        self.topic = topic
        self._client = client
        self._context = context
        self._is_random_access = is_random_access
        self._consumer: Consumer | None = None
        self._position: tuple[int, int] | None = None

    def read(self, partition: int, start: int, max_records: int) -> tuple[RecordBatch, int]:
        """Return some records from `start`, and the next offset, which is above `start`.

        `start` must be below the partition's end. Raises TransientKafkaError.
        """
        clock = self._context.clock
        start_time, has_checked_log_start = clock.monotonic(), False
        if self._consumer is None:
            self._consumer = self._client.create_reader(
                self.topic, {partition: start}, self._is_random_access
            )
        elif self._position != (partition, start):
            self._consumer.assign({partition: start})
        self._position = None
        while True:
            batch = self._consumer.poll(max_records, POLL_TIMEOUT_SECONDS)
            end = max(batch.offsets.get(partition, 0), self._consumer.get_position(partition) or 0)
            if end > start:
                self._position = partition, end
                return batch, end
            elapsed_seconds = clock.monotonic() - start_time
            if elapsed_seconds > LOG_START_CHECK_SECONDS and not has_checked_log_start:
                has_checked_log_start = True
                if (end := self._client.get_offset(self.topic, partition, "log_start")) > start:
                    return batch, end
            if elapsed_seconds > READ_TIMEOUT_SECONDS or self._context.stop.is_set():
                raise TransientKafkaError(f"cannot read {self.topic} at offset {start}")

    def pause(self) -> None:
        """Stop fetching until the next read."""
        if self._consumer is not None and self._consumer.partitions:
            self._position = None
            self._consumer.assign({})

    def close(self) -> None:
        """It can be used again afterwards."""
        if self._consumer is not None:
            self._consumer.close()
            self._consumer = None


class RecordDecoder:
    """Decodes the records of either topic. It is not thread-safe."""

    def __init__(self, kafka_config: KafkaConfig, context: WorkerContext) -> None:
        self._served_topic = kafka_config.topics.served
        self._decoder = EventDecoder(context.config.registry_options)

    def decode(self, topic: str, batch: RecordBatch, settings: Settings) -> Iterator[EventRecord]:
        """Raises RegistryUnavailableError before it yields anything."""
        if topic == self._served_topic:
            columns = list(map(_decode_block, batch.values))
        else:
            decoded, errors = self._decoder.decode_events(batch.to_records(), settings)
            events = iter(decoded.events)
            columns = [[None if i in errors else next(events)] for i in range(len(batch.values))]
        for index, column in enumerate(columns):
            yield EventRecord(batch.get_origin(index)[1], batch.get_timestamp(index), column)


def select_records(batch: RecordBatch, indices: list[int]) -> RecordBatch:
    """Return the records at `indices`, so that only they are decoded."""
    return RecordBatch(
        [batch.keys[index] for index in indices],
        [batch.values[index] for index in indices],
        {},
        lambda i: batch.get_origin(indices[i]),
        lambda i: batch.get_headers(indices[i]),
        lambda i: batch.get_timestamp(indices[i]),
    )


def _decode_block(value: bytes | None) -> list[Event | None]:
    try:
        return EventBlock(0, 0, value or b"").decode_events()
    except BadRecord:
        return []
