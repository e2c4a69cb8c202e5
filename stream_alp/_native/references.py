"""Passes tuples and arrays to kernels by address.

Numba passes a tuple as one argument for each field of each array in it: hundreds for a model. That
makes a call slow, and dominates the compile time.
"""

from hashlib import blake2b
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, models, register_model, unbox


class Reference(types.Type):  # type: ignore[misc]
    """The type of a parameter that is passed by address, and that the kernel sees as `referent`."""

    def __init__(self, referent: Any) -> None:
        self.referent = referent
        # The referent's name can be kilobytes long, and this one is in every symbol.
        super().__init__(f"Reference_{blake2b(referent.name.encode(), digest_size=8).hexdigest()}")

    @property
    def key(self) -> Any:
        return self.referent


def load_immutable(builder: Any, pointer: Any) -> Any:
    """Load a value whose memory does not change while it is in use, and remember its address."""
    value = builder.load(pointer)
    value.address = pointer
    return value


def store_immutable(builder: Any, value: Any) -> Any:
    """Return `value` with an address, which takes a copy on the stack if it has none."""
    if hasattr(value, "address"):
        return value
    pointer = cgutils.alloca_once(builder, value.type)
    builder.store(value, pointer)
    return load_immutable(builder, pointer)


class ReferenceBuilder(ir.IRBuilder):  # type: ignore[misc]
    """Reads a field of a value that has an address from memory, so the whole is never loaded."""

    def extract_value(self, agg: Any, idx: Any, name: str = "") -> Any:
        if hasattr(agg, "address") and isinstance(idx, int):
            return load_immutable(self, cgutils.gep_inbounds(self, agg.address, 0, idx))
        return super().extract_value(agg, idx, name)


@register_model(Reference)
class _ReferenceModel(models.DataModel):  # type: ignore[misc]
    def __init__(self, manager: Any, reference: Reference) -> None:
        super().__init__(manager, reference)
        self._value_type = manager.lookup(reference.referent).get_value_type()

    def get_value_type(self) -> Any:
        return self._value_type

    def get_argument_type(self) -> Any:
        return self._value_type.as_pointer()

    def as_argument(self, builder: Any, value: Any) -> Any:
        return store_immutable(builder, value).address

    def from_argument(self, builder: Any, value: Any) -> Any:
        return load_immutable(builder, value)


@unbox(Reference)  # type: ignore[untyped-decorator]
def _unbox_address(reference: Reference, address: Any, unboxer: Any) -> Any:
    pointer_type = unboxer.context.get_argument_type(reference)
    pointer = unboxer.builder.bitcast(unboxer.pyapi.long_as_voidptr(address), pointer_type)
    return NativeValue(load_immutable(unboxer.builder, pointer))
