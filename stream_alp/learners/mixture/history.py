"""What a group has been taught, and the rules that depend on no model.

They limit the share of any one task, detect examples that are sorted by class, and schedule refits.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_alp._native.jit import jit_inline
from stream_alp.array_types import Floats, Hashes, Integers
from stream_alp.learners.mixture import hyperparameters as hp
from stream_alp.learners.mixture.examples import (
    ExampleBuffer,
    append_example,
    count_bytes,
    create_buffer,
)

# Field names are stored in exported models. An index counts stored labels; a weight is a count in
# which a long event counts as several.
USAGE_RECORD = np.dtype(
    [
        # The row itself, or the task whose labels from before a change of concept it holds.
        ("owner", "i8"),
        ("label_count", "i8"),
        ("unlabeled_count", "i8"),
        # The task's share of the recent labels, as of its last label.
        ("recent_share", "f8"),
        ("last_label_index", "i8"),
        # The first label since the task's concept last changed.
        ("change_index", "i8"),
        # The first of its labels that no refit has admitted to the shared weights, or NO_INDEX.
        ("first_private_index", "i8"),
        # The model that serves the task.
        ("model_index", "i8"),
    ],
    align=True,
)
SCHEDULE_RECORD = np.dtype(
    [
        ("labeled_task_count", "i8"),
        ("task_count", "i8"),
        ("row_count", "i8"),
        # The first label since the group's last change of concept, and since the one before.
        ("change_index", "i8"),
        ("previous_change_index", "i8"),
        ("drift_count", "i8"),
        # Labels are evicted when those in `History.labeled` exceed this size.
        ("max_label_bytes", "i8"),
        ("evicted_label_count", "i8"),
        # Labels that the weights reflect and `History.labeled` lacks, by eviction or migration.
        ("missing_label_count", "i8"),
        # A refit is due when one of these reaches its limit.
        ("label_weight", "f8"),
        ("label_weight_limit", "f8"),
        ("new_example_weight", "f8"),
        ("new_example_weight_limit", "f8"),
        # For the labels of all tasks except the top one.
        ("peer_label_limit", "i8"),
        # Labels since the last refit that only a refit could learn in full.
        ("private_label_count", "i8"),
        ("refit_index", "i8"),
        # The last refit that checked every task with a third of the examples.
        ("check_index", "i8"),
        # The tasks with the most labels, and with the most unlabeled examples.
        ("top_labeled_task", "i8"),
        ("top_unlabeled_task", "i8"),
        ("unlabeled_weight", "f8"),
        # How many more unlabeled events to request.
        ("unlabeled_quota", "i8"),
        ("last_task", "i8"),
        ("task_run_length", "i8"),
        # The usual share of known words, the evidence that it has fallen, and the last task to add
        # to that evidence.
        ("mean_known_share", "f8"),
        ("novelty_cusum", "f8"),
        ("novelty_task", "i8"),
        # The first label since the vocabulary last changed.
        ("vocabulary_index", "i8"),
        ("last_class", "i8"),
        ("sorted_cusum", "f8"),
        ("sorted_label_count", "i8"),
        # While labels are sorted by class, they are only stored. The models are then fitted on
        # demand to the labels before `checkpoint_index`, and reflect `trained_index` labels.
        ("is_deferring", "?"),
        ("checkpoint_index", "i8"),
        ("checkpoint_unlabeled_count", "i8"),
        ("trained_index", "i8"),
    ],
    align=True,
)
NO_INDEX = 2**62


class History(NamedTuple):
    """Shared by all the models of a group."""

    labeled: ExampleBuffer
    unlabeled: ExampleBuffer
    # A `USAGE_RECORD` for each row of `Model.tasks`.
    usage: NDArray[Any]
    # One `SCHEDULE_RECORD`.
    schedule: NDArray[Any]
    class_counts: Integers
    # The result of `embed_descriptions`. Its last axis is empty if there is no embedder.
    descriptions: Floats


def create_history(class_count: int, max_label_bytes: int) -> History:
    """Return an empty history for `class_count` classes."""
    schedule = np.zeros(1, SCHEDULE_RECORD)
    schedule[["label_weight_limit", "new_example_weight_limit", "row_count"]] = 1
    schedule["peer_label_limit"], schedule["max_label_bytes"] = NO_INDEX, max_label_bytes
    schedule["unlabeled_quota"] = hp.INITIAL_UNLABELED_QUOTA
    usage = np.zeros(1, USAGE_RECORD)
    usage["first_private_index"] = NO_INDEX
    class_counts = np.zeros(class_count, np.int64)
    descriptions = np.zeros((class_count, 2, 0), np.float32)
    return History(create_buffer(), create_buffer(), usage, schedule, class_counts, descriptions)


def count_earlier_labels(history: History, index: int) -> int:
    """Return the label `index` in the unit of `ExampleBuffer.label_indices`."""
    labeled = history.labeled
    if 0 < index < labeled.size.item():
        return int(labeled.label_indices[index])
    return int(index and index + history.schedule["evicted_label_count"][0])


@jit_inline
def _get_recent_share(history: History, task: int) -> float:
    usage = history.usage[task]
    age = history.labeled.size[0] - 1 - usage.last_label_index
    return float(usage.recent_share * math.exp(-age / hp.SHARE_WINDOW_LABELS))


@jit_inline
def get_share_limit(task_count: int) -> float:
    """Return the largest share of the recent labels that one of `task_count` tasks may have."""
    return max(hp.MAX_TASK_SHARE, hp.EQUAL_SHARE_TOLERANCE / max(task_count, 1))


@jit_inline
def is_over_share(history: History, task: int) -> bool:
    """Return whether `task` gave too many of the recent labels to change the shared weights."""
    if history.usage[task].label_count < hp.NEGLIGIBLE_SHARE * history.labeled.size[0]:
        return False
    limit = get_share_limit(history.schedule[0].labeled_task_count)
    return _get_recent_share(history, task) > limit


@jit_inline
def compute_excess_share(history: History, task: int) -> float:
    """Return how far `task` exceeds its share of the recent labels, if other tasks are active."""
    schedule = history.schedule[0]
    limit = get_share_limit(schedule.task_count)
    if history.usage[task].recent_share <= limit:
        return 0.0
    if schedule.task_run_length > hp.CONTENTION_EXAMPLES:
        return 0.0
    return max(_get_recent_share(history, task) - limit, 0.0)


@jit_inline
def _count_excess_unlabeled(history: History) -> int:
    """Return by how many unlabeled examples the top task exceeds all others together."""
    top = history.usage[history.schedule[0].top_unlabeled_task]
    return int(max(2 * top.unlabeled_count - history.unlabeled.size[0], 0))


@jit_inline
def get_unlabeled_quota(history: History, task: int) -> int:
    """Return how many unlabeled events of `task` to request. It cannot use up the others' quota."""
    schedule, excess = history.schedule[0], _count_excess_unlabeled(history)
    if schedule.task_count < 2 and task == schedule.task_count:
        return int(schedule.unlabeled_quota)
    if task != schedule.top_unlabeled_task or not excess:
        return int(schedule.unlabeled_quota + excess)
    allowance = (
        hp.UNLABELED_ALLOWANCE + hp.GROWING_QUOTA_PER_LABEL * history.usage[task].label_count
    )
    return int(min(schedule.unlabeled_quota, allowance - excess))


@jit_inline
def is_unlabeled_excess(history: History, task: int) -> bool:
    """Return whether `task` has more unlabeled examples than all other tasks together."""
    schedule = history.schedule[0]
    is_top = task == schedule.top_unlabeled_task and schedule.task_count > 1
    return bool(is_top and _count_excess_unlabeled(history) > 0)


@jit_inline
def is_synchronized(history: History) -> bool:
    """Return whether the models reflect every stored label."""
    schedule = history.schedule[0]
    return bool(not schedule.is_deferring or schedule.trained_index == history.labeled.size[0])


@jit_inline
def has_excess_labels(history: History) -> bool:
    """Return whether stored labels must be evicted."""
    return bool(count_bytes(history.labeled) > history.schedule[0].max_label_bytes)


@jit_inline
def has_excess_unlabeled(history: History) -> bool:
    """Return whether stored unlabeled examples must be evicted."""
    size, max_size = history.unlabeled.size[0], hp.MAX_STORED_UNLABELED_WEIGHT
    feature_count = history.unlabeled.row_offsets[size]
    return bool(size > max_size or feature_count > max_size * hp.FEATURES_PER_WEIGHT)


@jit_inline
def can_refit(history: History) -> bool:
    """A refit would forget the missing labels, so it waits until they are a small part of all."""
    return bool(history.labeled.size[0] >= 4 * history.schedule[0].missing_label_count)


@jit_inline
def is_refit_due(history: History, is_label: bool) -> bool:
    """Return whether the example just recorded, a label or not, makes a refit due."""
    schedule, label_count = history.schedule[0], history.labeled.size[0]
    peer_count = label_count - history.usage[schedule.top_labeled_task].label_count
    if is_label and schedule.task_run_length > hp.CONTENTION_EXAMPLES:
        # One task's file is being taught, and further refits can mostly wait for its end.
        peer_count //= hp.BULK_REFIT_DELAY
    if 2 * schedule.private_label_count > label_count + schedule.missing_label_count:
        return True
    return can_refit(history) and bool(
        schedule.label_weight >= schedule.label_weight_limit
        or peer_count >= schedule.peer_label_limit
        or schedule.new_example_weight >= schedule.new_example_weight_limit
    )


@jit_inline
def _record_unlabeled(history: History, task: int, weight: float) -> None:
    schedule, usage = history.schedule[0], history.usage[task]
    usage.unlabeled_count += 1
    if usage.unlabeled_count > history.usage[schedule.top_unlabeled_task].unlabeled_count:
        schedule.top_unlabeled_task = task
    schedule.unlabeled_weight += weight
    schedule.unlabeled_quota = max(schedule.unlabeled_quota - 1, -hp.INITIAL_UNLABELED_QUOTA)


@jit_inline
def _record_class_order(history: History, task: int, label: int, index: int) -> None:
    """Run Page's test for labels sorted by class, and set a checkpoint when enough have come."""
    schedule, counts = history.schedule[0], history.class_counts
    rate = (counts[label] + 1) / (index + len(counts))
    repeat = (label == schedule.last_class) * (1 - hp.SORTED_SWITCH_PROBABILITY) / rate
    cusum = schedule.sorted_cusum + math.log(hp.SORTED_SWITCH_PROBABILITY + repeat)
    schedule.sorted_cusum = min(max(cusum, 0.0), hp.MAX_SORTED_CUSUM)
    schedule.last_class = label
    counts[label] += 1
    if not schedule.is_deferring and schedule.sorted_cusum < hp.SORTED_CUSUM_THRESHOLD:
        return
    schedule.sorted_label_count += 1
    growth = hp.CHECKPOINT_GROWTH * min(counts[label], history.usage[task].label_count)
    interval = max(growth, hp.MIN_CHECKPOINT_SHARE * index, hp.MIN_CHECKPOINT_LABELS)
    if schedule.sorted_label_count >= interval and can_refit(history):
        if not schedule.is_deferring:
            schedule.checkpoint_unlabeled_count = history.unlabeled.size[0]
        schedule.is_deferring, schedule.checkpoint_index = True, index + 1
        schedule.sorted_label_count = schedule.trained_index = 0


@jit_inline
def _record_label(history: History, task: int, label: int, index: int, weight: float) -> None:
    schedule, usage = history.schedule[0], history.usage[task]
    schedule.labeled_task_count += usage.label_count == 0
    usage.label_count += 1
    usage.recent_share = (
        _get_recent_share(history, task) + 1 - math.exp(-1 / hp.SHARE_WINDOW_LABELS)
    )
    usage.last_label_index = index
    if usage.label_count > history.usage[schedule.top_labeled_task].label_count:
        schedule.top_labeled_task = task
    schedule.label_weight += weight
    if schedule.unlabeled_weight < hp.MAX_UNLABELED_WEIGHT:
        quota = min(
            schedule.unlabeled_quota + hp.GROWING_QUOTA_PER_LABEL, hp.INITIAL_UNLABELED_QUOTA
        )
    else:
        quota = min(schedule.unlabeled_quota + hp.STEADY_QUOTA_PER_LABEL, hp.MAX_STEADY_QUOTA)
    schedule.unlabeled_quota = quota
    _record_class_order(history, task, label, index)


@jit_inline
def record_example(
    history: History, hashes: Hashes, values: Floats, embedding: Floats, task: int, label: int
) -> None:
    """Store an example and update the counters. A negative `label` means unlabeled."""
    schedule, index = history.schedule[0], history.labeled.size[0]
    weight = max(len(hashes) / hp.FEATURES_PER_WEIGHT, 1.0)
    schedule.task_run_length = schedule.task_run_length + 1 if task == schedule.last_task else 1
    schedule.last_task = task
    buffer = history.unlabeled if label < 0 else history.labeled
    earlier_count = index + schedule.evicted_label_count
    append_example(buffer, hashes, values, embedding, task, label, earlier_count)
    if label < 0:
        _record_unlabeled(history, task, weight)
    else:
        _record_label(history, task, label, index, weight)
    if label < 0 or schedule.label_weight <= hp.MAX_TRANSFORM_LABEL_WEIGHT:
        schedule.new_example_weight += weight


@jit_inline
def record_private_label(history: History, task: int, index: int) -> None:
    """Note that the label at `index` did not reach the shared weights."""
    history.schedule[0].private_label_count += 1
    usage = history.usage[task]
    usage.first_private_index = min(usage.first_private_index, index)
