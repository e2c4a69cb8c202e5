"""Collision-free sparse weight tables that grow with the features learned, up to a limit."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_alp._native.jit import jit_inline, jit_no_alloc
from stream_alp.array_types import Doubles, Integers
from stream_alp.features.hash_table import create_probe
from stream_alp.features.hashing import mix_bits
from stream_alp.learners.base import Arrays
from stream_alp.learners.binary import KEY_BITS, SparseBatch

# Hash slots that hold entry indices, each entry's key, and the entry count as a one-element array.
IndexArrays = tuple[NDArray[np.int32], Integers, Integers]
# `IndexArrays`, then each entry's weight and the next entry with the same feature.
WeightTable = tuple[NDArray[np.int32], Integers, Integers, Doubles, NDArray[np.int32]]

ABSENT = -1
# An entry's key holds its vector index above the feature key and one bit for derived features.
_VECTOR_SHIFT = KEY_BITS + 1


def resize_array(array: NDArray[Any], length: int, fill_value: float = 0) -> NDArray[Any]:
    """Return a copy of `array`, padded with `fill_value` to `length` rows."""
    resized = np.full((length, *array.shape[1:]), fill_value, array.dtype)
    resized[: len(array)] = array
    return resized


class KeyIndex:
    """Assigns indices to keys in insertion order. Keys beyond `max_size` are ignored."""

    def __init__(self, max_size: int) -> None:
        self._max_size = max_size
        self.rebuild(np.empty(0, np.int64))

    @property
    def keys(self) -> Integers:
        _, keys, count = self.arrays
        return keys[: count[0]]

    @property
    def capacity(self) -> int:
        return len(self.arrays[1])

    def reserve_capacity(self, key_count: int) -> bool:
        """Reserve space for `key_count` more keys, up to `max_size`. Return whether it grew."""
        required = min(int(self.arrays[2][0]) + key_count, self._max_size)
        if required <= self.capacity:
            return False
        self.rebuild(self.keys, min(max(required, 2 * self.capacity), self._max_size))
        return True

    def rebuild(self, keys: Integers, capacity: int = 0) -> None:
        """Replace the contents with `keys`, in new arrays for at least `capacity` keys."""
        capacity = max(capacity, len(keys))
        slots = np.full(1 << (2 * capacity - 1).bit_length(), ABSENT, np.int32)
        self.arrays: IndexArrays = (slots, np.zeros(capacity, np.int64), np.zeros(1, np.int64))
        _insert_keys(self.arrays, np.array(keys))


@jit_inline
def _holds_other_key(index: IndexArrays, slot: np.uint64, key: int) -> bool:
    slots, keys, _ = index
    return bool(slots[slot] != ABSENT and keys[slots[slot]] != key)


_probe = create_probe(_holds_other_key)


@jit_inline
def _find_slot(index: IndexArrays, key: int) -> np.uint64:
    return _probe(index, len(index[0]), key, mix_bits(np.uint64(key)) >> np.uint64(32))


@jit_inline
def find_key(index: IndexArrays, key: int) -> int:
    """Return the index of `key`, or ABSENT."""
    return int(index[0][_find_slot(index, key)])


@jit_no_alloc
def insert_key(index: IndexArrays, key: int) -> int:
    """Return the index of `key`, inserting it if it is new; ABSENT if there is no capacity."""
    slots, keys, count = index
    slot = _find_slot(index, key)
    if slots[slot] == ABSENT and count[0] < len(keys):
        slots[slot], keys[count[0]] = count[0], key
        count[0] += 1
    return int(slots[slot])


@jit_no_alloc
def _insert_keys(index: IndexArrays, keys: Integers) -> None:
    for key in keys:
        insert_key(index, key)


class SparseVectors:
    """Indexed sparse vectors, with at most `max_entries` entries in total.

    The entries of the first `linked_count` vectors also form one linked list per feature, so one
    pass over a point gives its product with all of them. A list's head belongs to no vector.
    """

    def __init__(self, max_entries: int, linked_count: int) -> None:
        self._index = KeyIndex(max_entries)
        self._linked_count = linked_count
        self._create_table(np.empty(0), np.empty(0, np.int32))

    def add_point(self, vector_index: int, point: SparseBatch, factor: float) -> None:
        """Add `factor * point` to the vector at `vector_index`."""
        if self._index.reserve_capacity(2 * int(point.row_offsets[1] - point.row_offsets[0])):
            self._create_table(*self.table[3:])
        _add_point(self.table, vector_index, vector_index < self._linked_count, *point, factor)

    def get_state(self) -> Arrays:
        """Return a copy of the entries."""
        keys, (values, links) = self._index.keys, self.table[3:]
        size = len(keys)
        return {"keys": keys.copy(), "values": values[:size].copy(), "links": links[:size].copy()}

    def set_state(self, state: Arrays) -> None:
        """Load a `state` from `get_state`."""
        self._index.rebuild(state["keys"])
        self._create_table(state["values"], state["links"])

    def _create_table(self, values: Doubles, links: NDArray[np.int32]) -> None:
        capacity = self._index.capacity
        values, links = resize_array(values, capacity), resize_array(links, capacity, ABSENT)
        self.table: WeightTable = (*self._index.arrays, values, links)


@jit_inline
def _compute_entry_key(vector_index: int, key: int) -> int:
    return (vector_index + 1) << _VECTOR_SHIFT | key


@jit_no_alloc
def _add_point(
    table: WeightTable,
    vector_index: int,
    is_linked: bool,
    row_offsets: Integers,
    keys: Integers,
    values: Doubles,
    factor: float,
) -> None:
    index, (count, weights, links) = table[:3], table[2:]
    for i in range(row_offsets[0], row_offsets[1]):
        head = insert_key(index, keys[i]) if is_linked else ABSENT
        new_entry = count[0]
        entry = insert_key(index, _compute_entry_key(vector_index, keys[i]))
        if entry == ABSENT:
            continue
        weights[entry] += factor * values[i]
        if is_linked and entry == new_entry:
            links[entry], links[head] = links[head], entry


@jit_no_alloc
def compute_product(
    table: WeightTable, vector_index: int, keys: Integers, values: Doubles
) -> float:
    """Return a point's dot product with the vector at `vector_index`; 0 if that is ABSENT."""
    total = 0.0
    if vector_index != ABSENT:
        for i in range(len(keys)):
            entry = find_key(table[:3], _compute_entry_key(vector_index, keys[i]))
            if entry != ABSENT:
                total += table[3][entry] * values[i]
    return total


@jit_no_alloc
def compute_products(table: WeightTable, keys: Integers, values: Doubles, totals: Doubles) -> None:
    """Add a point's dot product with each linked vector to `totals`."""
    _, entry_keys, _, weights, links = table
    for i in range(len(keys)):
        entry = find_key(table[:3], keys[i])
        while entry != ABSENT and links[entry] != ABSENT:
            entry = links[entry]
            totals[(entry_keys[entry] >> _VECTOR_SHIFT) - 1] += weights[entry] * values[i]
