"""Bounds the history, by evicting stored examples. The weights keep what they learned from them."""

import numpy as np

from stream_alp.array_types import Integers
from stream_alp.learners.mixture import hyperparameters as hp
from stream_alp.learners.mixture.ensemble import Models
from stream_alp.learners.mixture.examples import (
    ExampleBuffer,
    combine_keys,
    compute_byte_counts,
    rank_within_groups,
    select_examples,
    trim_buffer,
)
from stream_alp.learners.mixture.history import NO_INDEX, History
from stream_alp.learners.mixture.schedule import compact_unlabeled

# The fields that hold the index of a stored label.
_SCHEDULE_INDEX_FIELDS = (
    *("change_index", "previous_change_index", "refit_index", "check_index"),
    *("vocabulary_index", "checkpoint_index"),
)
_USAGE_INDEX_FIELDS = ("last_label_index", "change_index", "first_private_index")
_TASK_INDEX_FIELDS = ("onset_index", "group_onset_index")
# 2**64 divided by the golden ratio, whose multiples are evenly spread.
_SPREADING_FACTOR = np.uint64(0x9E3779B97F4A7C15)


def evict_unlabeled(history: History) -> History:
    """Return `history` with only the unlabeled examples that a transform can use."""
    history = compact_unlabeled(history)
    schedule = history.schedule[0]
    schedule["checkpoint_unlabeled_count"] = history.unlabeled.size.item()
    schedule["trained_index"] = 0
    return history


def evict_labels(history: History, models: Models) -> tuple[History, Models]:
    """Return `history` with a sample of its labels, and update every index into them."""
    schedule, usage, labeled = history.schedule[0], history.usage, trim_buffer(history.labeled)
    # Later labels are stored in full, and would skew the classes of a file that is sorted by them.
    share = hp.SORTED_RETAINED_SHARE if schedule["is_deferring"] else hp.RETAINED_SHARE
    era_starts = np.sort([schedule["change_index"], schedule["vocabulary_index"]])
    kept = select_retained(labeled, era_starts, share * schedule["max_label_bytes"])

    def map_indices(indices: Integers | int) -> Integers:
        # Both 0 and NO_INDEX have a meaning of their own.
        mapped = np.maximum(np.searchsorted(kept, indices), indices > 0)
        return np.where(indices == NO_INDEX, NO_INDEX, mapped)

    if not schedule["is_deferring"] and np.count_nonzero(history.class_counts) > 1:
        current_count = len(labeled.tasks) - schedule["change_index"]
        schedule["missing_label_count"] += current_count - np.sum(kept >= schedule["change_index"])
    schedule["evicted_label_count"] += len(labeled.tasks) - len(kept)
    schedule["trained_index"] = 0
    tables = [(history.schedule, _SCHEDULE_INDEX_FIELDS), (usage, _USAGE_INDEX_FIELDS)]
    for model in models.values():
        tables += [(model.tasks, _TASK_INDEX_FIELDS), (model.group, ("onset_index",))]
    for records, fields in tables:
        for field in fields:
            records[field] = map_indices(records[field])

    labeled = select_examples(labeled, kept)
    counts = np.bincount(usage["owner"][labeled.tasks], minlength=len(usage))
    usage["label_count"] = np.maximum(counts, usage["label_count"] > 0)
    schedule["top_labeled_task"] = counts.argmax()
    history.class_counts[:] = np.bincount(labeled.labels, minlength=len(history.class_counts))
    return history._replace(labeled=labeled), {
        key._replace(first_index=min(key.first_index, int(map_indices(key.first_index)))): model
        for key, model in models.items()
    }


def select_retained(labeled: ExampleBuffer, era_starts: Integers, max_bytes: float) -> Integers:
    """Return the indices of the labels to keep, which take at most `max_bytes`.

    The newest labels and a few of each class come first. The rest are a uniform sample of each
    task between two `era_starts`, and the largest of those is cut first. A label's draw never
    changes, so the sample stays uniform over all labels through repeated evictions.
    """
    byte_counts = compute_byte_counts(labeled)
    # Indices in the order of their draws.
    indices = np.argsort(labeled.label_indices.astype(np.uint64) * _SPREADING_FACTOR)
    eras = np.searchsorted(era_starts, indices, "right")
    ranks = rank_within_groups(combine_keys(labeled.tasks[indices], eras))
    class_ranks = rank_within_groups(labeled.labels[indices].astype(np.int64))
    ranks[class_ranks < hp.MIN_RETAINED_CLASS_LABELS] = -1
    is_newest = np.cumsum(byte_counts[::-1])[::-1] <= hp.NEWEST_RETAINED_SHARE * max_bytes
    ranks[is_newest[indices]] = -2
    indices = indices[np.argsort(ranks, kind="stable")]
    return np.sort(indices[np.cumsum(byte_counts[indices]) <= max_bytes])
