"""Clock steps: changes of the wall clock that no monotonic clock accounts for.

A forward step is either downtime or a wrong reading, and only later steps tell which. The rules
here assume one fault at a time: one step, or one interval of wrong readings between two steps.
"""

from bisect import bisect_right
from collections.abc import Sequence
from math import inf, nextafter

from msgspec import Struct

HOUR = 3600.0
DAY = 24 * HOUR
# Smaller differences come from scheduling delays and from skew between hosts.
STEP_TOLERANCE_SECONDS = 2.0


class ClockStep(Struct, frozen=True, array_like=True, gc=False):
    """The wall clock moved by `seconds` to `time`, just before the entry at `position`."""

    position: int
    time: float
    seconds: float
    # Whether it ends an interval of wrong readings, which the previous step began.
    is_correction: bool = False


def create_step(
    position: int, time: float, seconds: float, previous: ClockStep | None
) -> ClockStep:
    """Return a step of `seconds`, which is a correction if it reverses `previous`."""
    is_correction = (
        previous is not None
        and not previous.is_correction
        and previous.seconds * seconds < 0
        and previous.seconds + seconds >= -STEP_TOLERANCE_SECONDS
    )
    return ClockStep(position, time, seconds, is_correction)


def detect_step(wall_seconds: float, elapsed_seconds: float | None) -> float:
    """Return the part of `wall_seconds` that `elapsed_seconds` does not explain, or 0.

    With no `elapsed_seconds`, any forward movement of the wall clock is taken as true.
    """
    step = wall_seconds - (max(wall_seconds, 0.0) if elapsed_seconds is None else elapsed_seconds)
    return step if abs(step) > STEP_TOLERANCE_SECONDS else 0.0


def adjust_charge_times(
    times: Sequence[float], step: ClockStep, previous: ClockStep | None
) -> list[float]:
    """Return `times` on the clock after `step`, aged only by time that has certainly passed."""
    # Earlier than the charges that follow the step, so that the next step can tell them apart.
    latest = nextafter(step.time, -inf)
    if previous is None:
        return [min(time + step.seconds, latest) for time in times]
    total = previous.seconds + step.seconds
    is_recent = step.time - step.seconds - previous.time < HOUR
    if step.seconds > 0 and total < -STEP_TOLERANCE_SECONDS and is_recent:
        # The backward step was the fault, so this one is downtime.
        return list(times)
    # Of two forward steps at least one is true. Opposite steps cancel their error.
    smaller = min(previous.seconds, step.seconds)
    confirmed = 0.0 if previous.is_correction else max(smaller if smaller > 0 else total, 0.0)
    return [min(time + step.seconds - confirmed * (time < previous.time), latest) for time in times]


class Timeline:
    """Dates journal entries on the current clock, including those stamped by a wrong one.

    `final_step` is the step from the journal's clock to the reader's.
    """

    def __init__(self, steps: Sequence[ClockStep], final_step: float = 0.0) -> None:
        self._positions = [step.position for step in steps]
        self._corrections = _compute_corrections([*(step.seconds for step in steps), final_step])

    def get_bounds(self, position: int, time: float) -> tuple[float, float]:
        """Return the earliest and latest true time of the entry stamped `time` at `position`."""
        low, high = self._corrections[bisect_right(self._positions, position)]
        return time + low, time + high


def _compute_corrections(steps: Sequence[float]) -> list[tuple[float, float]]:
    """Return the lowest and highest correction for the interval before each step."""
    corrections = [(0.0, 0.0)] * len(steps)
    forward = [index for index, step in enumerate(steps) if step > 0]
    for index, step in enumerate(steps):
        if step >= -STEP_TOLERANCE_SECONDS:
            continue
        # Time never goes back: a forward step on either side opens or closes the wrong interval.
        candidates = [i for i in forward if steps[i] + step >= -STEP_TOLERANCE_SECONDS]
        split = bisect_right(candidates, index)
        nearest = candidates[max(split - 1, 0) : split + 1]
        if not nearest:
            affected, low, high = range(index + 1), step, step
        else:
            forward.remove(partner := min(nearest, key=steps.__getitem__))
            # The remainder is downtime, which may lie on either side of the interval.
            slack = min(max(steps[partner] + step, 0.0), -step)
            if partner < index:
                affected, low, high = range(partner + 1, index + 1), step - slack, step
            else:
                affected, low, high = range(index + 1, partner + 1), -step, slack - step
        for i in affected:
            corrections[i] = corrections[i][0] + low, corrections[i][1] + high
    return corrections
