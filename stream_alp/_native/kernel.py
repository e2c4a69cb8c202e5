"""A function that is compiled at its first call, from Python or from another kernel."""

import inspect
import logging
from collections.abc import Callable
from functools import cached_property
from typing import Any

from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.errors import NumbaError
from numba.core.registry import CPUDispatcher
from numba.extending import intrinsic

from stream_alp._native.kernel_cache import open_cache
from stream_alp._native.linking import LoadedLibrary
from stream_alp._native.pipeline import CompiledKernel, compile_kernel
from stream_alp._native.references import Reference

_AGGREGATES = types.BaseTuple, types.Array
_logger = logging.getLogger("stream_alp.compilation")


class Kernel(CPUDispatcher):  # type: ignore[misc]
    """Numba's dispatcher on the argument types, with `pipeline.py` as its compiler."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        super().__init__(function, targetoptions=options | {"nopython": True})
        self._entry_points: dict[tuple[Any, ...], Any] = {}
        self._callees: dict[tuple[Any, ...], CompiledKernel] = {}

    def __reduce__(self) -> str:
        return str(self.py_func.__qualname__)

    def compile(self, sig: tuple[Any, ...]) -> Any:
        """Return the entry point that Python calls with arguments of the types `sig`."""
        with global_compiler_lock:
            if sig not in self._entry_points:
                descriptor, environment, objects, _ = self._load_or_compile(sig, is_entry=True)
                library = LoadedLibrary(self.targetctx, objects)
                entry_point = self.targetctx.get_executable(library, descriptor, environment)
                self._insert([x._code for x in sig], entry_point, False)
                self._entry_points[sig] = entry_point
            return self._entry_points[sig]

    @cached_property
    def _numba_type_(self) -> Any:
        """The type that a calling kernel sees: an intrinsic that emits the call."""

        def type_call(_: Any, *argument_types: Any) -> Any:
            # Without literal types, a constant argument needs no specialization of its own.
            argument_types = tuple(map(types.unliteral, argument_types))
            try:
                callee = self._get_callee(argument_types)
            except NumbaError as error:
                # Numba would retry, and then repeat the message for each enclosing call.
                raise TypeError(f"cannot compile {self.py_func.__qualname__}: {error}") from None

            def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
                context.active_code_library.objects |= callee.objects
                context.add_linking_libs(filter(None, [callee.library]))
                descriptor = callee.descriptor
                signature = descriptor.restype(*descriptor.argtypes)
                result = context.call_internal(builder, descriptor, signature, arguments)
                if context.enable_nrt and not self.targetoptions["_nrt"]:
                    # The caller will release any returned view, which the callee did not count.
                    context.nrt.incref(builder, descriptor.restype, result)
                return result

            return callee.descriptor.restype(*argument_types), generate_code

        return _create_intrinsic_type(self.typingctx, self.py_func, type_call)

    def _get_callee(self, argument_types: tuple[Any, ...]) -> CompiledKernel:
        if argument_types not in self._callees:
            parameter_types = tuple(
                Reference(x) if isinstance(x, _AGGREGATES) else x for x in argument_types
            )
            self._callees[argument_types] = self._load_or_compile(parameter_types, is_entry=False)
        return self._callees[argument_types]

    def _load_or_compile(self, parameter_types: tuple[Any, ...], is_entry: bool) -> CompiledKernel:
        is_inlined = self.targetoptions["forceinline"] and not is_entry
        options = {"no_cpython_wrapper": not is_entry, "forceinline": is_inlined}

        def compile_signature() -> CompiledKernel:
            _logger.debug("compiling %s", self.py_func.__qualname__)
            return compile_kernel(self.py_func, parameter_types, self.targetoptions | options)

        if is_inlined or (cache := open_cache(self.py_func)) is None:
            return compile_signature()
        key = parameter_types, is_entry, self.targetctx.codegen().magic_tuple()
        return cache.load_or_create(key, compile_signature)


def _create_intrinsic_type(typing_context: Any, function: Any, type_call: Any) -> Any:
    """Return the type of an intrinsic that has the name and the parameters of `function`."""
    signature = inspect.signature(function)
    context_parameter = inspect.Parameter("typing_context", inspect.Parameter.POSITIONAL_ONLY)
    parameters = context_parameter, *signature.parameters.values()
    type_call.__signature__ = signature.replace(parameters=parameters)
    type_call.__name__ = function.__name__
    handle = intrinsic(type_call)
    typing_context.refresh()
    return typing_context.resolve_value_type(handle)
