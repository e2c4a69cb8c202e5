"""The batch size and poll timeout of a scorer's transactions."""

MIN_BATCH_SIZE, INITIAL_BATCH_SIZE, MAX_BATCH_SIZE = 16, 256, 50_000
# An event's latency includes the scoring of its batch. So a scorer commits early once it has
# collected this fraction of an interval's work, which is large beside a transaction's own cost.
TARGET_WORK_FRACTION = 0.2
# With a zero timeout, a backlog could be processed in batches of a few events.
MIN_TIMEOUT_FRACTION = 0.1
# Half of a scorer's transaction timeout.
MAX_COMMIT_SECONDS = 2.0
MAX_GROWTH_FACTOR = 4


class AdaptiveBatcher:
    """Keeps commits at most `interval_seconds` apart. Times are monotonic, in seconds."""

    def __init__(self, interval_seconds: float, now: float) -> None:
        self.max_batch_size = INITIAL_BATCH_SIZE
        self._interval = self._period = interval_seconds
        self._batch_deadline = self._last_end_time = now

    def schedule_poll(self, now: float, has_pending_training: bool) -> float:
        """Set the deadline of the next batch, and return the timeout of its poll."""
        # A batch that filled early does not extend the next one's deadline.
        deadline = min(self._batch_deadline, now) + self._period
        self._batch_deadline = now if has_pending_training else max(now, deadline)
        return max(self._batch_deadline - now, self._interval * MIN_TIMEOUT_FRACTION)

    def record_batch(self, event_count: int, start_time: float, end_time: float) -> None:
        """Adapt to the processing time of a batch. Call it for empty batches too."""
        duration = max(end_time - start_time, 1e-6)
        utilization = duration / max(end_time - self._last_end_time, duration)
        self._period = self._interval * min(TARGET_WORK_FRACTION / utilization, 1)
        self._last_end_time = end_time
        # A backlog is processed in batches of one interval, whatever the learner's speed.
        if event_count == (size := self.max_batch_size) or duration > self._interval:
            target = int(event_count * self._interval / duration)
            # One slow batch may be a pause of the whole process, so the size at most halves.
            size = min(
                max(target, size // 2, MIN_BATCH_SIZE), MAX_GROWTH_FACTOR * size, MAX_BATCH_SIZE
            )
            self.max_batch_size = size

    def record_commit(self, event_count: int, seconds: float) -> None:
        """Limit the size to what a slow network or broker can commit well within the timeout."""
        if seconds * MAX_GROWTH_FACTOR > MAX_COMMIT_SECONDS:
            limit = max(int(event_count * MAX_COMMIT_SECONDS / seconds), MIN_BATCH_SIZE)
            self.max_batch_size = min(self.max_batch_size, limit)
