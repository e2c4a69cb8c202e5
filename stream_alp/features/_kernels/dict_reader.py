"""Hashes named features directly from Python dicts, with the same result as from their JSON.

A reader returns `is_supported` as False for an object that Python must coerce first.
"""

import math

import numpy as np

from stream_alp._native import cpython
from stream_alp._native.cpython import OutParameters, get_type, is_numpy_number
from stream_alp._native.jit import jit_inline, jit_no_alloc
from stream_alp._native.pointers import get_symbol_address, view_bytes
from stream_alp.array_types import Bytes, Floats, Hashes
from stream_alp.features._kernels.characters import read_character
from stream_alp.features.free_text import MIN_CONTINUATION_BYTES, MIN_WORD_COUNT
from stream_alp.features.hashing import INITIAL_STATE, hash_category, hash_number_name, update_hash
from stream_alp.features.matrix import MAX_FEATURES_PER_EVENT, MAX_VALUE

_TRUE, _FALSE, _TEXT_KEY, _TASK_KEY, _ID_KEY, _LABEL_KEY = (
    np.frombuffer(word, np.uint8) for word in b"true false text task id label".split()
)
_MINUS, _ZERO, _OPEN, _COMMA, _SPACE, _CLOSE, _QUOTE = b"-0(, )'"
_IS_UNESCAPED_IN_REPR = np.array([ascii(chr(byte)) == f"'{chr(byte)}'" for byte in range(256)])
# Indices into the out parameters. `read_dict` stores an event's text and task in the last two.
OUT_PARAMETER_COUNT = 6
_POSITION, _NAME, _VALUE, _RESULT, TEXT, TASK = range(OUT_PARAMETER_COUNT)


@jit_inline
def _get_address(out: OutParameters, index: int) -> int:
    return int(np.intp(out.ctypes.data)) + index * out.itemsize


@jit_inline
def _append_utf8(state: np.uint64, data: Bytes) -> np.uint64:
    offset = 0
    while offset < len(data):
        code = np.int64(data[np.uint64(offset)])
        code, offset = (code, offset + 1) if code < 128 else read_character(data, offset)  # type: ignore[assignment]
        state = update_hash(state, code)  # type: ignore[arg-type]
    return state


@jit_inline
def _hash_utf8(data: Bytes) -> np.uint64:
    return _append_utf8(INITIAL_STATE, data)


@jit_inline
def _view_utf8(string: int, out: OutParameters) -> tuple[Bytes, bool]:
    """Return the UTF-8 bytes of `string`. One with a lone surrogate is unsupported."""
    start = cpython.as_utf8(string, _get_address(out, _RESULT))
    if not start:
        cpython.clear_error()
    return view_bytes(start, out[_RESULT] if start else 0), bool(start)


@jit_inline
def _read_string(state: np.uint64, string: int, out: OutParameters) -> tuple[np.uint64, bool]:
    """Append `string` to the hash `state`."""
    data, is_supported = _view_utf8(string, out)
    return _append_utf8(state, data), is_supported


@jit_inline
def _is_builtin_string(object_type: int) -> bool:
    is_str = object_type == get_symbol_address("PyUnicode_Type")
    return bool(is_str | (object_type == get_symbol_address("numpy.str_")))


@jit_inline
def _read_integer(integer: int, out: OutParameters) -> tuple[int, bool]:
    out[_RESULT] = 0
    number = cpython.as_integer(integer, _get_address(out, _RESULT))
    has_overflowed = number == -1 and out[_RESULT] != 0
    return number, not has_overflowed and -MAX_VALUE <= number <= MAX_VALUE


@jit_inline
def _read_repr(state: np.uint64, string: int, out: OutParameters) -> tuple[np.uint64, bool]:
    """Append `repr(string)` to the hash `state`, calling `repr` only if it adds escapes."""
    data, is_unescaped = _view_utf8(string, out)
    for byte in data:
        is_unescaped &= _IS_UNESCAPED_IN_REPR[byte]
    if is_unescaped:
        return update_hash(_append_utf8(update_hash(state, _QUOTE), data), _QUOTE), True
    quoted = cpython.create_repr(string)
    if not quoted:
        cpython.clear_error()
        return INITIAL_STATE, False
    state, is_supported = _read_string(state, quoted, out)
    cpython.release_reference(quoted)
    return state, is_supported


@jit_no_alloc
def _read_tuple(name: int, out: OutParameters) -> tuple[np.uint64, bool]:
    """Hash `str(name)` for a tuple of strings, which is how River's vectorizers name bigrams."""
    state, is_supported, size = update_hash(INITIAL_STATE, _OPEN), True, cpython.tuple_size(name)
    for i in range(size):
        item = cpython.tuple_item(name, i)
        if not is_supported or get_type(item) != get_symbol_address("PyUnicode_Type"):
            return INITIAL_STATE, False
        state = update_hash(update_hash(state, _COMMA), _SPACE) if i else state
        state, is_supported = _read_repr(state, item, out)
    return update_hash(update_hash(state, _COMMA) if size == 1 else state, _CLOSE), is_supported


@jit_inline
def _read_name(name: int, out: OutParameters) -> tuple[np.uint64, bool]:
    """Return the hash state of `str(name)`."""
    name_type = get_type(name)
    if _is_builtin_string(name_type):
        return _read_string(INITIAL_STATE, name, out)
    if name_type == get_symbol_address("PyTuple_Type"):
        return _read_tuple(name, out)
    is_int = name_type == get_symbol_address("PyLong_Type")
    if not is_int and not is_numpy_number(name_type, get_symbol_address("numpy.integer")):
        return INITIAL_STATE, False
    number, is_supported = _read_integer(name, out)
    state = update_hash(INITIAL_STATE, _MINUS) if number < 0 else INITIAL_STATE
    number, power = abs(number) * is_supported, 1
    while number // power >= 10:
        power *= 10
    while power:
        state, power = update_hash(state, _ZERO + number // power % 10), power // 10
    return state, is_supported


@jit_inline
def _may_be_free_text(data: Bytes) -> bool:
    """Return True for at least every string that `is_free_text` accepts."""
    space_count = continuation_count = 0
    for byte in data:
        space_count += byte <= _SPACE
        continuation_count += byte >> 6 == 0b10
    return space_count + 1 >= MIN_WORD_COUNT or continuation_count >= MIN_CONTINUATION_BYTES


@jit_inline
def _read_value(
    value: int, name: np.uint64, is_event: bool, out: OutParameters
) -> tuple[np.uint32, float, bool]:
    """Return a feature's hash and its value, which is NaN if it is missing."""
    value_type = get_type(value)
    if value_type == get_symbol_address("PyLong_Type"):
        integer, is_supported = _read_integer(value, out)
        return hash_number_name(name), float(integer), is_supported
    if value_type == get_symbol_address("PyFloat_Type"):
        return hash_number_name(name), cpython.as_float(value), True
    if _is_builtin_string(value_type):
        data, is_supported = _view_utf8(value, out)
        is_supported &= not (is_event and _may_be_free_text(data))
        return hash_category(name, _hash_utf8(data)), 1.0, is_supported
    is_true = value == get_symbol_address("_Py_TrueStruct")
    is_true |= value == get_symbol_address("numpy.True_")
    is_false = value == get_symbol_address("_Py_FalseStruct")
    is_false |= value == get_symbol_address("numpy.False_")
    if is_true | is_false:
        return hash_category(name, _hash_utf8(_TRUE if is_true else _FALSE)), 1.0, True
    if (
        cpython.is_subtype(value_type, get_symbol_address("PyFloat_Type"))
        or is_numpy_number(value_type, get_symbol_address("numpy.floating"))
        or is_numpy_number(value_type, get_symbol_address("numpy.integer"))
    ):
        return hash_number_name(name), cpython.as_float(value), True
    return hash_number_name(name), math.nan, value == get_symbol_address("_Py_NoneStruct")


@jit_inline
def read_dict(
    features: int, is_event: bool, out: OutParameters, hashes: Hashes, values: Floats
) -> tuple[int, bool]:
    """Write the dict at address `features` to `hashes` and `values`, which must be large enough.

    Returns the feature count and `is_supported`. Reading stops at an unsupported entry; the result
    of `coerce_features` has none. If `is_event`, reserved keys are skipped, the text and the task
    (or None) are stored in `out`, and free text under another key is unsupported.
    """
    text, task = _hash_utf8(_TEXT_KEY), _hash_utf8(_TASK_KEY)
    id_, label = _hash_utf8(_ID_KEY), _hash_utf8(_LABEL_KEY)
    feature_count = out[_POSITION] = 0
    out[TEXT] = out[TASK] = get_symbol_address("_Py_NoneStruct")
    if not cpython.is_dict(features) or cpython.get_dict_size(features) > MAX_FEATURES_PER_EVENT:
        return 0, False
    position, is_supported = _get_address(out, _POSITION), True
    name_address, value_address = _get_address(out, _NAME), _get_address(out, _VALUE)
    while is_supported and cpython.dict_next(features, position, name_address, value_address):
        name, is_supported_name = _read_name(out[_NAME], out)
        # `in` would compile to a binary search, whose branches are unpredictable.
        is_reserved = is_event and not min(name ^ text, name ^ task, name ^ id_, name ^ label)
        if is_reserved and (name != text or cpython.is_string(out[_VALUE])):
            if name in (text, task):
                out[TEXT if name == text else TASK] = out[_VALUE]
            continue
        key, value, is_supported_value = _read_value(out[_VALUE], name, is_event, out)
        hashes[np.uint64(feature_count)] = key
        values[np.uint64(feature_count)] = min(max(value, -MAX_VALUE), MAX_VALUE)
        feature_count += math.isfinite(value)
        is_supported = is_supported_name & is_supported_value
    return feature_count, is_supported
