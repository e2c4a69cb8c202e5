"""Upgrades the arrays of exported models, one format version at a time.

A migration spells out both layouts, so that it stays valid when the learner's code changes.
"""

import json
from collections.abc import Callable

import numpy as np

from stream_alp.learners.base import Arrays

_NO_INDEX, _MAX_LABEL_BYTES, _MAX_OWN_DENSE_WEIGHTS = 2**62, 64 << 20, 1 << 23
# The columns of `tasks` and `fleet` in format 3, under their format 4 names.
_DETECTOR_COLUMNS = {"error_cusum": 0, "onset_index": 1, "error_class": 2, "label_count": 4}
_TASK_COLUMNS = _DETECTOR_COLUMNS | {"last_probe": 5, "salt": 6}
_GROUP_COLUMNS = _DETECTOR_COLUMNS | {
    "is_balanced": 11,
    "inverse_temperature": 12,
    "temperature_precision": 13,
    "mean_variance": 14,
    "probe_deficit": 21,
    "mean_probe_interval": 22,
}
_SCHEDULE_COLUMNS = {
    "label_weight": 5,
    "label_weight_limit": 6,
    "unlabeled_weight": 7,
    "new_example_weight": 8,
    "new_example_weight_limit": 9,
    "unlabeled_quota": 10,
    "last_class": 15,
    "drift_count": 17,
}
_CHANGE_COLUMN, _LABEL_COUNT_COLUMN = 3, 4
_COVARIANCE_FIELDS = ("diagonal", "prior_count", "factor_count", "mean_variance")
_ZERO_SCHEDULE_FIELDS = (
    *("previous_change_index", "private_label_count", "last_task", "task_run_length"),
    *("sorted_cusum", "sorted_label_count", "is_deferring", "checkpoint_index"),
    *("checkpoint_unlabeled_count", "trained_index", "mean_known_share", "novelty_cusum"),
    *("novelty_task", "vocabulary_index", "check_index", "evicted_label_count"),
)


def _join_examples(state: Arrays, part: str, keep: np.ndarray) -> Arrays:
    """Return the examples of `part` and then of `unsorted`, where `keep` is true."""
    parts = [name for name in (part, "unsorted") if len(state[f"{name}_tasks"])] or [part]
    lengths = np.concatenate([np.diff(state[f"{name}_starts"]) for name in parts])
    examples: Arrays = {"starts": np.append(0, np.cumsum(lengths[keep]))}
    for column in "hashes", "values", "vectors", "tasks", "labels":
        joined = np.concatenate([state[f"{name}_{column}"] for name in parts])
        is_per_feature = column in ("hashes", "values")
        examples[column] = joined[np.repeat(keep, lengths) if is_per_feature else keep]
    examples["vectors"] = np.rint(127 * examples["vectors"].clip(-1, 1)).astype(np.int8)
    return examples


def _gather_own_dense(state: Arrays) -> np.ndarray:
    """Return each task's own dense weights, which format 3 stored among its sparse ones."""
    own, (margin_count, width) = state["weights_own"], state["weights_dense_mean"].shape
    max_row_count = max(_MAX_OWN_DENSE_WEIGHTS // (3 * margin_count * width), 2)
    salts = state["tasks"][:max_row_count, _TASK_COLUMNS["salt"]].astype(np.int64)
    slots = (salts & own.shape[1] // 2 - 1)[:, None] + np.arange(width)
    blocks = np.zeros((len(salts), margin_count, 3, width), np.float32)
    blocks[1:, :, :2] = own[:, slots[1:]].transpose(1, 0, 3, 2)
    return blocks


def _migrate_mixture_3(state: Arrays) -> Arrays:
    """Format 4 has named fields, stores far more labels, and may hold several models."""
    tasks, group_values = state["tasks"], state["fleet"]
    names, row_count = json.loads(state["task_names"].tobytes()), len(tasks)
    total, is_new_label = int(group_values[_LABEL_COUNT_COLUMN]), state["unsorted_labels"] >= 0
    # Format 3 kept the latest labels, each with the number of labels before it.
    serials = np.append(state["serials"], total - is_new_label.sum() + is_new_label.cumsum() - 1)
    label_tasks = np.append(state["labelled_tasks"], state["unsorted_tasks"])
    is_label = np.append(np.ones(len(state["serials"]), np.bool_), is_new_label)
    is_kept = is_label & (serials >= tasks[label_tasks, _CHANGE_COLUMN])
    labeled = _join_examples(state, "labelled", is_kept)
    is_unlabeled = np.append(state["sample_labels"], state["unsorted_labels"]) < 0
    unlabeled = _join_examples(state, "sample", is_unlabeled)
    labeled["label_indices"] = np.arange(len(labeled["tasks"]))
    unlabeled["label_indices"] = np.zeros(len(unlabeled["tasks"]), np.int64)

    def find_indices(serial_numbers: np.ndarray) -> np.ndarray:
        return np.searchsorted(serials[is_kept], serial_numbers)

    zeros, rows = np.zeros(row_count, np.int64), np.arange(row_count)
    label_counts = np.bincount(labeled["tasks"], minlength=row_count)
    unlabeled_counts = np.bincount(unlabeled["tasks"], minlength=row_count)
    task_fields = {name: tasks[:, column] for name, column in _TASK_COLUMNS.items()} | {
        "onset_index": find_indices(tasks[:, 1]),
        "own_weights_threshold": np.minimum(rows // 512, 8),
        "role_likelihoods": tasks[:, 7:12],
        "refit_likelihoods": tasks[:, 12:17],
        **dict.fromkeys(["group_cusum", "group_onset_index", "has_private_weights"], zeros),
    }
    group = {name: group_values[column] for name, column in _GROUP_COLUMNS.items()} | {
        "onset_index": find_indices(group_values[1]),
        "labeled_task_count": len(names),
        "role_counts": group_values[23:28],
        # Until its next refit, the model predicts as it did.
        "has_single_task": False,
        "base_rate_limit": np.inf,
    }
    usage = {
        "owner": rows,
        "label_count": label_counts,
        "unlabeled_count": unlabeled_counts,
        "change_index": find_indices(tasks[:, _CHANGE_COLUMN]),
        "first_private_index": zeros + _NO_INDEX,
        **dict.fromkeys(["recent_share", "last_label_index", "model_index"], zeros),
    }
    schedule = {name: group_values[column] for name, column in _SCHEDULE_COLUMNS.items()} | {
        "labeled_task_count": np.count_nonzero(label_counts),
        "task_count": len(names),
        "row_count": row_count,
        "change_index": find_indices(group_values[_CHANGE_COLUMN]),
        "missing_label_count": total - is_label.sum(),
        "peer_label_limit": _NO_INDEX,
        "max_label_bytes": _MAX_LABEL_BYTES,
        "refit_index": is_kept.sum(),
        "top_labeled_task": label_counts.argmax(),
        "top_unlabeled_task": unlabeled_counts.argmax(),
        **dict.fromkeys(_ZERO_SCHEDULE_FIELDS, 0),
    }
    empty_matrix = np.zeros((0, 0), np.float32)
    task_rows = json.dumps({name: row for row, name in enumerate(names, 1)}).encode()
    return {
        "task_rows": np.frombuffer(task_rows, np.uint8),
        "exclusions": np.array([[0, -1]]),
        "class_counts": np.bincount(labeled["labels"], minlength=state["rates"].shape[1]),
        "0_biases": tasks[:, 17:].reshape(row_count, -1, 2),
        "0_rates": state["rates"],
        **{f"0_{name}": state[name] for name in state if name.startswith(("basis_", "weights_"))},
        "0_basis_embedding_sample": np.zeros((0, len(state["basis_vector_centre"])), np.int8),
        "0_weights_own_dense": _gather_own_dense(state),
        "0_weights_shared": np.ascontiguousarray(state["weights_shared"].swapaxes(0, 1)),
        # Until its next refit, `dense_covariance` covers an embedding too.
        "0_covariance_matrix": empty_matrix,
        "0_covariance_factors": empty_matrix,
        **{f"0_covariance_{name}": np.zeros(1) for name in _COVARIANCE_FIELDS},
        "descriptions": np.zeros((state["rates"].shape[1], 2, 0), np.float32),
        "0_prototypes_descriptions": empty_matrix,
        "0_prototypes_sums": empty_matrix,
        "0_prototypes_inverse_norms": np.zeros(0, np.float32),
        "0_prototypes_means": np.zeros(2),
        "0_prototypes_variances": np.zeros(2),
        **{f"0_tasks_{name}": value for name, value in task_fields.items()},
        **{f"0_group_{name}": np.array([value]) for name, value in group.items()},
        **{f"usage_{name}": value for name, value in usage.items()},
        **{f"schedule_{name}": np.array([value]) for name, value in schedule.items()},
        **{f"labeled_{name}": value for name, value in labeled.items()},
        **{f"unlabeled_{name}": value for name, value in unlabeled.items()},
    }


# By learner and the version that each one reads. Other learners' arrays did not change.
_MIGRATIONS: dict[tuple[str, int], Callable[[Arrays], Arrays]] = {
    ("mixture", 3): _migrate_mixture_3,
}


def migrate_state(learner: str, state: Arrays, version: int, target_version: int) -> Arrays:
    """Return `state`, which `learner` stored in format `version`, in format `target_version`."""
    for source_version in range(version, target_version):
        if migrate := _MIGRATIONS.get((learner, source_version)):
            state = migrate(state)
    return state
