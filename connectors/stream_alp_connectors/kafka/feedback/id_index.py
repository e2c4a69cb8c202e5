"""An index from a task and an id to the recent records of a topic."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_alp.messages.records import EventId

log = logging.getLogger(__name__)

MAX_SEGMENT_SIZE = 50_000
# `location` is a partition and an offset, packed as in a reference.
_ENTRY = np.dtype([("time_ms", np.int64), ("location", np.uint64)])

# A timestamp and a location.
IndexEntry = tuple[int, int]


def hash_name(task: str | None, event_id: EventId | None) -> int:
    """Return a hash that is valid in this process only. The id 7 equals "7"."""
    return hash((task, str(event_id)))


class IdIndex:
    """Sorted segments, oldest first. It holds hashes, and no name or text."""

    def __init__(self, max_size: int) -> None:
        self._max_size = max_size
        self._hashes: list[NDArray[np.int64]] = []
        self._entries: list[NDArray[Any]] = []
        self._has_overflowed = False

    def add(self, hashes: Sequence[int], entries: Sequence[IndexEntry]) -> None:
        """Above `max_size` entries, the oldest are dropped."""
        if not hashes:
            return
        keys, values = np.array(hashes, np.int64), np.array(entries, _ENTRY)
        if self._hashes and len(self._hashes[-1]) < min(MAX_SEGMENT_SIZE, self._max_size // 8):
            keys = np.concatenate([self._hashes.pop(), keys])
            values = np.concatenate([self._entries.pop(), values])
        order = keys.argsort(kind="stable")
        self._hashes.append(keys[order])
        self._entries.append(values[order])
        while sum(map(len, self._hashes[1:])) >= self._max_size:
            del self._hashes[0], self._entries[0]
            if not self._has_overflowed:
                self._has_overflowed = True
                log.warning(
                    "feedback by id finds only the latest %d events, which is fewer than "
                    "feedback_window_seconds spans; use `event_ref`",
                    self._max_size,
                )

    def remove_before(self, time_ms: int) -> None:
        """Drop the leading segments that hold nothing from `time_ms`."""
        while self._entries and self._entries[0]["time_ms"].max() < time_ms:
            del self._hashes[0], self._entries[0]

    def find(self, hashes: Sequence[int]) -> Iterable[tuple[int, list[IndexEntry]]]:
        """Yield indices of `hashes`, each with some of its entries. An index can repeat."""
        keys = np.array(hashes, np.int64)
        for segment, entries in zip(self._hashes, self._entries, strict=True):
            starts, ends = segment.searchsorted(keys), segment.searchsorted(keys, "right")
            for index in np.flatnonzero(ends > starts).tolist():
                yield index, entries[starts[index] : ends[index]].tolist()
