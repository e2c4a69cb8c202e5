"""The feature hash function. Stored models depend on it, so any change is a format change."""

import numpy as np

from stream_alp._native.jit import jit_inline
from stream_alp.features.matrix import CATEGORY, KIND_MASK, NUMBER

INITIAL_STATE = np.uint64(0)

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_HALF_WIDTH = np.uint64(32)


@jit_inline
def mix_bits(state: np.uint64) -> np.uint64:
    """Return a hash in which every bit depends on every bit of `state`."""
    state = (state ^ (state >> _HALF_WIDTH)) * _MULTIPLIER
    return (state ^ (state >> _HALF_WIDTH)) * _MULTIPLIER


@jit_inline
def update_hash(state: np.uint64, code: int) -> np.uint64:
    """Return the hash state after appending the code point `code`."""
    return (state + np.uint64(code) + np.uint64(1)) * _MULTIPLIER


@jit_inline
def update_or_start_hash(state: np.uint64, code: int, continuation_mask: int) -> np.uint64:
    """Update `state` if `continuation_mask` is all ones, and INITIAL_STATE if it is 0.

    Masking the multiplier instead of the state shortens the dependency chain between characters.
    """
    return state * (_MULTIPLIER & np.uint64(continuation_mask)) + update_hash(INITIAL_STATE, code)


@jit_inline
def combine_hashes(first: np.uint64, second: np.uint64) -> np.uint64:
    """Return the hash state of an ordered pair of states."""
    return mix_bits(first) + second


@jit_inline
def finalize_hash(state: np.uint64, kind: int) -> np.uint32:
    """Return a feature's 32-bit hash, with `kind` in the two lowest bits."""
    return np.uint32((np.int64(mix_bits(state) >> _HALF_WIDTH) & ~KIND_MASK) | kind)


@jit_inline
def hash_number_name(name: np.uint64) -> np.uint32:
    """Return the hash of a numeric feature, from the hash state of its `name`."""
    return finalize_hash(name, NUMBER)


@jit_inline
def hash_category(name: np.uint64, category: np.uint64) -> np.uint32:
    """Return the hash of a categorical feature, from the states of its `name` and `category`."""
    return finalize_hash(combine_hashes(name, category), CATEGORY)
