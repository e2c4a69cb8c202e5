"""Compares a block of code points with a range of ASCII characters, in vector instructions."""

from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

BLOCK_SIZE = 32
FIRST_NON_ASCII = 128


@intrinsic  # type: ignore[untyped-decorator]
def match_block(_: Any, codes: Any, start: Any, first: Any, last: Any) -> Any:
    """Return a mask of the BLOCK_SIZE `codes` from `start` that are from `first` to `last`.

    Code points above ASCII count as FIRST_NON_ASCII. LLVM shares one load between adjacent calls.
    """

    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        words, octets = (ir.VectorType(ir.IntType(width), BLOCK_SIZE) for width in (32, 8))
        data = context.make_array(codes)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), words.as_pointer())
        block, limit = builder.load(address, align=4), words([FIRST_NON_ASCII] * BLOCK_SIZE)
        block = builder.select(builder.icmp_unsigned("<", block, limit), block, limit)
        block = builder.trunc(block, octets)

        def broadcast(value: Any) -> Any:
            octet = builder.trunc(value, octets.element)
            vector = builder.insert_element(octets(None), octet, words.element(0))
            return builder.shuffle_vector(vector, vector, words(None))

        offsets = builder.sub(block, broadcast(arguments[2]))
        width = broadcast(builder.sub(arguments[3], arguments[2]))
        mask = builder.bitcast(builder.icmp_unsigned("<=", offsets, width), ir.IntType(BLOCK_SIZE))
        return builder.zext(mask, ir.IntType(64))

    return numba.int64(codes, numba.int64, numba.int64, numba.int64), generate_code
