"""Turns LLVM IR into object code once, and loads object code into the process.

Numba optimizes each function and generates its machine code, and then does both again in each of
its direct and indirect callers. Here a callee is either unoptimized IR or a symbol in object code.
"""

from typing import Any

from llvmlite import binding as llvm
from numba.core.codegen import JITCodeLibrary
from numba.core.runtime import rtsys

# Object code by the symbol of its kernel.
Objects = dict[str, bytes]

# Level 3 takes longer, and gives no faster code.
_OPTIMIZATION_LEVEL = 2

_loaded_symbols: set[str] = set()


class KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    """The IR of a function and of its inlined callees, and the `objects` of its other callees."""

    def __init__(self, codegen: Any, name: str) -> None:
        super().__init__(codegen, name)
        self.objects: Objects = {}

    def _optimize_functions(self, module: Any) -> None:
        # Enough to shrink the IR that callers copy.
        module.data_layout = self._codegen._data_layout
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_dead_code_elimination_pass()
        passes.run(module, self._codegen._pass_builder())

    def finalize(self) -> None:
        for library in dict.fromkeys(self._linking_libraries):
            self._final_module.link_in(library._get_module_for_linking(), preserve=True)
            self.objects |= getattr(library, "objects", {})
        self._finalized = True

    def emit_object(self) -> bytes:
        """Optimize the library and return its object code."""
        self._ensure_finalized()
        passes, builder = self._codegen._module_pass_manager(opt=_OPTIMIZATION_LEVEL)
        passes.run(self._final_module, builder)
        self._verify_declare_only_symbols()
        self._finalize_dynamic_globals()
        if self.has_dynamic_globals:
            raise TypeError(f"{self.name} uses a large or non-contiguous global array: pass it in")
        return bytes(self._codegen._tm.emit_object(self._final_module))


class LoadedLibrary:
    """Loads `objects`, and has what Numba needs of a library to create an entry point."""

    def __init__(self, context: Any, objects: Objects) -> None:
        rtsys.initialize(context)
        self.codegen = context.codegen()
        engine = self.codegen._engine
        for symbol in objects.keys() - _loaded_symbols:
            engine._ee.add_object_file(llvm.ObjectFileRef.from_data(objects[symbol]))
            _loaded_symbols.add(symbol)
        engine.finalize_object()
        self.get_pointer_to_function = engine.get_function_address
