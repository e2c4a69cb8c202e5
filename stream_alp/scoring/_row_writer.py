"""Writes one document for each row of integer columns, without creating an object for a value."""

import numpy as np

from stream_alp._native.byte_buffer import (
    HEADER_BYTES,
    finish_document,
    write_bytes,
    write_document_count,
    write_integer,
)
from stream_alp._native.jit import jit_inline, jit_no_alloc
from stream_alp.array_types import Bytes, Integers

# How a column's value is written. A negative one is omitted with its prefix, except in a WORD.
(
    # The value is an index into the tokens.
    TOKEN,
    # The next of the lines, which is consumed even if it is omitted.
    LINE,
    INTEGER,
    # A probability in millionths. Above 1 it is `null`.
    MILLIONTHS,
    # 16 hexadecimal digits.
    WORD,
) = range(5)
MILLION = 10**6

_NEWLINE, _POINT, _ZERO = b"\n.0"
_NULL = np.frombuffer(b"null", np.uint8)
_HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)


@jit_no_alloc
def write_rows(
    formats: Integers,
    columns: Integers,
    tokens: Bytes,
    token_offsets: Integers,
    lines: Bytes,
    output: Bytes,
) -> int:
    """Return the size of `output`. `formats` has the prefix token and the kind of each column."""
    end, line_start = write_document_count(output, columns.shape[1]), 0
    for row in range(columns.shape[1]):
        start, end = end, end + HEADER_BYTES
        for column in range(len(columns)):
            prefix, kind, value = formats[column, 0], formats[column, 1], columns[column, row]
            line_end = line_start
            if kind == LINE:
                while lines[np.uint64(line_end)] != _NEWLINE:
                    line_end += 1
            if value >= 0 or kind == WORD:
                end = _write_token(output, end, tokens, token_offsets, prefix)
                if kind == TOKEN:
                    end = _write_token(output, end, tokens, token_offsets, value)
                elif kind == LINE:
                    end = write_bytes(output, end, lines, line_start, line_end)
                elif kind == INTEGER:
                    end = write_integer(output, end, value)
                elif kind == MILLIONTHS:
                    end = _write_millionths(output, end, value)
                else:
                    end = _write_word(output, end, value)
            line_start = line_end + (kind == LINE)
        finish_document(output, start, end)
    return end


@jit_inline
def _write_token(output: Bytes, end: int, tokens: Bytes, offsets: Integers, index: int) -> int:
    return write_bytes(
        output, end, tokens, offsets[np.uint64(index)], offsets[np.uint64(index + 1)]
    )


@jit_inline
def _write_millionths(output: Bytes, end: int, value: int) -> int:
    if value > MILLION:
        return write_bytes(output, end, _NULL, 0, len(_NULL))
    digits, ten = np.uint64(value), np.uint64(10)
    for index in range(7, 1, -1):
        output[np.uint64(end + index)], digits = digits % ten + np.uint64(_ZERO), digits // ten
    output[np.uint64(end)], output[np.uint64(end + 1)] = digits + np.uint64(_ZERO), _POINT
    size = 8
    while size > 3 and output[np.uint64(end + size - 1)] == _ZERO:
        size -= 1
    return end + size


@jit_inline
def _write_word(output: Bytes, end: int, value: int) -> int:
    for index in range(16):
        output[np.uint64(end + index)] = _HEX_DIGITS[np.uint64(value >> 60 - 4 * index & 15)]
    return end + 16
