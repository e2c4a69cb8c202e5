"""An append-only buffer of featurized examples, which refits learn from again."""

from collections.abc import Iterable
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_alp._native.jit import copy_array, jit_inline, jit_kernel
from stream_alp.array_types import ClassIndices, Doubles, Floats, Hashes, Integers
from stream_alp.features.matrix import FeatureMatrix, select_rows
from stream_alp.learners.mixture import hyperparameters as hp

# Embeddings have unit length, so one scale serves all of them.
QuantizedEmbeddings = NDArray[np.int8]
_EMBEDDING_SCALE = 127
_BYTES_PER_FEATURE, _BYTES_PER_EXAMPLE = 8, 28
# Enough for what one eviction keeps to last until the next. Unused pages take no memory.
_GROWTH = 2.5


class ExampleBuffer(NamedTuple):
    """Examples in order of arrival. Only the first `size[0]` are valid."""

    row_offsets: Integers
    hashes: Hashes
    values: Floats
    embeddings: QuantizedEmbeddings
    # Rows of `Model.tasks`.
    tasks: Integers
    labels: ClassIndices
    # How many labels preceded each example, including those that were evicted since.
    label_indices: Integers
    size: Integers


def create_buffer(capacity: int = 0, feature_capacity: int = 0, width: int = 0) -> ExampleBuffer:
    """Return an empty buffer. `width` is the length of an embedding."""
    columns: list[tuple[np.dtype[Any], tuple[int, ...]]] = [
        (np.dtype(np.int64), (capacity + 1,)),
        (np.dtype(np.uint32), (feature_capacity,)),
        (np.dtype(np.float32), (feature_capacity,)),
        (np.dtype(np.int8), (capacity, width)),
        (np.dtype(np.int64), (capacity,)),
        (np.dtype(np.int32), (capacity,)),
        (np.dtype(np.int64), (capacity,)),
        (np.dtype(np.int64), (1,)),
    ]
    word_counts = [-(-dtype.itemsize * prod(shape) // 8) for dtype, shape in columns]
    # One large allocation returns to the operating system when it is freed. Smaller ones may not.
    parts = np.split(np.zeros(sum(word_counts), np.int64), np.cumsum(word_counts[:-1]))
    return ExampleBuffer._make(
        part.view(dtype)[: prod(shape)].reshape(shape)
        for part, (dtype, shape) in zip(parts, columns, strict=True)
    )


def trim_buffer(buffer: ExampleBuffer, size: int | None = None) -> ExampleBuffer:
    """Return a view of the first `size` examples; by default, of all valid ones."""
    size = buffer.size.item() if size is None else size
    end = buffer.row_offsets[size]
    return ExampleBuffer(
        buffer.row_offsets[: size + 1],
        buffer.hashes[:end],
        buffer.values[:end],
        buffer.embeddings[:size],
        buffer.tasks[:size],
        buffer.labels[:size],
        buffer.label_indices[:size],
        np.array([size]),
    )


def select_examples(buffer: ExampleBuffer, indices: NDArray[np.integer]) -> ExampleBuffer:
    """Return a copy of the examples at `indices`."""
    return ExampleBuffer(
        *select_rows(get_sparse_rows(buffer), indices)[:3],
        buffer.embeddings[indices],
        buffer.tasks[indices],
        buffer.labels[indices],
        buffer.label_indices[indices],
        np.array([len(indices)]),
    )


def reserve_capacity(buffer: ExampleBuffer, count: int, rows: FeatureMatrix) -> ExampleBuffer:
    """Return `buffer`, or a larger copy, with capacity for any `count` of `rows`."""
    size = buffer.size.item()
    capacity, feature_capacity = size + count, buffer.row_offsets.item(size) + len(rows.hashes)
    if not count or (capacity <= len(buffer.tasks) and feature_capacity <= len(buffer.hashes)):
        return buffer
    return _copy_and_grow(buffer, capacity, feature_capacity, rows.embeddings.shape[1])


def copy_buffer(buffer: ExampleBuffer) -> ExampleBuffer:
    """Return a copy of the trimmed `buffer`, which the next examples need not copy again."""
    return _copy_and_grow(buffer, len(buffer.tasks), len(buffer.hashes), buffer.embeddings.shape[1])


def _copy_and_grow(
    buffer: ExampleBuffer, size: int, feature_count: int, width: int
) -> ExampleBuffer:
    larger = create_buffer(int(_GROWTH * size), int(_GROWTH * feature_count), width)
    for source, target in zip(trim_buffer(buffer), larger, strict=True):
        target.ravel()[: source.size] = source.ravel()  # type: ignore[attr-defined]
    return larger


def concatenate_examples(first: ExampleBuffer, second: ExampleBuffer) -> ExampleBuffer:
    """Return the examples of two trimmed buffers."""
    if not len(first.tasks) or not len(second.tasks):
        return first if len(first.tasks) else second
    offsets = np.append(first.row_offsets[:-1], second.row_offsets + first.row_offsets[-1])
    pairs: Iterable[Any] = zip(first[1:-1], second[1:-1], strict=True)
    return ExampleBuffer._make([offsets, *map(np.concatenate, pairs), first.size + second.size])


def get_sparse_rows(buffer: ExampleBuffer) -> FeatureMatrix:
    """Return the rows of `buffer`, without their embeddings."""
    no_embeddings = np.empty((len(buffer.tasks), 0), np.float32)
    return FeatureMatrix(buffer.row_offsets, buffer.hashes, buffer.values, no_embeddings)


def dequantize_embeddings(embeddings: NDArray[np.integer]) -> Floats:
    """Return stored `embeddings`, or sums of them, at their original scale."""
    return embeddings.astype(np.float32) * np.float32(1 / _EMBEDDING_SCALE)


def compute_byte_counts(buffer: ExampleBuffer) -> Integers:
    """Return the size of each example of a trimmed buffer."""
    fixed_bytes = _BYTES_PER_EXAMPLE + buffer.embeddings.shape[1]
    byte_counts: Integers = _BYTES_PER_FEATURE * np.diff(buffer.row_offsets) + fixed_bytes
    return byte_counts


def compute_weights(row_offsets: Integers) -> Doubles:
    """Return the weight of each example in the refit schedule."""
    return np.maximum(np.diff(row_offsets) / hp.FEATURES_PER_WEIGHT, 1)


def select_fairly(buffer: ExampleBuffer, indices: Integers, max_weight: float) -> Integers:
    """Return the newest of `indices` that fit in `max_weight`.

    The task and class with the most examples is cut first, so that it cannot evict the others.
    """
    weights = compute_weights(buffer.row_offsets)[indices]
    if weights.sum() <= max_weight:
        return indices
    strata = combine_keys(buffer.tasks[indices], buffer.labels[indices] + 1)
    order = np.argsort(rank_within_groups(strata[::-1])[::-1], kind="stable")
    return indices[np.sort(order[np.cumsum(weights[order]) <= max_weight])]


def sample_fairly(buffer: ExampleBuffer, indices: Integers, max_weight: float) -> ExampleBuffer:
    """Return a copy of the examples that `select_fairly` chooses."""
    return select_examples(buffer, select_fairly(buffer, indices, max_weight))


def limit_copies(buffer: ExampleBuffer, indices: Integers, max_count: int) -> Integers:
    """Return `indices` with at most the newest `max_count` of each set of equal examples."""
    bits = buffer.values.view(np.int32)
    signatures = _hash_examples(buffer.row_offsets, buffer.hashes, bits, indices)
    return indices[rank_within_groups(signatures[::-1])[::-1] < max_count]


@jit_kernel
def _hash_examples(
    offsets: Integers, hashes: Hashes, bits: NDArray[np.int32], indices: Integers
) -> Integers:
    signatures = np.zeros(len(indices), np.int64)
    for row, index in enumerate(indices):
        for entry in range(offsets[index], offsets[index + 1]):
            signatures[row] += np.int64(hashes[entry]) * bits[entry]
    return signatures


def combine_keys(major: NDArray[np.integer], minor: NDArray[np.integer]) -> Integers:
    """Return one key for each pair of non-negative keys."""
    return major.astype(np.int64) * (int(minor.max(initial=0)) + 1) + minor


def rank_within_groups(keys: Integers) -> Integers:
    """Return how many equal keys precede each key."""
    # NumPy sorts 16-bit keys by radix, which is several times faster.
    short_keys = keys.astype(np.uint16)
    order = np.argsort(short_keys if np.array_equal(short_keys, keys) else keys, kind="stable")
    ranks = np.empty(len(keys), np.int64)
    ranks[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return ranks


@jit_inline
def count_bytes(buffer: ExampleBuffer) -> int:
    """Return the sum of `compute_byte_counts` over the valid examples."""
    size, fixed_bytes = buffer.size[0], _BYTES_PER_EXAMPLE + buffer.embeddings.shape[1]
    return int(_BYTES_PER_FEATURE * buffer.row_offsets[size] + fixed_bytes * size)


@jit_inline
def read_embedding(buffer: ExampleBuffer, index: int, out: Floats) -> None:
    """Fill `out` with the embedding of the example at `index`, or zeros if the widths differ."""
    embedding = buffer.embeddings[index]
    if len(embedding) != len(out):
        out[:] = 0
        return
    for column in range(len(out)):
        out[column] = np.float32(embedding[column]) * np.float32(1 / _EMBEDDING_SCALE)


@jit_inline
def has_capacity(buffer: ExampleBuffer, feature_count: int) -> bool:
    """Return whether one more example of `feature_count` features fits."""
    size = buffer.size[0]
    return bool(
        size < len(buffer.tasks) and buffer.row_offsets[size] + feature_count <= len(buffer.hashes)
    )


@jit_inline
def append_example(
    buffer: ExampleBuffer,
    hashes: Hashes,
    values: Floats,
    embedding: Floats,
    task: int,
    label: int,
    label_index: int,
) -> None:
    """Append one example to `buffer`, which must have capacity for it."""
    # Callers reserve capacity first, but nothing may write past the arrays if threads race for it.
    if not has_capacity(buffer, len(hashes)):
        return
    size = buffer.size[0]
    start = buffer.row_offsets[size]
    copy_array(hashes, buffer.hashes[start:])
    copy_array(values, buffer.values[start:])
    stored, limit = buffer.embeddings[size], np.float32(_EMBEDDING_SCALE)
    for index in range(min(len(embedding), len(stored))):
        # The conversion truncates, so the value is shifted to where that rounds it.
        shifted = min(max(embedding[index] * limit, -limit), limit) + np.float32(128.5)
        stored[index] = np.int32(shifted) - np.int32(128)
    buffer.row_offsets[size + 1] = start + len(hashes)
    buffer.tasks[size], buffer.labels[size], buffer.label_indices[size] = task, label, label_index
    buffer.size[0] += 1
