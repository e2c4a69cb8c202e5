"""Recent usage of the budgets: sliding windows for the caps, token buckets for the rates."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from math import ceil
from typing import Self

from msgspec import Struct, field
from msgspec.structs import replace

from stream_alp.settings import Settings
from stream_alp.state.base import Part
from stream_alp.state.clock import HOUR, ClockStep, adjust_charge_times


@lru_cache(16)
def compute_burst_size(per_hour: float) -> float:
    """Return the capacity of a token bucket that accrues `per_hour` tokens in an hour."""
    return max(min(ceil(per_hour), 10), per_hour / 10)


class SlidingWindowCounter(Struct):
    """Counts the charges of the last hour. `times` is sorted."""

    times: list[float] = field(default_factory=list)

    def add(self, time: float) -> None:
        times = self.times
        times.append(time)
        # Trimming only when half has expired keeps the amortized cost constant.
        if times[len(times) // 2] <= time - HOUR:
            del times[: bisect_right(times, time - HOUR)]

    def count(self, now: float) -> int:
        return len(self.times) - bisect_right(self.times, now - HOUR)

    def copy(self) -> "SlidingWindowCounter":
        return SlidingWindowCounter(self.times.copy())


class TokenBucket(Struct, frozen=True):
    """The number of `tokens` at `time`. A new bucket is full."""

    tokens: float = 1e18
    time: float = 0.0

    def get_tokens(self, now: float, per_hour: float) -> float:
        return min(compute_burst_size(per_hour), self.tokens + (now - self.time) * per_hour / HOUR)

    def consume_token(self, now: float, per_hour: float) -> "TokenBucket":
        return TokenBucket(self.get_tokens(now, per_hour) - 1, now)

    def clamp_time(self, now: float) -> "TokenBucket":
        return TokenBucket(self.tokens, min(self.time, now))


class BudgetUsage(Part):
    """Every count covers the hour before `now`."""

    _window: SlidingWindowCounter = field(default_factory=SlidingWindowCounter)
    _task_windows: dict[str, SlidingWindowCounter] = field(default_factory=dict)
    _teacher_windows: dict[str, SlidingWindowCounter] = field(default_factory=dict)
    # The time and the running total of events, at each `EventsCounted` of the last hour.
    _event_totals: list[tuple[float, int]] = field(default_factory=list)
    _request_bucket: TokenBucket = TokenBucket()
    _audit_bucket: TokenBucket = TokenBucket()
    _sample_bucket: TokenBucket = TokenBucket()

    def __copy__(self) -> Self:
        by_task = {task: window.copy() for task, window in self._task_windows.items()}
        return replace(self.copy_for_reporting(), _task_windows=by_task)

    def copy_for_reporting(self) -> Self:
        """Return a copy that shares the per-task windows, of which there may be 100,000."""
        return replace(
            self,
            _window=self._window.copy(),
            _task_windows=self._task_windows.copy(),
            _teacher_windows={
                name: window.copy() for name, window in self._teacher_windows.items()
            },
            _event_totals=self._event_totals.copy(),
        )

    def count_requests(self, now: float) -> int:
        return self._window.count(now)

    def count_for_task(self, task: str, now: float) -> int:
        return self._task_windows[task].count(now) if task in self._task_windows else 0

    def count_for_teacher(self, teacher: str, now: float) -> int:
        return self._teacher_windows[teacher].count(now) if teacher in self._teacher_windows else 0

    def count_by_task(self, now: float) -> dict[str, int]:
        """Return the request count of each task that has had a request."""
        # After `copy_for_reporting`, another thread may be changing the windows.
        windows = self._task_windows.items()
        return {task: count for task, window in windows if (count := window.copy().count(now))}

    def count_events(self, now: float) -> int:
        totals = self._event_totals
        old_count = bisect_right(totals, now - HOUR, key=lambda total: total[0])
        return (totals[-1][1] if totals else 0) - (totals[old_count - 1][1] if old_count else 0)

    def get_request_tokens(self, now: float, settings: Settings) -> float:
        return self._request_bucket.get_tokens(now, settings.labels_per_hour)

    def get_audit_tokens(self, now: float, settings: Settings) -> float:
        return self._audit_bucket.get_tokens(now, settings.labels_per_hour * settings.audit)

    def get_sample_tokens(self, now: float, settings: Settings) -> float:
        return self._sample_bucket.get_tokens(now, settings.samples_per_hour)

    # Mutators

    def record_request(self, now: float, task: str, teacher: str | None, hourly_cap: int) -> None:
        self._window.add(now)
        self._task_windows.setdefault(task, SlidingWindowCounter()).add(now)
        if teacher is not None:
            self._teacher_windows.setdefault(teacher, SlidingWindowCounter()).add(now)
        self._request_bucket = self._request_bucket.consume_token(now, hourly_cap)
        if hourly_cap and self._window.count(now) >= hourly_cap:
            # Tokens accrued at the cap would repeat this hour's burst, and its gap, in every hour.
            self._request_bucket = TokenBucket(1.0, self._window.times[-hourly_cap] + HOUR)

    def record_audit(self, now: float, settings: Settings) -> None:
        per_hour = settings.labels_per_hour * settings.audit
        self._audit_bucket = self._audit_bucket.consume_token(now, per_hour)

    def record_sample(self, now: float, settings: Settings) -> None:
        self._sample_bucket = self._sample_bucket.consume_token(now, settings.samples_per_hour)

    def record_event_total(self, now: float, event_count: int) -> None:
        totals = self._event_totals
        totals.append((now, event_count))
        # The newest total that is over an hour old stays, as the window's baseline.
        if totals[middle := len(totals) // 2][0] <= now - HOUR:
            del totals[:middle]

    def resume_request_accrual(self, now: float) -> None:
        """End the pause that `record_request` starts at the hourly cap."""
        self._request_bucket = self._request_bucket.clamp_time(now)

    def reset_task_counts(self, tasks_and_times: Iterable[tuple[str, float]]) -> None:
        windows: dict[str, SlidingWindowCounter] = defaultdict(SlidingWindowCounter)
        for task, time in tasks_and_times:
            windows[task].add(time)
        self._task_windows = dict(windows)

    def apply_clock_step(self, step: ClockStep, previous: ClockStep | None) -> None:
        """Keep the hard caps, whichever reading was wrong. Buckets follow the wall clock."""
        for window in (self._window, *self._task_windows.values(), *self._teacher_windows.values()):
            window.times = adjust_charge_times(window.times, step, previous)

    def clamp_times(self, now: float) -> None:
        self._request_bucket = self._request_bucket.clamp_time(now)
        self._audit_bucket = self._audit_bucket.clamp_time(now)
        self._sample_bucket = self._sample_bucket.clamp_time(now)
        self._event_totals = [(min(time, now), total) for time, total in self._event_totals]
