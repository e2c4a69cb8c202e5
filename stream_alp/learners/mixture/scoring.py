"""Scores a batch: the class, its probability, its source, and what a label would be worth."""

import math
from typing import Any

import numpy as np

from stream_alp._native.jit import jit_inline, jit_kernel, jit_no_alloc
from stream_alp.array_types import ClassIndices, Doubles, Flags, Integers
from stream_alp.learners.mixture import hyperparameters as hp
from stream_alp.learners.mixture.drift import compute_probe_log_boost, compute_probe_weight
from stream_alp.learners.mixture.history import History, compute_excess_share, get_unlabeled_quota
from stream_alp.learners.mixture.inference import compute_margins, compute_probabilities
from stream_alp.learners.mixture.state import (
    DENSE_VARIANCE,
    EVENT_RATES,
    LABEL_RATES,
    MEAN,
    OWN,
    OWN_VARIANCE,
    ROLE_COUNT,
    SHARED,
    SPARSE_VARIANCE,
    VARIANCE_REDUCTION,
    Model,
    Workspace,
    allocate_workspace,
    find_max_row_length,
)

NO_DRAWS = np.empty(0)
# In place of the task of a row that another model serves.
SKIPPED_ROW = -1


@jit_inline
def _compute_prior_bias_mean(model: Model) -> float:
    """With two classes, a task is expected to favor the one that the group's labels do."""
    rates, label_count = model.rates[LABEL_RATES], model.group[0].label_count
    # A balanced decision divides that preference out again.
    if len(rates) > 2 or not label_count or model.group[0].is_balanced:
        return 0.0
    observed = hp.BIAS_MEAN_SLOPE * (rates[1] - rates[0])
    prior_weight = hp.INITIAL_BIAS_LABELS / (hp.INITIAL_BIAS_LABELS + label_count)
    mean = observed + (hp.INITIAL_BIAS_MEAN - observed) * prior_weight
    return float(min(max(mean, -hp.MAX_BIAS_MEAN), hp.MAX_BIAS_MEAN))


@jit_inline
def _get_margin_index(workspace: Workspace, label: int) -> int:
    return max(label - len(workspace.probabilities) + len(workspace.parts), 0)


@jit_inline
def compute_reducible_variance(model: Model, task: int, label: int, workspace: Workspace) -> float:
    """Return the variance of the margin of `label` that one more label could usefully remove."""
    margin = _get_margin_index(workspace, label)
    parts, bias = workspace.parts[margin], 1 - model.biases[task, margin, VARIANCE_REDUCTION]
    shared = parts[DENSE_VARIANCE] + hp.SPARSE_VARIANCE_FACTOR * parts[SPARSE_VARIANCE]
    own, total = hp.OWN_VARIANCE_FACTOR * parts[OWN_VARIANCE], 1e-9
    for role in range(ROLE_COUNT):
        variance = hp.OWN_FACTORS[role] ** 2 * own + hp.BIAS_FACTORS[role] ** 2 * bias
        total += workspace.roles[role] * (hp.SHARED_FACTORS[role] ** 2 * shared + variance)
    return total


@jit_inline
def _find_best_class(
    probabilities: Doubles, rates: Doubles, min_rate: float, max_rate: float
) -> tuple[int, float]:
    """Return the likeliest class relative to its clipped rate, and its odds against the next."""
    best, first, second = 0, 0.0, 0.0
    for index, probability in enumerate(probabilities):
        ratio = probability / min(max(rates[index], min_rate), max_rate)
        best = index if ratio > first else best
        first, second = max(first, ratio), max(second, min(first, ratio))
    return best, first / second


@jit_inline
def _compute_min_query_rate(model: Model) -> float:
    """Queries move to the balanced decision's boundary as the rarest class gets labels."""
    share = 1.0
    for rate in model.rates[LABEL_RATES]:
        share = min(share, rate)
    count = share * model.group[0].label_count
    return float(hp.MIN_QUERY_RATE / (1 + (count / hp.QUERY_RATE_LABELS) ** 2))


@jit_inline
def _choose_class(model: Model, probabilities: Doubles) -> tuple[int, float]:
    """Return the best class for the metric, and the odds that measure the event's uncertainty."""
    rates, is_balanced = model.rates[EVENT_RATES], model.group[0].is_balanced
    min_rate, max_rate = (
        (0.0, 1.0) if is_balanced else (hp.RARE_RATE / hp.MAX_RARE_BOOST, hp.RARE_RATE)
    )
    min_query_rate = _compute_min_query_rate(model) if is_balanced else 1.0
    return (
        _find_best_class(probabilities, rates, min_rate, max_rate)[0],
        _find_best_class(probabilities, rates, min_query_rate, 1.0)[1],
    )


@jit_inline
def _compute_distance_terms(
    model: Model, task: int, label: int, draw: float, workspace: Workspace
) -> tuple[float, float]:
    """Return the scale and the limit of `Scores.distance_terms`."""
    group, probability = model.group[0], workspace.probabilities[label]
    scale = group.mean_variance / group.inverse_temperature
    scale /= compute_reducible_variance(model, task, label, workspace)
    probe_weight = compute_probe_weight(probability, model.rates[LABEL_RATES, label])
    log_boost = compute_probe_log_boost(group, model.tasks[task], label)
    weight = hp.EXPLORATION_WEIGHT * math.exp(probe_weight * log_boost)
    # Where roles disagree, a label shows which one the task has.
    for role in range(ROLE_COUNT):
        weight += (
            workspace.roles[role] * (workspace.role_probabilities[role, label] - probability) ** 2
        )
    return scale, draw / weight if draw < weight * hp.EXPLORATION_RANGE else math.inf


@jit_inline
def _is_from_peers(model: Model, task: int, label: int, workspace: Workspace) -> bool:
    """Return whether there are peers, and the task's own part of the evidence is insufficient."""
    group, label_count = model.group[0], model.tasks[task].label_count
    if label_count == group.label_count:
        return False
    margin = _get_margin_index(workspace, label)
    parts, bias = workspace.parts[margin], model.biases[task, margin, MEAN]
    shared, log_odds = label_count / group.label_count * parts[SHARED], 0.0
    for role in range(ROLE_COUNT):
        mean = hp.SHARED_FACTORS[role] * shared + hp.OWN_FACTORS[role] * parts[OWN]
        mean += hp.BIAS_FACTORS[role] * bias
        log_odds += workspace.roles[role] * workspace.damping[role, margin] * mean
    if label < len(workspace.probabilities) - len(workspace.parts):
        log_odds = -log_odds
    return bool(log_odds * group.inverse_temperature < hp.MIN_OWN_LOG_ODDS)


@jit_no_alloc
def score_each(
    model: Model,
    history: History,
    rows: Any,
    tasks: Integers,
    draws: Doubles,
    workspace: Workspace,
    out: Any,
) -> None:
    """The body of `score_rows`, which the single-event path shares. Fills `out`."""
    row_offsets, hashes, values, embeddings = rows
    labels, confidence, from_peers, priority, needs_sample, terms, probabilities = out
    bias_mean, unlabeled_count = _compute_prior_bias_mean(model), 0
    for row, task in enumerate(tasks):
        if task == SKIPPED_ROW:
            continue
        start, end = row_offsets[row], row_offsets[row + 1]
        compute_margins(
            model, task, hashes[start:end], values[start:end], embeddings[row], workspace
        )
        compute_probabilities(model, task, bias_mean, workspace)
        label, odds = _choose_class(model, workspace.probabilities)
        labels[row], confidence[row] = label, workspace.probabilities[label]
        if len(draws):
            from_peers[row] = _is_from_peers(model, task, label, workspace)
            scale, limit = _compute_distance_terms(model, task, label, draws[row], workspace)
            offset = draws[row] / 1000
            offset += hp.EXCESS_SHARE_PENALTY * compute_excess_share(history, task)
            priority[row] = 1 / (1 + min(scale * math.log(odds), limit) + offset)
            if len(terms):
                terms[row, 0], terms[row, 1], terms[row, 2] = scale, limit, offset
            needs_sample[row] = unlabeled_count < get_unlabeled_quota(history, task)
            unlabeled_count += needs_sample[row]
        if len(probabilities):
            for index, probability in enumerate(workspace.probabilities):
                probabilities[row, index] = probability


def allocate_scores(
    size: int, draw_count: int, probability_shape: tuple[int, int]
) -> tuple[ClassIndices, Doubles, Flags, Doubles, Flags, Doubles, Doubles]:
    """Return arrays for the first five fields of `Scores`, its distance terms and probabilities."""
    labels, confidence, priority = np.empty(size, np.int32), np.empty(size), np.empty(size)
    from_peers, needs_sample = np.empty(size, np.bool_), np.empty(size, np.bool_)
    terms, probabilities = np.empty((draw_count, 3)), np.empty(probability_shape)
    return labels, confidence, from_peers, priority, needs_sample, terms, probabilities


@jit_kernel
def score_rows(handle: Any, rows: Any, tasks: Integers, draws: Doubles, out: Any) -> None:
    """Score `rows`, a plain tuple of a `FeatureMatrix`, into `out` from `allocate_scores`.

    `draws` has a uniform draw for each event. With NO_DRAWS, only the first two fields are filled.
    """
    workspace = allocate_workspace(handle.model, find_max_row_length(rows[0]))
    score_each(handle.model, handle.history, rows, tasks, draws, workspace, out)
