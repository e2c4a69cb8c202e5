"""The primal form: weights, and the inverse of A."""

import numpy as np

from stream_alp._native.jit import jit_kernel
from stream_alp.array_types import Doubles, Integers
from stream_alp.learners.base import Arrays
from stream_alp.learners.binary import SparseBatch
from stream_alp.learners.selective.ridge import Ridge, compute_residual
from stream_alp.learners.sparse import (
    ABSENT,
    IndexArrays,
    KeyIndex,
    find_key,
    insert_key,
    resize_array,
)


class PrimalRidge(Ridge):
    """Exact for up to `max_dense_features` features.

    Later features keep only their diagonal entry of the inverse, so time and memory are linear in
    the vocabulary size. Features beyond `max_features` are ignored.
    """

    def __init__(self, teacher_count: int, max_dense_features: int, max_features: int) -> None:
        self._max_dense_features = max_dense_features
        self._index = KeyIndex(max_features)
        self._weights = np.zeros((0, teacher_count))
        self._inverse = np.zeros((0, 0))
        self._diagonal = np.zeros(0)

    def predict(self, points: SparseBatch) -> tuple[Doubles, Doubles]:
        return _predict_points(
            self._index.arrays, self._weights, self._inverse, self._diagonal, *points
        )

    def learn(self, point: SparseBatch, signs: Doubles) -> None:
        if self._index.reserve_capacity(int(point.row_offsets[1] - point.row_offsets[0])):
            self._resize_arrays(self._index.capacity)
        model = self._index.arrays, self._weights, self._inverse, self._diagonal
        self.information += _learn_point(*model, *point, signs)

    def get_state(self) -> Arrays:
        size = len(self._index.keys)
        return {
            "keys": self._index.keys.copy(),
            "weights": self._weights[:size].copy(),
            "inverse": self._inverse[:size, :size].copy(),
            "diagonal": self._diagonal[:size].copy(),
            "information": np.array([self.information]),
        }

    def set_state(self, arrays: Arrays) -> None:
        self._index.rebuild(arrays["keys"])
        self._weights, self._inverse = arrays["weights"].copy(), arrays["inverse"].copy()
        self._diagonal, self.information = arrays["diagonal"].copy(), arrays["information"].item()

    def _resize_arrays(self, capacity: int) -> None:
        self._weights = resize_array(self._weights, capacity)
        self._diagonal = resize_array(self._diagonal, capacity, 1.0)
        old_size, inverse = len(self._inverse), np.eye(min(capacity, self._max_dense_features))
        inverse[:old_size, :old_size] = self._inverse
        self._inverse = inverse


@jit_kernel
def _predict_points(
    index: IndexArrays,
    weights: Doubles,
    inverse: Doubles,
    diagonal: Doubles,
    offsets: Integers,
    keys: Integers,
    values: Doubles,
) -> tuple[Doubles, Doubles]:
    row_count = len(offsets) - 1
    margins, variances = np.zeros((row_count, weights.shape[1])), np.zeros(row_count)
    dense_features, dense_values = np.empty(len(inverse), np.int64), np.empty(len(inverse))
    for row in range(row_count):
        dense_count, variance = 0, 0.0
        for i in range(offsets[row], offsets[row + 1]):
            feature, value = find_key(index, keys[i]), values[i]
            if feature == ABSENT:
                variance += value * value
                continue
            for teacher in range(weights.shape[1]):
                margins[row, teacher] += weights[feature, teacher] * value
            if feature >= len(inverse):
                variance += diagonal[feature] * value * value
                continue
            cross_term = 0.0
            for other in range(dense_count):
                cross_term += inverse[feature, dense_features[other]] * dense_values[other]
            variance += (inverse[feature, feature] * value + 2 * cross_term) * value
            dense_features[dense_count], dense_values[dense_count] = feature, value
            dense_count += 1
        variances[row] = max(variance, 0.0)
    return margins, variances


@jit_kernel
def _learn_point(
    index: IndexArrays,
    weights: Doubles,
    inverse: Doubles,
    diagonal: Doubles,
    offsets: Integers,
    keys: Integers,
    values: Doubles,
    signs: Doubles,
) -> float:
    """Apply the Sherman-Morrison update for one point, and return the information gain."""
    margins, variances = _predict_points(index, weights, inverse, diagonal, offsets, keys, values)
    variance, steps = variances[0], np.empty(len(signs))
    for teacher in range(len(signs)):
        residual = compute_residual(signs[teacher], margins[0, teacher], variance)
        steps[teacher] = residual / (1 + variance)
    gain = np.zeros(len(inverse))
    for i in range(offsets[0], offsets[1]):
        feature = insert_key(index, keys[i])
        if feature >= len(inverse):
            diagonal_gain = diagonal[feature] * values[i]
            diagonal[feature] -= diagonal_gain * diagonal_gain / (1 + variance)
            for teacher in range(len(signs)):
                weights[feature, teacher] += diagonal_gain * steps[teacher]
        elif feature != ABSENT:
            for other in range(len(gain)):
                gain[other] += inverse[feature, other] * values[i]
    dense_count, shrinkage = min(len(gain), index[2][0]), 1 / (1 + variance)
    for feature in range(dense_count):
        for teacher in range(len(signs)):
            weights[feature, teacher] += gain[feature] * steps[teacher]
        for other in range(dense_count):
            inverse[feature, other] -= gain[feature] * gain[other] * shrinkage
    return float(variance * shrinkage)
