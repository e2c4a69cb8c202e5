"""The NumPy array types of the core."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Flags = NDArray[np.bool_]
Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Integers = NDArray[np.int64]
# Unicode code points.
Codes = NDArray[np.uint32]
Hashes = NDArray[np.uint32]
# Indices into `Settings.classes`.
ClassIndices = NDArray[np.int32]


def to_integers(values: Iterable[int]) -> Integers:
    """Convert `values`, in half the time that `np.array` takes."""
    return np.fromiter(values, np.int64)
