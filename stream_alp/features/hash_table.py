"""Linear probing, for every open-addressing hash table in the kernels."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stream_alp._native.jit import jit_inline


def create_probe(
    holds_other_key: Callable[[Any, np.uint64, Any], bool],
) -> Callable[[Any, int, Any, Any], np.uint64]:
    """Return a kernel `probe(table, slot_count, key, key_hash)` for one table layout.

    It returns the slot that holds `key`, or else the free slot in which to insert it. `slot_count`
    must be a power of two, and the table must have a free slot. The kernel `holds_other_key(table,
    slot, key)` defines the layout. It is bound here because Numba cannot cache a kernel that
    passes another as an argument.
    """

    @jit_inline
    def probe(table: Any, slot_count: int, key: Any, key_hash: Any) -> np.uint64:
        mask = np.uint64(slot_count - 1)
        slot = np.uint64(key_hash) & mask
        while holds_other_key(table, slot, key):
            slot = (slot + np.uint64(1)) & mask
        return slot

    return probe
