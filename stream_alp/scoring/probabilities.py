"""The likeliest classes of each event, and the `probabilities` field of predictions."""

from collections.abc import Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_alp.array_types import Doubles
from stream_alp.learners.base import Scores
from stream_alp.messages.records import Label

MAX_REPORTED_CLASSES = 5
DECIMALS = 6
# Up to this many probabilities, a sort takes less time than one pass for each rank.
_MAX_SORTED_SIZE = 1_000


class LikeliestClasses(NamedTuple):
    """A row for each event. `class_indices` is None if the columns are all classes, in order."""

    probabilities: Doubles
    class_indices: NDArray[np.intp] | None = None

    def select(self, rows: slice | NDArray[np.intp]) -> "LikeliestClasses":
        indices = self.class_indices
        return LikeliestClasses(
            self.probabilities[rows], None if indices is None else indices[rows]
        )

    @staticmethod
    def concatenate(parts: Sequence["LikeliestClasses"]) -> "LikeliestClasses":
        indices = [part.class_indices for part in parts if part.class_indices is not None]
        probabilities = np.concatenate([part.probabilities for part in parts])
        return LikeliestClasses(probabilities, np.concatenate(indices) if indices else None)

    def build_dicts(self, classes: Sequence[Label]) -> list[dict[str, float]]:
        """Return each event's probabilities, by the class names as JSON keys."""
        values, indices = self.probabilities.round(DECIMALS), self.class_indices
        if indices is not None:
            # There may be far more classes than the batch names.
            labels = list(map(classes.__getitem__, indices.ravel().tolist()))
            keys: Any = zip(*[iter(format_class_names(labels))] * indices.shape[1], strict=True)
        elif len(classes) == 2:
            # A literal is three times as fast as the general form.
            first, second = format_class_names(classes)
            return [{first: x, second: y} for x, y in values.tolist()]
        else:
            keys = repeat(format_class_names(classes))
        return list(map(dict, map(zip, keys, values.tolist())))


def format_class_names(classes: Sequence[Label]) -> list[str]:
    """Return `classes` as JSON keys."""
    return [str(label).lower() if type(label) is bool else str(label) for label in classes]


def get_class_probabilities(scores: Scores, class_count: int) -> Doubles:
    """Return a row for each event. Without the learner's own, the other classes are equal."""
    if scores.probabilities is not None:
        return scores.probabilities
    is_predicted = scores.labels[:, None] == np.arange(class_count)
    confidence = scores.confidence[:, None]
    return np.where(is_predicted, confidence, (1 - confidence) / (class_count - 1))


def find_likeliest_classes(scores: Scores, class_count: int) -> LikeliestClasses:
    """Return `MAX_REPORTED_CLASSES` at most. The predicted class wins ties."""
    probabilities = get_class_probabilities(scores, class_count)
    if class_count <= MAX_REPORTED_CLASSES:
        return LikeliestClasses(probabilities)
    rows, ranked = np.arange(len(probabilities)), probabilities.copy()
    ranked[rows, scores.labels] = np.nextafter(ranked[rows, scores.labels], np.inf)
    if ranked.size <= _MAX_SORTED_SIZE:
        indices = (-ranked).argsort(axis=1, kind="stable")[:, :MAX_REPORTED_CLASSES]
    else:
        indices = np.empty((len(rows), MAX_REPORTED_CLASSES), np.intp)
        for rank in range(MAX_REPORTED_CLASSES):
            indices[:, rank] = ranked.argmax(axis=1)
            ranked[rows, indices[:, rank]] = -1
    return LikeliestClasses(probabilities[rows[:, None], indices], indices)
