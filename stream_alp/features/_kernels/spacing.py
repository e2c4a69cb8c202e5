"""Joins spaced-out words, such as `f.r.e.e` and `f r e e`.

Four isolated letters with the same gap between them show that a text uses that gap as a disguise.
It is then removed between any two isolated letters or digits, so other gaps still separate words.
"""

import numpy as np

from stream_alp._native.jit import jit_inline, jit_no_alloc
from stream_alp.array_types import Codes
from stream_alp.features._kernels.characters import (
    LETTER,
    SEPARATOR,
    is_ascii_digit,
    is_ascii_letter,
)
from stream_alp.features._kernels.normalization import fold_character, get_character_class
from stream_alp.features._kernels.segmentation import (
    MAX_RUN_LENGTH,
    MAX_WORD_LENGTH,
    mark_word_ends,
)

MAX_GAP_LENGTH = 3

# A gap's key packs its code points. It is positive, and below this for a single character.
_KEY_BASE = 1 << 21
_NO_GAP = 0
_LIST_GAP = (ord(",") + 1) * _KEY_BASE + ord(" ") + 1
# Sets of gaps are bit masks, indexed by the key modulo this prime.
_GAP_SET_SIZE = 61
# In a set of gaps: any one punctuation mark, for words such as `f.r-e_e`.
_ANY_PUNCTUATION = 1 << _GAP_SET_SIZE


@jit_inline
def _is_letter(codes: Codes, table: Codes, index: int) -> bool:
    return 0 <= index < len(codes) and get_character_class(table, codes[index]) == LETTER


@jit_inline
def _is_isolated(codes: Codes, table: Codes, index: int) -> bool:
    has_neighbor = _is_letter(codes, table, index - 1) | _is_letter(codes, table, index + 1)
    return _is_letter(codes, table, index) & (not has_neighbor)


@jit_inline
def _is_apostrophe(code: int) -> bool:
    return code == ord("'") or code == ord("\N{RIGHT SINGLE QUOTATION MARK}")


@jit_inline
def _is_gap_character(table: Codes, code: np.uint32) -> bool:
    """Return whether `code`, which is not a LETTER, is punctuation, a symbol or an emoji."""
    folded = fold_character(table, code)
    is_symbol = folded < 0x100 or 0x2000 <= folded < 0x2C00 or 0x1F000 <= folded < 0x20000
    # Percent signs separate the letters of format strings and of encoded URLs.
    return (is_symbol and folded != ord("%")) or get_character_class(table, code) == SEPARATOR


@jit_inline
def _is_punctuation(key: int) -> bool:
    return ord(" ") < key - 1 < 0x80 and not _is_apostrophe(key - 1)


@jit_no_alloc
def _read_gap(codes: Codes, table: Codes, index: int) -> tuple[int, int]:
    """Return the key and the end of the gap from the letter at `index` to an isolated letter."""
    key, end = _NO_GAP, index + 1
    while end < min(len(codes), index + 1 + MAX_GAP_LENGTH) and not _is_letter(codes, table, end):
        if not _is_gap_character(table, codes[end]):
            return _NO_GAP, index
        folded = fold_character(table, codes[end])
        # Thin spaces between letters must differ from the normal spaces between words.
        key = key * _KEY_BASE + (int(codes[end]) if folded == ord(" ") else folded) + 1
        end += 1
    # The "m" of "I'm" does not start a word.
    is_suffix = index > 1 and _is_apostrophe(fold_character(table, codes[index - 1]))
    is_suffix = is_suffix and key == ord(" ") + 1 and _is_letter(codes, table, index - 2)
    if is_suffix or key == _LIST_GAP or not _is_isolated(codes, table, end):
        return _NO_GAP, index
    return key, end


@jit_inline
def _find_disguising_gaps(codes: Codes, table: Codes) -> int:
    # The keys of the last two gaps in the run of isolated letters, which continues at `run_end`.
    gaps, first, second, run_end, previous_letter = 0, _NO_GAP, _NO_GAP, -1, 0
    for index in range(len(codes)):
        if not _is_isolated(codes, table, index):
            continue
        if index != run_end:
            first = second = _NO_GAP
        third, run_end = _read_gap(codes, table, index)
        letter = fold_character(table, codes[index])
        next_letter = fold_character(table, codes[run_end])
        # Neither a number such as 1.2.3.4 nor a repetition such as "x x x x" is evidence.
        is_repetition = previous_letter == letter == next_letter and second != _NO_GAP
        if is_repetition or is_ascii_digit(letter) or is_ascii_digit(next_letter):
            third = _NO_GAP
        if third != _NO_GAP and first == second == third:
            gaps |= 1 << third % _GAP_SET_SIZE
        is_punctuation = _is_punctuation(first) & _is_punctuation(second) & _is_punctuation(third)
        if is_punctuation and first != second and second != third and first != third:
            gaps |= _ANY_PUNCTUATION
        first, second, previous_letter = second, third, letter
    return gaps


@jit_no_alloc
def _find_run_end(codes: Codes, table: Codes, start: int) -> int:
    """Return the end of the isolated ASCII letters and digits, one space apart, from `start`."""
    end = start
    for index in range(start, min(len(codes), start + 2 * MAX_RUN_LENGTH), 2):
        code = fold_character(table, codes[index])
        is_continued = index == start or codes[index - 1] == ord(" ")
        is_ascii = is_ascii_letter(code) | is_ascii_digit(code)
        if not (is_continued and is_ascii and _is_isolated(codes, table, index)):
            break
        end = index + 1
    return end


@jit_inline
def _separate_merged_words(codes: Codes, table: Codes) -> None:
    """If some run is too long for one word, spaces separate both letters and words: mark these."""
    has_merged_words, start = False, 0
    while start < len(codes):
        end = _find_run_end(codes, table, start)
        if has_merged_words and end > start:
            mark_word_ends(codes[start:end], table)
        elif end - start > 2 * MAX_WORD_LENGTH:
            # Start again, to mark the shorter runs too.
            has_merged_words, end = True, -1
        start = end + 1


@jit_no_alloc
def join_spaced_letters(codes: Codes, table: Codes) -> int:
    """Remove the gaps inside spaced-out words, and return the new length."""
    gaps = _find_disguising_gaps(codes, table)
    if not gaps:
        return len(codes)
    if gaps >> (ord(" ") + 1) & 1:
        _separate_merged_words(codes, table)
    # Writing lags, so that the two characters before `index` are still the original ones.
    size = index = 0
    second_last = last = np.uint32(0)
    while index < len(codes):
        code, next_index = codes[index], index + 1
        if _is_isolated(codes, table, index):
            key, end = _read_gap(codes, table, index)
            is_mixed = gaps & _ANY_PUNCTUATION != 0 and _is_punctuation(key)
            if key != _NO_GAP and (is_mixed or gaps >> key % _GAP_SET_SIZE & 1):
                next_index = end
        if size >= 2:
            codes[size - 2] = second_last
        second_last, last, size, index = last, code, size + 1, next_index
    codes[size - 2], codes[size - 1] = second_last, last
    return size
