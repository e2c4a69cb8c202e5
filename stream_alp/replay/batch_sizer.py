"""Chooses how many events a replay scores between training updates."""

from collections.abc import Sequence
from math import ceil

from stream_alp.learners.base import BatchingMode, Scores, split_rounds
from stream_alp.messages.records import DatasetRow

MAX_BATCH_SIZE = 2_000
# A batch is this fraction of the events so far, because label latency matters less over time.
_BATCH_FRACTION = 1 / 200
# A batch also accrues at least one token, except early on, when each label from the initial tokens
# should inform the next query.
_WARMUP_EVENT_COUNT = 16
_WARMUP_BATCH_FRACTION = 1 / 4
# A per-event learner scores twice its previous batch plus this many events, and keeps a prefix.
_LOOKAHEAD_COUNT = 8


class ReplayBatchSizer:
    """Sizes batches for a budget of `fraction`. `can_query` says whether a token is available."""

    def __init__(self, fraction: float) -> None:
        self._events_per_token = min(1 / fraction, MAX_BATCH_SIZE) if fraction else MAX_BATCH_SIZE
        self._previous_size = 0

    def choose_size(
        self,
        mode: BatchingMode,
        rows: Sequence[DatasetRow],
        start: int,
        event_count: int,
        can_query: bool,
    ) -> int:
        """Return how many `rows` to score from index `start`, after `event_count` events."""
        if mode is BatchingMode.UNRESTRICTED:
            warmup_size = max(event_count, _WARMUP_EVENT_COUNT) * _WARMUP_BATCH_FRACTION
            min_size = min(self._events_per_token, warmup_size)
            return ceil(min(max(min_size, event_count * _BATCH_FRACTION), MAX_BATCH_SIZE))
        max_size = MAX_BATCH_SIZE if can_query else ceil(self._events_per_token)
        if mode is BatchingMode.PER_EVENT:
            return min(_LOOKAHEAD_COUNT + 2 * self._previous_size, max_size)
        if not can_query:
            return max_size
        _, round_size = next(split_rounds(row.task for row in rows[start : start + max_size]))
        return round_size

    def choose_prefix_size(self, mode: BatchingMode, scores: Scores, can_query: bool) -> int:
        """Return how many scored events to keep: up to the first that may update the learner."""
        self._previous_size = len(scores.labels)
        if mode is BatchingMode.PER_EVENT:
            may_update = scores.needs_sample
            if can_query:
                may_update = may_update | (scores.priority > 0)
            if may_update[first_index := int(may_update.argmax())]:
                self._previous_size = first_index + 1
        return self._previous_size
