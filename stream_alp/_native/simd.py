"""SIMD sums over the rows of a matrix, which are most of the mixture's arithmetic.

A Numba loop accumulates in memory, because arrays may alias. These intrinsics accumulate in vector
registers, and unlike BLAS their rounding does not depend on the thread count.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from stream_alp._native.jit import jit_inline, jit_no_alloc
from stream_alp.array_types import Floats

LANES = 32
CACHE_LINE_BYTES = 64
_REASSOCIATION_FLAGS = ("reassoc", "nsz")
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


@intrinsic  # type: ignore[untyped-decorator]
def _sum_lanes(
    _: Any, matrix: Any, rows: Any, factors: Any, point: Any, first: Any, out: Any
) -> Any:
    """Sum `LANES` columns from `first`. Exactly one of `rows`, `factors` and `point` is not None.

    The terms are the selected `rows`, all rows times `factors`, or squared differences to `point`.
    """
    loop_argument = [argument_type != types.none for argument_type in (rows, factors, point)].index(
        True
    ) + 1

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def get_array(index: int) -> Any:
            return context.make_array(signature.args[index])(context, builder, arguments[index])

        def get_lane_pointer(index: int, offset: Any) -> Any:
            start = builder.gep(get_array(index).data, [builder.add(offset, arguments[4])])
            return builder.bitcast(start, ir.VectorType(start.type.pointee, LANES).as_pointer())

        width = builder.extract_value(get_array(0).shape, 1)
        total = cgutils.alloca_once_value(builder, _VECTOR(None))
        with cgutils.for_range(builder, get_array(loop_argument).nitems) as loop:
            element = builder.load(builder.gep(get_array(loop_argument).data, [loop.index]))
            row = loop.index if rows == types.none else builder.zext(element, width.type)
            term = builder.load(get_lane_pointer(0, builder.mul(row, width)), align=2)
            if matrix.dtype == types.int16:
                term = builder.sitofp(term, _VECTOR)
            if rows == types.none:
                factor = builder.insert_element(_VECTOR(None), element, width.type(0))
                broadcast_mask = ir.VectorType(ir.IntType(32), LANES)(None)
                factor = builder.shuffle_vector(factor, factor, broadcast_mask)
                if point != types.none:
                    term = factor = builder.fsub(term, factor)
                term = builder.fmul(term, factor, flags=_REASSOCIATION_FLAGS)
            builder.store(
                builder.fadd(builder.load(total), term, flags=_REASSOCIATION_FLAGS), total
            )
        builder.store(builder.load(total), get_lane_pointer(5, width.type(0)), align=4)

    arrays = [
        argument_type
        for argument_type in (matrix, rows, factors, point, out)
        if argument_type != types.none
    ]
    if all(argument_type.layout == "C" for argument_type in arrays):
        return types.none(matrix, rows, factors, point, types.intp, out), generate_code
    return None


@intrinsic  # type: ignore[untyped-decorator]
def _add_lanes(_: Any, source: Any, target: Any) -> Any:
    """Add the first `LANES` items of `source` to those of `target`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        term, total = (
            builder.bitcast(
                context.make_array(argument_type)(context, builder, value).data,
                _VECTOR.as_pointer(),
            )
            for argument_type, value in zip(signature.args, arguments, strict=True)
        )
        result = builder.fadd(builder.load(total, align=4), builder.load(term, align=4))
        builder.store(result, total, align=4)

    return (
        (types.none(source, target), generate_code)
        if source.layout == target.layout == "C"
        else None
    )


@jit_inline
def add_to_rows(matrix: Floats, rows: NDArray[np.uint16], term: Floats) -> None:
    """`np.add.at(matrix, rows, term)`, for a matrix that is `LANES` wide."""
    for row in rows:
        _add_lanes(term, matrix[row])


@jit_inline
def sum_rows(matrix: NDArray[Any], rows: NDArray[np.uint16], out: Floats) -> None:
    """`out = matrix[rows].sum(axis=0)`, for a matrix that is `LANES` wide."""
    _sum_lanes(matrix, rows, None, None, 0, out)


@jit_inline
def _sum_columns(matrix: Floats, factors: Floats | None, point: Floats | None, out: Floats) -> None:
    """As `_sum_lanes`, for a matrix of any width."""
    if len(out) >= LANES:
        for first in range(0, len(out), LANES):
            _sum_lanes(matrix, None, factors, point, min(first, len(out) - LANES), out)
        return
    for column in range(len(out)):
        out[column] = 0
        if factors is not None:
            for row, factor in enumerate(factors):
                out[column] += factor * matrix[row, column]
        if point is not None:
            for row, value in enumerate(point):
                out[column] += (value - matrix[row, column]) ** 2


@jit_inline
def sum_weighted_rows(matrix: Floats, factors: Floats, out: Floats) -> None:
    """`out = factors @ matrix[: len(factors)]`."""
    _sum_columns(matrix, factors, None, out)


@jit_inline
def compute_squared_distances(matrix: Floats, point: Floats, out: Floats) -> None:
    """`out = ((matrix.T - point) ** 2).sum(axis=1)`."""
    _sum_columns(matrix, None, point, out)


@jit_inline(fastmath=True)
def dot(left: Floats, right: Floats) -> np.float32:
    """`left @ right`."""
    total = np.float32(0)
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@jit_inline
def compute_quadratic_form(matrix: Floats, vector: Floats, buffer: Floats) -> np.float32:
    """`vector @ matrix @ vector`, reading one triangle of the symmetric `matrix`."""
    if len(vector) < LANES:
        sum_weighted_rows(matrix, vector, buffer)
        return dot(vector, buffer)
    total = np.float32(0)
    for end in range(len(vector), 0, -LANES):
        first = max(end - LANES, 0)
        _sum_lanes(matrix[first:], None, vector[first:end], None, first, buffer)
        total += dot(vector[first:end], buffer[first:])
        if first:
            _sum_lanes(matrix, None, vector[:first], None, first, buffer)
            total += np.float32(2) * dot(vector[first : first + LANES], buffer[first:])
    return total


def copy_aligned(matrix: NDArray[Any]) -> NDArray[Any]:
    """Return a copy of `matrix` that is aligned to a cache line."""
    buffer = np.empty(matrix.nbytes + CACHE_LINE_BYTES, np.uint8)
    start = -buffer.ctypes.data % CACHE_LINE_BYTES
    copy = buffer[start : start + matrix.nbytes].view(matrix.dtype).reshape(matrix.shape)
    copy[:] = matrix
    return copy


def multiply_matrices(left: Floats, right: NDArray[np.floating]) -> Floats:
    """`left @ right`."""
    out = np.zeros((len(left), right.shape[1]), np.float32)
    _multiply(np.ascontiguousarray(left), np.ascontiguousarray(right, np.float32), out)
    return out


@jit_no_alloc
def _multiply(left: Floats, right: Floats, out: Floats) -> None:
    for row in range(len(left)):
        sum_weighted_rows(right, left[row], out[row])
