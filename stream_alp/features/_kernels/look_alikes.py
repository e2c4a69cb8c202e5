"""Replaces look-alike letters in Latin text with ASCII letters, and leaves other scripts alone."""

import numpy as np

from stream_alp._native.jit import jit_inline, jit_no_alloc
from stream_alp.array_types import Codes
from stream_alp.features._kernels.characters import (
    CLASS_MASK,
    LETTER,
    index_by_code_point,
    is_ascii_digit,
    search_sorted,
)
from stream_alp.features._kernels.confusables import WEAK_LOOK_ALIKES
from stream_alp.features._kernels.normalization import (
    CODE_SHIFT,
    LOOK_ALIKE,
    LOOK_ALIKE_LETTERS,
    get_character_entry,
)

_CODES, _LETTERS = np.array(sorted(LOOK_ALIKE_LETTERS.items()), np.int64).T.copy()
_WEAK_CODES = np.array(sorted(index_by_code_point(WEAK_LOOK_ALIKES)), np.int64)

# The kinds of word. An AMBIGUOUS word has only look-alikes, all of one script. A MIXED word has
# look-alikes beside Latin letters, or of several scripts. A FOREIGN word has a letter that is
# neither Latin nor a look-alike. A MOSTLY_LATIN word is MIXED, and plainly so in any context.
_NEUTRAL, _LATIN, _AMBIGUOUS, _MIXED, _MOSTLY_LATIN, _FOREIGN = range(6)
# Scripts are told apart by their blocks of 256 code points.
_BLOCK_SHIFT = 8


@jit_inline
def _is_latin(code: int) -> bool:
    return (code < 0x2B0) | (code >> _BLOCK_SHIFT == 0x1E)


@jit_inline
def _read_word(codes: Codes, table: Codes, start: int) -> tuple[int, int]:
    """Return the kind and the end of the word at `start`, which may be empty."""
    latin_count = look_alike_count = foreign_count = block = 0
    end, mixes_scripts = start, False
    while end < len(codes):
        entry = get_character_entry(table, codes[end])
        code, is_letter = entry >> CODE_SHIFT, entry & CLASS_MASK == LETTER
        if not is_letter and not entry & LOOK_ALIKE:
            break
        end += 1
        if not is_letter or is_ascii_digit(code):
            continue
        if _is_latin(code) and (not entry & LOOK_ALIKE or search_sorted(_WEAK_CODES, code) >= 0):
            latin_count += 1
        elif entry & LOOK_ALIKE:
            mixes_scripts |= look_alike_count > 0 and code >> _BLOCK_SHIFT != block
            look_alike_count, block = look_alike_count + 1, code >> _BLOCK_SHIFT
        else:
            foreign_count += 1
    if foreign_count:
        return (_FOREIGN if latin_count <= foreign_count else _NEUTRAL), end
    if not look_alike_count:
        return (_LATIN if latin_count else _NEUTRAL), end
    if latin_count > 2 * look_alike_count:
        return _MOSTLY_LATIN, end
    return (_MIXED if latin_count or mixes_scripts else _AMBIGUOUS), end


@jit_inline
def _is_plainly_foreign(codes: Codes, table: Codes) -> bool:
    """Return True only if some word is FOREIGN and none is MIXED, with no branch on word ends."""
    has_foreign = may_mix = was_in_word = False
    previous_script = 0
    for index in range(len(codes)):
        entry = get_character_entry(table, codes[index])
        code, is_look_alike = entry >> CODE_SHIFT, entry & LOOK_ALIKE != 0
        is_letter, is_latin = entry & CLASS_MASK == LETTER, _is_latin(code)
        in_word, script = is_letter | is_look_alike, (code >> _BLOCK_SHIFT) * (not is_latin)
        has_foreign |= is_letter & (not is_latin) & (not is_look_alike)
        may_mix |= is_look_alike & is_latin | in_word & was_in_word & (script != previous_script)
        previous_script, was_in_word = script, in_word
    return has_foreign and not may_mix


@jit_no_alloc
def replace_look_alikes(codes: Codes, table: Codes) -> None:
    """Replace the look-alikes of each word that stands for a Latin word."""
    if _is_plainly_foreign(codes, table):
        return
    latin_count = ambiguous_count = mixed_count = foreign_count = 0
    start, has_mostly_latin_word = 0, False
    while start < len(codes):
        kind, end = _read_word(codes, table, start)
        latin_count += kind == _LATIN
        ambiguous_count += kind == _AMBIGUOUS
        mixed_count += kind in (_MIXED, _MOSTLY_LATIN)
        foreign_count += kind == _FOREIGN
        has_mostly_latin_word |= kind == _MOSTLY_LATIN
        start = end + 1
    # A mistyped letter in a Cyrillic or Greek text is outnumbered by that script's own words.
    is_disguised = mixed_count > foreign_count and 2 * (latin_count + mixed_count) > ambiguous_count
    is_latin_text = foreign_count == 0 and latin_count > 2 * ambiguous_count > 0
    if not (is_disguised or is_latin_text or has_mostly_latin_word):
        return
    start = 0
    while start < len(codes):
        kind, end = _read_word(codes, table, start)
        # A Greek letter by itself is usually a mathematical symbol.
        is_latin_word = is_latin_text and kind == _AMBIGUOUS and end - start > 1
        if is_latin_word or kind == _MOSTLY_LATIN or (is_disguised and kind != _FOREIGN):
            for index in range(start, end):
                row = search_sorted(_CODES, int(codes[index])) if codes[index] >= 0x80 else -1
                if row >= 0:
                    codes[index] = _LETTERS[row]
        start = end + 1
