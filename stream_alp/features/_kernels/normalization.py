"""Text normalization: NFKC, then `casefold`.

In Python this costs more than all the other work on an event, so lookup tables built from Python's
results normalize nearly all text inside the kernels.
"""

import re
import unicodedata
from functools import partial

import numpy as np
from numpy.typing import NDArray

from stream_alp._native.cpython import copy_code_points, get_string_size, list_item, list_size
from stream_alp._native.jit import jit_inline, jit_kernel, jit_no_alloc
from stream_alp.array_types import Codes, Integers
from stream_alp.features._kernels.characters import (
    CHARACTER_CLASSES,
    CLASS_MASK,
    FIRST_TAG,
    INVISIBLE,
    LAST_TAG,
    LETTER,
    find_spans,
    index_by_code_point,
)
from stream_alp.features._kernels.confusables import LOOK_ALIKES, STYLED_LETTERS, WEAK_LOOK_ALIKES

# An entry of `CHARACTER_TABLE` holds the character class, these flags, and above `CODE_SHIFT` the
# normalized code point. For a character that expands, it holds a row of `_EXPANSIONS` instead.
_NEEDS_PYTHON, _CONTEXT_DEPENDENT, _EXPANDS, LOOK_ALIKE, CODE_SHIFT = 16, 32, 64, 128, 8
SPECIAL = _NEEDS_PYTHON | _CONTEXT_DEPENDENT | _EXPANDS
NEEDS_NORMALIZATION = -1

# Mapped if they normalize to one character and are not accents: Latin to Georgian, Ethiopic,
# Khmer, Vietnamese, punctuation, symbols, kana, full-width forms and mathematical letters.
_MAPPED_RANGES = (
    "0-10FF 1200-137F 1780-17FF 1E00-1EFF 2000-20BF 2100-2BFF 3000-30FF FF01-FF5E 1D400-1D6A3"
)
# Han, Hangul syllables, flags, emoji and their variants normalize to themselves.
_INVARIANT_RANGES = "4E00-9FFF AC00-D7A3 FE0F FFFD 1F1E6-1F1FF 1F300-1FAFF"
# The marks of Hebrew to Myanmar and of Khmer are mapped too, and are checked in context.
_MARK_RANGES = "591-109F 1780-17FF"
# Common letters that normalize to two characters and start at most one token, such as sharp s.
_EXPANDING_RANGES = (
    "DF 130 958-95F 9DC-9DD 9DF A33 A36 A59-A5B A5E B5C-B5D E33 EB3 1E9E 2122 FB00-FB02"
)
# A character's context is its combining class, and whether it can begin or end a composed one.
_COMBINING_CLASS, _STARTS_COMPOSITION, _ENDS_COMPOSITION = 255, 256, 512

LOOK_ALIKE_LETTERS = index_by_code_point(LOOK_ALIKES) | index_by_code_point(WEAK_LOOK_ALIKES)
_STYLED_LETTERS = index_by_code_point(STYLED_LETTERS)
# An ellipsis and the typographic spaces: normalizing them would alter the gaps in spaced-out words.
_GAP_RANGES = "A0 2000-200A 2026 202F 205F 3000"

_LONG_TEXT_LENGTH = 1024
# `re` searches for a leading character class faster than for a repetition.
_LONG_NON_ASCII_RUN = re.compile(r"[^\x00-\x7f][^\x00-\x7f]{255}")
_normalize_nfkc = partial(unicodedata.normalize, "NFKC")


def normalize_text(text: str) -> str:
    """Return `text` in NFKC form, case-folded, but for the characters that cleaning needs as is.

    `CHARACTER_TABLE` normalizes those. Greek capital nu resembles N, but its lowercase resembles v.
    """
    if len(text) > _LONG_TEXT_LENGTH:
        # Sorting a run of accents takes quadratic time. An invisible joiner ends the run.
        text = _LONG_NON_ASCII_RUN.sub("\\g<0>\N{WORD JOINER}", text)
    parts = _PRESERVED_RUN.split(text)
    parts[::2] = map(_fold_text, parts[::2])
    return "".join(parts)


def _fold_text(text: str) -> str:
    if not unicodedata.is_normalized("NFKC", text):
        # This is NFKC, but it skips the slow composition step if only punctuation was full-width.
        text = unicodedata.normalize("NFC", unicodedata.normalize("NFKD", text))
    return text.casefold()


def normalize_where_needed(texts: list[str | None]) -> list[str | None]:
    """Return a copy of `texts`, in which those that the tables cannot handle are normalized."""
    texts = texts.copy()
    for index in _find_unnormalized(id(texts), CHARACTER_TABLE).tolist():
        texts[index] = normalize_text(texts[index] or "")
    return texts


def _list_characters(ranges: str) -> list[str]:
    return [chr(code) for span in find_spans(ranges) for code in range(span.start, span.stop)]


def _to_code_points(texts: list[str], width: int = 1) -> Codes:
    """Return the first `width` code points of each text, concatenated."""
    return np.array(texts, f"U{width}").view(np.uint32)


def _build_context_table() -> NDArray[np.uint16]:
    characters = _list_characters(_MARK_RANGES)
    # The last entry represents every higher code point.
    contexts = np.zeros(ord(characters[-1]) + 2, np.uint16)
    contexts[_to_code_points(characters)] = list(map(unicodedata.combining, characters))
    for composed in filter(unicodedata.decomposition, characters):
        if _normalize_nfkc(composed) == composed:
            first, second = (int(x, 16) for x in unicodedata.decomposition(composed).split())
            # A later mark may be reordered into a composed character and compose with its base.
            contexts[[first, ord(composed)]] |= _STARTS_COMPOSITION
            contexts[second] |= _ENDS_COMPOSITION
    return contexts


def _build_character_table() -> Codes:
    table: Codes = np.arange(len(CHARACTER_CLASSES), dtype=np.uint32) << np.uint32(CODE_SHIFT)
    table |= CHARACTER_CLASSES | np.uint8(_NEEDS_PYTHON)
    for span in find_spans(_INVARIANT_RANGES):
        table[span] -= _NEEDS_PYTHON

    characters = [*_list_characters(_MAPPED_RANGES), *map(chr, LOOK_ALIKE_LETTERS)]
    normalized = list(map(str.casefold, map(_normalize_nfkc, characters)))
    # An ellipsis normalizes to three periods, which separate tokens as one period does.
    normalized[characters.index("\N{HORIZONTAL ELLIPSIS}")] = "."
    codes, (first_codes, second_codes) = (
        _to_code_points(characters),
        _to_code_points(normalized, 2).reshape(-1, 2).T,
    )
    is_context_dependent = (
        _CONTEXTS.take(codes, mode="clip") & (_COMBINING_CLASS | _ENDS_COMPOSITION) > 0
    )
    is_accent = (
        np.fromiter(map(unicodedata.combining, characters), np.bool_) & ~is_context_dependent
    )
    is_mapped = (second_codes == 0) & ~is_accent
    table[codes[is_mapped]] = (first_codes << CODE_SHIFT | CHARACTER_CLASSES[first_codes])[
        is_mapped
    ]
    table[codes[is_context_dependent]] |= _CONTEXT_DEPENDENT
    table[list(LOOK_ALIKE_LETTERS)] |= LOOK_ALIKE
    table[list(_STYLED_LETTERS)] = [x << CODE_SHIFT | LETTER for x in _STYLED_LETTERS.values()]

    rows = np.arange(len(_EXPANSIONS))
    table[_to_code_points(_list_characters(_EXPANDING_RANGES))] = (
        rows << CODE_SHIFT | _EXPANDS | LETTER
    )
    return table


def _compile_preserved_run() -> re.Pattern[str]:
    """Return a pattern for the characters whose normal form would be cleaned differently."""
    characters = _list_characters(_GAP_RANGES)
    characters += [x for x in map(chr, _STYLED_LETTERS) if len(_fold_text(x)) > 1]
    for code, letter in LOOK_ALIKE_LETTERS.items():
        if LOOK_ALIKE_LETTERS.get(ord(_fold_text(chr(code)))) != letter:
            characters.append(chr(code))
    # A following accent may compose with the character. The lookahead skips ASCII quickly.
    return re.compile(f"((?=[^\\x00-\\x7f])[{''.join(characters)}]+)(?![\u0300-\u036f])")


_PRESERVED_RUN = _compile_preserved_run()
_EXPANSIONS = _to_code_points(
    list(map(_fold_text, _list_characters(_EXPANDING_RANGES))), 2
).reshape(-1, 2)
_CONTEXTS = _build_context_table()
# Passed to kernels as an argument: as a constant, each cached kernel would load its own copy.
CHARACTER_TABLE = _build_character_table()


@jit_inline
def get_character_entry(table: Codes, code: np.uint32) -> int:
    """Return the entry of `CHARACTER_TABLE` for any code point."""
    if code < len(table):
        return int(table[code])
    if FIRST_TAG <= code <= LAST_TAG:
        return int(code) << CODE_SHIFT | INVISIBLE
    return int(code) << CODE_SHIFT | LETTER | _NEEDS_PYTHON


@jit_inline
def get_character_class(table: Codes, code: np.uint32) -> int:
    """Return the class of the normal form of `code`."""
    return get_character_entry(table, code) & CLASS_MASK


@jit_inline
def fold_character(table: Codes, code: np.uint32) -> int:
    """Return the normal form of `code`, which must not be a character that expands."""
    return get_character_entry(table, code) >> CODE_SHIFT


@jit_inline
def append_expanded(table: Codes, code: np.uint32, buffer: Codes, size: int) -> int:
    """Write `code` at `buffer[size]`, as two characters if it expands. Return the new size."""
    entry = get_character_entry(table, code)
    if entry & _EXPANDS:
        buffer[size], size = _EXPANSIONS[entry >> CODE_SHIFT, 0], size + 1
        code = _EXPANSIONS[entry >> CODE_SHIFT, 1]
    buffer[np.uint64(size)] = code
    return size + 1


@jit_inline
def _may_change(previous_context: int, context: int) -> bool:
    """Return whether normalization may reorder or compose characters with these contexts."""
    previous_class, current_class = previous_context & _COMBINING_CLASS, context & _COMBINING_CLASS
    can_compose = (previous_context & _STARTS_COMPOSITION > 0) | (
        (current_class > 0) & (previous_class > 0)
    )
    return ((current_class > 0) & (current_class < previous_class)) | (
        (context & _ENDS_COMPOSITION > 0) & can_compose
    )


@jit_no_alloc
def expand_text(codes: Codes, table: Codes, buffer: Codes) -> int:
    """Copy `codes` to `buffer`, replacing the characters that expand, and return the new length.

    `buffer` needs twice the length. Returns NEEDS_NORMALIZATION if `table` is not sufficient.
    """
    size, previous_context, flags = 0, 0, 0
    may_change = False
    for i in range(len(codes)):
        entry = get_character_entry(table, codes[i])
        size = append_expanded(table, codes[i], buffer, size)
        context = _CONTEXTS[min(buffer[np.uint64(size - 1)], len(_CONTEXTS) - 1)]
        may_change |= _may_change(previous_context, context) & (entry & _EXPANDS == 0)
        previous_context, flags = context, flags | entry
    return NEEDS_NORMALIZATION if may_change or flags & _NEEDS_PYTHON else size


@jit_inline
def _has_special_character(codes: Codes, table: Codes) -> bool:
    bits, flags = np.uint32(0), 0
    for i in range(len(codes)):
        bits |= codes[i]
    if bits >= 128:
        for i in range(len(codes)):
            flags |= get_character_entry(table, codes[i])
    return bool(flags & SPECIAL)


@jit_kernel(nogil=False)
def _find_unnormalized(texts: int, table: Codes) -> Integers:
    max_length = 0
    for row in range(list_size(texts)):
        max_length = max(max_length, get_string_size(list_item(texts, row)))
    buffer, expanded = np.empty(max_length, np.uint32), np.empty(2 * max_length, np.uint32)
    rows, count = np.empty(list_size(texts), np.int64), 0
    for row in range(len(rows)):
        codes = buffer[: copy_code_points(list_item(texts, row), buffer)]
        rows[count] = row
        count += (
            _has_special_character(codes, table)
            and expand_text(codes, table, expanded) == NEEDS_NORMALIZATION
        )
    return rows[:count]
