"""Turns a learner's scores into served labels: by expected cost, and with abstention."""

from collections.abc import Sequence

import numpy as np

from stream_alp.array_types import ClassIndices, Doubles, Flags
from stream_alp.learners.base import Scores
from stream_alp.messages.class_index import ClassIndex
from stream_alp.messages.costs import list_costs
from stream_alp.messages.records import Label
from stream_alp.scoring.probabilities import get_class_probabilities
from stream_alp.settings import Settings

_MIN_COST, _MIN_PROBABILITY = 1e-12, 1e-30
# Learners are calibrated near even odds, and are overconfident far from them, where unequal costs
# put the boundary. So log-odds above the first value grow only logarithmically, on the scale of
# the second. docs/benchmarks/decisions.md measures the effect.
MAX_CALIBRATED_LOG_ODDS = 2.0
TAIL_SCALE = 2.0


class DecisionRule:
    """The rule of `settings`, whose list is `classes`, for a model that has `model_classes`.

    The two lists differ while a model is rebuilt after a change of classes.
    """

    def __init__(
        self, settings: Settings, classes: ClassIndex, model_classes: Sequence[Label]
    ) -> None:
        self._classes, self._class_count = classes, len(model_classes)
        self._min_probability = settings.min_probability
        self._current_indices = list(map(classes.get_index, model_classes))
        default = settings.default_class
        self._default_index = None if default is None else self.find_class_index(default)
        self._costs: Doubles | None = None
        if entries := list_costs(settings.costs, classes):
            self._set_costs(entries)

    def find_class_index(self, label: Label) -> int | None:
        """Return the index of `label` among the model's classes, or None."""
        index = self._classes.get_index(label)
        is_known = index is not None and index in self._current_indices
        return self._current_indices.index(index) if is_known else None

    def choose_uninformed(self, fallback_index: int) -> int:
        """Return the class to serve with no evidence: the default, else the one of least cost."""
        if self._default_index is not None or self._costs is None:
            return fallback_index if self._default_index is None else self._default_index
        totals = self._costs.sum(axis=1)
        return fallback_index if totals[fallback_index] == totals.min() else int(totals.argmin())

    def apply_costs(self, scores: Scores) -> Scores:
        """Choose the labels of least expected cost, and prioritize events near that boundary."""
        if self._costs is None:
            return scores
        probabilities = widen_tails(get_class_probabilities(scores, self._class_count))
        rows = np.arange(len(probabilities))
        expected = 1 - probabilities
        expected[:, self._columns] += probabilities[:, self._rows] @ self._surcharges
        labels = expected.argmin(axis=1).astype(np.int32)
        expected[rows, labels] = np.inf
        # By true class, what the second-best label would cost more. With equal costs, the odds
        # are those of the two likeliest classes.
        regrets = probabilities * (self._costs[expected.argmin(axis=1)] - self._costs[labels])
        gain, loss = (np.maximum(x, 0).sum(axis=1) + _MIN_COST for x in (regrets, -regrets))
        distance = np.maximum(np.log(gain / loss), 0)
        if scores.distance_terms is not None:
            scale, limit, offset = scores.distance_terms.T
            distance = np.minimum(scale * distance, limit) + offset
        return _relabel(scores, labels, probabilities)._replace(priority=1 / (1 + distance))

    def apply_min_probability(self, scores: Scores) -> tuple[Scores, Flags | None]:
        """Also return which events abstain. Without a default class, they keep their labels."""
        if not self._min_probability:
            return scores, None
        abstained = scores.confidence < self._min_probability
        if self._default_index is not None:
            labels = np.where(abstained, self._default_index, scores.labels)
            scores = _relabel(scores, labels, get_class_probabilities(scores, self._class_count))
        return scores, abstained

    def _set_costs(self, entries: dict[tuple[int, int], float]) -> None:
        size = len(self._classes.labels)
        # The last index is for a model's class that no longer exists.
        costs = 1 - np.eye(size + 1)
        costs[tuple(zip(*entries, strict=True))] = list(entries.values())
        indices = [size if index is None else index for index in self._current_indices]
        costs = costs[np.ix_(indices, indices)]
        # Few costs differ from the default, so a batch multiplies only their rows and columns.
        surcharges = costs - (1 - np.eye(len(costs)))
        self._rows, self._columns = (np.flatnonzero(surcharges.any(axis=x)) for x in (1, 0))
        self._surcharges = surcharges[np.ix_(self._rows, self._columns)]
        # By predicted class, and then by true class.
        self._costs = costs.T.copy()


def widen_tails(probabilities: Doubles) -> Doubles:
    """Damp the odds of each row's likeliest class against all the others."""
    rows, best = np.arange(len(probabilities)), probabilities.argmax(axis=1)
    others = probabilities + _MIN_PROBABILITY
    others[rows, best] = 0
    odds = probabilities[rows, best] / others.sum(axis=1)
    excess = np.maximum(np.log(odds) - MAX_CALIBRATED_LOG_ODDS, 0)
    others *= np.exp(excess - TAIL_SCALE * np.log1p(excess / TAIL_SCALE))[:, None]
    others[rows, best] = probabilities[rows, best]
    return np.asarray(others / others.sum(axis=1, keepdims=True))


def _relabel(scores: Scores, labels: ClassIndices, probabilities: Doubles) -> Scores:
    confidence = probabilities[np.arange(len(labels)), labels]
    return scores._replace(labels=labels, confidence=confidence, probabilities=probabilities)
