"""Translates a kernel's typed Numba IR to LLVM IR, in fewer instructions than Numba does."""

import operator
from collections import defaultdict
from typing import Any

from numba import types
from numba.core import cgutils, ir
from numba.core.analysis import compute_cfg_from_blocks, must_use_alloca
from numba.core.lowering import Lower
from numba.cpython.slicing import fix_index
from numba.experimental.structref import _Utils as StructRefUtils

from stream_alp._native.references import (
    Reference,
    ReferenceBuilder,
    load_immutable,
    store_immutable,
)


class KernelLowering(Lower):  # type: ignore[misc]
    """Keeps variables in registers, and counts no references to what the caller keeps alive.

    Numba gives a stack slot to each variable that two blocks use, and a value that passes through
    one loses its address. A *borrowed* variable is a parameter, or a field of a borrowed one.
    """

    def init(self) -> None:
        super().init()
        self._borrowed: set[str] = set()
        self._registers: dict[str, Any] = {}
        calls = (call for block in self.blocks.values() for call in block.find_exprs("call"))
        self._arguments = {variable.name for call in calls for variable in call.args}
        for assignment in _find_dominating_assignments(self.func_ir.blocks):
            name = assignment.target.name
            if self._is_borrowed(assignment.value):
                self._borrowed.add(name)
            if name in self._borrowed or not self._is_counted(self.typeof(name)):
                self._registers[name] = None

    def _is_borrowed(self, value: Any) -> bool:
        if isinstance(value, ir.Expr) and value.op == "getattr":
            owner_type = self.typeof(value.value.name)
            has_fields = isinstance(owner_type, types.BaseNamedTuple | types.StructRef)
            return has_fields and value.value.name in self._borrowed
        is_alias = isinstance(value, ir.Var) and value.name in self._borrowed
        return is_alias or isinstance(value, ir.Arg)

    def _is_counted(self, value_type: Any) -> bool:
        model = self.context.data_model_manager[value_type]
        return bool(self.context.enable_nrt and model.contains_nrt_meminfo())

    def setup_function(self, fndesc: Any) -> None:
        super().setup_function(fndesc)
        self.builder = ReferenceBuilder(self.entry_block)
        self.call_helper = self.call_conv.init_call_helper(self.builder)

    def extract_function_arguments(self) -> Any:
        arguments = super().extract_function_arguments()
        for parameter_type, value in zip(self.fndesc.argtypes, arguments, strict=True):
            if isinstance(parameter_type, Reference) and not self.fndesc.inline:
                # These let LLVM move the load of a field out of a loop.
                value.address.add_attribute("noalias")
                value.address.attributes.dereferenceable = self.context.get_abi_sizeof(value.type)
                value.address.attributes.align = self.context.get_abi_alignment(value.type)
        return arguments

    def lower_inst(self, inst: Any) -> None:
        if isinstance(inst, ir.SetAttr) and isinstance(
            self.typeof(inst.target.name), types.StructRef
        ):
            raise TypeError(f"a kernel cannot assign the field {inst.attr!r} of a StructRef")
        super().lower_inst(inst)

    def lower_assign(self, ty: Any, inst: Any) -> Any:
        if inst.target.name not in self._borrowed:
            return super().lower_assign(ty, inst)
        return self.context.cast(self.builder, *self._borrow_value(inst.value), ty)

    def _borrow_value(self, value: Any) -> tuple[Any, Any]:
        if isinstance(value, ir.Arg):
            return self.fnargs[value.index], self.typeof(f"arg.{value.name}")
        if isinstance(value, ir.Var):
            return self.loadvar(value.name), self.typeof(value.name)
        owner, owner_type = self._borrow_value(value.value)
        if isinstance(owner_type, types.StructRef):
            pointer = StructRefUtils(self.context, self.builder, owner_type).get_data_pointer(owner)
            owner, fields = load_immutable(self.builder, pointer), owner_type.field_dict
        else:
            fields = dict(zip(owner_type.fields, owner_type, strict=True))
        return self.builder.extract_value(owner, [*fields].index(value.attr)), fields[value.attr]

    def lower_binop(self, resty: Any, expr: Any, op: Any) -> Any:
        # Only a power has a faster form for a constant operand, and the search for one is slow.
        if op in (operator.pow, operator.ipow):
            return super().lower_binop(resty, expr, op)
        signature, typing_context = self.fndesc.calltypes[expr], self.context.typing_context
        function = typing_context.resolve_value_type(op)
        resolved = function.get_call_type(typing_context, signature.args, {})
        operands = list(map(self._cast_var, (expr.lhs, expr.rhs), signature.args))
        result = self.context.get_function(function, resolved)(self.builder, operands)
        return self.context.cast(self.builder, result, signature.return_type, resty)

    def lower_getitem(self, resty: Any, expr: Any, value: Any, index: Any, signature: Any) -> Any:
        if (pointer := self._find_number(value, index, signature)) is None:
            return super().lower_getitem(resty, expr, value, index, signature)
        number = self.context.unpack_value(self.builder, signature.return_type, pointer)
        return self.context.cast(self.builder, number, signature.return_type, resty)

    def lower_setitem(self, target: Any, index: Any, value: Any, signature: Any) -> None:
        if (pointer := self._find_number(target, index, signature)) is None:
            super().lower_setitem(target, index, value, signature)
        else:
            dtype = signature.args[0].dtype
            number = self._cast_var(value, signature.args[2])
            number = self.context.cast(self.builder, number, signature.args[2], dtype)
            self.context.pack_value(self.builder, dtype, number, pointer)

    def _find_number(self, array: Any, index: Any, signature: Any) -> Any:
        """Return the address of `array[index]`, or None unless that is one aligned number."""
        array_type, index_type = signature.args[:2]
        if not isinstance(array_type, types.Array) or not array_type.aligned:
            return None
        is_tuple = isinstance(index_type, types.BaseTuple)
        index_types = list(index_type) if is_tuple else [index_type]
        is_element = [type(x) for x in index_types] == [types.Integer] * array_type.ndim
        if not is_element or not isinstance(array_type.dtype, types.Number | types.Boolean):
            return None
        builder, model = self.builder, self.context.data_model_manager[array_type]
        value, indices = self._cast_var(array, array_type), self._cast_var(index, index_type)
        data, shape, strides = (
            builder.extract_value(value, [model.get_field_position(name)])
            for name in ("data", "shape", "strides")
        )
        sizes = cgutils.unpack_tuple(builder, shape)
        indices = cgutils.unpack_tuple(builder, indices) if is_tuple else [indices]
        for axis, axis_type in enumerate(index_types):
            indices[axis] = self.context.cast(builder, indices[axis], axis_type, types.intp)
            if axis_type.signed:
                indices[axis] = fix_index(builder, indices[axis], sizes[axis])
        strides = sizes if array_type.is_contig else cgutils.unpack_tuple(builder, strides)
        layout, checks_bounds = array_type.layout, self.context.enable_boundscheck
        return cgutils.get_item_pointer2(
            self.context, builder, data, sizes, strides, layout, indices, False, checks_bounds
        )

    def _alloca_var(self, name: str, fetype: Any) -> None:
        if name not in self._registers:
            super()._alloca_var(name, fetype)

    def loadvar(self, name: str) -> Any:
        return self._registers[name] if name in self._registers else super().loadvar(name)

    def storevar(self, value: Any, name: str, argidx: int | None = None) -> None:
        if name in self._arguments and isinstance(self.typeof(name), types.BaseNamedTuple):
            # One copy for all the calls that take it.
            value = store_immutable(self.builder, value)
        if name in self._registers:
            self._registers[name] = value
        else:
            super().storevar(value, name, argidx)

    def delvar(self, name: str) -> None:
        if name not in self._registers:
            super().delvar(name)


def _find_dominating_assignments(blocks: dict[int, Any]) -> list[Any]:
    """Return each variable's only assignment, if it both runs and is lowered before every use."""
    dominators = compute_cfg_from_blocks(blocks).dominators()
    assignments: dict[str, list[tuple[int, Any]]] = defaultdict(list)
    excluded = set(must_use_alloca(blocks))
    for label, block in sorted(blocks.items()):
        for statement in block.body:
            target = statement.target if isinstance(statement, ir.Assign) else None
            source = statement if target is None else statement.value
            for variable in _list_variables(source):
                earlier = assignments[variable.name]
                if not earlier or earlier[0][0] not in dominators.get(label, ()):
                    excluded.add(variable.name)
            if target is not None:
                assignments[target.name].append((label, statement))
    return [x[0][1] for name, x in assignments.items() if len(x) == 1 and name not in excluded]


def _list_variables(node: Any) -> list[Any]:
    if isinstance(node, ir.Var):
        return [node]
    return node.list_vars() if isinstance(node, ir.Inst) else []
