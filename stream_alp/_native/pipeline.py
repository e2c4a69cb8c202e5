"""The compiler passes that turn one signature of a kernel into IR or object code."""

from collections.abc import Callable
from copy import copy
from inspect import iscode
from typing import Any, NamedTuple

from numba.core import compiler, typed_passes, untyped_passes
from numba.core.compiler_machinery import LoweringPass, PassManager, register_pass
from numba.core.funcdesc import PythonFunctionDescriptor
from numba.core.registry import cpu_target

from stream_alp._native.linking import KernelLibrary, Objects
from stream_alp._native.lowering import KernelLowering
from stream_alp._native.references import Reference
from stream_alp._native.typing_context import get_typing_context


class CompiledKernel(NamedTuple):
    """One signature of a kernel. An inlined one has a `library`, and any other can be pickled."""

    descriptor: Any
    environment: Any
    # Its own object code, and that of its direct and indirect callees.
    objects: Objects
    library: KernelLibrary | None


def compile_kernel(
    function: Callable[..., Any], parameter_types: tuple[Any, ...], options: dict[str, Any]
) -> CompiledKernel:
    """Compile `function` with Numba's `options`. Raises Numba's errors."""
    flags = cpu_target.options.parse_as_flags(compiler.Flags(), options)
    value_types = tuple(x.referent if isinstance(x, Reference) else x for x in parameter_types)
    contexts = get_typing_context(), cpu_target.target_context
    pipeline = _Pipeline(*contexts, None, value_types, None, flags, {})
    pipeline.state.parameter_types = parameter_types
    result: CompiledKernel = pipeline.compile_extra(function)
    return result


class _Pipeline(compiler.CompilerBase):  # type: ignore[misc]
    """Numba's passes, without those for parallel loops, `with`, `literal_unroll` and fusion."""

    def define_pipelines(self) -> list[Any]:
        has_closures = any(map(iscode, self.state.func_id.code.co_consts))
        passes = [
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            untyped_passes.IRProcessing,
            *[untyped_passes.InlineClosureLikes] * has_closures,
            untyped_passes.DeadBranchPrune,
            untyped_passes.GenericRewrites,
            untyped_passes.ReconstructSSA,
            typed_passes.NopythonTypeInference,
            typed_passes.PreLowerStripPhis,
            typed_passes.InlineOverloads,
            # It inserts the instructions that release references.
            *[typed_passes.IRLegalization] * self.state.flags.nrt,
            _LowerKernel,
        ]
        manager = PassManager("kernel")
        for compiler_pass in passes:
            manager.add_pass(compiler_pass)
        manager.finalize()
        return [manager]


@register_pass(mutates_CFG=False, analysis_only=False)
class _LowerKernel(LoweringPass):  # type: ignore[misc]
    _name = "stream_alp_lower_kernel"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        # A copy, so that other users of Numba in this process are unaffected.
        codegen = copy(state.targetctx.codegen())
        codegen._library_class = KernelLibrary
        context = state.targetctx.subtarget(
            _internal_codegen=codegen, typing_context=state.typingctx
        )
        descriptor = _describe_function(state)
        library = codegen.create_library(descriptor.qualname)
        with context.push_code_library(library):
            lowering = KernelLowering(context, library, descriptor, state.func_ir, state.metadata)
            lowering.lower()
            if not state.flags.no_cpython_wrapper:
                lowering.create_cpython_wrapper(state.flags.release_gil)
        descriptor.typemap = descriptor.calltypes = None
        if descriptor.inline:
            state.cr = CompiledKernel(descriptor, lowering.env, {}, library)
        else:
            library.objects[descriptor.mangled_name] = library.emit_object()
            state.cr = CompiledKernel(descriptor, lowering.env, library.objects, None)
        return True


def _describe_function(state: Any) -> Any:
    identity = state.func_id
    return PythonFunctionDescriptor(
        native=True,
        modname=identity.modname,
        qualname=identity.func_qualname,
        unique_name=identity.unique_name,
        doc="",
        typemap=state.typemap,
        restype=state.return_type,
        calltypes=state.calltypes,
        args=tuple(identity.arg_names),
        kws=(),
        argtypes=state.parameter_types,
        inline=state.flags.forceinline,
        abi_tags=["callee" if state.flags.no_cpython_wrapper else "entry"],
        uid=identity.unique_id,
    )
