"""Reads HTML's names and character references."""

from functools import reduce
from html.entities import html5

import numpy as np

from stream_alp._native.jit import jit_inline, jit_no_alloc
from stream_alp.array_types import Codes
from stream_alp.features._kernels.characters import is_ascii_digit, is_ascii_letter, search_sorted
from stream_alp.features._kernels.normalization import fold_character

NO_CHARACTER = -1

_CODE_POINT_END = 0x110000
_WINDOWS_1252 = np.array([*map(ord, bytes(range(0x80, 0xA0)).decode("cp1252", "replace"))])


def _extend_key(key: int, code: int) -> int:
    return (key * 131 + code) & (1 << 48) - 1


_extend_key_in_kernel = jit_inline(_extend_key)


def compute_key(name: str) -> int:
    """Return the hash that `read_name` gives for `name`."""
    return reduce(_extend_key, name.lower().encode(), 0)


# Names are read without case. They sort with lowercase last, so `&eacute;` replaces `&Eacute;`.
_ENTITIES = {
    compute_key(name[:-1]): ord(text)
    for name, text in sorted(html5.items())
    if name.endswith(";") and len(text) == 1
}
_ENTITY_KEYS, _ENTITY_CODES = np.array(sorted(_ENTITIES.items()), np.int64).T.copy()


@jit_inline
def peek_character(codes: Codes, table: Codes, index: int) -> int:
    """Return the normal form of `codes[index]`, or NO_CHARACTER after the end."""
    return fold_character(table, codes[index]) if index < len(codes) else NO_CHARACTER


@jit_no_alloc
def read_name(codes: Codes, table: Codes, index: int) -> tuple[int, int]:
    """Return the hash and the end of the ASCII letters and digits at `index`."""
    key, code = 0, peek_character(codes, table, index)
    while is_ascii_letter(code) or is_ascii_digit(code):
        key, index = _extend_key_in_kernel(key, code), index + 1
        code = peek_character(codes, table, index)
    return key, index


@jit_inline
def _read_number(codes: Codes, table: Codes, index: int) -> tuple[int, int]:
    is_hexadecimal = peek_character(codes, table, index) == ord("x")
    value, index = 0, index + is_hexadecimal
    while True:
        code = peek_character(codes, table, index)
        if not (is_ascii_digit(code) or (is_hexadecimal and ord("a") <= code <= ord("f"))):
            return value, index
        digit = code - ord("0") if is_ascii_digit(code) else code - ord("a") + 10
        value = min(value * (16 if is_hexadecimal else 10) + digit, _CODE_POINT_END)
        index += 1


@jit_no_alloc
def read_reference(codes: Codes, table: Codes, index: int) -> tuple[int, int]:
    """Return the code point and the end of the reference whose "&" is at `index`.

    The code point is NO_CHARACTER if there is no valid reference.
    """
    if peek_character(codes, table, index + 1) == ord("#"):
        code, end = _read_number(codes, table, index + 2)
        # As in browsers, the semicolon is optional and the C1 controls mean Windows-1252.
        code = _WINDOWS_1252[code - 0x80] if 0x80 <= code < 0xA0 else code
        end += peek_character(codes, table, end) == ord(";")
        return (code if 0 < code < _CODE_POINT_END else NO_CHARACTER), end
    key, end = read_name(codes, table, index + 1)
    row = search_sorted(_ENTITY_KEYS, key) if peek_character(codes, table, end) == ord(";") else -1
    return (_ENTITY_CODES[row] if row >= 0 else NO_CHARACTER), end + 1
