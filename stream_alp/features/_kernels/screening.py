"""Finds out quickly which cleaning steps a text may need. A false alarm costs only time."""

import numpy as np

from stream_alp._native.ascii_simd import BLOCK_SIZE, FIRST_NON_ASCII, match_block
from stream_alp._native.jit import jit_inline, jit_no_alloc
from stream_alp.array_types import Codes
from stream_alp.features._kernels.characters import LETTER
from stream_alp.features._kernels.normalization import CODE_SHIFT, get_character_entry
from stream_alp.features._kernels.spacing import MAX_GAP_LENGTH

# Findings. The lower bits are the union of the flags in the characters' table entries.
NON_ASCII, MARKUP, SPACING = (1 << CODE_SHIFT + bit for bit in range(3))


@jit_inline
def _has_spaced_letters(previous_letters: int, letters: int) -> bool:
    """Return whether the letter masks of two blocks have four evenly spaced, isolated letters."""
    # The top bit stays clear, so that shifts fill with zeros.
    window = letters << BLOCK_SIZE - 1 | previous_letters >> 1
    isolated, runs = window & ~(window << 1 | window >> 1), 0
    for step in range(2, MAX_GAP_LENGTH + 2):
        pairs = isolated & isolated >> step
        runs |= pairs & pairs >> 2 * step
    return runs != 0


@jit_inline
def screen_ascii_text(buffer: Codes, size: int) -> int:
    """Return the findings for `buffer[:size]`, which are incomplete if they include NON_ASCII.

    Overwrites the BLOCK_SIZE entries after the text.
    """
    for i in range(BLOCK_SIZE):
        buffer[np.uint64(size + i)] = 0
    previous_letters = non_ascii = markup = 0
    has_spacing = False
    for block in range((size + BLOCK_SIZE - 1) // BLOCK_SIZE):
        start = block * BLOCK_SIZE
        letters = match_block(buffer, start, ord("a"), ord("z"))
        letters |= match_block(buffer, start, ord("A"), ord("Z"))
        non_ascii |= match_block(buffer, start, FIRST_NON_ASCII, FIRST_NON_ASCII)
        markup |= match_block(buffer, start, ord("<"), ord("<"))
        markup |= match_block(buffer, start, ord("&"), ord("&"))
        has_spacing |= _has_spaced_letters(previous_letters, letters)
        previous_letters = letters
    return NON_ASCII * (non_ascii != 0) | MARKUP * (markup != 0) | SPACING * has_spacing


@jit_no_alloc
def screen_text(codes: Codes, table: Codes) -> int:
    """Return the findings for any text."""
    previous_letters = flags = 0
    has_markup = has_spacing = False
    for start in range(0, len(codes), BLOCK_SIZE):
        block, letters = codes[start : start + BLOCK_SIZE], 0
        for i in range(len(block)):
            entry = get_character_entry(table, block[i])
            code, flags = entry >> CODE_SHIFT, flags | entry
            letters |= (entry & LETTER == LETTER) << i
            has_markup |= (code == ord("<")) | (code == ord("&"))
        has_spacing |= _has_spaced_letters(previous_letters, letters)
        previous_letters = letters
    return flags & (1 << CODE_SHIFT) - 1 | MARKUP * has_markup | SPACING * has_spacing
