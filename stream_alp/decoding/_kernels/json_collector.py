"""Copies the scalars at given paths of JSON documents into one flat object for each.

It does not validate the JSON. A zero byte follows each document, and stops every loop.
"""

import numpy as np
from numpy.typing import NDArray

from stream_alp._native.byte_buffer import (
    HEADER_BYTES,
    finish_document,
    write_bytes,
    write_document_count,
    write_missing,
)
from stream_alp._native.jit import jit_inline, jit_no_alloc
from stream_alp.array_types import Bytes, Integers

# A byte trie of the paths, in which a quote ends each name. It has the next state for each state
# and byte; and for each state, the index of the path that ends there, or -1.
Trie = tuple[NDArray[np.uint16], Integers]
DEAD_STATE, ROOT_STATE = 0, 1

_TERMINATOR = 0
_QUOTE, _BACKSLASH, _COMMA, _COLON, _N = b'"\\,:n'
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_LIST, _CLOSE_LIST = b"{}[]"
_NULL = np.frombuffer(b"null", np.uint8)
_IS_IN_STRING = ~np.isin(np.arange(256), [_TERMINATOR, _QUOTE, _BACKSLASH])
_IS_IN_SCALAR = ~np.isin(np.arange(256), [*range(0x21), *b'",:{}[]'])


@jit_no_alloc
def collect_scalars(
    data: Bytes,
    lengths: Integers,
    trie: Trie,
    names: Bytes,
    name_offsets: Integers,
    workspace: Integers,
    output: Bytes,
) -> int:
    """Write an object, `null` for no scalars, or None for each document. Return the size.

    `names` holds `,"NAME":` for each path. `workspace` is zero, with 4 rows and a column for each
    state. `output` needs capacity for `data`, and a header and all `names` for each document.
    """
    end, offset = write_document_count(output, len(lengths)), 0
    starts, stops = workspace[0, : len(name_offsets) - 1], workspace[1]
    for length in lengths:
        starts[:] = 0
        if _find_scalars(data, offset, trie, starts, stops, workspace[2], workspace[3]):
            start, end = end, end + HEADER_BYTES
            for index in range(len(starts)):
                if starts[index]:
                    name_start, name_stop = name_offsets[index], name_offsets[index + 1]
                    end = write_bytes(output, end, names, name_start, name_stop)
                    end = write_bytes(output, end, data, starts[index], stops[index])
            if end == start + HEADER_BYTES:
                end = write_bytes(output, end, _NULL, 0, len(_NULL))
            else:
                output[start + HEADER_BYTES], output[end] = _OPEN_OBJECT, _CLOSE_OBJECT
                end += 1
            finish_document(output, start, end)
        else:
            end = write_missing(output, end)
        offset += length + 1
    return end


@jit_inline
def _find_scalars(
    data: Bytes,
    offset: int,
    trie: Trie,
    starts: Integers,
    stops: Integers,
    visits: Integers,
    stack: Integers,
) -> bool:
    """Set the range of each scalar but null. Return False if the document needs a full parser.

    It does if a name has an escape or is repeated, or a value on a path has another shape.
    """
    transitions, path_indices = trie
    depth, visit = 0, offset + 1
    offset, stack[0] = _skip_whitespace(data, offset), ROOT_STATE
    if data[offset] != _OPEN_OBJECT:
        return False
    while True:
        # `offset` is at the brace or the comma before a name.
        offset = _skip_whitespace(data, offset + 1)
        if data[np.uint64(offset)] == _QUOTE:
            state, offset = np.uint64(stack[depth]), offset + 1
            while _IS_IN_STRING[data[np.uint64(offset)]]:
                state, offset = np.uint64(transitions[state, data[np.uint64(offset)]]), offset + 1
            if data[np.uint64(offset)] != _QUOTE:
                return False
            state, offset = (
                np.uint64(transitions[state, _QUOTE]),
                _skip_whitespace(data, offset + 1),
            )
            if data[np.uint64(offset)] != _COLON:
                return False
            start = _skip_whitespace(data, offset + 1)
            first, path_index = data[np.uint64(start)], path_indices[state]
            if state != DEAD_STATE:
                if visits[state] == visit:
                    return False
                visits[state] = visit
                if path_index < 0 and first == _OPEN_OBJECT:
                    depth, offset = depth + 1, start
                    stack[depth] = state
                    continue
                if first != _N and (path_index < 0 or first in (_OPEN_OBJECT, _OPEN_LIST)):
                    return False
            offset = _skip_value(data, start)
            if path_index >= 0 and first != _N:
                starts[path_index], stops[path_index] = start, offset
            offset = _skip_whitespace(data, offset)
        while data[np.uint64(offset)] == _CLOSE_OBJECT:
            if not depth:
                return True
            depth, offset = depth - 1, _skip_whitespace(data, offset + 1)
        if data[np.uint64(offset)] != _COMMA:
            return False


@jit_inline
def _skip_whitespace(data: Bytes, offset: int) -> int:
    while _TERMINATOR < data[np.uint64(offset)] <= 0x20:
        offset += 1
    return offset


@jit_inline
def _skip_value(data: Bytes, offset: int) -> int:
    depth = 0
    while data[np.uint64(offset)] != _TERMINATOR:
        byte, offset = data[np.uint64(offset)], offset + 1
        if _IS_IN_SCALAR[byte]:
            while _IS_IN_SCALAR[data[np.uint64(offset)]]:
                offset += 1
        elif byte == _QUOTE:
            offset = _skip_string(data, offset)
        else:
            depth += (byte == _OPEN_OBJECT) | (byte == _OPEN_LIST)
            depth -= (byte == _CLOSE_OBJECT) | (byte == _CLOSE_LIST)
        if depth <= 0:
            break
    return offset


@jit_inline
def _skip_string(data: Bytes, offset: int) -> int:
    """`offset` is after the opening quote."""
    while True:
        while _IS_IN_STRING[data[np.uint64(offset)]]:
            offset += 1
        if data[offset] != _BACKSLASH:
            return offset + int(data[offset] == _QUOTE)
        offset += 1 + (data[offset + 1] != _TERMINATOR)
