"""The kernel compiler gives Python's results, and keeps arrays alive for exactly as long."""

import sys
from typing import NamedTuple

import numpy as np
import pytest

from stream_alp._native.jit import jit_inline, jit_kernel, jit_no_alloc


class Pair(NamedTuple):
    values: np.ndarray
    offset: int


@jit_no_alloc
def get_tail(pair):
    return pair.values[pair.offset :], pair.offset


@jit_inline
def get_last(pair):
    return pair.values[-1] + pair.offset


@jit_no_alloc
def sum_tail(pair):
    total = 0
    for value in get_tail(pair)[0]:
        total += value
    return total


@jit_kernel
def combine_pairs(first, second, matrix):
    out, current = np.zeros((len(matrix), 3), np.int64), first
    for row in range(len(matrix)):
        previous = current
        current = Pair(second.values if row % 2 else first.values, row % 3)
        out[row, 0] = sum_tail(previous) - get_last(current)
        out[row, -1] = max(matrix[row, -2], min(row, 3), int(matrix[-row, 0] / 2)) ** 2
        out[np.uint64(row), 1] = get_tail(current)[0][0] in (ord("\t"), 2, 3)
    return out, get_tail(current)[0], second.values


@pytest.mark.parametrize("order", ["C", "F"])
def test_kernel_agrees_with_python_and_counts_references(order):
    rng = np.random.default_rng(0)
    for row_count in range(8):
        first, second = (Pair(rng.integers(12, size=5), 1) for _ in range(2))
        matrix = np.array(rng.integers(-9, 9, (row_count, 4)), order=order)
        arrays = first.values, second.values, matrix
        reference_counts = list(map(sys.getrefcount, arrays))
        actual = [x.tolist() for x in combine_pairs(first, second, matrix)]
        assert list(map(sys.getrefcount, arrays)) == reference_counts
        assert actual == [x.tolist() for x in compute_in_python(first, second, matrix)]


def compute_in_python(*arguments):
    """Run `combine_pairs` with the Python function of each kernel."""
    namespace = dict(globals())
    for kernel in (get_tail, get_last, sum_tail, combine_pairs):
        function = kernel.py_func
        namespace[function.__name__] = type(function)(function.__code__, namespace)
    return namespace["combine_pairs"](*arguments)


@jit_kernel
def allocate_floats(size):
    return np.empty(size)


@jit_kernel
def allocate_twice(size):
    return len(allocate_floats(size)) + len(allocate_floats(size))


def test_error_in_a_callee_reaches_python():
    assert allocate_twice(2) == 4
    with pytest.raises(ValueError, match="negative dimensions"):
        allocate_twice(-1)


def test_typing_error_names_the_callee():
    with pytest.raises(TypeError, match="cannot compile allocate_floats"):
        allocate_twice(1.5)
