"""Finds the events of lookups. Each search is a generator that yields after each read."""

import logging
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from stream_alp.coordinator.feedback import FoundEvent, create_foreign_error
from stream_alp.errors import BadRecord
from stream_alp.messages.event_blocks import format_block_key, is_later_block
from stream_alp.messages.event_refs import OFFSET_BITS, EventRef
from stream_alp.messages.fingerprints import canonicalize_event
from stream_alp.messages.records import Event
from stream_alp.settings import Settings
from stream_alp_connectors.closeable import Closeable
from stream_alp_connectors.kafka.adapters.base import Client, FatalKafkaError, Topic
from stream_alp_connectors.kafka.config import KafkaConfig
from stream_alp_connectors.kafka.feedback.event_reader import (
    EventRecord,
    RecordDecoder,
    TopicScanner,
    select_records,
)
from stream_alp_connectors.kafka.feedback.id_index import hash_name
from stream_alp_connectors.kafka.feedback.lookup import Lookup
from stream_alp_connectors.kafka.feedback.scope import format_scope
from stream_alp_connectors.kafka.feedback.window import TopicWindow
from stream_alp_connectors.worker.context import WorkerContext

log = logging.getLogger(__name__)

# One search serves the lookups in a range of this many offsets, in ascending order.
OFFSETS_PER_SEARCH = 20_000
# A seek takes about as long as reading this much.
SEEK_COST_BYTES = 1024 * 1024
_RECORD_OVERHEAD_BYTES = 100
EVENTS_PER_READ = 2_000
BLOCKS_PER_READ = 16
# After an outage, the buffers of several `serve` processes can precede a block.
MAX_BLOCK_SCAN_BYTES = 512 * 1024 * 1024

Search = Iterator[None]
RefLookup = tuple[Lookup, EventRef]


class EventFinder(Closeable):
    """A search finishes all of its lookups, or raises. It is not thread-safe."""

    def __init__(self, client: Client, kafka_config: KafkaConfig, context: WorkerContext) -> None:
        self._client = client
        self._app = kafka_config.app
        self._topics = topics = kafka_config.topics
        self._decoder = decoder = RecordDecoder(kafka_config, context)
        self._read_sizes = {topics.events: EVENTS_PER_READ, topics.served: BLOCKS_PER_READ}
        self._scanners = {
            name: TopicScanner(client, name, context, is_random_access=True)
            for name in self._read_sizes
        }
        self._windows = {
            name: TopicWindow(client, name, decoder, size, context)
            for name, size in self._read_sizes.items()
        }
        self._topic_ids: dict[str, str] = {}

    def find_in_topic(self, lookups: Sequence[RefLookup]) -> Search:
        """Search for references to one partition of the events topic."""
        name, state = self._topics.events, lookups[0][0].state
        description = self._describe(name)
        scope = format_scope(self._app, state, description.id if description else "")
        for lookup, ref in lookups:
            if not ref.has_scope(scope):
                lookup.finish(create_foreign_error())
        if not (lookups := [pair for pair in lookups if not pair[0].is_done]):
            return
        partition = lookups[0][1].split_location()[0]
        offsets = {ref.split_location()[1] for _, ref in lookups}
        records: dict[int, EventRecord] = {}
        yield from self._read_records(name, partition, offsets, state.settings, records)
        for lookup, ref in lookups:
            record = records.get(ref.split_location()[1])
            if record is None or not ref.has_timestamp(record.timestamp_ms):
                lookup.finish(BadRecord("expired_event", f"the event is no longer in {name}"))
            else:
                # A producer's clock may be ahead, and scoring may be late.
                times = (x for x in (ref.time_ms, record.timestamp_ms) if x > 0)
                lookup.finish(_create_outcome(record.events[0], min(times, default=0)))

    def find_in_block(self, lookups: Sequence[RefLookup]) -> Search:
        """Search for references to one block of the served topic."""
        name, (first, first_ref) = self._topics.served, lookups[0]
        time_ms, (block_id, _) = first_ref.time_ms, first_ref.split_location()
        description = self._describe(name)
        records: list[EventRecord | None] = []
        for partition in range(description.partition_count if description else 0):
            if not any(records):
                yield from self._scan_blocks(partition, time_ms, block_id, first, records)
        record = next(filter(None, records), None)
        for lookup, ref in lookups:
            if record is None:
                detail = f"the event is not in {name}: it expired, or `serve` could not store it"
                lookup.finish(BadRecord("expired_event", detail), is_provisional=not records)
            else:
                index = ref.split_location()[1]
                event = record.events[index] if index < len(record.events) else None
                lookup.finish(_create_outcome(event, time_ms))

    def find_by_id(self, lookups: Sequence[Lookup]) -> Search:
        """Search both topics for each lookup's latest event within the feedback window."""
        settings = lookups[0].state.settings
        window_ms = int((settings.feedback_window_seconds or 0) * 1000)
        start_ms = max(min(lookup.time_ms for lookup in lookups) - window_ms, 0)
        hashes = [hash_name(lookup.feedback.task, lookup.feedback.id) for lookup in lookups]
        best: dict[Lookup, tuple[bool, int, int, str]] = {}
        for name, window in self._windows.items():
            try:
                if (description := self._describe(name)) is None:
                    continue
                yield from window.update(description, settings, start_ms)
            except FatalKafkaError as error:
                if name == self._topics.events:
                    raise
                log.warning("feedback by id does not search %s: %s", name, error)
                continue
            for index, entries in window.index.find(hashes):
                lookup = lookups[index]
                for time_ms, location in entries:
                    # An event from before the feedback outranks a later one with the same id.
                    rank = time_ms <= lookup.time_ms, time_ms, location, name
                    if time_ms >= lookup.time_ms - window_ms:
                        best[lookup] = max(rank, best.get(lookup, rank))
        for lookup in lookups:
            if lookup not in best:
                lookup.finish(None, is_provisional=True)
        yield from self._read_matches(best, settings)

    def pause(self) -> None:
        """Stop fetching until the next search. Raises TransientKafkaError."""
        for scanner in self._scanners.values():
            scanner.pause()

    def close(self) -> None:
        """It can be used again afterwards, and keeps its indices."""
        with ExitStack() as stack:
            for resource in (*self._scanners.values(), *self._windows.values()):
                stack.callback(resource.close)

    def _read_matches(
        self, matches: dict[Lookup, tuple[bool, int, int, str]], settings: Settings
    ) -> Search:
        # Each lane's first match goes before any lane's second.
        groups: dict[tuple[str, int, int], list[tuple[Lookup, int]]] = {}
        lane_sizes: dict[int, int] = {}
        ranks = {}
        for lookup in matches:
            ranks[lookup] = lane_sizes[lookup.lane] = lane_sizes.get(lookup.lane, 0) + 1
        for lookup in sorted(matches, key=ranks.__getitem__):
            _, _, location, name = matches[lookup]
            partition, offset = divmod(location, 1 << OFFSET_BITS)
            key = name, partition, offset // OFFSETS_PER_SEARCH
            groups.setdefault(key, []).append((lookup, offset))
        for (name, partition, _), group in groups.items():
            records: dict[int, EventRecord] = {}
            offsets = {offset for _, offset in group}
            yield from self._read_records(name, partition, offsets, settings, records)
            for lookup, offset in group:
                lookup.finish(_find_named_event(lookup, records.get(offset)))

    def _describe(self, name: str) -> Topic | None:
        description = self._client.describe_topics([name]).get(name)
        if description and description.id != self._topic_ids.get(name):
            # It may have prefetched records of the deleted topic.
            self._scanners[name].close()
            self._topic_ids[name] = description.id
        return description

    def _read_records(
        self,
        name: str,
        partition: int,
        offsets: set[int],
        settings: Settings,
        records: dict[int, EventRecord],
    ) -> Search:
        """Add to `records` those at `offsets` that exist."""
        end = self._client.get_offset(name, partition, "high_watermark")
        remaining, start, max_gap = sorted(x for x in offsets if x < end), 0, 0
        while remaining:
            start = start if remaining[0] - start <= max_gap else remaining[0]
            count = min(remaining[-1] + 1 - start, self._read_sizes[name])
            batch, start = self._scanners[name].read(partition, start, count)
            indices = [i for i in range(len(batch.values)) if batch.get_origin(i)[1] in offsets]
            for record in self._decoder.decode(name, select_records(batch, indices), settings):
                records[record.offset] = record
            byte_count = sum(map(len, filter(None, batch.values)))
            record_bytes = byte_count // max(len(batch.values), 1) + _RECORD_OVERHEAD_BYTES
            max_gap = SEEK_COST_BYTES // record_bytes
            if remaining := remaining[bisect_left(remaining, start) :]:
                yield

    def _scan_blocks(
        self,
        partition: int,
        time_ms: int,
        block_id: int,
        lookup: Lookup,
        records: list[EventRecord | None],
    ) -> Search:
        """Add the block to `records`, or None once it is certain not to come."""
        name, key, byte_count = self._topics.served, format_block_key(time_ms, block_id), 0
        end = self._client.get_offset(name, partition, "last_stable")
        start = self._client.find_offset_by_time(name, partition, time_ms)
        while start is not None and start < end:
            batch, start = self._scanners[name].read(partition, start, BLOCKS_PER_READ)
            if key in batch.keys:
                selected = select_records(batch, [batch.keys.index(key)])
                records += self._decoder.decode(name, selected, lookup.state.settings)
                return
            byte_count += sum(len(value or b"") for value in batch.values)
            # A writer stores its blocks in order.
            is_skipped = any(is_later_block(other_key, key) for other_key in batch.keys)
            if is_skipped or byte_count > MAX_BLOCK_SCAN_BYTES:
                records.append(None)
                return
            yield


def _find_named_event(lookup: Lookup, record: EventRecord | None) -> FoundEvent | BadRecord | None:
    name = lookup.feedback.task, str(lookup.feedback.id)
    for event in filter(None, reversed(record.events) if record else ()):
        if record and (event.task, str(event.id)) == name:
            return _create_outcome(event, record.timestamp_ms)
    return None


def _create_outcome(event: Event | None, time_ms: int) -> FoundEvent | BadRecord:
    if event is None:
        # The decoder's own message could quote an event that was erased.
        return BadRecord("unreadable_event", "the current field mapping cannot read the event")
    return FoundEvent(canonicalize_event(event), time_ms / 1000)
