"""Finds, without labels, which numbers are measurements and how to scale them."""

import numpy as np

from stream_alp._native.jit import jit_no_alloc
from stream_alp._native.simd import copy_aligned
from stream_alp.array_types import Doubles, Floats, Hashes, Integers
from stream_alp.features.matrix import KIND_MASK, NUMBER, FeatureMatrix, select_rows
from stream_alp.learners.mixture import hyperparameters as hp
from stream_alp.learners.mixture.transform.encoder import (
    FeatureTransform,
    compute_landmark_kernel,
    find_column_slot,
    soft_clip,
    standardize_value,
)


def fit_columns(
    transform: FeatureTransform, rows: FeatureMatrix, tasks: Integers
) -> FeatureTransform:
    """Return `transform` with the columns and landmarks of `rows`, which belong to `tasks`."""
    sample = np.random.default_rng(0).permutation(rows.size)[: hp.MAX_SAMPLE_ROWS]
    names, table = _select_columns(select_rows(rows, sample))
    if not len(names):
        return transform
    columns = _fit_scaling(_drop_outliers_of_one_task(table, tasks[sample]))
    index = np.zeros((1 << (4 * len(names)).bit_length(), 2), np.uint32)
    _fill_index(names, index)
    points = np.ascontiguousarray(table[:, : hp.MAX_DENSE_COLUMNS], np.float32)
    _standardize_points(columns, points)
    landmarks = copy_aligned(points[: hp.LANDMARK_COUNT].T)
    whitening = _fit_whitening(points, landmarks)
    return transform._replace(
        column_index=index, columns=columns, landmarks=landmarks, whitening=whitening
    )


def _select_columns(rows: FeatureMatrix) -> tuple[Hashes, Doubles]:
    """Return the columns' hashes, most frequent first, and their values, with NaN where absent."""
    entries = np.flatnonzero(rows.hashes & KIND_MASK == NUMBER)
    values = rows.values[entries]
    names, name_indices, counts = np.unique(
        rows.hashes[entries], return_inverse=True, return_counts=True
    )
    is_selected = counts >= max(hp.MIN_COLUMN_PRESENCE * rows.size, 2)
    if 4 * counts[counts <= max(rows.size / 10, 1)].sum() > len(entries):
        # A long tail of rare names is a vocabulary, and its small integers are word counts.
        is_count = (values == np.round(values)) & (values >= 0) & (values < 100)
        is_selected &= np.bincount(name_indices, is_count) < counts / 2
    selected = np.flatnonzero(is_selected)
    selected = selected[np.argsort(-counts[selected], kind="stable")[: hp.MAX_COLUMNS]]
    column_indices = np.full(len(names), len(selected))
    column_indices[selected] = np.arange(len(selected))
    table = np.full((rows.size, len(selected) + 1), np.nan)
    table[np.searchsorted(rows.row_offsets, entries, "right") - 1, column_indices[name_indices]] = (
        values
    )
    varying = np.flatnonzero(np.fmax.reduce(table[:, :-1]) > np.fmin.reduce(table[:, :-1]))
    return names[selected[varying]], table[:, varying]


def _compute_medians(table: Doubles) -> Doubles:
    """Return the median of each column. `np.nanmedian` is several times slower."""
    middle = np.sum(~np.isnan(table), axis=0, keepdims=True) // 2
    medians: Doubles = np.take_along_axis(np.sort(table, axis=0), middle, axis=0)[0]
    return medians


def _drop_outliers_of_one_task(table: Doubles, tasks: Integers) -> Doubles:
    """Replace outliers by the column's median where one of several tasks has nearly all of them.

    That task uses another unit, and must not set the scale for the rest.
    """
    if np.all(tasks == tasks[0]):
        return table
    medians = _compute_medians(table)
    distances = np.abs(table - medians)
    limits = hp.OUTLIER_DISTANCE * _compute_medians(distances)
    is_outlier = (distances > limits) & (limits > 0)
    if not is_outlier.any():
        return table
    is_suspect = tasks == np.bincount(tasks, is_outlier.sum(axis=1)).argmax()
    is_alone = is_outlier[is_suspect].mean(axis=0) > 10 * is_outlier[~is_suspect].mean(axis=0)
    return np.where(is_outlier & is_alone & is_suspect[:, None], medians, table)


def _fit_scaling(table: Doubles) -> Floats:
    """Return `FeatureTransform.columns`, from statistics that are robust to outliers."""
    present_counts = np.sum(~np.isnan(table), axis=0)
    ranks = np.round(np.outer([0, 0.05, 0.5, 0.95], present_counts - 1)).astype(int)
    minimum, low, median, high = np.take_along_axis(np.sort(table, axis=0), ranks, axis=0)
    table = np.where(high > low, np.clip(table, low, high), table)
    # Prices and sizes have a long upper tail, and are compared by ratio.
    is_skewed = (minimum >= 0) & (median > low) & (high - median > 4 * (median - low))
    shifts = np.where(is_skewed, median / 10, 0)
    table[:, is_skewed] = np.log(table[:, is_skewed] + shifts[is_skewed])
    scales = 0.9 / np.maximum(np.nanstd(table, axis=0), 1e-30)
    is_always_present = present_counts > 0.98 * len(table)
    return np.column_stack([np.nanmean(table, axis=0), scales, shifts, is_always_present]).astype(
        np.float32
    )


def _fit_whitening(points: Floats, landmarks: Floats) -> Floats:
    """Return the Nyström map, under which dot products approximate the kernel."""
    count = landmarks.shape[1]
    kernel_values = np.empty((len(points), count), np.float32)
    for point, out in zip(points, kernel_values, strict=True):
        compute_landmark_kernel(point, landmarks, out)
    factor = np.linalg.cholesky(kernel_values[:count] + 1e-3 * np.eye(count))
    matrix = np.tril(np.linalg.inv(factor))
    mapped = np.einsum("pl,ml->pm", kernel_values, matrix)
    length = np.sqrt(mapped.var(axis=0).sum() + 0.01)
    return copy_aligned((np.vstack([matrix.T, -mapped.mean(axis=0)]) / length).astype(np.float32))


@jit_no_alloc
def _fill_index(names: Hashes, index: Hashes) -> None:
    for column, name in enumerate(names):
        slot = find_column_slot(index, name)
        index[slot, 0], index[slot, 1] = name, column + 1


@jit_no_alloc
def _standardize_points(columns: Floats, points: Floats) -> None:
    for point in points:
        for column, value in enumerate(point):
            point[column] = (
                0
                if np.isnan(value)
                else soft_clip(standardize_value(columns, column, np.float64(value)))
            )
