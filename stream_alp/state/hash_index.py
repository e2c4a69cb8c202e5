"""An index from text keys to item ids, in eight bytes for each entry."""

from bisect import bisect_left
from collections.abc import Collection, Iterator
from zlib import crc32

import numpy as np
from msgspec import field
from numpy.typing import NDArray

from stream_alp.state.base import BlobPart

# An entry is a 30-bit hash above a 34-bit id, so sorting orders a key's ids.
_ID_BITS, _HASH_BITS, _SHARD_BITS = 34, 30, 6
_ID_MASK = (1 << _ID_BITS) - 1
_SHARD_COUNT = 1 << _SHARD_BITS
# The blob between `_recent` and the shards.
_BUFFER = _SHARD_COUNT


class HashIndex(BlobPart):
    """Entries move from a dict to a sorted buffer, and from there to sorted shards.

    Each `seal` merges one shard, so no call takes time in proportion to the whole index.
    """

    _recent: dict[int, tuple[int, ...]] = field(default_factory=dict)
    _seal_count: int = 0

    def iter_candidates(self, key: str) -> Iterator[int]:
        """Yield the ids of `key` in descending order, among those of keys with the same hash."""
        key_hash = _compute_hash(key)
        yield from reversed(self._recent.get(key_hash, ()))
        for number in _BUFFER, key_hash >> _HASH_BITS - _SHARD_BITS:
            if blob := self._blobs.get(number):
                entries = memoryview(blob).cast("Q")
                index = bisect_left(entries, key_hash + 1 << _ID_BITS) - 1
                while index >= 0 and entries[index] >> _ID_BITS == key_hash:
                    yield entries[index] & _ID_MASK
                    index -= 1

    # Mutators

    def add(self, key: str, item_id: int) -> None:
        """`item_id` must not be below any other."""
        key_hash = _compute_hash(key)
        item_ids = self._recent.get(key_hash)
        self._recent[key_hash] = (*item_ids, item_id) if item_ids else (item_id,)

    def seal(self) -> None:
        new = [key_hash << _ID_BITS | i for key_hash, ids in self._recent.items() for i in ids]
        entries = _merge(self._read(_BUFFER), np.array(new, np.uint64))
        shard = self._seal_count % _SHARD_COUNT
        is_moved = entries >> 64 - _SHARD_BITS == shard
        self._write(_BUFFER, entries[~is_moved])
        self._write(shard, _merge(self._read(shard), entries[is_moved]))
        self._recent, self._seal_count = {}, self._seal_count + 1

    def remove(self, item_ids: Collection[int]) -> None:
        """The result is the same as if `item_ids` had never been added."""
        recent = (
            (key, tuple(i for i in ids if i not in item_ids)) for key, ids in self._recent.items()
        )
        self._recent = dict(sorted(pair for pair in recent if pair[1]))
        if not (item_ids and self._blobs):
            return
        removed = np.sort(np.fromiter(item_ids, np.uint64, len(item_ids)))
        for number in list(self._blobs):
            entries = self._read(number)
            ids = entries & _ID_MASK
            if (is_removed := removed.take(removed.searchsorted(ids), mode="clip") == ids).any():
                self._write(number, entries[~is_removed])

    def _read(self, number: int) -> NDArray[np.uint64]:
        return np.frombuffer(self._blobs.get(number, b""), np.uint64)

    def _write(self, number: int, entries: NDArray[np.uint64]) -> None:
        if len(entries):
            self._blobs[number] = entries.tobytes()
        else:
            self._blobs.pop(number, None)


def _compute_hash(key: str) -> int:
    return crc32(key.encode("utf-8", "replace")) >> 32 - _HASH_BITS


def _merge(entries: NDArray[np.uint64], new: NDArray[np.uint64]) -> NDArray[np.uint64]:
    merged = np.concatenate([entries, np.sort(new)])
    # A stable sort merges two sorted runs in linear time.
    merged.sort(kind="stable")
    return merged
