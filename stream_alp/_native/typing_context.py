"""Resolves the calls in kernels as Numba does, with the same types and results, but sooner.

Numba compiles a function of its own for each signature of `min`, `np.empty` and the like, and tries
every template of an operator again at each use.
"""

import operator
from collections.abc import Callable
from copy import copy
from functools import cache
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.core.typing import Context, npydecl
from numba.cpython.builtins import cast_int, do_minmax
from numba.extending import intrinsic, models, register_model


@cache
def get_typing_context() -> Any:
    """Return a context that shares Numba's declarations, and that only kernels use."""
    context = copy(cpu_target.typing_context)
    context.__class__ = _KernelTypingContext
    return context


class _KernelTypingContext(Context):  # type: ignore[misc]
    def resolve_value_type(self, val: Any) -> Any:
        value_type = super().resolve_value_type(val)
        if type(value_type) is types.Function:
            replacement = super().resolve_value_type(_REPLACEMENTS.get(val, val))
            return _memoize_function_type(replacement)
        return value_type


class _MemoizedFunction(types.Function):  # type: ignore[misc]
    def __init__(self, templates: tuple[Any, ...]) -> None:
        super().__init__(templates)
        self._signatures: dict[Any, Any] = {}

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        key = tuple(args), tuple(dict(kws).items())
        signature = self._signatures.get(key) or super().get_call_type(context, args, kws)
        # An implementation that Numba compiles depends on the caller's options too.
        if not isinstance(self.get_impl_key(signature), types.Dispatcher):
            self._signatures[key] = signature
        return signature


register_model(_MemoizedFunction)(models.OpaqueModel)


@cache
def _memoize_function_type(function_type: Any) -> _MemoizedFunction:
    return _MemoizedFunction(function_type.templates)


def _create_extremum(compare: Callable[[Any, Any], Any]) -> Any:
    @intrinsic  # type: ignore[untyped-decorator]
    def find_extremum(typing_context: Any, first: Any, second: Any, *others: Any) -> Any:
        operand_types = [first, second, *others]

        def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            operands = [*arguments[:2], *cgutils.unpack_tuple(builder, arguments[2])]
            return do_minmax(context, builder, operand_types, operands, compare)

        result_type = typing_context.unify_types(*operand_types)
        return result_type(first, second, types.StarArgTuple.from_types(others)), generate_code

    return find_extremum


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def _get_code_point(_: Any, character: Any) -> Any:
    def generate_code(context: Any, *_: Any) -> Any:
        return context.get_constant(types.intp, ord(character.literal_value))

    return types.intp(character), generate_code


def _create_allocator(fills_zeros: bool) -> Any:
    @intrinsic  # type: ignore[untyped-decorator]
    def allocate_array(_: Any, shape: Any, dtype: Any = None) -> Any:
        # Imported late, since a warm start does not need it.
        from numba.np.arrayobj import _empty_nd_impl, _parse_shape

        element_type = types.float64 if dtype is None else npydecl.parse_dtype(dtype)
        if element_type is None or (axis_count := npydecl.parse_shape(shape)) is None:
            return None
        array_type = types.Array(element_type, axis_count, "C")

        def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            sizes = _parse_shape(context, builder, shape, arguments[0])
            array = _empty_nd_impl(context, builder, array_type, sizes)
            if fills_zeros:
                cgutils.memset(builder, array.data, builder.mul(array.itemsize, array.nitems), 0)
            return array._getvalue()

        return array_type(shape, dtype or types.none), generate_code

    return allocate_array


_REPLACEMENTS: dict[Any, Any] = {
    min: _create_extremum(operator.lt),
    max: _create_extremum(operator.gt),
    int: cast_int,
    ord: _get_code_point,
    np.empty: _create_allocator(fills_zeros=False),
    np.zeros: _create_allocator(fills_zeros=True),
}
