import numpy as np
import pytest

from stream_alp._native.jit import jit_inline, jit_no_alloc
from stream_alp.features.hash_table import create_probe


@jit_inline
def holds_other_key(keys, slot, key):
    return keys[slot] != 0 and keys[slot] != key


probe = create_probe(holds_other_key)


@jit_no_alloc
def find_slot(keys, key, key_hash):
    return probe(keys, len(keys), key, key_hash)


@pytest.mark.parametrize(
    ("key", "key_hash", "expected_slot"), [(7, 2, 2), (9, 2, 0), (5, 2, 1), (8, 6, 3), (5, 1, 1)]
)
def test_probe_wraps_around_to_the_key_or_a_free_slot(key, key_hash, expected_slot):
    assert find_slot(np.array([9, 0, 7, 8]), key, key_hash) == expected_slot
