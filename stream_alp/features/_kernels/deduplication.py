"""Combines unigrams, bigrams and named features into a row of distinct hashes."""

import numpy as np
from numpy.typing import NDArray

from stream_alp._native.jit import jit_inline
from stream_alp.array_types import Floats, Hashes, Integers
from stream_alp.features.hash_table import create_probe
from stream_alp.features.hashing import combine_hashes, finalize_hash
from stream_alp.features.matrix import BIGRAM, UNIGRAM

_MIN_TABLE_SIZE, _MAX_SPARSE_TABLE_SIZE = 2048, 4096
_HASH_BITS = 32
_MAX_HASH = np.uint64(2**_HASH_BITS - 1)


@jit_inline
def compute_table_size(entry_count: int) -> int:
    """Return a slot count with a low load factor, since each collision mispredicts a branch."""
    size = _MIN_TABLE_SIZE
    while size < 2 * entry_count or size < min(16 * entry_count, _MAX_SPARSE_TABLE_SIZE):
        size *= 2
    return size


@jit_inline
def deduplicate_row(
    token_states: NDArray[np.uint64],
    feature_hashes: Hashes,
    feature_values: Floats,
    slots: Integers,
    row_generation: int,
    hashes: Hashes,
    values: Floats,
) -> int:
    """Write a row to `hashes` and `values`, and return its length.

    `slots` is a hash table whose entries hold a generation above a hash. Entries of other
    generations count as free, so it needs no clearing. `row_generation` must be new and positive.
    """
    # Hashing in separate loops lets LLVM vectorize them.
    bigrams = hashes[len(token_states) :]
    for i in range(len(token_states)):
        hashes[i] = finalize_hash(token_states[i], UNIGRAM)
    for i in range(len(token_states) - 1):
        bigrams[i] = finalize_hash(combine_hashes(token_states[i], token_states[i + 1]), BIGRAM)
    end = 0
    for i in range(2 * len(token_states) - 1):
        key = hashes[np.uint64(end)] = hashes[np.uint64(i)]
        end += _insert_hash(slots, row_generation, key)
    for i in range(end):
        values[i] = 1
    # In reverse order, so that a repeated name keeps its last value.
    first = last = end + len(feature_hashes)
    for i in range(len(feature_hashes) - 1, -1, -1):
        key = hashes[np.uint64(first - 1)] = feature_hashes[np.uint64(i)]
        values[np.uint64(first - 1)] = feature_values[np.uint64(i)]
        first -= _insert_hash(slots, row_generation, key)
    if first > end:
        for i in range(last - first):
            hashes[end + i], values[end + i] = hashes[first + i], values[first + i]
    return end + last - first


@jit_inline
def _holds_other_entry(slots: Integers, slot: np.uint64, entry: int) -> bool:
    # The XOR is from 1 to _MAX_HASH exactly if the generations are equal and the hashes are not.
    # One comparison tests both, so that a duplicate, which is unpredictable, takes no branch.
    return bool(np.uint64((slots[slot] ^ entry) - 1) < _MAX_HASH)


_probe = create_probe(_holds_other_entry)


@jit_inline
def _insert_hash(slots: Integers, row_generation: int, key: np.uint32) -> bool:
    """Insert `key`, and return whether it is new in this row."""
    entry = row_generation << _HASH_BITS | np.int64(key)
    slot = _probe(slots, len(slots), entry, np.int64(key) >> 2)
    is_new, slots[slot] = slots[slot] != entry, entry
    return bool(is_new)
