"""The interface of the selective sampler's ridge regression, in primal or dual form."""

from abc import ABC, abstractmethod

import numpy as np

from stream_alp._native.jit import jit_inline
from stream_alp.array_types import Doubles
from stream_alp.learners.base import Arrays
from stream_alp.learners.binary import SparseBatch


class Ridge(ABC):
    """Regularized least squares for several teachers that share one matrix A."""

    # The paper's g(t): the sum, over updates, of x' A^-1 x with A as it is after the update.
    information = 0.0

    @abstractmethod
    def predict(self, points: SparseBatch) -> tuple[Doubles, Doubles]:
        """Return, for each point, every teacher's margin and the variance x' A^-1 x."""

    @abstractmethod
    def learn(self, point: SparseBatch, signs: Doubles) -> None:
        """Train on `point`. Each teacher's entry of `signs` is -1, +1, or 0 for no answer."""

    @abstractmethod
    def get_state(self) -> Arrays:
        """Return a copy of the learned arrays."""

    @abstractmethod
    def set_state(self, arrays: Arrays) -> None:
        """Load `arrays` from `get_state`."""


@jit_inline
def compute_residual(sign: float, margin: float, variance: float) -> float:
    """Return the residual, after the paper's projection of the margin into [-1, 1]."""
    if sign == 0 or not variance > 0:
        return 0.0
    excess = float(np.sign(margin)) * max(abs(margin) - 1, 0.0)
    return sign - margin - excess / variance
