"""Kernel bindings to CPython's C API.

An object is passed as its address, from `id`. The caller must keep it alive, and the kernel that
Python calls must have `nogil=False`. Everything but `get_type` uses the stable ABI.
"""

import struct

import numpy as np
from llvmlite.binding import add_symbol
from numba import types
from numba.types import ExternalFunction
from numpy.typing import NDArray

from stream_alp._native.jit import copy_array, jit_inline, jit_no_alloc
from stream_alp._native.pointers import get_symbol_address, load_address, view_bytes
from stream_alp.array_types import Bytes, Codes

# Pointer-sized words in which C functions store their results.
OutParameters = NDArray[np.intp]

_ADDRESS = types.intp
# The type is the last field of an object's header, in every build.
_TYPE_OFFSET = object.__basicsize__ - struct.calcsize("P")
_HEAP_TYPE_FLAG = 1 << 9
# The size of a `Py_buffer` in words, and the indices of two of them.
BUFFER_VIEW_SIZE = 11
_BUFFER_ADDRESS, _BUFFER_SIZE = 0, 2

# Registered so that `get_symbol_address` resolves them as it does the interpreter's symbols.
for _name in ("floating", "integer", "timedelta64", "str_", "True_", "False_"):
    add_symbol(f"numpy.{_name}", id(getattr(np, _name)))

list_size = ExternalFunction("PyList_Size", types.intp(_ADDRESS))
list_item = ExternalFunction("PyList_GetItem", _ADDRESS(_ADDRESS, types.intp))
tuple_size = ExternalFunction("PyTuple_Size", types.intp(_ADDRESS))
tuple_item = ExternalFunction("PyTuple_GetItem", _ADDRESS(_ADDRESS, types.intp))
dict_item = ExternalFunction("PyDict_GetItem", _ADDRESS(_ADDRESS, _ADDRESS))
dict_next = ExternalFunction("PyDict_Next", types.intc(_ADDRESS, _ADDRESS, _ADDRESS, _ADDRESS))
as_index = ExternalFunction("PyLong_AsSsize_t", types.intp(_ADDRESS))
as_float = ExternalFunction("PyFloat_AsDouble", types.float64(_ADDRESS))
as_integer = ExternalFunction("PyLong_AsLongLongAndOverflow", types.int64(_ADDRESS, _ADDRESS))
as_utf8 = ExternalFunction("PyUnicode_AsUTF8AndSize", _ADDRESS(_ADDRESS, _ADDRESS))
create_repr = ExternalFunction("PyObject_Repr", _ADDRESS(_ADDRESS))
release_reference = ExternalFunction("Py_DecRef", types.void(_ADDRESS))
is_subtype = ExternalFunction("PyType_IsSubtype", types.intc(_ADDRESS, _ADDRESS))
clear_error = ExternalFunction("PyErr_Clear", types.void())
_dict_size = ExternalFunction("PyDict_Size", types.intp(_ADDRESS))
_string_size = ExternalFunction("PyUnicode_GetLength", types.intp(_ADDRESS))
_as_ucs4 = ExternalFunction(
    "PyUnicode_AsUCS4", _ADDRESS(_ADDRESS, _ADDRESS, types.intp, types.intc)
)
_get_buffer = ExternalFunction("PyObject_GetBuffer", types.intc(_ADDRESS, _ADDRESS, types.intc))
_release_buffer = ExternalFunction("PyBuffer_Release", types.void(_ADDRESS))
_get_type_flags = ExternalFunction("PyType_GetFlags", types.ulong(_ADDRESS))


@jit_inline
def get_type(address: int) -> int:
    """Return the address of an object's type, read from the object's header."""
    return int(load_address(address + _TYPE_OFFSET))


@jit_inline
def is_string(address: int) -> bool:
    """Return `isinstance(object, str)`."""
    object_type, string_type = get_type(address), get_symbol_address("PyUnicode_Type")
    return bool(object_type == string_type or is_subtype(object_type, string_type))


@jit_inline
def is_dict(address: int) -> bool:
    """Return `isinstance(object, dict)`."""
    object_type, dict_type = get_type(address), get_symbol_address("PyDict_Type")
    return bool(object_type == dict_type or is_subtype(object_type, dict_type))


@jit_inline
def is_numpy_number(object_type: int, base_type: int) -> bool:
    """Return whether `object_type` is a built-in NumPy `base_type`, so reading runs no Python."""
    is_timedelta = object_type == get_symbol_address("numpy.timedelta64")
    is_builtin = not _get_type_flags(object_type) & _HEAP_TYPE_FLAG
    return bool(is_builtin and not is_timedelta and is_subtype(object_type, base_type))


@jit_inline
def get_string_size(address: int) -> int:
    """Return the length of a string, or 0 for any other object."""
    return int(_string_size(address)) if is_string(address) else 0


@jit_inline
def get_dict_size(address: int) -> int:
    """Return the length of a dict, or 0 for any other object."""
    return int(_dict_size(address)) if is_dict(address) else 0


@jit_inline
def copy_code_points(address: int, buffer: Codes) -> int:
    """Copy a string's code points to `buffer`. Return their count, or 0 if they do not fit."""
    size = get_string_size(address)
    if not 0 < size <= len(buffer):
        return 0
    _as_ucs4(address, np.intp(buffer.ctypes.data), size, 0)
    return size


@jit_no_alloc(nogil=False)
def copy_bytes(address: int, view: OutParameters, buffer: Bytes) -> int:
    """Copy as much of a bytes-like object as fits in `buffer`. Return its size, or 0 for any other.

    `view` has BUFFER_VIEW_SIZE words.
    """
    if _get_buffer(address, np.intp(view.ctypes.data), 0):
        clear_error()
        return 0
    size = view[_BUFFER_SIZE]
    copy_array(view_bytes(view[_BUFFER_ADDRESS], min(size, len(buffer))), buffer)
    _release_buffer(np.intp(view.ctypes.data))
    return int(size)
