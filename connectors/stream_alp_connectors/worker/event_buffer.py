"""Gives references to events that are in no events topic, and buffers them for storage."""

import random
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from threading import Lock

from stream_alp.messages.event_blocks import SEQUENCE_BITS, EventBlock
from stream_alp.messages.event_refs import INDEX_BITS, Storage, format_refs
from stream_alp.messages.records import Event, encode
from stream_alp.state import JournalState

# A block is read whole. One event can exceed this, up to the record size limit.
MAX_BLOCK_BYTES = 256 * 1024
# An event's time is that of its block, so this bounds the error of retention and erasure.
MAX_BLOCK_AGE_MS = 100
_EVENTS_PER_CHUNK = 256


class EventBuffer:
    """`add` does no I/O. One other thread may call `flush` meanwhile.

    Above `max_bytes`, the oldest blocks are dropped and counted in `dropped_event_count`.
    """

    def __init__(self, rng: random.Random, max_bytes: int = 64 * 1024 * 1024) -> None:
        self.dropped_event_count = 0
        self._max_bytes = max_bytes
        self._lock = Lock()
        self._writer_id = rng.getrandbits(32)
        self._sequence = 0
        # Each closed block, with its event count.
        self._blocks: deque[tuple[EventBlock, int]] = deque()
        self._byte_count = 0
        self._open_chunks: list[bytes] = []
        self._open_time_ms = self._open_event_count = self._open_byte_count = 0

    def add(self, state: JournalState, events: Sequence[Event], now: float) -> list[str]:
        """Return the `event_ref` of each of `events`, which must be valid.

        If the service retains no events, nothing is buffered, and no reference resolves.
        """
        time_ms, refs = int(now * 1000), list[str]()
        if not state.event_retention_seconds:
            tasks, scope = [event.task.encode() for event in events], state.original_service
            return format_refs(scope, Storage.BLOCK, time_ms, tasks, range(len(tasks)))
        with self._lock:
            for chunk, data in _encode_chunks(events, _EVENTS_PER_CHUNK):
                is_full = self._open_byte_count + len(data) > MAX_BLOCK_BYTES
                if is_full or not 0 <= time_ms - self._open_time_ms < MAX_BLOCK_AGE_MS:
                    self._close_block()
                if not self._open_chunks:
                    self._open_time_ms = time_ms
                start = self._get_block_id() << INDEX_BITS | self._open_event_count
                tasks = [event.task.encode() for event in chunk]
                locations = range(start, start + len(chunk))
                refs += format_refs(
                    state.original_service, Storage.BLOCK, self._open_time_ms, tasks, locations
                )
                self._open_chunks.append(data)
                self._open_event_count += len(chunk)
                self._open_byte_count += len(data)
        return refs

    def flush(self, store_blocks: Callable[[list[EventBlock]], None]) -> None:
        """Pass all blocks to `store_blocks`. If it raises, they stay for the next call."""
        with self._lock:
            self._close_block()
            blocks = [block for block, _ in self._blocks]
        if blocks:
            store_blocks(blocks)
            stored = {block[:2] for block in blocks}
            with self._lock:
                while self._blocks and self._blocks[0][0][:2] in stored:
                    self._remove_oldest()

    def _get_block_id(self) -> int:
        return self._writer_id << SEQUENCE_BITS | self._sequence % (1 << SEQUENCE_BITS)

    def _close_block(self) -> None:
        if not self._open_chunks:
            return
        data = b"[%b]" % b",".join(self._open_chunks)
        block = EventBlock(self._open_time_ms, self._get_block_id(), data)
        self._blocks.append((block, self._open_event_count))
        self._byte_count += len(data)
        self._open_chunks, self._open_event_count, self._open_byte_count = [], 0, 0
        self._sequence += 1
        while self._byte_count > self._max_bytes:
            self.dropped_event_count += self._remove_oldest()

    def _remove_oldest(self) -> int:
        block, event_count = self._blocks.popleft()
        self._byte_count -= len(block.data)
        return event_count


def _encode_chunks(events: Sequence[Event], size: int) -> Iterator[tuple[Sequence[Event], bytes]]:
    """Yield slices of `events` that fit in a block, each with its comma-separated JSON."""
    for start in range(0, len(events), size):
        chunk = events[start : start + size]
        data = encode(chunk)[1:-1]
        if len(data) <= MAX_BLOCK_BYTES or size == 1:
            yield chunk, data
        else:
            yield from _encode_chunks(chunk, size // 16)
