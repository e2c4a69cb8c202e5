"""Raw addresses in kernels. Nothing here keeps memory alive: the caller must."""

from typing import Any

from numba import typeof, types
from numba.core import cgutils
from numba.experimental import structref
from numba.extending import intrinsic

from stream_alp._native.references import Reference


@intrinsic  # type: ignore[untyped-decorator]
def load_address(_: Any, address: Any) -> Any:
    """Return the pointer-sized integer stored at `address`."""

    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(builder.inttoptr(arguments[0], cgutils.intp_t.as_pointer()))

    return types.intp(types.intp), generate_code


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def get_symbol_address(_: Any, symbol: Any) -> Any:
    """Return the address of the C `symbol`. It is resolved at load time, so it is safe to cache."""

    def generate_code(context: Any, builder: Any, *_: Any) -> Any:
        pointer = context.get_python_api(builder).get_c_object(symbol.literal_value)
        return builder.ptrtoint(pointer, cgutils.intp_t)

    return types.intp(symbol), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def view_bytes(_: Any, address: Any, size: Any) -> Any:
    """Return a read-only view of `size` bytes. Unlike `numba.carray`, it needs no allocation."""
    array_type = types.Array(types.uint8, 1, "C", readonly=True)

    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        array, one = context.make_array(array_type)(context, builder), cgutils.intp_t(1)
        data = builder.inttoptr(arguments[0], array.data.type)
        context.populate_array(
            array, data=data, shape=[arguments[1]], strides=[one], itemsize=one, meminfo=None
        )
        return array._getvalue()

    return array_type(address, size), generate_code


@structref.register
class _BoxType(types.StructRef):  # type: ignore[misc]
    pass


class Box(structref.StructRefProxy):  # type: ignore[misc]
    """A heap allocation that owns one native `value`. Create it in a kernel, as `Box(value)`."""


structref.define_proxy(Box, _BoxType, ["value"])


@intrinsic  # type: ignore[untyped-decorator]
def get_value_address(_: Any, box: Any) -> Any:
    """Return the address of the value in `box`, which is valid while `box` is alive."""

    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        meminfo = context.make_helper(builder, box, arguments[0]).meminfo
        return builder.ptrtoint(context.nrt.meminfo_data(builder, meminfo), cgutils.intp_t)

    return types.intp(box), generate_code


def compile_for_box(kernel: Any, box: Box, *arguments: object) -> Any:
    """Return the entry point of `kernel` for the value in `box`, and `arguments`.

    The entry point takes the integer from `get_value_address` as its first argument. Passing `box`
    itself would update the reference count of every array in it, and would need type dispatch.
    """
    reference = Reference(typeof(box).field_dict["value"])
    return kernel.compile((reference, *map(typeof, arguments)))
