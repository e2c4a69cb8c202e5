"""The covariance of the embedding's weights: a diagonal, a matrix, and outer products of factors.

A model with few examples has no matrix, so its size is linear in the embedding's width. In a larger
one, the factors are the latest updates, which are then applied to the matrix in one pass.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_alp._native.jit import jit_inline, jit_no_alloc
from stream_alp._native.simd import copy_aligned, dot, multiply_matrices
from stream_alp.array_types import Floats

# Field names are stored in exported models.
COVARIANCE_RECORD = np.dtype(
    [
        ("diagonal", "f8"),
        # The first `prior_count` factors are added, and the rest up to `factor_count` subtracted.
        ("prior_count", "i8"),
        ("factor_count", "i8"),
        # Predictions use this one number: the variance of a recent event of unit length.
        ("mean_variance", "f8"),
    ],
    align=True,
)
_PENDING_UPDATE_COUNT = 8


class Covariance(NamedTuple):
    """Kernels update its arrays in place."""

    matrix: Floats
    factors: Floats
    # One `COVARIANCE_RECORD`.
    scalars: NDArray[Any]


def create_covariance(
    variance: float, diagonal: float, factors: Floats, max_update_count: int
) -> Covariance:
    """Return `variance * (diagonal * identity + factors.T @ factors)`.

    Updates beyond `max_update_count` may be ignored.
    """
    prior_count, width = factors.shape
    factors = factors * np.float32(math.sqrt(variance))
    if prior_count + max_update_count < width:
        matrix, capacity = np.zeros((0, width), np.float32), prior_count + max_update_count
    else:
        matrix = copy_aligned(multiply_matrices(factors.T, factors))
        prior_count, capacity = 0, _PENDING_UPDATE_COUNT
    padded = np.zeros((capacity, width), np.float32)
    padded[:prior_count] = factors[:prior_count]
    scalars = [(variance * diagonal, prior_count, prior_count, variance)]
    return Covariance(matrix, padded, np.array(scalars, COVARIANCE_RECORD))


def compute_diagonal(covariance: Covariance) -> Floats:
    """Return the variance of each weight."""
    scalars = covariance.scalars[0]
    squares = covariance.factors[: scalars["factor_count"]] ** 2
    squares[scalars["prior_count"] :] *= -1
    diagonal: Floats = squares.sum(axis=0) + np.float32(scalars["diagonal"])
    return diagonal + np.diag(covariance.matrix) if len(covariance.matrix) else diagonal


@jit_inline(fastmath=True)
def _add_four_rows(matrix: Floats, first: int, scales: Any, out: Floats) -> None:
    """Four rows at a time need a quarter of the loads and stores of `out`."""
    for column in range(len(out)):
        out[column] += (
            scales[0] * matrix[first, column]
            + scales[1] * matrix[first + 1, column]
            + scales[2] * matrix[first + 2, column]
            + scales[3] * matrix[first + 3, column]
        )


@jit_inline(fastmath=True)
def _add_row(row: Floats, scale: np.float32, out: Floats) -> None:
    for column in range(len(out)):
        out[column] += scale * row[column]


@jit_no_alloc(fastmath=True)
def multiply_covariance(covariance: Covariance, vector: Floats, out: Floats) -> None:
    """`out = covariance @ vector`."""
    matrix, scalars = covariance.matrix, covariance.scalars[0]
    diagonal, remainder = np.float32(scalars.diagonal), len(matrix) % 4
    for column in range(len(out)):
        out[column] = diagonal * vector[column]
    for row in range(remainder):
        _add_row(matrix[row], vector[row], out)
    for row in range(remainder, len(matrix), 4):
        scales = vector[row], vector[row + 1], vector[row + 2], vector[row + 3]
        _add_four_rows(matrix, row, scales, out)
    for index in range(scalars.factor_count):
        projection = dot(covariance.factors[index], vector)
        scale = projection if index < scalars.prior_count else -projection
        _add_row(covariance.factors[index], scale, out)


@jit_no_alloc(fastmath=True)
def subtract_outer_product(covariance: Covariance, vector: Floats, weight: float) -> None:
    """`covariance -= weight * np.outer(vector, vector)`."""
    matrix, factors, scalars = covariance.matrix, covariance.factors, covariance.scalars[0]
    if scalars.factor_count == len(factors):
        if not len(matrix):
            return
        for row in range(len(matrix)):
            for first in range(0, _PENDING_UPDATE_COUNT, 4):
                column = factors[first:, row]
                scales = -column[0], -column[1], -column[2], -column[3]
                _add_four_rows(factors, first, scales, matrix[row])
        scalars.factor_count = 0
    factor, scale = factors[scalars.factor_count], np.float32(math.sqrt(weight))
    for index in range(len(vector)):
        factor[index] = scale * vector[index]
    scalars.factor_count += 1
