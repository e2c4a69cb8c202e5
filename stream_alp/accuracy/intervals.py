"""95% confidence intervals for proportions, means and paired differences, from weighted samples."""

from collections.abc import Sequence
from math import hypot, sqrt

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from stream_alp.array_types import Doubles

_Z = 1.96


class Estimate(Struct, frozen=True):
    """A value with its 95% interval, and the number of answered audits behind it."""

    value: float
    low: float
    high: float
    audits: int


def estimate_proportion(successes: NDArray[np.bool_], weights: NDArray[np.float64]) -> Estimate:
    """Return the weighted proportion, with Wilson's interval at the effective sample size."""
    weights = weights / weights.sum()
    # Dividing by both sums gives exactly 1 when there is no failure, despite rounding.
    success_weight, failure_weight = (
        float(weights[successes].sum()),
        float(weights[~successes].sum()),
    )
    value = success_weight / (success_weight + failure_weight)
    squares = weights**2
    # With few failures, their weights are unreliable. So add a success and a failure of the mean
    # weight, which also gives Kish's effective sample size when all samples agree.
    mean_weight = float(squares.sum())
    smoothed = (value + mean_weight) / (1 + 2 * mean_weight)
    variance = (
        (squares[successes].sum() + mean_weight**2) * (1 - smoothed) ** 2
        + (squares[~successes].sum() + mean_weight**2) * smoothed**2
    ) / (1 + 2 * mean_weight)
    spread = _compute_quantile(squares) ** 2 * float(variance) / (smoothed * (1 - smoothed))
    center = (value + spread / 2) / (1 + spread)
    half_width = sqrt(value * (1 - value) * spread + spread**2 / 4) / (1 + spread)
    low, high = min(max(center - half_width, 0.0), value), max(min(center + half_width, 1.0), value)
    return Estimate(value, low, high, len(successes))


def estimate_mean(values: Doubles, weights: Doubles, levels: Doubles) -> Estimate:
    """Return the weighted mean of `values`, each of which is one of `levels`.

    It is a sum of proportions, so a costly level that has not occurred yet still widens it.
    """
    lowest, *others = np.unique(levels).tolist()
    parts = [(level - lowest, estimate_proportion(values == level, weights)) for level in others]
    value = float(np.average(values, weights=weights))
    below = hypot(*(scale * (part.value - part.low) for scale, part in parts))
    above = hypot(*(scale * (part.high - part.value) for scale, part in parts))
    return Estimate(value, max(value - below, lowest), value + above, len(values))


def estimate_difference(differences: Doubles, weights: Doubles, max_size: float) -> Estimate:
    """Return the weighted mean of paired `differences`, which are within `max_size` of 0."""
    weights = weights / weights.sum()
    squares, value = weights**2, float(weights @ differences)
    # Few pairs differ, so add half a pair of the mean weight in each direction (Agresti and Min).
    variance = float(squares @ (differences - value) ** 2 + (squares.sum() * max_size) ** 2)
    half_width = _compute_quantile(squares) * sqrt(variance)
    return Estimate(value, value - half_width, value + half_width, len(differences))


def _compute_quantile(squared_weights: Doubles) -> float:
    """Student's correction to first order, since a few heavy samples may dominate the variance."""
    degrees_of_freedom = float(squared_weights.sum() ** 2 / (squared_weights @ squared_weights))
    return _Z + (_Z**3 + _Z) / (4 * degrees_of_freedom)


def average_estimates(estimates: Sequence[Estimate]) -> Estimate:
    """Return the mean of independent proportions. Each side's errors add in quadrature."""
    value = sum(estimate.value for estimate in estimates) / len(estimates)
    below = hypot(*(estimate.value - estimate.low for estimate in estimates)) / len(estimates)
    above = hypot(*(estimate.high - estimate.value for estimate in estimates)) / len(estimates)
    return Estimate(
        value, value - below, value + above, sum(estimate.audits for estimate in estimates)
    )
