"""Axis scales and ticks. Coordinates are percentages, so that text keeps its size on a phone."""

from collections.abc import Sequence
from math import ceil, floor, log10
from typing import NamedTuple

_TARGET_TICK_COUNT = 5
_ROUNDING_TOLERANCE = 1e-9


class Series(NamedTuple):
    """A line of (count, fraction) points. `style` is a CSS class."""

    name: str
    points: Sequence[tuple[float, float]]
    style: str = "primary"


class Chart:
    """A line chart of fractions against counts. `log_x` makes the x axis logarithmic."""

    def __init__(
        self, series: Sequence[Series], *, log_x: bool = False, y_from_zero: bool = False
    ) -> None:
        self.series = series
        self.log_x = log_x
        xs, ys = zip(*(point for line in series for point in line.points), strict=True)
        self.y_ticks = _compute_linear_ticks(0 if y_from_zero else min(ys), max(ys), min_step=0.001)
        if log_x:
            self.x_ticks = _compute_log_ticks(min(xs), max(xs))
            self._x_range = log10(self.x_ticks[0]), log10(self.x_ticks[-1])
        else:
            ticks = _compute_linear_ticks(0, max(xs), min_step=1)
            self.x_ticks = [tick for tick in ticks if tick <= max(xs)]
            self._x_range = 0, max(xs)

    def scale_x(self, x: float) -> float:
        """Return the distance of `x` from the left edge, as a percentage."""
        left, right = self._x_range
        return round(100 * ((log10(max(x, 1)) if self.log_x else x) - left) / (right - left), 2)

    def scale_y(self, y: float) -> float:
        """Return the distance of `y` from the top edge, as a percentage."""
        bottom, top = self.y_ticks[0], self.y_ticks[-1]
        return round(100 * (top - y) / (top - bottom), 2)


def format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage with up to four significant digits."""
    return f"{fraction * 100:.4g}%"


def abbreviate_count(count: float) -> str:
    """Format `count` with the suffix k or M."""
    divisor, suffix = (1e6, "M") if count >= 1e6 else (1e3, "k") if count >= 1e3 else (1, "")
    return f"{count / divisor:g}{suffix}"


def _compute_linear_ticks(low: float, high: float, min_step: float) -> list[float]:
    raw_step = max((high - low) / _TARGET_TICK_COUNT, min_step)
    magnitude = 10.0 ** floor(log10(raw_step))
    step = next(magnitude * factor for factor in (1, 2, 5, 10) if magnitude * factor >= raw_step)
    last = max(ceil(high / step - _ROUNDING_TOLERANCE), 1)
    first = min(floor(low / step + _ROUNDING_TOLERANCE), last - 1)
    return [index * step for index in range(first, last + 1)]


def _compute_log_ticks(low: float, high: float) -> list[float]:
    ticks = [factor * 10.0**power for power in range(12) for factor in (1, 3)]
    first = max((index for index, tick in enumerate(ticks) if tick <= low), default=0)
    last = next(index for index, tick in enumerate(ticks) if tick >= high and index > first)
    return ticks[first : last + 1]
