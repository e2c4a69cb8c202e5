"""Accuracy, precision, recall, cost and coverage, estimated from rows of audits."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from stream_alp.accuracy.costs import CostTable
from stream_alp.accuracy.intervals import (
    Estimate,
    average_estimates,
    estimate_mean,
    estimate_proportion,
)
from stream_alp.array_types import Flags
from stream_alp.messages.records import Label

# The answered audits that a metric needs.
MIN_AUDITS = 5
# Coverage below this is reported as low.
LOW_COVERAGE = 0.9

NONE = -1
# A class is its index in `Settings.all_classes`, or NONE.
ROW_DTYPE = np.dtype(
    [
        ("item_id", "i8"),
        ("task", "i4"),
        ("predicted", "i4"),
        ("actual", "i4"),
        # The shadow's prediction, and the position at which its comparison began.
        ("shadow", "i4"),
        ("shadow_position", "i8"),
        ("time", "f8"),
        ("weight", "f8"),
        ("abstained", "?"),
        # An earlier audit has the same item, so the item's label is not this event's.
        ("is_duplicate", "?"),
        ("is_waiting", "?"),
    ],
    align=True,
)


class ClassEstimates(Struct, frozen=True):
    """The precision and recall of the class `label`; None with too few audits."""

    label: Label
    precision: Estimate | None
    recall: Estimate | None


class ClassificationMetrics(Struct, frozen=True):
    """Metrics from audits, each None with too few labels. Field names are JSON output keys."""

    accuracy: Estimate | None
    balanced_accuracy: Estimate | None
    classes: list[ClassEstimates]
    drawn: int
    answered: int
    # The fraction of the audited events that answered audits represent.
    coverage: float | None
    # Unanswered audits that teachers have not reached yet. All the others widen the intervals.
    waiting: int
    low_coverage: bool
    # The fraction of predictions that did not abstain, and their accuracy.
    prediction_coverage: Estimate | None = None
    covered_accuracy: Estimate | None = None
    # For each event, if `costs` is set.
    expected_cost: Estimate | None = None


class _Bounds(NamedTuple):
    """A metric from the answered audits, and with the worst and best labels for the others."""

    answered: Estimate
    worst: Estimate
    best: Estimate

    def get_estimate(self) -> Estimate:
        low, high = min(self.answered.low, self.worst.low), max(self.answered.high, self.best.high)
        return replace(self.answered, low=low, high=high)


def compute_metrics(
    rows: NDArray[np.void], classes: Mapping[int, Label], costs: CostTable | None, min_audits: int
) -> ClassificationMetrics:
    """Return the metrics of `rows`, for `classes` by index. Each needs `min_audits` answers."""
    weights, predicted, actual = (rows[x].copy() for x in ("weight", "predicted", "actual"))
    is_answered, is_covered = actual != NONE, ~rows["abstained"]
    is_missing = ~is_answered & ~rows["is_waiting"]
    is_correct = is_answered & (predicted == actual)
    answered_count, missing_count = int(is_answered.sum()), int(is_missing.sum())
    has_enough = answered_count >= min_audits

    def compute_bounds(mask: Flags, may_succeed: Flags, may_fail: Flags) -> _Bounds | None:
        """The last two masks select the unanswered audits that could count either way."""
        if not has_enough or mask.sum() < MIN_AUDITS:
            return None
        answered = estimate_proportion(is_correct[mask], weights[mask])
        if not missing_count:
            return _Bounds(answered, answered, answered)
        worst, best = mask | may_fail, mask | may_succeed
        return _Bounds(
            answered,
            estimate_proportion(is_correct[worst], weights[worst]),
            estimate_proportion((is_correct | may_succeed)[best], weights[best]),
        )

    # With many classes, most have too few audits to be worth a pass over the rows.
    codes, counts = np.unique([predicted[is_answered], actual[is_answered]], return_counts=True)
    frequent_indices = set(codes[counts >= MIN_AUDITS].tolist())
    estimates, recalls = [], []
    for index, label in classes.items():
        precision = recall = None
        if index in frequent_indices:
            is_predicted = predicted == index
            may_succeed = is_missing & is_predicted
            precision = compute_bounds(is_answered & is_predicted, may_succeed, may_succeed)
            recall = compute_bounds(actual == index, may_succeed, is_missing & ~is_predicted)
        recalls.append(recall)
        estimates.append(ClassEstimates(label, _get_estimate(precision), _get_estimate(recall)))
    coverage = float(weights[is_answered].sum() / weights.sum()) if len(rows) else None
    is_covered_missing = is_missing & is_covered
    covered = compute_bounds(is_answered & is_covered, is_covered_missing, is_covered_missing)
    return ClassificationMetrics(
        accuracy=_get_estimate(compute_bounds(is_answered, is_missing, is_missing)),
        balanced_accuracy=_get_estimate(_average_bounds(recalls)),
        classes=estimates,
        drawn=len(rows),
        answered=answered_count,
        coverage=coverage,
        waiting=len(rows) - answered_count - missing_count,
        low_coverage=coverage is not None and coverage < LOW_COVERAGE,
        prediction_coverage=(
            estimate_proportion(is_covered, weights) if len(rows) >= min_audits else None
        ),
        covered_accuracy=_get_estimate(covered),
        expected_cost=(
            _estimate_cost(rows[is_answered | is_missing], costs) if costs and has_enough else None
        ),
    )


def _estimate_cost(rows: NDArray[np.void], costs: CostTable) -> Estimate:
    """The interval covers the cheapest and the costliest labels of the unanswered `rows`."""
    is_answered, weights = rows["actual"] != NONE, rows["weight"]
    values = costs.get_costs(rows["actual"], rows["predicted"])
    estimates = [estimate_mean(values[is_answered], weights[is_answered], costs.levels)]
    if not is_answered.all():
        for bound in costs.get_bounds(rows["predicted"]):
            estimates.append(
                estimate_mean(np.where(is_answered, values, bound), weights, costs.levels)
            )
    low, high = min(x.low for x in estimates), max(x.high for x in estimates)
    return replace(estimates[0], low=low, high=high)


def _get_estimate(bounds: _Bounds | None) -> Estimate | None:
    return None if bounds is None else bounds.get_estimate()


def _average_bounds(parts: Sequence[_Bounds | None]) -> _Bounds | None:
    known = [part for part in parts if part is not None]
    if len(known) < len(parts):
        return None
    return _Bounds(*map(average_estimates, zip(*known, strict=True)))
