"""Metrics from a replay's true labels: the constant baseline, per-class metrics and row order."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from stream_alp.array_types import Integers
from stream_alp.messages.records import Label

# A score beats the baseline when it is this many standard errors above it.
_STANDARD_ERRORS = 2.0
# Rows are sorted when the label changes less than this fraction as often as after a shuffle.
_MAX_CHANGE_RATIO = 1 / 3
# With fewer expected changes, that ratio can arise at random.
_MIN_EXPECTED_CHANGES = 5


class ClassMetrics(Struct, frozen=True):
    """`precision` is None for a class that was never predicted, and `recall` for one not seen."""

    label: Label
    event_count: int
    predicted_count: int
    precision: float | None
    recall: float | None


class Baseline(Struct, frozen=True):
    """The scores of always answering `label`, the most frequent class."""

    label: Label
    accuracy: float
    balanced_accuracy: float
    # For each of the two metrics, the score that sampling error could reach on this many events.
    significance_thresholds: dict[str, float]

    def is_beaten_by(self, score: float, metric: str) -> bool:
        return score > self.significance_thresholds[metric]


def compute_baseline(classes: Sequence[Label], confusion: Integers) -> Baseline:
    """Return the baseline for `confusion`, a nonzero matrix of true by predicted class."""
    counts = confusion.sum(axis=1)
    seen_counts = counts[counts > 0]
    accuracy, balanced = float(counts.max() / counts.sum()), 1 / len(seen_counts)
    accuracy_error = np.sqrt(accuracy * (1 - accuracy) / counts.sum())
    balanced_error = balanced * np.sqrt(np.sum(balanced * (1 - balanced) / seen_counts))
    significance_thresholds = {
        "accuracy": accuracy + _STANDARD_ERRORS * float(accuracy_error),
        "balanced_accuracy": balanced + _STANDARD_ERRORS * float(balanced_error),
    }
    return Baseline(classes[counts.argmax()], accuracy, balanced, significance_thresholds)


def compute_class_metrics(classes: Sequence[Label], confusion: Integers) -> list[ClassMetrics]:
    """Return each class's metrics from `confusion`, a matrix of true by predicted class."""
    columns = np.array([confusion.sum(axis=1), confusion.sum(axis=0), confusion.diagonal()])
    return [
        ClassMetrics(
            label,
            event_count,
            predicted_count,
            correct_count / predicted_count if predicted_count else None,
            correct_count / event_count if event_count else None,
        )
        for label, event_count, predicted_count, correct_count in zip(
            classes, *columns.tolist(), strict=True
        )
    ]


class LabelRunCounter:
    """Counts how often the label changes between rows, which also finds sorting within tasks."""

    def __init__(self) -> None:
        self._change_count = 0
        self._last_index: list[int] = []

    def add(self, class_indices: list[int]) -> None:
        """Record consecutive rows, given as their class indices."""
        joined = self._last_index + class_indices
        self._change_count += int(np.count_nonzero(np.diff(joined)))
        self._last_index = joined[-1:]

    def is_sorted(self, class_counts: Integers) -> bool:
        """Return whether the rows, with these `class_counts`, are grouped by label."""
        row_count = int(class_counts.sum())
        expected = row_count - float(class_counts @ class_counts) / max(row_count, 1)
        return (
            expected >= _MIN_EXPECTED_CHANGES and self._change_count < _MAX_CHANGE_RATIO * expected
        )
