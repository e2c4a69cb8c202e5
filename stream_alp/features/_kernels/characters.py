"""Character classes for tokenization.

The ranges are listed here because `unicodedata` changes with the Python version.
"""

import numpy as np

from stream_alp._native.jit import jit_inline
from stream_alp.array_types import Bytes, Integers

# A SINGLE_CHARACTER_TOKEN is a token by itself, so the bigrams of a script without spaces are its
# character pairs. A MARK extends the preceding token. Bit 0 is set for characters that can start a
# token, and bit 1 for those that also continue one.
SEPARATOR, SINGLE_CHARACTER_TOKEN, LETTER, MARK, INVISIBLE = 0, 1, 3, 4, 8
CLASS_MASK = 15

# Later entries override earlier ones. Unlisted characters are letters.
_RANGES = {
    SEPARATOR: "0-2F 3A-40 5B-60 7B-BF D7 F7 387 55A-55F 589 5BE 60C 61B 61F 66A-66D 6D4 964-965"
    " 1360-1368 2000-209F 2E00-2E7F 3000-3004 3008-303F FE10-FE6F FFFD",
    # ! $ % ? and currencies; Thai to Myanmar, and Khmer; symbols; kana, Han and Hangul; emoji.
    SINGLE_CHARACTER_TOKEN: "21 24 25 3F A2-A5 61F E00-109F 1780-17FF 20A0-20CF 2100-2BFF"
    " 2E80-2FFF 3005-3007 3040-A4CF AC00-D7FF F900-FAFF 1F000-1FAFF 20000-3FFFF",
    # Accents, and the vowels and tones that unspaced scripts write around a consonant.
    MARK: "300-36F E31 E34-E3A E47-E4E EB1 EB4-EBC EC8-ECE F71-F84 F8D-FBC 102B-103E 17B4-17D3"
    " 20D0-20FF 3099-309A",
    # Unicode's default-ignorable code points, the Arabic tatweel and skin tones. U+200B separates
    # words in Thai and Khmer, but there each character is a token already.
    INVISIBLE: "AD 34F 61C 640 115F-1160 17B4-17B5 180B-180F 200B-200F 202A-202E 2060-206F 3164"
    " FE00-FE0F FEFF FFA0 FFF0-FFF8 1BCA0-1BCA3 1D173-1D17A 1F3FB-1F3FF",
}
# Tags and variation selectors: invisible too, but above the table.
FIRST_TAG, LAST_TAG = 0xE0000, 0xE0FFF
_CODE_POINT_LIMIT = 0x40000


def find_spans(ranges: str) -> list[slice]:
    """Parse space-separated, inclusive hexadecimal `ranges` into slices of code points."""
    bounds = (span.partition("-")[::2] for span in ranges.split())
    return [slice(int(first, 16), int(last or first, 16) + 1) for first, last in bounds]


def index_by_code_point(codes_by_letter: dict[str, str]) -> dict[int, int]:
    """Return the code point of the letter for each code point in `codes_by_letter`."""
    return {
        int(code, 16): ord(letter)
        for letter, codes in codes_by_letter.items()
        for code in codes.split()
    }


def _build_class_table() -> Bytes:
    classes = np.full(_CODE_POINT_LIMIT + 1, LETTER, np.uint8)
    for character_class, ranges in _RANGES.items():
        for span in find_spans(ranges):
            classes[span] = character_class
    return classes


CHARACTER_CLASSES = _build_class_table()


@jit_inline
def is_ascii_letter(code: int) -> bool:
    """Return whether `code` is in A-Z or a-z."""
    return ord("a") <= code | 0x20 <= ord("z")


@jit_inline
def is_ascii_digit(code: int) -> bool:
    """Return whether `code` is in 0-9."""
    return ord("0") <= code <= ord("9")


@jit_inline
def find_lower_bound(keys: Integers, key: int) -> int:
    """Return the first index in the sorted `keys` that holds at least `key`, or else the last."""
    low, high = 0, len(keys) - 1
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if keys[middle] < key else (low, middle)
    return low


@jit_inline
def search_sorted(keys: Integers, key: int) -> int:
    """Return the index of `key` in the sorted array `keys`, or -1."""
    index = find_lower_bound(keys, key)
    return index if keys[index] == key else -1


@jit_inline
def read_character(data: Bytes, offset: int) -> tuple[int, int]:
    """Decode the multi-byte UTF-8 character at `offset`. Return its code point and end offset."""
    lead = data[offset]
    length = 2 + (lead >= 0xE0) + (lead >= 0xF0)
    code = lead & (0x7F >> length)
    end = min(offset + length, len(data))
    offset += 1
    while offset < end and data[offset] & 0xC0 == 0x80:
        code = code << 6 | data[offset] & 0x3F
        offset += 1
    return code, offset
