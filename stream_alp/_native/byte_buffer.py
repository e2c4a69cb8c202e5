"""Passes lists of byte strings to and from kernels, and writes text into byte arrays.

A kernel returns its documents as one MessagePack array, which msgspec splits several times faster
than slicing does. Each `write_` function returns the new end of `output`, and checks no bounds.
"""

from collections.abc import Sequence

import msgspec
import numpy as np

from stream_alp._native.jit import jit_inline, jit_no_alloc
from stream_alp.array_types import Bytes, Integers, to_integers

# Of the array, and of each document.
HEADER_BYTES = 5
MAX_INTEGER_BYTES = len(str(-(2**63)))

_ARRAY_32, _BINARY_32, _NIL = 0xDD, 0xC6, 0xC0
_MINUS, _ZERO = b"-0"
_DOCUMENTS_DECODER = msgspec.msgpack.Decoder(list[bytes | None])


def join_documents(documents: Sequence[bytes]) -> tuple[Bytes, Integers]:
    """Return `documents`, each followed by a zero byte, and the length of each."""
    data = np.frombuffer(b"\0".join([*documents, b""]), np.uint8)
    return data, to_integers(map(len, documents))


def split_documents(output: Bytes) -> list[bytes | None]:
    """Return the documents that a kernel wrote, with None for each `write_missing`."""
    return _DOCUMENTS_DECODER.decode(output.data)


@jit_inline
def _write_header(output: Bytes, offset: int, marker: int, size: int) -> None:
    output[offset] = marker
    for index in range(1, HEADER_BYTES):
        output[offset + index] = size >> 8 * (HEADER_BYTES - 1 - index) & 0xFF


@jit_inline
def write_document_count(output: Bytes, document_count: int) -> int:
    """Start `output`."""
    _write_header(output, 0, _ARRAY_32, document_count)
    return HEADER_BYTES


@jit_inline
def finish_document(output: Bytes, start: int, end: int) -> int:
    """Write the header at `start`, of the document from `start + HEADER_BYTES` to `end`."""
    _write_header(output, start, _BINARY_32, end - start - HEADER_BYTES)
    return end


@jit_inline
def write_missing(output: Bytes, end: int) -> int:
    """Write None in place of a document."""
    output[end] = _NIL
    return end + 1


@jit_inline
def write_bytes(output: Bytes, end: int, source: Bytes, start: int, stop: int) -> int:
    """Write `source[start:stop]`."""
    for index in range(stop - start):
        output[np.uint64(end + index)] = source[np.uint64(start + index)]
    return end + stop - start


@jit_no_alloc
def write_integer(output: Bytes, end: int, value: int) -> int:
    """Write `value` in decimal."""
    if value < 0:
        output[end] = _MINUS
        end += 1
    ten, magnitude = np.uint64(10), np.uint64(-value if value < 0 else value)
    digit_count, limit = 1, ten
    while magnitude >= limit:
        digit_count, limit = digit_count + 1, limit * ten
    for index in range(digit_count):
        output[np.uint64(end + digit_count - 1 - index)] = magnitude % ten + np.uint64(_ZERO)
        magnitude //= ten
    return end + digit_count
