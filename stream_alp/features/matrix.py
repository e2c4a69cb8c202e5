"""The feature matrix that learners read."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_alp._native.jit import copy_array, jit_kernel
from stream_alp.array_types import Floats, Hashes, Integers

KIND_MASK = 3
UNIGRAM, BIGRAM, CATEGORY, NUMBER = range(4)
# Numbers are clipped to this magnitude, whose square is finite in float32.
MAX_VALUE = 1e18
MAX_FEATURES_PER_EVENT = 50_000


class FeatureMatrix(NamedTuple):
    """Hashed features in CSR form: row `i` spans `row_offsets[i]:row_offsets[i + 1]`.

    The hashes in a row are distinct, and their two lowest bits give their kind. Values are finite
    and unscaled: 1 for a unigram, a bigram, a category or a boolean, and otherwise the number.
    """

    row_offsets: Integers
    hashes: Hashes
    values: Floats
    # One unit-length sentence embedding per row; no columns if embeddings are disabled.
    embeddings: Floats

    @property
    def size(self) -> int:
        return len(self.row_offsets) - 1


def select_rows(rows: FeatureMatrix, indices: Sequence[int] | NDArray[np.integer]) -> FeatureMatrix:
    """Return a copy of the rows at `indices`, in that order. Raises IndexError."""
    selected = np.asarray(indices, np.int64)
    # NumPy checks the bounds here, because the kernel does not.
    starts, ends = rows.row_offsets[:-1][selected], rows.row_offsets[1:][selected]
    return FeatureMatrix(
        *_copy_spans(starts, ends, rows.hashes, rows.values), rows.embeddings[selected]
    )


@jit_kernel
def _copy_spans(
    starts: Integers, ends: Integers, hashes: Hashes, values: Floats
) -> tuple[Integers, Hashes, Floats]:
    offsets = np.zeros(len(starts) + 1, np.int64)
    for row in range(len(starts)):
        offsets[row + 1] = offsets[row] + ends[row] - starts[row]
    new_hashes, new_values = np.empty(offsets[-1], np.uint32), np.empty(offsets[-1], np.float32)
    for row in range(len(starts)):
        copy_array(hashes[starts[row] : ends[row]], new_hashes[offsets[row] :])
        copy_array(values[starts[row] : ends[row]], new_values[offsets[row] :])
    return offsets, new_hashes, new_values
