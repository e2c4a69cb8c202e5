"""Decides when the next refit is due. Refits are spaced geometrically, so their cost is linear."""

import numpy as np

from stream_alp.array_types import Integers
from stream_alp.learners.mixture import hyperparameters as hp
from stream_alp.learners.mixture.examples import (
    compute_weights,
    select_examples,
    select_fairly,
    trim_buffer,
)
from stream_alp.learners.mixture.history import NO_INDEX, History


def is_transform_due(history: History) -> bool:
    """Return whether the next refit should fit a new transform."""
    schedule = history.schedule[0]
    return bool(
        schedule["new_example_weight"] >= schedule["new_example_weight_limit"]
        or schedule["label_weight"] > 2 * hp.MAX_TRANSFORM_LABEL_WEIGHT
    )


def compact_unlabeled(history: History) -> History:
    """Return `history` with only the unlabeled examples that a transform can use."""
    size = history.unlabeled.size.item()
    kept = select_fairly(history.unlabeled, np.arange(size), hp.MAX_UNLABELED_WEIGHT)
    return history if len(kept) == size else keep_unlabeled(history, kept)


def keep_unlabeled(history: History, indices: Integers) -> History:
    """Return `history` with only the unlabeled examples at `indices`."""
    unlabeled = select_examples(history.unlabeled, indices)
    counts = np.bincount(unlabeled.tasks, minlength=len(history.usage))
    history.usage["unlabeled_count"], history.schedule["top_unlabeled_task"] = (
        counts,
        counts.argmax(),
    )
    return history._replace(unlabeled=unlabeled)


def schedule_refit(history: History, has_new_transform: bool) -> None:
    """Set the limits of the schedule after a refit."""
    schedule, label_count = history.schedule[0], history.labeled.size.item()
    weight = schedule["label_weight"]
    growth = hp.EARLY_REFIT_GROWTH if weight < hp.EARLY_LABEL_WEIGHT else hp.REFIT_GROWTH
    limit = weight * (1 + growth) + 1
    if weight >= hp.MATURE_LABEL_WEIGHT:
        limit = weight * (1 + hp.MATURE_REFIT_GROWTH)
    elif weight >= hp.MAX_TRANSFORM_LABEL_WEIGHT:
        limit = weight * (1 + hp.LATE_REFIT_GROWTH)
    elif limit > 0.7 * hp.MAX_TRANSFORM_LABEL_WEIGHT:
        limit = hp.MAX_TRANSFORM_LABEL_WEIGHT
    schedule["label_weight_limit"], schedule["refit_index"] = limit, label_count
    schedule["private_label_count"] = schedule["sorted_label_count"] = 0
    schedule["missing_label_count"] = 0

    # Beside a task with most of the labels, the others need refits as their own labels grow.
    peer_count = label_count - history.usage["label_count"][schedule["top_labeled_task"]]
    peer_limit = peer_count * (
        1
        + (hp.REFIT_GROWTH if peer_count < hp.MAX_TRANSFORM_LABEL_WEIGHT else hp.LATE_REFIT_GROWTH)
    )
    is_dominated = 2 * peer_count < label_count
    schedule["peer_label_limit"] = max(peer_limit, hp.MIN_PEER_LABELS) if is_dominated else NO_INDEX

    if has_new_transform:
        unlabeled_weight = compute_weights(trim_buffer(history.unlabeled).row_offsets).sum()
        transform_weight = unlabeled_weight + min(weight, hp.MAX_TRANSFORM_LABEL_WEIGHT)
        is_growing = weight < schedule["unlabeled_weight"] < hp.MAX_UNLABELED_WEIGHT
        limit = (hp.EARLY_REFIT_GROWTH if is_growing else growth) * transform_weight
        if schedule["unlabeled_weight"] >= hp.MAX_UNLABELED_WEIGHT:
            limit = max(limit, hp.LATE_REFIT_GROWTH * (weight - hp.MAX_TRANSFORM_LABEL_WEIGHT))
        schedule["new_example_weight"], schedule["new_example_weight_limit"] = 0, limit
        schedule["novelty_cusum"] = schedule["mean_known_share"] = 0
