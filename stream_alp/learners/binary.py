"""The base of the papers' learners: two classes, and events as sparse points of unit length."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from stream_alp._native.jit import jit_kernel
from stream_alp.array_types import ClassIndices, Doubles, Floats, Hashes, Integers
from stream_alp.features.batch import Batch
from stream_alp.features.matrix import FeatureMatrix
from stream_alp.learners.base import BatchingMode, Learner, Scores

# Keys below this are feature hashes, and keys above it are embedding columns.
_BIAS_KEY = 1 << 32
KEY_BITS = 33


class SparseBatch(NamedTuple):
    """Sparse points in CSR form: point `i` spans `row_offsets[i]:row_offsets[i + 1]`."""

    row_offsets: Integers
    keys: Integers
    values: Doubles

    def get_row(self, row: int) -> "SparseBatch":
        """Return a view of the single point at `row`."""
        return SparseBatch(self.row_offsets[row : row + 2], self.keys, self.values)


class BinaryLearner(Learner):
    """Predicts the sign of a margin. Class 0 has sign -1, and class 1 has sign +1."""

    batching_mode = BatchingMode.PER_EVENT

    @abstractmethod
    def predict(self, batch: Batch) -> tuple[ClassIndices, Doubles]:
        """Return each event's label and confidence, without any random draw."""


def create_scores(labels: ClassIndices, confidence: Doubles, priority: Doubles) -> Scores:
    """Return the scores of a learner that uses neither peers nor unlabeled examples."""
    all_false = np.zeros(len(labels), np.bool_)
    return Scores(labels, confidence, all_false, priority, all_false)


def create_sparse_batch(rows: FeatureMatrix, normalize: bool) -> SparseBatch:
    """Convert `rows` to points. `normalize` adds a bias of 1, then scales to unit length."""
    return SparseBatch(*_convert_rows(*rows, normalize))


@jit_kernel
def _convert_rows(
    row_offsets: Integers, hashes: Hashes, row_values: Floats, embeddings: Floats, normalize: bool
) -> tuple[Integers, Integers, Doubles]:
    row_count, dimension = embeddings.shape
    offsets = np.zeros(row_count + 1, np.int64)
    keys = np.empty(row_offsets[row_count] - row_offsets[0] + row_count * (dimension + 1), np.int64)
    values = np.empty(len(keys), np.float64)
    end = 0
    for row in range(row_count):
        scale = embedding_scale = 1.0
        if normalize:
            squared_norm = 1.0
            for i in range(row_offsets[row], row_offsets[row + 1]):
                squared_norm += np.float64(row_values[i]) ** 2
            # An embedding already has unit length, and gets half of the point's squared norm.
            embedding_scale = np.sqrt(0.5) if dimension else 1.0
            scale = embedding_scale / np.sqrt(squared_norm)
            keys[end], values[end] = _BIAS_KEY, scale
            end += 1
        for column in range(dimension):
            keys[end] = _BIAS_KEY + 1 + column
            values[end] = embeddings[row, column] * embedding_scale
            end += 1
        for i in range(row_offsets[row], row_offsets[row + 1]):
            keys[end], values[end] = hashes[i], row_values[i] * scale
            end += 1
        offsets[row + 1] = end
    return offsets, keys, values
