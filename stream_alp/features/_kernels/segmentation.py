"""Finds the words in spaced-out English that has equal gaps everywhere, as in `w i n c a s h`.

It chooses the likeliest sequence of words under Zipf's law, by dynamic programming.
"""

import numpy as np

from stream_alp._native.jit import jit_inline, jit_no_alloc
from stream_alp.array_types import Bytes, Codes, Integers
from stream_alp.features._kernels.characters import (
    find_lower_bound,
    is_ascii_digit,
    is_ascii_letter,
)
from stream_alp.features._kernels.english_words import ENGLISH_WORDS
from stream_alp.features._kernels.normalization import fold_character

# A word's key has its letters from the top bits down, so that a prefix sorts just before it.
MAX_WORD_LENGTH, _LETTER_BITS = 12, 5
# So that the cost of a run fits in a code point's 32 bits, above a word's length.
MAX_RUN_LENGTH, _LENGTH_BITS = 2**16, 5
_MAX_TOKEN_LENGTH = 20
# Costs are negative log probabilities, in bits.
_NUMBER_COST, _UNKNOWN_WORD_COST, _UNKNOWN_LETTER_COST = 10, 12, 4


def _build_dictionary() -> tuple[Integers, Bytes]:
    words = np.array(["a", "i", *ENGLISH_WORDS.split()], f"S{MAX_WORD_LENGTH}")
    letters = words.view(np.uint8).reshape(len(words), -1) % 2**_LETTER_BITS
    keys = letters @ (1 << _LETTER_BITS * np.arange(MAX_WORD_LENGTH, dtype=np.int64)[::-1])
    order = np.argsort(keys)
    return keys[order], np.log2(4 * (order + 8)).round().astype(np.uint8)


_WORD_KEYS, _WORD_COSTS = _build_dictionary()


@jit_inline
def _choose_first_word(run: Codes, table: Codes) -> int:
    """Return the least cost of `run`, above the length of its first word.

    The gap before each later character holds this result for the rest of the run.
    """
    best, key, is_prefix, is_number = 1 << 62, 0, True, True
    for length in range(1, min(len(run) // 2 + 1, _MAX_TOKEN_LENGTH) + 1):
        code = fold_character(table, run[2 * length - 2])
        is_number &= is_ascii_digit(code)
        is_prefix &= is_ascii_letter(code) & (length <= MAX_WORD_LENGTH)
        cost = _NUMBER_COST if is_number else _UNKNOWN_WORD_COST + _UNKNOWN_LETTER_COST * length
        if is_prefix:
            shift = _LETTER_BITS * (MAX_WORD_LENGTH - length)
            key |= code % 2**_LETTER_BITS << shift
            row = find_lower_bound(_WORD_KEYS, key)
            is_prefix = _WORD_KEYS[row] >> shift == key >> shift
            cost = _WORD_COSTS[row] if _WORD_KEYS[row] == key else cost
        if 2 * length < len(run):
            cost += run[2 * length - 1] >> _LENGTH_BITS
        best = min(best, cost << _LENGTH_BITS | length)
    return best


@jit_no_alloc
def mark_word_ends(run: Codes, table: Codes) -> None:
    """Replace the gaps between words with line breaks, and those inside words with spaces.

    `run` has up to MAX_RUN_LENGTH ASCII letters and digits at its even indices, and ends in one.
    """
    choice = 0
    for start in range(len(run) - 1, -1, -2):
        choice = _choose_first_word(run[start:], table)
        if start:
            run[start - 1] = choice
    remaining_length = choice % 2**_LENGTH_BITS
    for gap in range(1, len(run), 2):
        remaining_length -= 1
        is_end = remaining_length == 0
        if is_end:
            remaining_length = run[gap] % 2**_LENGTH_BITS
        run[gap] = ord("\n") if is_end else ord(" ")
