"""The paired comparison of the shadow with the serving models, on the same audits."""

from typing import Any, Literal

import numpy as np
from msgspec import Struct

from stream_alp.accuracy.intervals import Estimate, estimate_difference, estimate_mean
from stream_alp.array_types import Doubles

MIN_PAIRED_AUDITS = 20

Metric = Literal["accuracy", "balanced_accuracy", "expected_cost"]


class ShadowComparison(Struct, frozen=True):
    """Each estimate is of `metric`, and None with too few audits. Field names are JSON keys."""

    # The settings in which the shadow differs.
    changes: dict[str, Any]
    metric: Metric
    # The answered audits that both predicted.
    audits: int
    serving: Estimate | None = None
    shadow: Estimate | None = None
    # The shadow's less the serving one's.
    difference: Estimate | None = None
    verdict: Literal["better", "worse", "undecided"] = "undecided"


def compare_values(
    changes: dict[str, Any], metric: Metric, values: Doubles, weights: Doubles, levels: Doubles
) -> ShadowComparison:
    """`values` has a serving row and a shadow row, and `levels` are the values that can occur."""
    if len(weights) < MIN_PAIRED_AUDITS:
        return ShadowComparison(changes, metric, len(weights))
    serving, shadow = (estimate_mean(row, weights, levels) for row in values)
    difference = estimate_difference(values[1] - values[0], weights, float(np.ptp(levels)))
    sign = (difference.low > 0) - (difference.high < 0)
    sign = -sign if metric == "expected_cost" else sign
    verdicts: tuple[Literal["better", "worse", "undecided"], ...] = ("undecided", "better", "worse")
    return ShadowComparison(
        changes, metric, len(weights), serving, shadow, difference, verdicts[sign]
    )
