"""Fits the vocabulary, its inverse document frequencies and its topics, without labels."""

import math
from functools import cache

import numpy as np
from numpy.typing import NDArray

from stream_alp._native.jit import jit_inline, jit_no_alloc
from stream_alp._native.simd import add_to_rows, copy_aligned, multiply_matrices, sum_rows
from stream_alp.array_types import Floats, Hashes, Integers
from stream_alp.features.matrix import BIGRAM, CATEGORY, KIND_MASK, NUMBER, FeatureMatrix
from stream_alp.learners.mixture import hyperparameters as hp
from stream_alp.learners.mixture.steps import Steps
from stream_alp.learners.mixture.transform.encoder import (
    ALWAYS_PRESENT,
    TOPIC_COUNT,
    TOPIC_WEIGHT,
    FeatureTransform,
    find_column_slot,
    get_slot,
)

_MAX_SLOT_BITS = 20


def fit_topics(
    transform: FeatureTransform,
    rows: FeatureMatrix,
    topic_row_count: int,
    previous: FeatureTransform,
) -> Steps[FeatureTransform]:
    """Return `transform`, whose columns are fitted, with the vocabulary of `rows`.

    Its topics are those of the first `topic_row_count` rows, and start from those of `previous`.
    """
    slot_count = 1 << min(max((8 * len(rows.hashes)).bit_length(), 8), _MAX_SLOT_BITS)
    slot_counts = np.zeros((slot_count, 2), np.uint32)
    _count_words(transform, rows.hashes, rows.values, slot_counts)
    frequent_slots = np.flatnonzero(
        slot_counts[:, 0] > (1 if rows.size <= hp.SMALL_SAMPLE_ROWS else 2)
    )
    # NumPy sorts 16-bit keys by radix, which is several times faster.
    keys = ~slot_counts[frequent_slots, 0].clip(max=0xFFFF).astype(np.uint16)
    frequent_slots = frequent_slots[np.argsort(keys, kind="stable")[: hp.MAX_VOCABULARY_SIZE]]
    if not len(frequent_slots):
        return transform
    counts, hashes = slot_counts[frequent_slots].T
    word_indices = np.zeros(slot_count, np.uint16)
    word_indices[frequent_slots] = np.arange(1, len(frequent_slots) + 1)
    idf = np.maximum(np.log((rows.size + 1) / np.append(counts[-1] / 2, counts)), 0.05)
    kind_weights = np.where(np.append(True, hashes & KIND_MASK == BIGRAM), hp.BIGRAM_WEIGHT, 1)
    exponent = np.interp(
        math.log(rows.size), np.log(hp.TOPIC_IDF_ROW_COUNTS), hp.TOPIC_IDF_EXPONENTS
    )
    weights = (idf**exponent * kind_weights).astype(np.float32)
    words = np.column_stack([idf**hp.BAG_IDF_EXPONENT * kind_weights, weights]).astype(np.float32)
    if len(frequent_slots) < TOPIC_COUNT:
        # Such topics would add no information, and events that lack them would look novel.
        return transform._replace(word_indices=word_indices, words=words)

    yield
    start = _generate_noise()[: len(weights)] * np.float32(0.05 / math.sqrt(len(weights)))
    if len(previous.topic_center):
        old_indices = previous.word_indices[hashes >> 2 & len(previous.word_indices) - 1]
        old = previous.topics.take(old_indices, axis=0) / weights[1:, None]
        old /= np.sqrt(np.einsum("wt,wt", old, old)) + 1e-9
        start[1:] += old
    topic_rows = rows._replace(row_offsets=rows.row_offsets[: topic_row_count + 1])
    topics, center = yield from _compute_principal_directions(
        topic_rows, word_indices, weights, start
    )
    step = _compute_quantization_step(topics)
    words[:, TOPIC_WEIGHT] /= step
    quantized = copy_aligned((topics / step).astype(np.int16))
    return transform._replace(
        word_indices=word_indices, words=words, topics=quantized, topic_center=center
    )


@cache
def _generate_noise() -> Floats:
    return np.random.default_rng(0).standard_normal(
        (hp.MAX_VOCABULARY_SIZE + 1, TOPIC_COUNT), np.float32
    )


def _compute_principal_directions(
    rows: FeatureMatrix, word_indices: NDArray[np.uint16], weights: Floats, directions: Floats
) -> Steps[tuple[Floats, Floats]]:
    """Subspace iteration on unit-length rows. Returns each word's topics, and their mean."""
    word_offsets, words = np.zeros_like(rows.row_offsets), np.empty(len(rows.hashes) + 1, np.uint16)
    scales, mean = np.empty(rows.size, np.float32), np.zeros((1, len(weights)), np.float32)
    _index_words(
        rows.row_offsets,
        rows.hashes,
        rows.values,
        word_indices,
        weights,
        word_offsets,
        words,
        scales,
        mean[0],
    )
    for _ in range(hp.TOPIC_ITERATIONS):
        yield
        directions = _quantize(directions * weights[:, None])
        scattered = np.zeros_like(directions)
        center = multiply_matrices(mean, directions)[0]
        _apply_scatter(
            word_offsets, words, scales, directions, center, scattered, np.empty_like(center)
        )
        scattered *= weights[:, None] / rows.size
        squares, axes = np.linalg.eigh(multiply_matrices(scattered.T, scattered).astype(np.float64))
        variances = np.sqrt(np.maximum(squares, squares[-1] * 1e-9 + 1e-18))
        directions = multiply_matrices(scattered, axes / variances)
    # Strong topics count for more, and all together give a typical event length 1.
    strengths = variances / math.sqrt(np.sum(variances**3))
    topics = _quantize(directions * strengths.astype(np.float32) * weights[:, None])
    return topics, multiply_matrices(mean, topics)[0]


def _quantize(matrix: Floats) -> Floats:
    """Return `matrix` rounded so that sums of rows are exact in any order of features."""
    step = _compute_quantization_step(matrix)
    return np.round(matrix / step) * step


def _compute_quantization_step(matrix: Floats) -> np.float32:
    """Return the smallest power of two in which every entry fits 16 bits."""
    return np.float32(2.0 ** (math.frexp(np.abs(matrix).max())[1] - 14))


@jit_no_alloc
def _count_words(
    transform: FeatureTransform, hashes: Hashes, values: Floats, slot_counts: Hashes
) -> None:
    """Give each slot its number of rows, and one of its hashes."""
    for entry, key in enumerate(hashes):
        if key & KIND_MASK == CATEGORY or values[entry] <= 0:
            continue
        if key & KIND_MASK == NUMBER:
            column = transform.column_index[find_column_slot(transform.column_index, key), 1]
            if column and transform.columns[column - 1, ALWAYS_PRESENT]:
                continue
        slot = get_slot(key, len(slot_counts))
        slot_counts[slot, 0] += 1
        slot_counts[slot, 1] = max(slot_counts[slot, 1], key)


@jit_no_alloc
def _index_words(
    row_offsets: Integers,
    hashes: Hashes,
    values: Floats,
    word_indices: NDArray[np.uint16],
    weights: Floats,
    word_offsets: Integers,
    words: NDArray[np.uint16],
    scales: Floats,
    mean: Floats,
) -> None:
    """List each row's vocabulary words, and the scale that gives it length 1."""
    end = 0
    for row in range(len(scales)):
        for entry in range(row_offsets[row], row_offsets[row + 1]):
            words[end] = word_indices[get_slot(hashes[entry], len(word_indices))]
            end += (words[end] > 0) & (hashes[entry] & KIND_MASK != CATEGORY) & (values[entry] > 0)
        word_offsets[row + 1] = end
        squares = 0.0
        for word in words[word_offsets[row] : end]:
            squares += weights[word] ** 2
        scales[row] = 1 / math.sqrt(squares) if squares else 0
        for word in words[word_offsets[row] : end]:
            mean[word] += scales[row] / len(scales)


@jit_inline(fastmath=True)
def _apply_scatter(
    word_offsets: Integers,
    words: NDArray[np.uint16],
    scales: Floats,
    directions: Floats,
    center: Floats,
    out: Floats,
    projected: Floats,
) -> None:
    """Add to `out` each row times its centered projection on `directions`."""
    for row in range(len(scales)):
        sum_rows(directions, words[word_offsets[row] : word_offsets[row + 1]], projected)
        for topic in range(TOPIC_COUNT):
            projected[topic] = (projected[topic] * scales[row] - center[topic]) * scales[row]
        add_to_rows(out, words[word_offsets[row] : word_offsets[row + 1]], projected)
