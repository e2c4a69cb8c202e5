"""The kernel form: the labeled points, and a Cholesky factor of their Gram matrix plus I."""

import numpy as np

from stream_alp._native.jit import jit_kernel
from stream_alp.array_types import Doubles, Integers
from stream_alp.learners.base import Arrays
from stream_alp.learners.binary import SparseBatch
from stream_alp.learners.selective.ridge import Ridge, compute_residual
from stream_alp.learners.sparse import SparseVectors, WeightTable, compute_products, resize_array


class DualRidge(Ridge):
    """Exact for up to `max_points` points, or `max_entries` feature values.

    At either limit it retrains on the newer half of its points. The kernel is linear if `gamma` is
    0, and Gaussian otherwise.
    """

    def __init__(self, teacher_count: int, max_points: int, max_entries: int, gamma: float) -> None:
        self._teacher_count, self._gamma = teacher_count, gamma
        self._max_points, self._max_entries = max_points, max_entries
        self._retrain_on([])

    def predict(self, points: SparseBatch) -> tuple[Doubles, Doubles]:
        return _predict_points(*self._get_kernel_arguments(), *points)

    def learn(self, point: SparseBatch, signs: Doubles) -> None:
        start, end = point.row_offsets.tolist()
        while self._support and (
            len(self._support) >= self._max_points
            or self._entry_count + end - start > self._max_entries
        ):
            self._retrain_on(self._support[(len(self._support) + 1) // 2 :])
        size = len(self._support)
        if size == len(self._factor):
            self._resize_arrays(min(2 * size + 16, self._max_points))
        keys, values = point.keys[start:end].copy(), point.values[start:end].copy()
        self.information += _append_point(*self._get_kernel_arguments(), keys, values, signs)
        self._vectors.add_point(size, point, 1.0)
        self._support.append((SparseBatch(np.array([0, len(keys)]), keys, values), signs.copy()))
        self._entry_count += len(keys)

    def get_state(self) -> Arrays:
        points = [point for point, _ in self._support]
        signs = np.array([signs for _, signs in self._support])
        return {
            "starts": np.cumsum([0, *(len(point.keys) for point in points)]),
            "keys": np.concatenate([np.empty(0, np.int64), *(point.keys for point in points)]),
            "values": np.concatenate([np.empty(0), *(point.values for point in points)]),
            "signs": signs.reshape(-1, self._teacher_count),
        }

    def set_state(self, arrays: Arrays) -> None:
        points = SparseBatch(*(np.array(arrays[name]) for name in ("starts", "keys", "values")))
        signs = np.array(arrays["signs"])
        self._retrain_on([(points.get_row(row), signs[row]) for row in range(len(signs))])

    def _get_kernel_arguments(self) -> tuple[WeightTable, Doubles, Doubles, Doubles, int, float]:
        arrays = self._vectors.table, self._factor, self._solved, self._squared_norms
        return *arrays, len(self._support), self._gamma

    def _retrain_on(self, support: list[tuple[SparseBatch, Doubles]]) -> None:
        self._support: list[tuple[SparseBatch, Doubles]] = []
        # `learn` enforces `max_entries`, so that no point is stored partially.
        self._vectors = SparseVectors(np.iinfo(np.int32).max, self._max_points)
        self._entry_count, self.information = 0, 0.0
        # With U the upper factor, `_solved` is U'^-1 times the targets.
        self._factor, self._solved = np.zeros((0, 0)), np.zeros((0, self._teacher_count))
        self._squared_norms = np.zeros(0)
        for point, signs in support:
            self.learn(point, signs)

    def _resize_arrays(self, capacity: int) -> None:
        self._factor = np.pad(self._factor, (0, capacity - len(self._factor)))
        self._solved = resize_array(self._solved, capacity)
        self._squared_norms = resize_array(self._squared_norms, capacity)


@jit_kernel
def _project_point(
    table: WeightTable,
    factor: Doubles,
    solved: Doubles,
    squared_norms: Doubles,
    size: int,
    gamma: float,
    keys: Integers,
    values: Doubles,
    margins: Doubles,
) -> tuple[Doubles, float, float]:
    """Add to a point's `margins`. Return its Cholesky column, variance and squared norm."""
    column, squared_norm = np.zeros(size), 0.0
    compute_products(table, keys, values, column)
    for value in values:
        squared_norm += value * value
    if gamma > 0:
        for i in range(size):
            column[i] = np.exp(-gamma * max(squared_norm + squared_norms[i] - 2 * column[i], 0.0))
    variance = 1.0 if gamma > 0 else squared_norm
    for i in range(size):
        entry = column[i] = column[i] / factor[i, i]
        remaining, row = column[i + 1 :], factor[i, i + 1 : size]
        for other in range(len(remaining)):
            remaining[other] -= row[other] * entry
        variance -= entry * entry
        for teacher in range(len(margins)):
            margins[teacher] += solved[i, teacher] * entry
    return column, max(variance, 0.0), squared_norm


@jit_kernel
def _predict_points(
    table: WeightTable,
    factor: Doubles,
    solved: Doubles,
    squared_norms: Doubles,
    size: int,
    gamma: float,
    offsets: Integers,
    keys: Integers,
    values: Doubles,
) -> tuple[Doubles, Doubles]:
    row_count = len(offsets) - 1
    margins, variances = np.zeros((row_count, solved.shape[1])), np.zeros(row_count)
    for row in range(row_count):
        point = keys[offsets[row] : offsets[row + 1]], values[offsets[row] : offsets[row + 1]]
        model = table, factor, solved, squared_norms, size, gamma
        variances[row] = _project_point(*model, *point, margins[row])[1]
    return margins, variances


@jit_kernel
def _append_point(
    table: WeightTable,
    factor: Doubles,
    solved: Doubles,
    squared_norms: Doubles,
    size: int,
    gamma: float,
    keys: Integers,
    values: Doubles,
    signs: Doubles,
) -> float:
    """Extend the Cholesky factor by one point, and return the information gain."""
    margins = np.zeros(len(signs))
    model = table, factor, solved, squared_norms, size, gamma
    column, variance, squared_norms[size] = _project_point(*model, keys, values, margins)
    for i in range(size):
        factor[i, size] = column[i]
    pivot = factor[size, size] = np.sqrt(1 + variance)
    for teacher in range(len(signs)):
        solved[size, teacher] = compute_residual(signs[teacher], margins[teacher], variance) / pivot
    return variance / (1 + variance)
