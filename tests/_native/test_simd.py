import numpy as np
import pytest

from stream_alp._native.simd import (
    add_to_rows,
    compute_quadratic_form,
    compute_squared_distances,
    sum_rows,
    sum_weighted_rows,
)


@pytest.mark.parametrize("width", [1, 31, 32, 33, 64, 90])
def test_weighted_sum_equals_numpy_and_stays_in_bounds(width):
    matrix = np.random.default_rng(width).standard_normal((40, width), np.float32)
    factors, out = matrix[:, 0].copy(), np.full(width + 2, 7, np.float32)
    sum_weighted_rows(matrix, factors, out[1:-1])
    np.testing.assert_allclose(out, [7, *factors @ matrix, 7], atol=1e-4)


@pytest.mark.parametrize("rows", [[], [3, 39_999, 3]])
def test_sum_of_rows_equals_numpy(rows):
    matrix = np.random.default_rng(0).standard_normal((40_000, 32), np.float32)
    out = np.ones(32, np.float32)
    sum_rows(matrix, np.array(rows, np.uint16), out)
    np.testing.assert_allclose(out, matrix[rows].sum(axis=0), atol=1e-5)


def test_add_to_rows_equals_numpy():
    matrix = np.random.default_rng(0).standard_normal((40_000, 32), np.float32)
    rows, term, expected = np.array([3, 39_999, 3], np.uint16), matrix[0].copy(), matrix.copy()
    add_to_rows(matrix, rows, term)
    np.add.at(expected, rows, term)
    np.testing.assert_array_equal(matrix, expected)


@pytest.mark.parametrize("width", [1, 31, 32, 33, 58, 64, 65, 200])
def test_quadratic_form_equals_numpy_and_stays_in_bounds(width):
    rng = np.random.default_rng(width)
    half, vector = rng.random((width, width), np.float32), rng.random(width, np.float32)
    matrix, workspace = half + half.T, np.zeros(width + 2, np.float32)
    actual = compute_quadratic_form(matrix, vector, workspace[1:-1])
    assert actual == pytest.approx(vector @ matrix @ vector, rel=1e-5)
    assert workspace[0] == workspace[-1] == 0


@pytest.mark.parametrize("width", [1, 31, 32, 48, 70])
def test_squared_distances_equal_numpy_and_stay_in_bounds(width):
    rng = np.random.default_rng(width)
    matrix, point = rng.random((9, width), np.float32), rng.random(9, np.float32)
    out = np.full(width + 2, -1, np.float32)
    compute_squared_distances(matrix, point, out[1:-1])
    assert out == pytest.approx([-1, *((matrix.T - point) ** 2).sum(axis=1), -1], rel=1e-5)
