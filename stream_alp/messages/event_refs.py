"""Event references: where an event is stored, in a form that only its own service accepts.

A reference is three 64-bit words in hexadecimal:

    storage kind (8 bits), lane (8), scoring time in milliseconds (48)
    location: a partition (16) and an offset (48), or a block id (48) and an index (16)
    the low bits of a record's timestamp (32), and a checksum that is seeded by the scope (32)

It names no topic, so it cannot select one. The checksum is not a signature.
"""

import re
import struct
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from hashlib import blake2b
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from stream_alp.array_types import to_integers
from stream_alp.errors import BadRecord

LANE_COUNT = 256
OFFSET_BITS = 48
INDEX_BITS = 16

_WORDS = struct.Struct(">3Q")
_PATTERN = re.compile(f"[0-9a-f]{{{2 * _WORDS.size}}}")
_WORD_MASK = 2**64 - 1
_HALF_MASK = 2**32 - 1
_MULTIPLIER = 0x9E3779B97F4A7C15
# Below this batch size, NumPy's fixed cost exceeds that of a loop.
_MIN_VECTORIZED_COUNT = 20


class Storage(IntEnum):
    """Where a reference points."""

    TOPIC = 1
    BLOCK = 2


_STORAGE_BY_KIND = {storage.value: storage for storage in Storage}


class EventRef(NamedTuple):
    """A decoded reference. `lane` is the `compute_lane` of the event's task."""

    storage: Storage
    lane: int
    time_ms: int
    location: int
    trailer: int

    def has_scope(self, scope: str) -> bool:
        """Return whether this reference was created with `scope`, and is unaltered."""
        header = _build_header(self.storage, self.lane, self.time_ms)
        trailer = _build_trailer(scope, header, self.location, self.trailer >> 32)
        return bool(self.trailer == trailer)

    def has_timestamp(self, timestamp_ms: int) -> bool:
        """Return False for another record at the same offset, as after a log's truncation."""
        return self.trailer >> 32 == timestamp_ms & _HALF_MASK

    def split_location(self) -> tuple[int, int]:
        """Return the partition and the offset, or the block id and the index."""
        return divmod(
            self.location, 1 << (OFFSET_BITS if self.storage is Storage.TOPIC else INDEX_BITS)
        )


def compute_lane(task: bytes) -> int:
    """Return the queue in which feedback for `task` waits. It is stored, so it cannot change."""
    return crc32(task) % LANE_COUNT


def format_refs(
    scope: str, storage: Storage, time_ms: int, tasks: Sequence[bytes], locations: range
) -> list[str]:
    """Return a reference, with no timestamp, for each of `tasks`, in UTF-8, and `locations`."""
    if len(tasks) < _MIN_VECTORIZED_COUNT:
        headers = [_build_header(storage, compute_lane(task), time_ms) for task in tasks]
        return [
            _WORDS.pack(header, location, _build_trailer(scope, header, location, 0)).hex()
            for header, location in zip(headers, locations, strict=True)
        ]
    location_array = np.arange(len(tasks), dtype=np.uint64) + np.uint64(locations.start)
    words = build_ref_words(scope, storage, time_ms, tasks, location_array)
    return words.astype(">u8").tobytes().hex(" ", _WORDS.size).split(" ")


def build_ref_words(
    scope: str,
    storage: Storage,
    time_ms: int,
    tasks: Sequence[bytes],
    locations: NDArray[np.uint64],
    timestamps: NDArray[np.int64] | None = None,
) -> NDArray[np.uint64]:
    """Return the three words of a reference for each of `tasks`, `locations` and `timestamps`."""
    lanes = to_integers(map(crc32, tasks)).view(np.uint64) % LANE_COUNT
    header = _build_header(storage, lanes, time_ms)
    stamps = 0 if timestamps is None else timestamps.view(np.uint64) & _HALF_MASK
    return np.column_stack([header, locations, _build_trailer(scope, header, locations, stamps)])


def parse_ref(text: str) -> EventRef:
    """Decode `text`, without checking its scope. Raises BadRecord if it is not a reference."""
    if _PATTERN.fullmatch(text):
        header, location, trailer = _WORDS.unpack(bytes.fromhex(text))
        if storage := _STORAGE_BY_KIND.get(header >> 56):
            lane = (header >> 48) % LANE_COUNT
            return EventRef(storage, lane, header % 2**48, location, trailer)
    raise BadRecord("invalid_ref", "`event_ref` must be copied unchanged from a prediction")


def _build_header(storage: Storage, lane: Any, time_ms: int) -> Any:
    return lane << 48 | (storage << 56 | time_ms)


def _build_trailer(scope: str, header: Any, location: Any, stamp: Any) -> Any:
    """Takes integers, or `uint64` arrays."""
    value = _hash_scope(scope)
    for word in header, location, stamp:
        value = (word ^ value ^ value >> 32) * _MULTIPLIER & _WORD_MASK
    return stamp << 32 | value >> 32


@lru_cache(maxsize=16)
def _hash_scope(scope: str) -> int:
    return int.from_bytes(blake2b(scope.encode(), digest_size=8).digest())
