"""Predicts one event from the Gaussian beliefs, and updates them with its label.

The update is assumed-density filtering: it matches the mean and variance of the exact posterior,
with full covariances on the shared dense weights and a diagonal one elsewhere.
"""

import math
from typing import Any

import numpy as np

from stream_alp._native.jit import jit_inline, jit_no_alloc, prefetch
from stream_alp._native.simd import compute_quadratic_form, dot, sum_weighted_rows
from stream_alp.array_types import Doubles, Floats, Hashes
from stream_alp.learners.mixture import hyperparameters as hp
from stream_alp.learners.mixture.covariance import multiply_covariance, subtract_outer_product
from stream_alp.learners.mixture.prototypes import (
    add_to_prototype,
    compute_similarities,
    update_similarity_weights,
)
from stream_alp.learners.mixture.state import (
    BASE_RATE,
    DENSE_VARIANCE,
    EVENT_RATES,
    LABEL_RATES,
    MEAN,
    OWN,
    OWN_VARIANCE,
    PEERS,
    PRIVATE_MEAN,
    ROLE_COUNT,
    SHARED,
    SPARSE_VARIANCE,
    VARIANCE_REDUCTION,
    Model,
    Weights,
    Workspace,
)
from stream_alp.learners.mixture.transform.encoder import encode_dense, encode_sparse, get_slot

# A logistic averaged over a Gaussian is nearly a logistic of mean / sqrt(1 + variance * pi / 8).
_FLATTENING = math.pi / 8
_MAX_MARGIN = 25.0
_PRIVATE_SALT = 0x5BD1E995


@jit_inline
def compute_salt(seed: int) -> int:
    """Return the 32-bit salt for `seed`, which scatters the slots of a task."""
    return (seed * 0x2545F4914F6CDD1D >> 24) & 0xFFFFFFFF


@jit_inline
def _has_own_weights(model: Model, task: int) -> bool:
    record = model.tasks[task]
    has_peers = not model.group[0].has_single_task
    return bool(has_peers and record.label_count > record.own_weights_threshold)


@jit_inline
def is_sampled(index: int) -> bool:
    """Return True for one in `SAMPLING_INTERVAL` label indices, with no period."""
    return compute_salt(index) < 2**32 // hp.SAMPLING_INTERVAL


@jit_inline
def _read_sparse(
    model: Model, task: int, margin: int, hashes: Hashes, values: Floats, parts: Doubles
) -> None:
    """Set `parts` to the sparse weights' terms. In 64 bits, the order of features has no effect."""
    shared, own, record = model.weights.shared, model.weights.own[margin], model.tasks[task]
    has_own, has_private = _has_own_weights(model, task), record.has_private_weights
    mean = variance = own_mean = own_variance = private_mean = 0.0
    for index in range(len(hashes)):
        key, value = hashes[index], values[index]
        slot, square = get_slot(key, len(shared)), value * value
        mean += value * shared[slot, margin, MEAN]
        variance += square * (np.float32(1) - shared[slot, margin, VARIANCE_REDUCTION])
        if has_own:
            slot = get_slot(key ^ record.salt, len(own))
            own_mean += value * own[slot, MEAN]
            square *= np.float32(1) - own[slot, VARIANCE_REDUCTION]
        own_variance += square
        if has_private:
            private_mean += value * own[get_slot(key ^ record.salt ^ _PRIVATE_SALT, len(own)), MEAN]
    parts[SHARED], parts[SPARSE_VARIANCE] = mean + private_mean, variance
    parts[OWN], parts[OWN_VARIANCE] = own_mean, own_variance


@jit_inline
def _compute_posterior(
    mean: Any, reduction: Any, value: Any, slope: float, curvature: float
) -> tuple[Any, Any]:
    """Return the mean and the variance reduction of one independent weight after a label."""
    gain = value * (np.float32(1) - reduction)
    reduction += gain * gain * np.float32(curvature)
    return mean + gain * np.float32(slope), min(reduction, np.float32(hp.MAX_VARIANCE_REDUCTION))


@jit_inline
def _update_weight(
    table: Floats | Doubles, slot: np.uint64, value: float, slope: float, curvature: float
) -> None:
    table[slot, MEAN], table[slot, VARIANCE_REDUCTION] = _compute_posterior(
        table[slot, MEAN], table[slot, VARIANCE_REDUCTION], value, slope, curvature
    )


@jit_inline
def _get_block_index(weights: Weights, task: int) -> np.uint32:
    return np.uint32(task) % np.uint32(len(weights.own_dense))


@jit_inline
def _split_dense(weights: Weights, dense: Floats) -> tuple[Floats, Floats]:
    """Return the parts of `dense` that the dense and the embedding covariance cover."""
    size = weights.dense_covariance.shape[1]
    return dense[:size], dense[size:]


@jit_no_alloc(fastmath=True)
def compute_margins(
    model: Model, task: int, hashes: Hashes, values: Floats, embedding: Floats, workspace: Workspace
) -> int:
    """Fill `workspace.parts`. Return the length of the event's sparse part."""
    weights, dense = model.weights, workspace.event.dense
    count, known_count = encode_sparse(model.transform, hashes, values, workspace.event)
    hashes, values = workspace.event.hashes[:count], workspace.event.values[:count]
    has_own = _has_own_weights(model, task)
    salt = model.tasks[task].salt
    # These are seldom in the cache, and can load while the dense vector is computed.
    shared, own = weights.shared, weights.own[0]
    for key in hashes:
        prefetch(shared, get_slot(key, len(shared)))
        prefetch(own, get_slot(key ^ salt, len(own)) * np.uint64(has_own))
    if model.tasks[task].has_private_weights:
        for key in hashes:
            prefetch(own, get_slot(key ^ salt ^ _PRIVATE_SALT, len(own)))
    encode_dense(model.transform, known_count, embedding, workspace.event)
    head, centered = _split_dense(weights, dense)
    squares = dot(centered, centered)
    scale = 1 / math.sqrt(squares) if squares else 0.0
    embedding_variance = squares * model.embedding_covariance.scalars[0].mean_variance
    prior_own_variance = np.float32(0)
    for row in range(0 if has_own else len(dense)):
        prior_own_variance += (dense[row] * weights.prior_stds[row]) ** 2
    blocks = weights.own_dense[_get_block_index(weights, task)]
    for margin in range(len(workspace.parts)):
        parts, block = workspace.parts[margin], blocks[margin]
        _read_sparse(model, task, margin, hashes, values, parts)
        parts[SHARED] += dot(dense, weights.dense_mean[margin]) + compute_similarities(
            model.prototypes, margin, centered, scale, workspace.similarities[margin]
        )
        variance = compute_quadratic_form(
            weights.dense_covariance[margin], head, workspace.gain[: len(head)]
        )
        parts[DENSE_VARIANCE] = max(variance, 0) + embedding_variance
        if model.tasks[task].has_private_weights:
            parts[SHARED] += dot(dense, block[PRIVATE_MEAN])
        mean, variance = np.float32(0), prior_own_variance
        for row in range(len(dense) if has_own else 0):
            value = dense[row] * weights.prior_stds[row]
            mean += value * block[MEAN, row]
            variance += value * value * (np.float32(1) - block[VARIANCE_REDUCTION, row])
        parts[OWN] += mean
        parts[OWN_VARIANCE] += variance
    return count


@jit_inline
def _count_compared_margins(workspace: Workspace) -> int:
    """With many classes, a label compares two uncertain margins and not one."""
    return min(len(workspace.parts), 2)


@jit_inline
def compute_probabilities(model: Model, task: int, bias_mean: float, workspace: Workspace) -> None:
    """From `workspace.parts`, fill in the probability of each role and of each class.

    `bias_mean` is the prior mean of the task's bias. Training passes 0: otherwise the base rate
    would explain the first labels, and the shared weights would learn less from them.
    """
    _mix_roles(
        model, task, bias_mean, model.group[0].inverse_temperature, hp.DIAGONAL_FACTOR, workspace
    )


@jit_no_alloc
def _mix_roles(
    model: Model,
    task: int,
    bias_mean: float,
    inverse_temperature: float,
    diagonal_factor: float,
    workspace: Workspace,
) -> None:
    margin_count, class_count = len(workspace.parts), len(workspace.probabilities)
    group, total = model.group[0], 0.0
    for role in range(ROLE_COUNT):
        prior = group.role_counts[role] * model.tasks[task].role_likelihoods[role]
        workspace.roles[role] = role == PEERS if group.has_single_task else prior
        total += workspace.roles[role]
    for role in range(ROLE_COUNT):
        workspace.roles[role] /= total
        # With two classes the first has no margin of its own.
        workspace.role_probabilities[role, 0] = 1
    limit = group.base_rate_limit / inverse_temperature
    # Roles are the inner loops, whose fixed length lets them unroll.
    for margin in range(margin_count):
        parts = workspace.parts[margin]
        bias_variance = 1 - model.biases[task, margin, VARIANCE_REDUCTION]
        bias = model.biases[task, margin, MEAN] + bias_mean * bias_variance
        shared_variance = diagonal_factor * parts[SPARSE_VARIANCE] + parts[DENSE_VARIANCE]
        own_variance = parts[OWN_VARIANCE]
        odds = workspace.role_probabilities[:, class_count - margin_count + margin]
        for role in range(ROLE_COUNT):
            mean = hp.SHARED_FACTORS[role] * parts[SHARED] + hp.OWN_FACTORS[role] * parts[OWN]
            if role == BASE_RATE:
                # Otherwise larger weights would let this role imitate any other.
                mean = min(max(mean, -limit), limit)
            mean += hp.BIAS_FACTORS[role] * bias
            variance = (
                hp.SHARED_FACTORS[role] ** 2 * shared_variance
                + hp.OWN_FACTORS[role] ** 2 * diagonal_factor * own_variance
                + hp.BIAS_FACTORS[role] ** 2 * bias_variance
            )
            variance *= _FLATTENING * _count_compared_margins(workspace)
            workspace.damping[role, margin] = 1 / math.sqrt(1 + variance)
            mean *= workspace.damping[role, margin] * inverse_temperature
            odds[role] = min(max(mean, -_MAX_MARGIN), _MAX_MARGIN)
        for role in range(ROLE_COUNT):
            odds[role] = math.exp(odds[role])
    for role in range(ROLE_COUNT):
        total = 0.0
        for index in range(class_count):
            total += workspace.role_probabilities[role, index]
        scale = 1 / total
        for index in range(class_count):
            workspace.role_probabilities[role, index] *= scale
    for index in range(class_count):
        probability = 0.0
        for role in range(ROLE_COUNT):
            probability += workspace.roles[role] * workspace.role_probabilities[role, index]
        workspace.probabilities[index] = probability


@jit_inline
def _get_role_posterior(workspace: Workspace, role: int, label: int) -> float:
    joint = workspace.roles[role] * workspace.role_probabilities[role, label]
    return float(joint / workspace.probabilities[label])


@jit_inline
def _differentiate_likelihood(
    workspace: Workspace, label: int, weight: float, margin: int, factors: Doubles
) -> tuple[float, float]:
    """Return the slope and curvature of the log likelihood along a part with these `factors`."""
    index = len(workspace.probabilities) - len(workspace.parts) + margin
    slope = curvature = 0.0
    for role in range(ROLE_COUNT):
        posterior = weight * _get_role_posterior(workspace, role, label)
        probability = workspace.role_probabilities[role, index]
        gain = workspace.damping[role, margin] * factors[role]
        slope += posterior * gain * ((label == index) - probability)
        curvature += posterior * gain * gain * probability * (1 - probability)
    # With many classes a label compares two margins, and informs about each as much.
    return slope, curvature * max(2 - hp.FEW_CLASSES / len(workspace.probabilities), 1)


@jit_inline
def _compute_rare_class_weight(model: Model, label: int) -> float:
    """The first labels of a rare class count extra, so that similar events are asked about."""
    if not len(model.transform.topic_center):
        # Among a few numbers, that would move the whole boundary.
        return 1.0
    rate = model.rates[LABEL_RATES, label]
    rarity = max(1 - 2 * model.rates.shape[1] * rate, 0.0)
    count = rate * model.group[0].label_count
    return float(1 + hp.RARE_CLASS_BOOST * rarity / (1 + count / hp.RARE_CLASS_LABELS))


@jit_inline
def _draw_label_weight(model: Model, label: int, index: int, workspace: Workspace) -> float:
    """Return 0 to skip a label. A large model samples those that it predicted well."""
    error = 1 - workspace.probabilities[label]
    if model.group[0].label_count <= hp.LARGE_MODEL_LABELS or error >= hp.MAX_SAMPLED_ERROR:
        return 1.0
    # These bits are independent of the ones that `is_sampled` reads.
    draw = (compute_salt(index) * hp.SAMPLING_INTERVAL & 0xFFFFFFFF) / 2**32
    is_kept = error > max(draw * hp.MAX_SAMPLED_ERROR, hp.MIN_UPDATE_PROBABILITY)
    return float(hp.MAX_SAMPLED_ERROR / error) if is_kept else 0.0


@jit_inline
def _thin_curvature(curvature: float, variance: float, index: int) -> float:
    """Return the curvature to update a covariance with, for a margin of this `variance`.

    A full covariance costs most of a label's time. So of the labels that would hardly change it,
    a sample stands in for all.
    """
    if curvature * variance > hp.MAX_THINNED_REDUCTION:
        return curvature
    return curvature * hp.SAMPLING_INTERVAL if is_sampled(index) else 0.0


@jit_inline(fastmath=True)
def _update_covariance(
    covariance: Floats, gain: Floats, curvature: float, noise: float, prior_stds: Floats
) -> None:
    """Subtract `curvature` times the outer product of `gain`, which is overwritten."""
    scale = np.float32(math.sqrt(curvature))
    for row in range(len(gain)):
        gain[row] *= scale
    for row in range(len(gain)):
        covariances, factor = covariance[row], gain[row]
        for column in range(len(gain)):
            covariances[column] -= factor * gain[column]
    for row in range(len(gain)):
        covariance[row, row] += np.float32(noise) * prior_stds[row] ** 2


@jit_inline
def _prepare_embedding_gain(model: Model, is_private: bool, workspace: Workspace) -> float:
    """Fill the embedding's part of the gain. Give the margins its exact variance, and return it."""
    weights, scalars = model.weights, model.embedding_covariance.scalars[0]
    centered = _split_dense(weights, workspace.event.dense)[1]
    if not len(centered):
        return 0.0
    gain, squares = _split_dense(weights, workspace.gain)[1], dot(centered, centered)
    multiply_covariance(model.embedding_covariance, centered, gain)
    variance = max(float(dot(centered, gain)), 0.0)
    error = variance - squares * scalars.mean_variance
    for margin in range(len(workspace.parts)):
        workspace.parts[margin, DENSE_VARIANCE] += error
    if squares and not is_private:
        scalars.mean_variance += error / squares / hp.EMBEDDING_VARIANCE_LABELS
    return variance


@jit_inline
def _update_embedding_beliefs(
    model: Model, label: int, index: int, variance: float, workspace: Workspace
) -> None:
    """After every margin's update, change what they have in common."""
    weights, covariance, curvature, relevance = model.weights, model.embedding_covariance, 0.0, 0.0
    centered = _split_dense(weights, workspace.event.dense)[1]
    if not len(centered):
        return
    for margin_curvature in workspace.curvatures:
        curvature += margin_curvature / len(workspace.curvatures)
    curvature = _thin_curvature(curvature, variance, index)
    if curvature:
        subtract_outer_product(covariance, _split_dense(weights, workspace.gain)[1], curvature)
    covariance.scalars[0].diagonal += hp.PROCESS_NOISE * weights.prior_stds[-1] ** 2
    update_similarity_weights(
        model.prototypes, workspace.similarities, workspace.slopes, workspace.curvatures
    )
    for role in range(ROLE_COUNT):
        relevance += _get_role_posterior(workspace, role, label) * hp.SHARED_FACTORS[role]
    add_to_prototype(model.prototypes, label, centered, relevance)


@jit_inline(fastmath=True)
def _update_shared(
    model: Model,
    margin: int,
    count: int,
    label_index: int,
    slope: float,
    curvature: float,
    workspace: Workspace,
) -> None:
    weights, event, gain, rates = (
        model.weights,
        workspace.event,
        workspace.gain,
        model.rates[EVENT_RATES],
    )
    table = weights.shared[:, margin]
    for index in range(count):
        slot = get_slot(event.hashes[index], len(table))
        _update_weight(table, slot, event.values[index], slope, curvature)
    # The constant moves every event alike, and so each class's share of them.
    shift = gain[0] * slope * workspace.damping[0, margin] * model.group[0].inverse_temperature
    rates[len(rates) - len(workspace.parts) + margin] *= math.exp(shift)
    for row in range(len(gain)):
        weights.dense_mean[margin, row] += gain[row] * np.float32(slope)
    head, head_gain = _split_dense(weights, event.dense)[0], _split_dense(weights, gain)[0]
    thinned = _thin_curvature(curvature, float(dot(head, head_gain)), label_index)
    if thinned:
        covariance, noise = weights.dense_covariance[margin], hp.PROCESS_NOISE * thinned / curvature
        _update_covariance(covariance, head_gain, thinned, noise, weights.prior_stds)


@jit_inline
def _update_private(
    model: Model,
    task: int,
    margin: int,
    count: int,
    slope: float,
    curvature: float,
    workspace: Workspace,
) -> None:
    """Store the step of `_update_shared` where only `task` reads it."""
    shared, table, event = (
        model.weights.shared[:, margin],
        model.weights.own[margin],
        workspace.event,
    )
    salt = model.tasks[task].salt ^ _PRIVATE_SALT
    for index in range(count):
        key = event.hashes[index]
        variance = 1.0 - shared[get_slot(key, len(shared)), VARIANCE_REDUCTION]
        slot = get_slot(key ^ salt, len(table))
        _update_weight(table, slot, event.values[index], slope * variance, curvature * variance)
    means = model.weights.own_dense[_get_block_index(model.weights, task), margin, PRIVATE_MEAN]
    for row in range(len(workspace.gain)):
        means[row] += workspace.gain[row] * np.float32(slope)
    model.tasks[task].has_private_weights = True


@jit_inline
def _normalize_rates(rates: Doubles) -> None:
    # Loading a kernel that calls `sum` imports SciPy.
    total = 0.0
    for rate in rates:
        total += rate
    for index in range(len(rates)):
        rates[index] = max(rates[index] / total, 1e-9)


@jit_no_alloc(fastmath=True)
def update_weights(
    model: Model,
    task: int,
    label: int,
    label_index: int,
    count: int,
    is_private: bool,
    workspace: Workspace,
) -> None:
    """Learn the label of the event whose margins and probabilities are in `workspace`."""
    weight = _draw_label_weight(model, label, label_index, workspace)
    if not weight:
        _normalize_rates(model.rates[EVENT_RATES])
        return
    weights, event, dense = model.weights, workspace.event, workspace.event.dense
    salt = model.tasks[task].salt
    head, head_gain = _split_dense(weights, dense)[0], _split_dense(weights, workspace.gain)[0]
    embedding_variance = _prepare_embedding_gain(model, is_private, workspace)
    _mix_roles(
        model, task, 0.0, hp.UPDATE_INVERSE_TEMPERATURE, hp.UPDATE_DIAGONAL_FACTOR, workspace
    )
    # The error is often larger at this temperature, and too large a step would ruin a covariance.
    weight = max(min(weight, hp.MAX_SAMPLED_ERROR / (1 - workspace.probabilities[label])), 1.0)
    for margin in range(len(workspace.parts)):
        slope, curvature = _differentiate_likelihood(
            workspace, label, weight, margin, hp.SHARED_FACTORS
        )
        workspace.slopes[margin], workspace.curvatures[margin] = slope, curvature
        is_other = len(workspace.parts) > 1 and margin != label
        if is_other and workspace.probabilities[margin] < hp.MIN_UPDATE_PROBABILITY:
            continue
        slope *= _compute_rare_class_weight(model, label)
        sum_weighted_rows(weights.dense_covariance[margin], head, head_gain)
        if is_private:
            _update_private(model, task, margin, count, slope, curvature, workspace)
        else:
            _update_shared(model, margin, count, label_index, slope, curvature, workspace)
        if model.group[0].has_single_task:
            continue
        if _has_own_weights(model, task):
            slope, curvature = _differentiate_likelihood(
                workspace, label, weight, margin, hp.OWN_FACTORS
            )
            table = weights.own[margin]
            for index in range(count):
                slot = get_slot(event.hashes[index] ^ salt, len(table))
                _update_weight(table, slot, event.values[index], slope, curvature)
            block = weights.own_dense[_get_block_index(weights, task), margin]
            means, reductions = block[MEAN], block[VARIANCE_REDUCTION]
            for row in range(len(dense)):
                value = dense[row] * weights.prior_stds[row]
                means[row], reductions[row] = _compute_posterior(
                    means[row], reductions[row], value, slope, curvature
                )
        slope, curvature = _differentiate_likelihood(
            workspace, label, weight, margin, hp.BIAS_FACTORS
        )
        _update_weight(model.biases[task], np.uint64(margin), 1.0, slope, curvature)
    if not is_private:
        _update_embedding_beliefs(model, label, label_index, embedding_variance, workspace)
    _normalize_rates(model.rates[EVENT_RATES])
