"""A SIMD sum of scaled int8 rows, whose result is the same on every CPU."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

BLOCK_WIDTH = 64
MAX_SCALE = 2**15 - 1
# The sum of this many int8 values, each times MAX_SCALE, fits in an int32.
MAX_TERM_COUNT = 512

_INT32 = ir.IntType(32)
_BYTES, _INTEGERS, _FLOATS = (
    ir.VectorType(lane, BLOCK_WIDTH) for lane in (ir.IntType(8), _INT32, ir.FloatType())
)


@intrinsic  # type: ignore[untyped-decorator]
def sum_scaled_rows(_: Any, matrix: Any, scales: Any, rows: Any, first: Any, out: Any) -> Any:
    """`out = scales[rows] @ matrix[rows]`, for `BLOCK_WIDTH` columns from `first`.

    Returns the sum of the squares of those columns. The arrays are contiguous, and have the types
    int8, uint16, uint32 and float32.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        matrix, scales, rows, out = (
            context.make_array(signature.args[i])(context, builder, arguments[i])
            for i in (0, 1, 2, 4)
        )
        first, width = arguments[3], builder.extract_value(matrix.shape, 1)
        total = cgutils.alloca_once_value(builder, _INTEGERS(None))
        with cgutils.for_range(builder, rows.nitems) as loop:
            row = builder.zext(builder.load(builder.gep(rows.data, [loop.index])), width.type)
            start = builder.gep(matrix.data, [builder.add(builder.mul(row, width), first)])
            values = builder.load(builder.bitcast(start, _BYTES.as_pointer()), align=1)
            scale = builder.zext(builder.load(builder.gep(scales.data, [row])), _INT32)
            # The mask lets LLVM use a 16-bit multiplication.
            scale = builder.and_(scale, _INT32(MAX_SCALE))
            factor = builder.insert_element(_INTEGERS(None), scale, _INT32(0))
            factor = builder.shuffle_vector(factor, factor, _INTEGERS(None))
            term = builder.mul(builder.sext(values, _INTEGERS), factor)
            builder.store(builder.add(builder.load(total), term), total)
        result = builder.sitofp(builder.load(total), _FLOATS)
        target = builder.bitcast(builder.gep(out.data, [first]), _FLOATS.as_pointer())
        builder.store(result, target, align=4)
        return _sum_pairwise(builder, builder.fmul(result, result))

    return types.float32(matrix, scales, rows, types.intp, out), generate_code


def _sum_pairwise(builder: Any, vector: Any) -> Any:
    """Add the lanes of `vector` in a fixed order."""
    while half := vector.type.count // 2:
        low, high = (
            builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, half)(list(lanes)))
            for lanes in (range(half), range(half, 2 * half))
        )
        vector = builder.fadd(low, high)
    return builder.extract_element(vector, _INT32(0))
