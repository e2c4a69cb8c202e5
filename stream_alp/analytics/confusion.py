"""A confusion matrix that stays readable with many classes, and each class's figures."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from stream_alp.accuracy import ClassificationMetrics, Estimate
from stream_alp.messages.records import Label

MAX_MATRIX_CLASSES = 10

Confusions = Sequence[tuple[Label, Label, float]]
"""True and predicted classes, with their number of events."""


class ConfusionMatrix(Struct):
    """Event counts by true class, and then by predicted class.

    If `classes` omits any, one more row and column hold their sums.
    """

    classes: list[Label]
    counts: list[list[float]]


class ClassSummary(Struct):
    """`mistaken_for` is the class that was most often predicted in place of `label`."""

    label: Label
    precision: Estimate | None
    recall: Estimate | None
    mistaken_for: Label | None


def build_confusion_matrix(confusions: Confusions, classes: Sequence[Label]) -> ConfusionMatrix:
    """Return the matrix of the `classes` in the largest errors, and then of the most frequent."""
    ranked = sorted(confusions, key=lambda cell: (cell[0] == cell[1], -cell[2]))
    candidates = dict.fromkeys([*(label for cell in ranked for label in cell[:2]), *classes])
    selected = set(list(candidates)[:MAX_MATRIX_CLASSES])
    labels = [label for label in dict.fromkeys(classes) if label in selected]
    indices = {label: index for index, label in enumerate(labels)}
    size = len(labels) + (len(labels) < len(candidates))
    counts = [[0.0] * size for _ in range(size)]
    for actual, predicted, count in confusions:
        counts[indices.get(actual, -1)][indices.get(predicted, -1)] += count
    return ConfusionMatrix(labels, counts)


def summarize_classes(confusions: Confusions, metrics: ClassificationMetrics) -> list[ClassSummary]:
    """Return every class of `metrics`, those with the most misclassified events first."""
    errors: dict[Label, Counter[Label]] = {x.label: Counter() for x in metrics.classes}
    for actual, predicted, count in confusions:
        if actual != predicted:
            errors[actual][predicted] = round(count)
    return [
        ClassSummary(x.label, x.precision, x.recall, _find_most_common(errors[x.label]))
        for x in sorted(metrics.classes, key=lambda x: -errors[x.label].total())
    ]


def _find_most_common(counts: Counter[Label]) -> Label | None:
    return max(counts, key=counts.__getitem__, default=None)
