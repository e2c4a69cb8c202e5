"""The model before any label."""

import numpy as np

from stream_alp._native.simd import multiply_matrices
from stream_alp.array_types import Doubles, Floats
from stream_alp.learners.mixture import hyperparameters as hp
from stream_alp.learners.mixture.covariance import Covariance, compute_diagonal, create_covariance
from stream_alp.learners.mixture.examples import dequantize_embeddings
from stream_alp.learners.mixture.prototypes import create_prototypes
from stream_alp.learners.mixture.state import (
    GROUP_RECORD,
    OPPOSED,
    TASK_RECORD,
    Model,
    Weights,
    create_own_dense,
)
from stream_alp.learners.mixture.transform.embeddings import factor_correlation
from stream_alp.learners.mixture.transform.encoder import (
    TOPIC_COUNT,
    FeatureTransform,
    get_block_sizes,
)

EMPTY_TRANSFORM = FeatureTransform(
    word_indices=np.zeros(1, np.uint16),
    words=np.ones((1, 2), np.float32),
    topics=np.zeros((1, TOPIC_COUNT), np.int16),
    topic_center=np.zeros(0, np.float32),
    column_index=np.zeros((1, 2), np.uint32),
    columns=np.zeros((0, 4), np.float32),
    landmarks=np.zeros((0, 0), np.float32),
    whitening=np.zeros((1, 0), np.float32),
    embedding_center=np.zeros(0, np.float32),
    embedding_sample=np.zeros((0, 0), np.int8),
)


def create_model(descriptions: Floats, is_balanced: bool, task_count: int = 1) -> Model:
    """Return an untrained model with `task_count` task rows, and a class for each description."""
    class_count, transform = len(descriptions), EMPTY_TRANSFORM
    if descriptions.any():
        width = descriptions.shape[-1]
        transform = transform._replace(
            embedding_center=np.zeros(width, np.float32),
            embedding_sample=np.zeros((0, width), np.int8),
        )
    group = np.zeros(1, GROUP_RECORD)
    group["is_balanced"], group["mean_variance"] = is_balanced, 1
    group["inverse_temperature"] = hp.INITIAL_INVERSE_TEMPERATURE
    group["base_rate_limit"] = hp.BASE_RATE_LIMIT
    group["role_counts"] = compute_role_prior(class_count, is_balanced)
    tasks = np.zeros(task_count, TASK_RECORD)
    tasks[["role_likelihoods", "refit_likelihoods"]] = 1
    biases = create_biases(task_count, class_count)
    rates = np.full((2, class_count), 1 / class_count)
    weights = create_weights(transform, class_count, hp.GAINS, 0, task_count)
    covariance = create_embedding_covariance(transform, weights.prior_stds, 0)
    center = transform.embedding_center
    prototypes = create_prototypes(descriptions, center, center[None][:0], np.zeros(0, np.int32))
    return Model(transform, weights, covariance, prototypes, tasks, biases, group, rates)


def compute_role_prior(
    class_count: int, is_balanced: bool, transform: FeatureTransform = EMPTY_TRANSFORM
) -> Doubles:
    """Return the pseudocount of each role, in tasks."""
    prior = hp.ROLE_PSEUDOCOUNTS.copy()
    if len(transform.embedding_center):
        prior /= hp.EMBEDDING_ROLE_DIVISORS
    if is_balanced:
        prior /= hp.BALANCED_ROLE_DIVISORS
    elif _is_numeric(transform):
        prior /= hp.NUMERIC_ROLE_DIVISORS
    if class_count > 2:
        # Only a binary label has an opposite.
        prior[OPPOSED] = 1e-12
    return prior


def create_biases(task_count: int, class_count: int) -> Doubles:
    """Return the untrained `Model.biases`."""
    return np.zeros((task_count, _count_margins(class_count), 2))


def create_weights(
    transform: FeatureTransform, class_count: int, gains: Doubles, slot_count: int, task_count: int
) -> Weights:
    """Return untrained weights, with about `slot_count` shared slots for each margin."""
    margin_count = _count_margins(class_count)
    block_stds = gains * _get_gain_units(transform, margin_count)
    prior_stds = np.repeat(block_stds, get_block_sizes(transform)).astype(np.float32)
    slot_count = max(slot_count, 8 * len(transform.words))
    sufficient_count = slot_count * hp.UPDATED_MARGIN_COUNT // margin_count
    slot_count = min(slot_count, max(sufficient_count, hp.MIN_SLOTS_PER_MARGIN))
    slot_count = min(slot_count, hp.MAX_SLOTS_PER_MARGIN, hp.MAX_TOTAL_SLOTS // margin_count)
    slot_count = 1 << slot_count.bit_length() - 1
    return Weights(
        prior_stds,
        np.zeros((margin_count, len(prior_stds)), np.float32),
        compute_dense_covariance(transform, prior_stds, margin_count),
        np.zeros((slot_count, margin_count, 2), np.float32),
        np.zeros((margin_count, 2 * slot_count, 2), np.float32),
        create_own_dense(task_count, margin_count, len(prior_stds)),
    )


def compute_dense_covariance(
    transform: FeatureTransform, prior_stds: Floats, margin_count: int
) -> Floats:
    """Return the untrained `Weights.dense_covariance`."""
    variances, size = prior_stds**2, len(prior_stds) - len(transform.embedding_center)
    correlation, first = np.eye(size, dtype=np.float32), 1 + len(transform.topic_center)
    columns = slice(first, first + len(transform.landmarks))
    # Only some of many classes differ in the main directions.
    if margin_count == 1 and len(transform.landmarks):
        _, factors = factor_correlation(transform.landmarks.T, hp.COLUMN_CORRELATION_SHARE)
        correlation[columns, columns] = multiply_matrices(factors.T, factors)
        np.fill_diagonal(correlation, 1)
    return np.tile(correlation * variances[:size], (margin_count, 1, 1))


def create_embedding_covariance(
    transform: FeatureTransform, prior_stds: Floats, label_count: int
) -> Covariance:
    """Return the untrained covariance for a refit to the first `label_count` labels."""
    rows = dequantize_embeddings(transform.embedding_sample) - transform.embedding_center
    correlation = factor_correlation(rows, hp.EMBEDDING_CORRELATION_SHARE)
    # Enough for the labels until the next refit.
    max_update_count = int(label_count * (1 + hp.EARLY_REFIT_GROWTH)) + 4
    return create_covariance(float(prior_stds[-1]) ** 2, *correlation, max_update_count)


def estimate_gains(model: Model) -> Doubles:
    """Return MacKay's estimate of each dense block's gain, from its well-determined weights."""
    weights, block_count = model.weights, len(hp.GAINS)
    blocks = np.repeat(np.arange(block_count), get_block_sizes(model.transform))
    shared = np.tile(compute_diagonal(model.embedding_covariance), (len(weights.dense_mean), 1))
    variances = np.hstack([np.einsum("mii->mi", weights.dense_covariance), shared])
    variances /= weights.prior_stds**2
    determined = np.bincount(blocks, np.maximum(1 - variances, 0).sum(axis=0), block_count)
    squares = np.bincount(blocks, (weights.dense_mean**2).sum(axis=0), block_count)
    # Gains are averaged, not their squares, or the prior would keep them from falling.
    observed = np.sqrt(squares * determined) / _get_gain_units(model.transform, len(variances))
    pseudocounts = hp.GAIN_PSEUDOCOUNTS
    gains: Doubles = (observed + pseudocounts * hp.GAINS) / (determined + pseudocounts)
    return gains.clip(max=hp.MAX_GAINS)


def _get_gain_units(transform: FeatureTransform, margin_count: int) -> Doubles:
    """Return the factors from each block's gain to the deviation of one of its weights."""
    scale = hp.BINARY_NUMERIC_SCALE if margin_count == 1 else 1
    landmark_scale = hp.BINARY_LANDMARK_SCALE if margin_count == 1 else 1
    constant = scale if _is_numeric(transform) else hp.TEXT_CONSTANT_SCALE
    column_scale = scale * max(len(transform.columns), 1) ** -0.5
    return np.array([constant, 1, column_scale, landmark_scale, 1])


def _is_numeric(transform: FeatureTransform) -> bool:
    return len(transform.columns) > 0 and not len(transform.topic_center)


def _count_margins(class_count: int) -> int:
    return 1 if class_count == 2 else class_count
