"""Keeps an `IdIndex` of one topic. It reads the topic only while feedback by id is waiting."""

from collections.abc import Iterator

from stream_alp.messages.event_refs import OFFSET_BITS
from stream_alp.settings import Settings
from stream_alp_connectors.closeable import Closeable
from stream_alp_connectors.kafka.adapters.base import Client, Topic
from stream_alp_connectors.kafka.feedback.event_reader import RecordDecoder, TopicScanner
from stream_alp_connectors.kafka.feedback.id_index import IdIndex, hash_name
from stream_alp_connectors.worker.context import WorkerContext

# Feedback can be this much older than earlier feedback, before the index must be built again.
INITIAL_MARGIN_MS = 60_000
EVICTION_MARGIN_MS = 600_000


class TopicWindow(Closeable):
    """`index` covers the topic from some time to the end of the last `update`."""

    def __init__(
        self,
        client: Client,
        topic: str,
        decoder: RecordDecoder,
        records_per_read: int,
        context: WorkerContext,
    ) -> None:
        self._client = client
        self._decoder = decoder
        self._records_per_read = records_per_read
        self._max_size = context.config.max_indexed_events
        self._scanner = TopicScanner(client, topic, context, is_random_access=False)
        self._source: object = None
        self._start_ms = 0
        self._offsets: dict[int, int] = {}
        self.index = IdIndex(self._max_size)

    def update(self, description: Topic, settings: Settings, start_ms: int) -> Iterator[None]:
        """Index the records from `start_ms` to the topic's end, yielding after each read."""
        client, topic = self._client, self._scanner.topic
        formats = settings.value_format, settings.key_format
        source = description.id, settings.id, settings.task, settings.text, settings.use, formats
        if source != self._source or start_ms < self._start_ms:
            self._scanner.close()
            self._source, self._offsets = source, {}
            self._start_ms = max(start_ms - INITIAL_MARGIN_MS, 0)
            self.index = IdIndex(self._max_size)
        self._start_ms = max(self._start_ms, start_ms - EVICTION_MARGIN_MS)
        self.index.remove_before(self._start_ms)
        partitions = range(description.partition_count)
        ends = {i: client.get_offset(topic, i, "last_stable") for i in partitions}
        for partition, end in ends.items():
            offset = self._offsets.setdefault(partition, 0)
            if offset == 0 < end or end - offset > self._records_per_read:
                first_offset = client.find_offset_by_time(topic, partition, self._start_ms)
                self._offsets[partition] = max(
                    offset, end if first_offset is None else first_offset
                )
            while self._offsets[partition] < end:
                self._read(partition, settings)
                yield

    def close(self) -> None:
        self._scanner.close()

    def _read(self, partition: int, settings: Settings) -> None:
        batch, end = self._scanner.read(partition, self._offsets[partition], self._records_per_read)
        hashes, entries = [], []
        for offset, time_ms, events in self._decoder.decode(self._scanner.topic, batch, settings):
            for event in filter(None, events):
                hashes.append(hash_name(event.task, event.id))
                entries.append((time_ms, partition << OFFSET_BITS | offset))
        self.index.add(hashes, entries)
        self._offsets[partition] = end
