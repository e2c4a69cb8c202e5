"""Turns an event's raw features into the scaled ones that the weights apply to.

An event becomes a *sparse* part (words, categories, rare numbers) and a short *dense* vector: a
constant, topics, columns, kernel values at landmarks, and the embedding, in that order.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_alp._native.jit import jit_inline, prefetch
from stream_alp._native.simd import (
    LANES,
    compute_squared_distances,
    dot,
    sum_rows,
    sum_weighted_rows,
)
from stream_alp.array_types import Floats, Hashes
from stream_alp.features.hash_table import create_probe
from stream_alp.features.matrix import BIGRAM, CATEGORY, KIND_MASK, NUMBER
from stream_alp.learners.mixture import hyperparameters as hp

TOPIC_COUNT = LANES


# The fields of `FeatureTransform.words` and `FeatureTransform.columns`.
BAG_WEIGHT, TOPIC_WEIGHT = range(2)
CENTER, SCALE, LOG_SHIFT, ALWAYS_PRESENT = range(4)
# Its square is finite in 32 bits.
_MAX_STANDARD_SCORE = 1e9


class FeatureTransform(NamedTuple):
    """The parameters that are fitted to events without their labels."""

    # The row in `words` and `topics` of each hash's slot. Row 0 stands for all rare words.
    word_indices: NDArray[np.uint16]
    words: Floats
    # Integers, so that a row is one cache line. `TOPIC_WEIGHT` is in the same unit.
    topics: NDArray[np.int16]
    topic_center: Floats
    # An open-addressed table of (hash, 1 + row in `columns`).
    column_index: Hashes
    columns: Floats
    # A row for each dense column, and a column for each landmark.
    landmarks: Floats
    # A row for each landmark, and a last one of offsets.
    whitening: Floats
    embedding_center: Floats
    # Stored embeddings, whose correlation is the prior of the embedding's weights.
    embedding_sample: NDArray[np.int8]


class EncodedEvent(NamedTuple):
    """Buffers for one transformed event."""

    hashes: Hashes
    values: Floats
    word_indices: NDArray[np.uint16]
    landmark_kernel: Floats
    dense: Floats


def get_block_sizes(transform: FeatureTransform) -> list[int]:
    """Return the lengths of the five parts of the dense vector."""
    return [
        1,
        len(transform.topic_center),
        *transform.landmarks.shape,
        len(transform.embedding_center),
    ]


@jit_inline
def get_slot(key: int, slot_count: int) -> np.uint64:
    """Return the slot of the hash `key` in a table whose size is a power of two."""
    return np.uint64(key >> 2 & slot_count - 1)


@jit_inline
def _holds_other_column(index: Hashes, slot: np.uint64, key: int) -> bool:
    return bool(index[slot, 1] != 0 and index[slot, 0] != key)


_probe_columns = create_probe(_holds_other_column)


@jit_inline
def find_column_slot(index: Hashes, key: int) -> np.uint64:
    """Return the slot of `key` in the column index, or the free slot where it belongs."""
    return _probe_columns(index, len(index), key, key >> 2)


@jit_inline
def standardize_value(columns: Floats, column: int, value: float) -> np.float32:
    """Return the standard score of `value` in `column`."""
    if columns[column, LOG_SHIFT] > 0:
        value = math.log(max(value, 0.0) + columns[column, LOG_SHIFT])
    value = (value - columns[column, CENTER]) * columns[column, SCALE]
    return np.float32(min(max(value, -_MAX_STANDARD_SCORE), _MAX_STANDARD_SCORE))


@jit_inline
def soft_clip(value: np.float32) -> np.float32:
    """Return the standard score `value`, smoothly limited to `SOFT_CLIP_LIMIT`."""
    return np.float32(
        value / np.sqrt(np.float32(1) + value * value * np.float32(hp.SOFT_CLIP_LIMIT**-2))
    )


@jit_inline
def count_known_words(transform: FeatureTransform, hashes: Hashes) -> tuple[int, int]:
    """Return how many of an event's words and numbers the transform knows, and of how many."""
    known_count = word_count = 0
    if not len(transform.topic_center) and not len(transform.columns):
        return 0, 0
    for key in hashes:
        if key & KIND_MASK not in (BIGRAM, CATEGORY):
            is_word = transform.word_indices[get_slot(key, len(transform.word_indices))] > 0
            known_count += (
                is_word
                or transform.column_index[find_column_slot(transform.column_index, key), 1] > 0
            )
            word_count += 1
    return known_count, word_count


@jit_inline(fastmath=True)
def compute_landmark_kernel(columns: Floats, landmarks: Floats, out: Floats) -> None:
    """Fill `out` with a rational approximation of the Gaussian kernel at each landmark."""
    compute_squared_distances(landmarks, columns, out)
    bandwidth = np.float32(3 * len(columns))
    for landmark in range(len(out)):
        similarity = bandwidth / (bandwidth + out[landmark])
        out[landmark] = similarity * similarity * similarity * similarity


@jit_inline(fastmath=True)
def _add_topics(transform: FeatureTransform, word_indices: NDArray[np.uint16], out: Floats) -> None:
    squares = 0.0
    for word_index in word_indices:
        squares += (
            transform.words[word_index, TOPIC_WEIGHT] * transform.words[word_index, TOPIC_WEIGHT]
        )
    if squares == 0:
        return
    sum_rows(transform.topics, word_indices, out)
    scale = np.float32(1 / math.sqrt(squares))
    # A typical event has length 1. One that fits no topic is not scaled up.
    length = np.float32(1)
    for topic in range(TOPIC_COUNT):
        out[topic] = out[topic] * scale - transform.topic_center[topic]
        length += out[topic] ** 2
    scale = np.float32(1 / math.sqrt(length))
    for topic in range(TOPIC_COUNT):
        out[topic] *= scale


@jit_inline(fastmath=True)
def encode_sparse(
    transform: FeatureTransform, hashes: Hashes, values: Floats, out: EncodedEvent
) -> tuple[int, int]:
    """Fill the sparse part and the columns of `out`, whose buffers must hold twice as many hashes.

    Returns the sparse part's length, and how many of its words are in the vocabulary.
    """
    for key in hashes:
        prefetch(transform.word_indices, get_slot(key, len(transform.word_indices)))
    dense, index = out.dense, transform.column_index
    dense[:] = 0
    dense[0] = 1
    first_column = 1 + len(transform.topic_center)
    # The bag fills `out` from the front. Features with another scale fill its tail.
    count, tail_index, known_count, category_count = 0, len(out.hashes), 0, 0
    squares = 0.5
    for entry in range(len(hashes)):
        key, sign = hashes[entry], np.float32(1)
        if key & KIND_MASK == CATEGORY:
            tail_index -= 1
            out.hashes[tail_index], out.values[tail_index] = key, np.inf
            category_count += 1
            continue
        if key & KIND_MASK == NUMBER:
            column = index[find_column_slot(index, key), 1] if len(transform.columns) else 0
            if not column:
                sign = np.sign(values[entry])
            else:
                column -= 1
                value = standardize_value(transform.columns, column, np.float64(values[entry]))
                if column < hp.MAX_DENSE_COLUMNS:
                    dense[first_column + column] = value
                else:
                    tail_index -= 1
                    out.hashes[tail_index] = ~key
                    out.values[tail_index] = (
                        soft_clip(value) * hp.SPARSE_COLUMN_NORM / len(transform.columns) ** 0.5
                    )
                if transform.columns[column, ALWAYS_PRESENT]:
                    continue
        word_index = transform.word_indices[get_slot(key, len(transform.word_indices))]
        prefetch(transform.topics, np.uint64(word_index))
        weight = sign * transform.words[word_index, BAG_WEIGHT]
        # Common words use their vocabulary index, so that their weights lie together in the cache.
        out.hashes[np.uint64(count)] = word_index << 2 if word_index else key
        out.values[np.uint64(count)] = weight
        out.word_indices[np.uint64(known_count)] = word_index
        # A rare bigram adds little to its words, and its weight is seldom in the cache.
        is_kept = (word_index > 0) | (key & KIND_MASK != BIGRAM)
        count += is_kept
        known_count += (word_index > 0) & (sign > 0)
        squares += weight * weight * is_kept

    scale = np.float32(hp.BAG_NORM / math.sqrt(squares))
    for entry in range(count):
        out.values[entry] *= scale
    for entry in range(tail_index, len(out.hashes)):
        is_category = out.values[entry] == np.inf
        out.hashes[count] = out.hashes[entry]
        out.values[count] = (
            hp.CATEGORY_NORM / category_count**0.5 if is_category else out.values[entry]
        )
        count += 1
    return count, known_count


@jit_inline(fastmath=True)
def encode_dense(
    transform: FeatureTransform, known_count: int, embedding: Floats, out: EncodedEvent
) -> None:
    """After `encode_sparse`, clip the columns and fill the rest of the dense vector."""
    dense, first_column = out.dense, 1 + len(transform.topic_center)
    first_landmark = first_column + len(transform.landmarks)
    first_embedding = first_landmark + transform.landmarks.shape[1]
    if len(transform.topic_center):
        _add_topics(transform, out.word_indices[:known_count], dense[1:first_column])
    if len(transform.landmarks):
        columns = dense[first_column:first_landmark]
        for column in range(len(columns)):
            columns[column] = soft_clip(columns[column])
        compute_landmark_kernel(columns, transform.landmarks, out.landmark_kernel[:-1])
        out.landmark_kernel[-1] = 1
        sum_weighted_rows(
            transform.whitening, out.landmark_kernel, dense[first_landmark:first_embedding]
        )
    center, centered = transform.embedding_center, dense[first_embedding:]
    if len(embedding) == len(center) and dot(embedding, embedding) > 0:
        for entry in range(len(center)):
            centered[entry] = embedding[entry] - center[entry]
