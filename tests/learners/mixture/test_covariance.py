"""Both forms of the embedding's covariance agree with a plain matrix."""

import numpy as np
import pytest

from stream_alp._native.jit import jit_no_alloc
from stream_alp.learners.mixture.covariance import (
    compute_diagonal,
    create_covariance,
    multiply_covariance,
    subtract_outer_product,
)


@jit_no_alloc
def apply_update(covariance, vector, weight, gain):
    multiply_covariance(covariance, vector, gain)
    subtract_outer_product(covariance, gain, weight)


@pytest.mark.parametrize(("width", "has_matrix"), [(3, True), (22, True), (64, False)])
def test_updates_match_a_plain_matrix(width, has_matrix):
    rng, update_count = np.random.default_rng(width), 20
    factors, gain = rng.standard_normal((5, width), np.float32), np.empty(width, np.float32)
    covariance = create_covariance(2.0, 0.6, factors, update_count)
    expected = 2 * (0.6 * np.eye(width) + factors.T @ factors)
    assert bool(len(covariance.matrix)) == has_matrix
    for vector in rng.standard_normal((update_count, width), np.float32):
        expected_gain = expected @ vector
        weight = 0.5 / (vector @ expected_gain)
        apply_update(covariance, vector, weight, gain)
        expected -= weight * np.outer(expected_gain, expected_gain)
        np.testing.assert_allclose(gain, expected_gain, atol=1e-3)
        np.testing.assert_allclose(compute_diagonal(covariance), np.diag(expected), atol=1e-3)


def test_updates_beyond_the_capacity_are_ignored():
    covariance = create_covariance(1.0, 1.0, np.zeros((0, 8), np.float32), 1)
    for vector in np.eye(8, dtype=np.float32)[:3]:
        apply_update(covariance, vector, 0.5, np.empty(8, np.float32))
    np.testing.assert_allclose(compute_diagonal(covariance), [0.5] + [1] * 7)
