"""Hashes named features directly from JSON bytes, without creating Python objects.

A reader returns `is_valid` as False for input that needs full validation in Python.
"""

import sys

import numpy as np

from stream_alp._native.jit import jit_inline, jit_no_alloc
from stream_alp.array_types import Bytes, Floats, Hashes
from stream_alp.features._kernels.characters import read_character
from stream_alp.features.hashing import INITIAL_STATE, hash_category, hash_number_name, update_hash
from stream_alp.features.matrix import MAX_FEATURES_PER_EVENT, MAX_VALUE
from stream_alp.limits import MAX_RECORD_BYTES

# An event cannot exceed MAX_RECORD_BYTES if its text and its features are each at most this long.
LONG_INPUT_LENGTH = MAX_RECORD_BYTES // 8
MIN_FEATURE_BYTES = len(',"":0')

# JSON never contains a zero byte, so it serves as the sentinel that stops every loop below.
_TERMINATOR = 0
_QUOTE, _BACKSLASH, _COMMA, _COLON, _OPEN, _CLOSE = b'"\\,:{}'
_MINUS, _PLUS, _POINT, _ZERO, _NINE, _A, _E, _N, _U, _Z = b"-+.09aenuz"
_LOWER_CASE = 0x20
_ESCAPED = np.frombuffer(bytes.maketrans(b"bfnrt", b"\b\f\n\r\t"), np.uint8)
_IS_UNESCAPED_ASCII = np.isin(np.arange(256), [*{*range(128)} - {_TERMINATOR, _QUOTE, _BACKSLASH}])
_MIN_POWER = -80
_POWERS_OF_TEN = 10.0 ** np.arange(_MIN_POWER, 20)
_MAX_NUMBER_BYTES = 40


@jit_inline
def _is_digit(byte: int) -> bool:
    return (byte >= _ZERO) & (byte <= _NINE)


@jit_inline
def _skip_whitespace(data: Bytes, offset: int) -> int:
    while data[np.uint64(offset)] <= 0x20 and data[np.uint64(offset)] != _TERMINATOR:
        offset += 1
    return offset


@jit_inline
def _read_hex(data: Bytes, offset: int) -> tuple[int, int]:
    code, end = 0, offset + 4
    while offset < end and data[offset] != _TERMINATOR:
        code = code << 4 | (data[offset] & 15) + 9 * (data[offset] > _NINE)
        offset += 1
    return code, offset


@jit_inline
def _is_valid_utf8(lead: int, code: int, size: int) -> bool:
    """Return whether UTF-8 encodes `code` in `size` bytes, of which the first is `lead`."""
    min_size = 2 + (code >= 0x800) + (code >= 0x10000)
    return code >= 0x80 and size == min_size and lead >> 7 - size == (1 << size + 1) - 2


@jit_no_alloc
def _read_special_character(data: Bytes, offset: int) -> tuple[int, int, bool]:
    """Read an escaped or multi-byte character. Return its code point, end offset and validity."""
    if data[offset] != _BACKSLASH:
        code, end = read_character(data, offset)
        is_valid = _is_valid_utf8(data[offset], code, end - offset)
    elif data[offset + 1] != _U:
        return _ESCAPED[data[offset + 1]], offset + 1 + (data[offset + 1] != _TERMINATOR), True
    else:
        (code, end), is_valid = _read_hex(data, offset + 2), True
        if 0xD800 <= code < 0xDC00 and data[end] == _BACKSLASH and data[end + 1] == _U:
            low, end = _read_hex(data, end + 2)
            code, is_valid = 0x10000 + ((code & 0x3FF) << 10 | low & 0x3FF), 0xDC00 <= low < 0xE000
    return code, end, is_valid and code <= sys.maxunicode and not 0xD800 <= code < 0xE000


@jit_inline
def _read_string(data: Bytes, offset: int) -> tuple[np.uint64, int, bool]:
    """Read the quoted string at `offset`. Return its hash state, end offset and validity."""
    state, is_valid = INITIAL_STATE, True
    offset += 1
    while True:
        code = data[np.uint64(offset)]
        while _IS_UNESCAPED_ASCII[code]:
            state, offset = update_hash(state, code), offset + 1
            code = data[np.uint64(offset)]
        if code in (_QUOTE, _TERMINATOR):
            return state, offset + (code == _QUOTE), is_valid
        code, offset, is_valid_character = _read_special_character(data, offset)
        state, is_valid = update_hash(state, code), is_valid & is_valid_character


@jit_inline
def _read_digits(data: Bytes, offset: int, number: int) -> tuple[int, int, int]:
    """Append the digits at `offset` to `number`. Return it, the dropped count and the end."""
    dropped_count = 0
    while _is_digit(data[np.uint64(offset)]):
        if number < 10**17:
            number = number * 10 + data[np.uint64(offset)] - _ZERO
        else:
            dropped_count += 1
        offset += 1
    return number, dropped_count, offset


@jit_inline
def _read_number(data: Bytes, offset: int) -> tuple[float, int]:
    is_negative = data[np.uint64(offset)] == _MINUS
    digits, power, offset = _read_digits(data, offset + is_negative, 0)
    if data[np.uint64(offset)] == _POINT:
        digits, dropped_count, end = _read_digits(data, offset + 1, digits)
        power -= end - (offset + 1) - dropped_count
        offset = end
    if data[np.uint64(offset)] | _LOWER_CASE == _E:
        sign = data[offset + 1]
        exponent, _, offset = _read_digits(data, offset + 1 + (sign in (_MINUS, _PLUS)), 0)
        power += -exponent if sign == _MINUS else exponent
    scale = _POWERS_OF_TEN[min(max(power - _MIN_POWER, 0), len(_POWERS_OF_TEN) - 1)]
    magnitude = min(digits * scale, MAX_VALUE)
    return -magnitude if is_negative else magnitude, offset


@jit_inline
def _read_literal(data: Bytes, offset: int) -> tuple[np.uint64, int]:
    """Hash `true`, `false` or `null` as the equivalent string. Also return its end offset."""
    state = INITIAL_STATE
    while data[offset] >= _A and data[offset] <= _Z:
        state = update_hash(state, data[offset])
        offset += 1
    return state, offset


@jit_inline
def _read_value(data: Bytes, offset: int, name: np.uint64) -> tuple[np.uint32, float, int, bool]:
    """Return a feature's hash, value, end offset and validity."""
    first = data[np.uint64(offset)]
    # Most counts and flags are one digit.
    if _is_digit(first) and data[np.uint64(offset + 1)] == _COMMA:
        return hash_number_name(name), float(first - _ZERO), offset + 1, True
    if first == _MINUS or _is_digit(first):
        value, end = _read_number(data, offset)
        is_valid = (abs(value) < MAX_VALUE) & (end - offset < _MAX_NUMBER_BYTES)
        return hash_number_name(name), value, end, is_valid
    if first == _QUOTE:
        category, end, is_valid = _read_string(data, offset)
    else:
        category, end = _read_literal(data, offset)
        is_valid = end > offset
    return hash_category(name, category), 1.0, end, is_valid


@jit_no_alloc
def read_json(data: Bytes, hashes: Hashes, values: Floats) -> tuple[int, bool]:
    """Write the features in `data` to `hashes` and `values`. Return their count and validity.

    Any `data` that ends with a zero byte is safe. Reading stops at the first invalid feature.
    """
    offset = _skip_whitespace(data, 0)
    is_null = data[offset] == _N
    feature_count, is_valid, name_count, expected = 0, True, 0, _OPEN
    while data[np.uint64(offset)] == expected and name_count < MAX_FEATURES_PER_EVENT:
        offset = _skip_whitespace(data, offset + 1)
        if data[np.uint64(offset)] != _QUOTE:
            break
        name, offset, is_valid_name = _read_string(data, offset)
        offset = _skip_whitespace(data, offset)
        if data[np.uint64(offset)] != _COLON:
            return feature_count, False
        first = _skip_whitespace(data, offset + 1)
        key, value, offset, is_valid_value = _read_value(data, first, name)
        hashes[np.uint64(feature_count)], values[np.uint64(feature_count)] = key, value
        feature_count += (offset > first) & (data[np.uint64(first)] != _N)
        is_valid, name_count, expected = (
            is_valid & is_valid_name & is_valid_value,
            name_count + 1,
            _COMMA,
        )
        offset = _skip_whitespace(data, offset)
    is_valid = is_null or (is_valid and data[offset] == _CLOSE)
    return feature_count, is_valid and len(data) - 1 <= LONG_INPUT_LENGTH
