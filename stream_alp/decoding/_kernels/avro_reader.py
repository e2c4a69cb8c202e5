"""Converts Avro records to JSON, by running a program that is compiled from their schema."""

from collections.abc import Sequence

import numpy as np

from stream_alp._native.byte_buffer import (
    HEADER_BYTES,
    MAX_INTEGER_BYTES,
    finish_document,
    join_documents,
    split_documents,
    write_bytes,
    write_document_count,
    write_integer,
    write_missing,
)
from stream_alp._native.jit import jit_inline, jit_no_alloc
from stream_alp.array_types import Bytes, Doubles, Integers
from stream_alp.messages.records import encode

# An instruction is an opcode, an operand, and the range of the literal that is written before it.
(
    FINISH,
    DECLINE,
    # The operand is the index of the next instruction.
    JUMP,
    # Reads an index below the operand, and skips that many instructions.
    BRANCH,
    # Starts the next item of an array or a map, or else jumps to the operand.
    NEXT_ITEM,
    # Writes the operand in place of any trailing comma.
    CLOSE,
    BOOLEAN,
    LONG,
    # The operand is the size in bytes. A literal must follow it.
    FLOAT,
    STRING,
    SKIP_LONG,
    SKIP_STRING,
    # The operand is the size in bytes.
    SKIP_FIXED,
) = range(13)

# A record is declined if its JSON exceeds this multiple of its size, plus the program's literals.
_MAX_EXPANSION = 16
_MAX_LITERAL_ALLOWANCE = 16 * 1024
_MAX_VALUE_BYTES = MAX_INTEGER_BYTES + len(".0")
_ESCAPE_BYTES = len(r"\u0000")
_MAX_INTEGRAL_FLOAT = 1e15
_INVALID_OFFSET = 2**62
_QUOTE, _COMMA, _POINT, _ZERO, _CLOSE_LIST = b'",.0]'
_BOOLEANS = np.frombuffer(b"falsetrue", np.uint8)
# Each byte's form in a JSON string, as msgspec writes it.
_FORMS = [encode(chr(x))[1:-1] if x < 128 else bytes([x]) for x in range(256)]
_FORM_LENGTHS = np.array(list(map(len, _FORMS)), np.uint8)
_FORM_BYTES = np.frombuffer(b"".join(x.ljust(_ESCAPE_BYTES) for x in _FORMS), np.uint8)

# The JSON, and the floats that it lacks, with the offset at which each belongs.
_Outputs = tuple[Bytes, Doubles, Integers]


def run_program(
    program: Integers, literals: Bytes, records: Sequence[bytes], start: int
) -> list[bytes | None]:
    """Return the JSON of each of `records` from its offset `start`, or None if it is declined."""
    data, lengths = join_documents(records)
    allowance = min(len(literals), _MAX_LITERAL_ALLOWANCE) + 2 * _MAX_VALUE_BYTES
    text = np.empty(_MAX_EXPANSION * len(data) + allowance * len(records), np.uint8)
    floats, float_offsets = np.empty(len(data) // 4), np.empty(len(data) // 4, np.int64)
    ends, counters = np.empty(len(records), np.int64), np.zeros(len(program), np.int64)
    outputs = text, floats, float_offsets
    size, float_count = _read_records(
        program, literals, counters, data, lengths, start, allowance, outputs, ends
    )
    # msgspec finds the shortest digits, so an event is the same as from any other format.
    digits = np.frombuffer(encode(floats[:float_count].tolist()), np.uint8)
    output = np.empty(size + len(digits) + HEADER_BYTES * (len(records) + 1), np.uint8)
    size = _insert_floats(text, ends, float_offsets[:float_count], digits, output)
    return split_documents(output[:size])


@jit_no_alloc
def _read_records(
    program: Integers,
    literals: Bytes,
    counters: Integers,
    data: Bytes,
    lengths: Integers,
    start: int,
    allowance: int,
    outputs: _Outputs,
    ends: Integers,
) -> tuple[int, int]:
    """Set `ends`, to -1 for a declined record. Return the size of the JSON and the float count."""
    offset = end = float_count = 0
    for row, length in enumerate(lengths):
        record, limit = data[offset + start : offset + length], end + _MAX_EXPANSION * length
        ends[row], next_count = _read_record(
            program, literals, counters, record, outputs, end, limit + allowance, float_count
        )
        if ends[row] < 0:
            counters[:] = 0
        else:
            end, float_count = ends[row], next_count
        offset += length + 1
    return end, float_count


@jit_inline
def _read_record(
    program: Integers,
    literals: Bytes,
    counters: Integers,
    record: Bytes,
    outputs: _Outputs,
    end: int,
    limit: int,
    float_count: int,
) -> tuple[int, int]:
    """`counters` holds the items that remain in the block of each `NEXT_ITEM`."""
    text, floats, float_offsets = outputs
    index = offset = 0
    # An item can have no bytes, so a few bytes could otherwise loop for ever.
    item_budget = len(record)
    while offset <= len(record):
        row = np.uint64(index)
        opcode, operand = program[row, 0], program[row, 1]
        start, stop = program[row, 2], program[row, 3]
        if end + stop - start + _MAX_VALUE_BYTES > limit:
            break
        end, index = write_bytes(text, end, literals, start, stop), index + 1
        if opcode == FLOAT:
            if offset + operand > len(record):
                break
            value, offset = _read_float(record, offset, operand), offset + operand
            if _is_integral(value):
                end = write_integer(text, end, int(value)) + 2
                text[end - 2], text[end - 1] = _POINT, _ZERO
            else:
                floats[float_count], float_offsets[float_count] = value, end
                float_count += 1
        elif opcode == JUMP:
            index = operand
        elif opcode == FINISH:
            return end, float_count
        elif opcode == CLOSE:
            end -= text[end - 1] == _COMMA
            text[end], end = operand, end + 1
        elif opcode == SKIP_FIXED:
            offset += operand
        elif opcode == NEXT_ITEM:
            if not counters[row]:
                counters[row], offset = _read_long(record, offset)
                if counters[row] < 0:
                    # The block's size in bytes follows.
                    counters[row], offset = -counters[row], _read_long(record, offset)[1]
                if not 0 <= counters[row] <= item_budget:
                    break
                item_budget -= counters[row]
            if counters[row]:
                counters[row] -= 1
            else:
                index = operand
        elif opcode == DECLINE or offset == len(record):
            break
        elif opcode == BOOLEAN:
            start, stop = (5, 9) if record[offset] else (0, 5)
            end, offset = write_bytes(text, end, _BOOLEANS, start, stop), offset + 1
        else:
            number, offset = _read_long(record, offset)
            if opcode == LONG:
                end = write_integer(text, end, number)
            elif opcode == BRANCH:
                if not 0 <= number < operand:
                    break
                index += number
            elif opcode != SKIP_LONG:
                if not 0 <= number <= len(record) - offset:
                    break
                if opcode == STRING:
                    if end + _ESCAPE_BYTES * number + 2 > limit:
                        break
                    end = _write_string(text, end, record[offset : offset + number])
                offset += number
    return -1, 0


@jit_inline
def _read_long(record: Bytes, offset: int) -> tuple[int, int]:
    """Return a zigzag varint and its end, which is past the record's if the varint is invalid."""
    bits = np.uint64(0)
    for shift in range(0, 64, 7):
        if offset >= len(record) or (shift == 63 and record[offset] > 1):
            break
        byte, offset = record[np.uint64(offset)], offset + 1
        bits |= np.uint64(byte & 0x7F) << np.uint64(shift)
        if byte < 0x80:
            return int(np.int64(bits >> np.uint64(1)) ^ -np.int64(bits & np.uint64(1))), offset
    return 0, _INVALID_OFFSET


@jit_inline
def _read_word(record: Bytes, offset: int) -> np.uint64:
    bits = np.uint64(0)
    for index in range(4):
        bits |= np.uint64(record[np.uint64(offset + index)]) << np.uint64(8 * index)
    return bits


@jit_inline
def _read_float(record: Bytes, offset: int, size: int) -> np.float64:
    low = _read_word(record, offset)
    if size == 4:
        return np.float64(np.uint32(low).view(np.float32))
    return np.uint64(_read_word(record, offset + 4) << np.uint64(32) | low).view(np.float64)


@jit_inline
def _is_integral(value: np.float64) -> bool:
    """Return whether `value` is written as an integer and `.0`, which excludes negative zero."""
    is_negative_zero = value == 0 and np.signbit(value)
    return bool(abs(value) < _MAX_INTEGRAL_FLOAT and value == int(value) and not is_negative_zero)


@jit_inline
def _write_string(text: Bytes, end: int, string: Bytes) -> int:
    text[end], end = _QUOTE, end + 1
    for byte in string:
        if _FORM_LENGTHS[byte] == 1:
            text[np.uint64(end)], end = byte, end + 1
        else:
            start = _ESCAPE_BYTES * byte
            end = write_bytes(text, end, _FORM_BYTES, start, start + _FORM_LENGTHS[byte])
    text[end] = _QUOTE
    return end + 1


@jit_no_alloc
def _insert_floats(
    text: Bytes, ends: Integers, float_offsets: Integers, digits: Bytes, output: Bytes
) -> int:
    """Write the documents of `text`, with the items of the JSON list `digits` in place."""
    end, offset, float_index, digit_offset = write_document_count(output, len(ends)), 0, 0, 1
    for text_end in ends:
        if text_end < 0:
            end = write_missing(output, end)
            continue
        start, end = end, end + HEADER_BYTES
        while float_index < len(float_offsets) and float_offsets[float_index] < text_end:
            end = write_bytes(output, end, text, offset, float_offsets[float_index])
            while digits[np.uint64(digit_offset)] not in (_COMMA, _CLOSE_LIST):
                output[np.uint64(end)] = digits[np.uint64(digit_offset)]
                end, digit_offset = end + 1, digit_offset + 1
            offset, digit_offset = float_offsets[float_index], digit_offset + 1
            float_index += 1
        end = finish_document(output, start, write_bytes(output, end, text, offset, text_end))
        offset = text_end
    return end
