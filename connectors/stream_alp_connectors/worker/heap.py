"""Prepares the process's heap for a long run of batches."""

import ctypes
import gc
import sys

import numpy as np

_MAX_REUSED_BLOCK_BYTES = 16 * 2**20


def prepare_heap() -> None:
    """Exempt existing objects from garbage collection, and keep a batch's buffers mapped."""
    gc.freeze()
    # glibc returns large blocks to the system, so each batch would fault their pages in again.
    # Freeing one raises that threshold to its size: see M_MMAP_THRESHOLD in mallopt(3).
    np.empty(_MAX_REUSED_BLOCK_BYTES, np.uint8)


def trim_heap() -> None:
    """Return glibc's free pages to the system. Those between live blocks stay mapped otherwise."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(ctypes.c_size_t(0))
