"""Compilation, and all code that depends on Numba or CPython internals."""
