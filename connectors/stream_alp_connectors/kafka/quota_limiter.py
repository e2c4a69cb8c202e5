"""Keeps a scorer's output within a broker quota, by waiting between transactions.

A broker averages a client's bytes over a sliding window, and delays every request until the excess
is paid off. Such delays inside a transaction add up to its timeout.
"""

from collections import deque
from math import inf

from stream_alp_connectors.kafka.adaptive_batcher import MIN_BATCH_SIZE

# By default a broker keeps 11 samples of one second, the last of them incomplete.
WINDOW_SECONDS, HISTORY_SECONDS = 10.0, 11.0
TARGET_FRACTION = 0.85
# Other clients of the same quota must not starve the scorer.
MIN_EVENTS_PER_SECOND = 16.0
# The limit rises slowly near the quota, doubles in this time, and then rises ever faster.
DOUBLING_SECONDS = 15.0
MAX_PROBING_SECONDS = 4 * DOUBLING_SECONDS
BATCH_SECONDS = 0.25


class QuotaLimiter:
    """Has no effect until a broker throttles. It outlives the producer. Times are monotonic."""

    def __init__(self) -> None:
        self._base_rate = inf
        # How long the scorer has run at half of the limit or more, without a throttle.
        self._probing_seconds = 0.0
        self._resume_time = -inf
        # The start time and the event count of recent transactions.
        self._history: deque[tuple[float, int]] = deque()

    @property
    def events_per_second(self) -> float:
        return float(self._base_rate * 2 ** ((self._probing_seconds / DOUBLING_SECONDS) ** 2))

    def limit_batch_size(self, size: int) -> int:
        return int(min(size, max(self.events_per_second * BATCH_SECONDS, MIN_BATCH_SIZE)))

    def get_delay_seconds(self, now: float) -> float:
        """Return how long to wait before the next poll."""
        return max(self._resume_time - now, 0.0)

    def record_transaction(
        self, event_count: int, start_time: float, throttle_seconds: float
    ) -> None:
        """Call it for failed transactions too, whose records count against the quota."""
        history = self._history
        elapsed_seconds = start_time - history[-1][0] if history else 0.0
        history.append((start_time, event_count))
        while history[0][0] < start_time - HISTORY_SECONDS:
            history.popleft()
        if throttle_seconds:
            # The broker's formula for the delay, solved for the quota.
            quota = sum(count for _, count in history) / (WINDOW_SECONDS + throttle_seconds)
            self._base_rate = max(TARGET_FRACTION * quota, MIN_EVENTS_PER_SECOND)
            self._probing_seconds = 0.0
        elif self._base_rate == inf:
            return
        rate = self.events_per_second
        self._resume_time = start_time + min(event_count / rate, HISTORY_SECONDS)
        # A burst counts until it leaves the window.
        excess = sum(count for _, count in history) - rate * HISTORY_SECONDS
        for time, count in history:
            if excess <= 0:
                break
            excess -= count
            self._resume_time = max(self._resume_time, time + HISTORY_SECONDS)
        if not throttle_seconds and event_count >= rate * elapsed_seconds / 2:
            self._probing_seconds += min(elapsed_seconds, 1.0)
            if self._probing_seconds > MAX_PROBING_SECONDS:
                self._base_rate, self._probing_seconds = inf, 0.0
