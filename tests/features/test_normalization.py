import random
import unicodedata
from itertools import product

import numpy as np
import pytest

from stream_alp.features import rows_of_dicts
from stream_alp.features._kernels import normalization
from stream_alp.features._kernels.characters import MARK
from stream_alp.features._kernels.normalization import (
    CHARACTER_TABLE,
    CODE_SHIFT,
    NEEDS_NORMALIZATION,
    SPECIAL,
    expand_text,
)
from tests.features import reference
from tests.features.reference import to_row_dicts


def list_characters(mask):
    return list(map(chr, np.flatnonzero(mask)))


MAPPED = list_characters(CHARACTER_TABLE & SPECIAL == 0)
EXPANDING = list_characters(CHARACTER_TABLE & normalization._EXPANDS)
CONTEXT_DEPENDENT = [*list_characters(normalization._CONTEXTS), *EXPANDING, *"a é"]


def normalize_by_table(text):
    """Return `text` as the kernels normalize it, or None if they fall back to Python."""
    buffer = np.empty(2 * len(text), np.uint32)
    size = expand_text(np.array(list(map(ord, text)), np.uint32), CHARACTER_TABLE, buffer)
    if size == NEEDS_NORMALIZATION:
        return None
    return "".join(map(chr, CHARACTER_TABLE[buffer[:size]] >> CODE_SHIFT))


def test_mapped_characters_normalize_as_in_unicode_in_any_context():
    assert {*"aЖéế…，か語한😀⭐कก"} <= {*MAPPED}
    # Cleaning replaces styled letters anywhere, and look-alikes and marks beside Latin letters.
    look_alikes = list(map(chr, normalization.LOOK_ALIKE_LETTERS))
    marks = list_characters((CHARACTER_TABLE & SPECIAL == 0) & (CHARACTER_TABLE & MARK > 0))
    plain = sorted({*MAPPED} - {*look_alikes, *marks, *map(chr, normalization._STYLED_LETTERS)})
    texts = ["a".join(plain[first : first + 50]) for first in range(0, len(plain), 50)]
    texts += [*look_alikes, *("ก" + mark for mark in marks)]
    assert to_row_dicts(rows_of_dicts(texts, ())) == [
        reference.compute_row(text, None) for text in texts
    ]
    composed = (x for x in map(chr, range(0x20000)) if unicodedata.is_normalized("NFKC", x))
    parts = (unicodedata.decomposition(character).split() for character in composed)
    seconds = {chr(int(pair[1], 16)) for pair in parts if pair}
    firsts = {unicodedata.normalize("NFKD", character)[0] for character in MAPPED}
    assert seconds.isdisjoint(firsts)
    assert not any(map(unicodedata.combining, firsts))


def test_marks_normalize_as_in_unicode_or_fall_back_to_python():
    rng = random.Random(0)
    texts = list(map("".join, product(CONTEXT_DEPENDENT, repeat=2)))
    # Adjacent characters in the list share a script, so they can compose.
    starts = (rng.randrange(len(CONTEXT_DEPENDENT)) for _ in range(30_000))
    texts += [
        "".join(rng.choices(CONTEXT_DEPENDENT[start : start + rng.choice([5, 60])], k=4))
        for start in starts
    ]
    normalized = {
        text: actual for text in texts if (actual := normalize_by_table(text)) is not None
    }
    assert len(normalized) > len(texts) / 3
    assert normalized == {
        text: unicodedata.normalize("NFKC", text).casefold() for text in normalized
    }


@pytest.mark.parametrize("character", EXPANDING, ids=ord)
def test_expansion_starts_at_most_one_token(character):
    # A row's capacity is reserved before its text is expanded.
    text = character * 9
    assert len(reference.tokenize(text)) <= len(text)
    assert to_row_dicts(rows_of_dicts([text], ())) == [reference.compute_row(text, None)]


@pytest.mark.parametrize(
    "text",
    [
        "Große Verspätung",
        "İstanbul uçuşu",
        "बहुत ख़राब सेवा, अच्छी नहीं",
        "আবার দেরি হয়েছে, পাওয়া যায়নি",
        "விமானம் தாமதம்",
        "ทำให้ผู้โดยสารรอ",
        "سيئة جدًا",
        "Acme™ ⭐ 🇩🇪",
    ],
    ids=range(8),
)
def test_common_text_is_normalized_without_python(text):
    assert normalize_by_table(text) == unicodedata.normalize("NFKC", text).casefold()
    assert to_row_dicts(rows_of_dicts([text], ())) == [reference.compute_row(text, None)]
