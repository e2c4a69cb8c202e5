"""The decorators that compile kernels, and the memory operations that kernels share.

Every kernel is compiled on its first call and releases the GIL. A decorator also accepts Numba's
`fastmath`, `forceinline` and `nogil`, as in `@jit_inline(fastmath=True)`. Here `fastmath` permits
only reassociation and contraction. A kernel that reads Python objects needs `nogil=False`.
"""

from collections.abc import Callable
from typing import Any, Self, TypeVar, overload

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from stream_alp._native.kernel import Kernel

Function = TypeVar("Function", bound=Callable[..., Any])

# An unset option would be inherited from whichever caller compiles first.
_DEFAULT_OPTIONS = {"_nrt": False, "forceinline": False, "fastmath": False, "nogil": True}


class _Decorator:
    def __init__(self, **options: bool) -> None:
        self._options = _DEFAULT_OPTIONS | options

    @overload
    def __call__(self, function: Function) -> Function: ...

    @overload
    def __call__(
        self, *, fastmath: bool = ..., forceinline: bool = ..., nogil: bool = ...
    ) -> Self: ...

    def __call__(self, function: Any = None, **overrides: Any) -> Any:
        if function is None:
            return _Decorator(**self._options | overrides)
        fastmath = self._options["fastmath"] and {"reassoc", "contract"}
        # NumPy's error model omits the check before each division: x / 0 is infinite.
        return Kernel(function, self._options | {"fastmath": fastmath, "error_model": "numpy"})


# May allocate and return arrays. Compiled once for each signature, however many kernels call it.
jit_kernel = _Decorator(_nrt=True)
# May not allocate, and so does no reference counting.
jit_no_alloc = _Decorator()
# Is inlined, and so optimized again, at each call. For small kernels, and those with one caller.
jit_inline = _Decorator(forceinline=True)


@jit_inline
def copy_array(source: NDArray[Any], target: NDArray[Any]) -> None:
    """Do `target[: len(source)] = source`, without Numba's slow general slice assignment."""
    for i in range(len(source)):
        target[i] = source[i]


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(_: Any, array: Any, row: Any) -> Any:
    """Start loading `array[row]` into the CPU cache. An out-of-bounds `row` is safe."""

    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        fields, int32 = context.make_array(array)(context, builder, arguments[0]), cgutils.int32_t
        offset = builder.mul(arguments[1], builder.extract_value(fields.strides, 0))
        address = builder.gep(builder.bitcast(fields.data, cgutils.voidptr_t), [offset])
        signature = ir.FunctionType(ir.VoidType(), [address.type, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        # The flags select a read, into every level, of the data cache.
        builder.call(function, [address, int32(0), int32(3), int32(1)])

    return numba.none(array, numba.uint64), generate_code
