"""Removes combining marks that decorate a text, as in struck-through or "Zalgo" text."""

import unicodedata

import numpy as np

from stream_alp._native.jit import jit_inline, jit_no_alloc
from stream_alp.array_types import Bytes, Codes
from stream_alp.features._kernels.characters import LETTER, MARK, find_spans, is_ascii_digit
from stream_alp.features._kernels.normalization import fold_character, get_character_class

# Latin, Greek and Cyrillic end here. Other scripts stack marks in normal spelling.
_ALPHABET_END = 0x530
_MIN_DECORATIVE_MARK_COUNT = 2

_GENERIC_MARK_RANGES = "483-489 1AB0-1AFF 1DC0-1DFF FE20-FE2F"
_ACCENTED_RANGES = "C0-24F 1E00-1EFF"
# Yoruba, Navajo, Lithuanian and others put one such mark on a letter that has no composed form.
_SPELLING_MARK_RANGES = "300-304 306-30D 323-328 331 358"
# The ASCII letters that never carry such a mark, as a mask with bit 0 for "a".
_UNMARKED_LETTERS = sum(1 << ord(letter) - ord("a") for letter in "bcdfhkpqstvwxyz")
# Any other property of a character is the ASCII letter that it is composed from.
_GENERIC_MARK, _SPELLING_MARK = 1, 2


def _build_property_table() -> Bytes:
    # The last entry represents every higher code point.
    properties = np.zeros(find_spans(_GENERIC_MARK_RANGES)[-1].stop + 1, np.uint8)
    for span in find_spans(_ACCENTED_RANGES):
        for code in range(span.start, span.stop):
            base = unicodedata.normalize("NFD", chr(code))[0]
            properties[code] = ord(base) if base.isascii() else 0
    for span in find_spans(_GENERIC_MARK_RANGES):
        properties[span] = _GENERIC_MARK
    for span in find_spans(_SPELLING_MARK_RANGES):
        properties[span] = _SPELLING_MARK
    return properties


_PROPERTIES = _build_property_table()


@jit_inline
def _get_property(code: int) -> int:
    return int(_PROPERTIES[min(code, len(_PROPERTIES) - 1)])


@jit_inline
def _is_mark(table: Codes, code: np.uint32) -> bool:
    return get_character_class(table, code) == MARK or _get_property(int(code)) == _GENERIC_MARK


@jit_inline
def _is_alphabetic(code: int) -> bool:
    return code < _ALPHABET_END or _get_property(code) > _SPELLING_MARK


@jit_inline
def _count_decorative_marks(codes: Codes, table: Codes) -> int:
    count = base = 0
    is_after_letter = allows_mark = False
    for code in codes:
        if _is_mark(table, code):
            is_spelling = allows_mark and _get_property(int(code)) == _SPELLING_MARK
            count, allows_mark = count + (is_after_letter and not is_spelling), False
        else:
            base = fold_character(table, code)
            is_letter = get_character_class(table, code) == LETTER and not is_ascii_digit(base)
            is_after_letter = is_letter and _is_alphabetic(base)
            allows_mark = not ord("a") <= base <= ord("z") or (
                _UNMARKED_LETTERS >> base - ord("a") & 1 == 0
            )
    return count


@jit_no_alloc
def strip_decorative_marks(codes: Codes, table: Codes) -> int:
    """Remove all accents if the text has marks that no spelling explains. Return the new length."""
    if _count_decorative_marks(codes, table) < _MIN_DECORATIVE_MARK_COUNT:
        return len(codes)
    size, keeps_marks = 0, False
    for code in codes:
        is_mark = _is_mark(table, code)
        if not is_mark:
            keeps_marks = not _is_alphabetic(fold_character(table, code))
        if keeps_marks or not is_mark:
            # Normalization has composed a letter with its first mark, where it could.
            base = _get_property(fold_character(table, code))
            codes[size] = base if base > _SPELLING_MARK else int(code)
            size += 1
    return size
