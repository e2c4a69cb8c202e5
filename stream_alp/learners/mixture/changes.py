"""What follows an alarm: the concept of one task, or of the whole group, has changed."""

from collections.abc import Collection

import numpy as np

from stream_alp.array_types import Integers
from stream_alp.learners.mixture import hyperparameters as hp
from stream_alp.learners.mixture.examples import trim_buffer
from stream_alp.learners.mixture.history import History
from stream_alp.learners.mixture.inference import compute_salt
from stream_alp.learners.mixture.schedule import keep_unlabeled
from stream_alp.learners.mixture.state import Model


def split_task(
    history: History, models: Collection[Model], task: int, onset_index: int, former_row: int
) -> Integers:
    """Move the labels of `task` before `onset_index` to the unused `former_row`, and reset `task`.

    The former labels go on teaching the shared weights. Returns the indices of the later ones.
    """
    indices = np.flatnonzero(trim_buffer(history.labeled).tasks == task)
    history.labeled.tasks[indices[indices < onset_index]] = former_row
    later = indices[indices >= onset_index]
    usage = history.usage
    usage["owner"][former_row] = task
    usage["change_index"][task] = onset_index
    usage["first_private_index"][task] = min(usage["first_private_index"][task], onset_index)
    history.schedule["drift_count"] += 1
    for model in models:
        model.tasks[former_row] = model.tasks[task]
        model.tasks["role_likelihoods"][former_row] = model.tasks["refit_likelihoods"][task]
        record = model.tasks[task]
        record["salt"] = compute_salt(task + (onset_index << 20))
        record["error_cusum"], record["has_private_weights"] = 0, False
        record["role_likelihoods"] = 1 / (1 + model.group["role_counts"][0])
        model.biases[task] = model.weights.own_dense[task % len(model.weights.own_dense)] = 0
    return later


def has_concept(history: History, onset_index: int) -> bool:
    """Return whether enough labels precede `onset_index` for later errors to show a change."""
    label_count = onset_index - history.schedule["change_index"][0]
    return bool(label_count >= hp.MIN_LABELS_PER_CLASS * len(history.class_counts))


def start_group_change(history: History, models: Collection[Model], onset_index: int) -> None:
    """Discount the labels before `onset_index`, and schedule refits as for a new model."""
    schedule, label_count = history.schedule[0], history.labeled.size.item()
    schedule["drift_count"] += 1
    schedule["previous_change_index"] = schedule["change_index"]
    schedule["change_index"] = onset_index
    schedule["label_weight"] = min(label_count - onset_index, hp.MAX_TRANSFORM_LABEL_WEIGHT / 2)
    _restart_adaptation(history, models)
    schedule["sorted_cusum"] = 0
    for model in models:
        model.group["error_cusum"] = model.tasks["error_cusum"] = 0
        # Since the onset, the group's change has been attributed to the tasks' roles.
        model.tasks["role_likelihoods"] = model.tasks["refit_likelihoods"]


def cancel_group_change(history: History) -> None:
    """Restore the labels that the last group change discounted."""
    schedule = history.schedule[0]
    schedule["change_index"] = schedule["previous_change_index"]
    schedule["previous_change_index"] = 0
    schedule["drift_count"] -= 1
    schedule["label_weight"] = history.labeled.size.item() - schedule["change_index"]


def start_vocabulary_change(history: History, models: Collection[Model]) -> History:
    """Return `history` set to collect a new sample and fit topics to it. No label is discounted."""
    schedule, size = history.schedule[0], history.unlabeled.size.item()
    schedule["drift_count"] += 1
    schedule["vocabulary_index"] = history.labeled.size.item() - 1
    schedule["label_weight"] = schedule["new_example_weight_limit"] = 0
    _restart_adaptation(history, models)
    return keep_unlabeled(history, np.arange(size)[-hp.KEPT_UNLABELED_COUNT :])


def _restart_adaptation(history: History, models: Collection[Model]) -> None:
    history.schedule[["unlabeled_weight", "unlabeled_quota"]] = 0, hp.INITIAL_UNLABELED_QUOTA
    for model in models:
        model.group[["inverse_temperature", "temperature_precision"]] = (
            hp.INITIAL_INVERSE_TEMPERATURE,
            0,
        )
