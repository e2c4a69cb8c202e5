"""The feedback that the coordinator has read, and has not yet ingested.

Feedback waits in lanes, by task. Each lane keeps its order, and no lane waits for another, nor do
answers and examples. So one offset for each lane says what is finished. The records that a full
lane cannot hold, and all those of a previous coordinator, are read again from the labels topic.
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from stream_alp.coordinator import LabelCoordinator
from stream_alp.coordinator.feedback import ResolvedFeedback
from stream_alp.decoding.label_decoder import decode_label
from stream_alp.errors import BadRecord
from stream_alp.messages.event_refs import compute_lane, parse_ref
from stream_alp.messages.records import Feedback
from stream_alp_connectors.closeable import Closeable
from stream_alp_connectors.kafka.adapters.base import Consumer, Offsets, RecordBatch
from stream_alp_connectors.kafka.feedback.lookup import Lookup
from stream_alp_connectors.kafka.journal import LabelCheckpoint
from stream_alp_connectors.worker.context import WorkerContext

REREAD_TIMEOUT_SECONDS = 0.01
# The lanes divide this among them, which bounds memory while many are full.
SHARED_CAPACITY = 100_000


class QueuedFeedback(NamedTuple):
    """Feedback that is ready to ingest, with its record's position in the labels topic."""

    resolved: ResolvedFeedback
    partition: int
    offset: int
    value: bytes | None


@dataclass(slots=True)
class _Entry:
    offset: int
    value: bytes | None
    lookup: Lookup
    # Monotonic times.
    deadline: float
    submit_time: float


@dataclass
class _Lane:
    entries: deque[_Entry] = field(default_factory=deque)
    # From this offset, the lane's records are only in the topic.
    overflow_offset: int | None = None


class FeedbackQueue(Closeable):
    """The queue of one coordinator term, which resumes from `checkpoint`."""

    def __init__(
        self,
        checkpoint: LabelCheckpoint,
        coordinator: LabelCoordinator,
        submit: Callable[[Lookup], None],
        create_reader: Callable[[Offsets], Consumer],
        context: WorkerContext,
    ) -> None:
        self._coordinator = coordinator
        self._submit = submit
        self._create_reader = create_reader
        self._context = context
        # By partition and lane. A lane that is served moves to the end.
        self._lanes = {
            (partition, lane): _Lane(overflow_offset=offset)
            for partition, offsets in checkpoint.feedback_offsets.items()
            for lane, offset in offsets.items()
        }
        self._reader: Consumer | None = None
        self._reader_position: tuple[int, int] | None = None
        self._is_reader_waiting = False
        # Lanes with an overflow, in the order in which they are read again.
        self._overflowing = deque(self._lanes)

    @property
    def has_backlog(self) -> bool:
        """Whether `refill` has something to read."""
        return any(map(self._has_space, self._overflowing))

    @property
    def size(self) -> int:
        """The number of records in memory."""
        return sum(len(lane.entries) for lane in self._lanes.values())

    @property
    def _capacity(self) -> int:
        share = SHARED_CAPACITY // (len(self._lanes) + 1) + 1
        return min(self._context.config.max_queued_feedback, share)

    def add(self, feedback: Feedback, batch: RecordBatch, index: int) -> None:
        """Queue the record at `index` of `batch`, which the coordinator has just read."""
        partition, offset = batch.get_origin(index)
        key = partition, _get_lane(feedback)
        lane = self._lanes.setdefault(key, _Lane())
        if lane.overflow_offset is None:
            if len(lane.entries) < self._capacity:
                lane.entries.append(self._create_entry(feedback, batch, index))
            else:
                lane.overflow_offset = offset
                self._overflowing.append(key)

    def refill(self, end_offsets: Offsets) -> None:
        """Read one batch of overflow again, of the records before `end_offsets`."""
        if not self.has_backlog:
            if self._reader is not None and not self._overflowing:
                self._reader.close()
                self._reader = None
            return
        if not self._is_reader_waiting:
            while not self._has_space(self._overflowing[0]):
                self._overflowing.rotate(-1)
            key = self._overflowing[0]
            self._overflowing.rotate(-1)
            self._seek(key[0], self._lanes[key].overflow_offset or 0)
        assert self._reader is not None
        assert self._reader_position is not None
        partition, start = self._reader_position
        batch = self._reader.poll(max(self._capacity // 2, 1), REREAD_TIMEOUT_SECONDS)
        self._is_reader_waiting = not batch.values
        if batch.values:
            self._reader_position = partition, batch.offsets[partition]
            self._add_overflow(batch, partition, start, end_offsets[partition])

    def take_ready(self, max_count: int, checkpoint: LabelCheckpoint) -> list[QueuedFeedback]:
        """Remove and return the feedback whose lookups are final, from each lane in turn."""
        ready: list[QueuedFeedback] = []
        sources = deque((key, self._iter_ready(key, checkpoint)) for key in self._lanes)
        while sources and len(ready) < max_count:
            key, source = sources.popleft()
            if (item := next(source, None)) is not None:
                ready.append(item)
                sources.append((key, source))
                lane = self._lanes.pop(key)
                if lane.entries or lane.overflow_offset is not None:
                    self._lanes[key] = lane
        return ready

    def get_offsets(self) -> dict[int, dict[int, int]]:
        """Return the value of `LabelCheckpoint.feedback_offsets`."""
        offsets: dict[int, dict[int, int]] = {}
        for (partition, index), lane in self._lanes.items():
            offset = lane.entries[0].offset if lane.entries else lane.overflow_offset
            if offset is not None:
                offsets.setdefault(partition, {})[index] = offset
        return offsets

    def close(self) -> None:
        self._context.metrics.queued_feedback_count = 0
        for lane in self._lanes.values():
            for entry in lane.entries:
                entry.lookup.is_done = True
        if self._reader is not None:
            self._reader.close()

    def _has_space(self, key: tuple[int, int]) -> bool:
        return len(self._lanes[key].entries) <= self._capacity // 2

    def _seek(self, partition: int, offset: int) -> None:
        if self._reader is None:
            self._reader = self._create_reader({partition: offset})
        elif self._reader_position != (partition, offset):
            self._reader.assign({partition: offset})
        self._reader_position = partition, offset

    def _add_overflow(self, batch: RecordBatch, partition: int, start: int, limit: int) -> None:
        """`batch` has every record from `start`, so it serves each lane that continues in it."""
        end = min(batch.offsets[partition], limit)
        lanes = {
            key[1]: (lane, lane.overflow_offset)
            for key in self._overflowing
            if key[0] == partition and (lane := self._lanes[key]).overflow_offset is not None
            if start <= lane.overflow_offset <= end
        }
        for lane, _ in lanes.values():
            lane.overflow_offset = None if end == limit else end
        for index, feedback in _iter_feedback(batch):
            offset, lane_index = batch.get_origin(index)[1], _get_lane(feedback)
            if lane_index in lanes and lanes[lane_index][1] <= offset < end:
                lane = lanes[lane_index][0]
                if len(lane.entries) < self._capacity:
                    lane.entries.append(self._create_entry(feedback, batch, index))
                else:
                    lane.overflow_offset = offset
                    del lanes[lane_index]
        self._overflowing = deque(
            key for key in self._overflowing if self._lanes[key].overflow_offset is not None
        )

    def _create_entry(self, feedback: Feedback, batch: RecordBatch, index: int) -> _Entry:
        clock, config = self._context.clock, self._context.config
        now, monotonic_time = clock.time(), clock.monotonic()
        timestamp = batch.get_timestamp(index)
        time_ms = timestamp if 0 < timestamp < now * 1000 else int(now * 1000)
        ref = None if feedback.event_ref is None else parse_ref(feedback.event_ref)
        grace_seconds = config.id_grace_seconds if ref is None else config.block_grace_seconds
        deadline = monotonic_time + grace_seconds - (now - time_ms / 1000)
        lookup = Lookup(feedback, ref, _get_lane(feedback), time_ms, self._coordinator.state)
        offset, value = batch.get_origin(index)[1], batch.values[index]
        return _Entry(offset, value, self._start(lookup), deadline, monotonic_time)

    def _start(self, lookup: Lookup) -> Lookup:
        if lookup.ref is None and not lookup.state.settings.feedback_window_seconds:
            lookup.finish(None, is_provisional=True)
        else:
            self._submit(lookup)
        return lookup

    def _iter_ready(
        self, key: tuple[int, int], checkpoint: LabelCheckpoint
    ) -> Iterator[QueuedFeedback]:
        entries, partition = self._lanes[key].entries, key[0]
        while entries:
            entry, lookup = entries[0], entries[0].lookup
            teacher = lookup.feedback.teacher
            if checkpoint.is_retracted(partition, entry.offset, teacher, lookup.time_ms / 1000):
                outcome = BadRecord("retracted", "the label was retracted before it was learned")
                resolved, lookup.is_done = ResolvedFeedback(lookup.feedback, outcome), True
            elif self._is_final(entry):
                resolved = ResolvedFeedback(lookup.feedback, lookup.outcome)
            else:
                return self._retry_lookups(entries)
            entries.popleft()
            yield QueuedFeedback(resolved, partition, entry.offset, entry.value)

    def _is_final(self, entry: _Entry) -> bool:
        if not (lookup := entry.lookup).is_done:
            return False
        if not lookup.is_provisional or entry.submit_time >= entry.deadline:
            return True
        converter = self._coordinator.feedback_converter
        return lookup.ref is None and converter.find_stored_event(lookup.feedback) is not None

    def _retry_lookups(self, entries: deque[_Entry]) -> None:
        now, head = self._context.clock.monotonic(), entries[0]
        interval = self._context.config.retry_interval_seconds
        if head.lookup.is_done and now >= head.submit_time + interval:
            for entry in entries:
                if (old := entry.lookup).is_done and not self._is_final(entry):
                    lookup = Lookup(old.feedback, old.ref, old.lane, old.time_ms, old.state)
                    entry.lookup, entry.submit_time = self._start(lookup), now


def _get_lane(feedback: Feedback) -> int:
    if feedback.event_ref is not None:
        return parse_ref(feedback.event_ref).lane
    return compute_lane((feedback.task or "").encode())


def _iter_feedback(batch: RecordBatch) -> Iterator[tuple[int, Feedback]]:
    for index, (value, key) in enumerate(zip(batch.values, batch.keys, strict=True)):
        with suppress(BadRecord):
            if isinstance(label := decode_label(value, key), Feedback):
                yield index, label
