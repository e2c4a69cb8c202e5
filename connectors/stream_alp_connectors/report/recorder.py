"""Collects the statistics for a report during a replay, in bounded memory for each task."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from stream_alp.messages.records import DatasetRow
from stream_alp.replay import ReplayBatch


class Checkpoint(NamedTuple):
    """Cumulative counts at one point of a replay."""

    event_count: int
    correct_count: int
    request_count: int


class Recorder:
    """Keeps the first `max_rows` rows for the budget sweep, and at most `max_checkpoints`."""

    def __init__(self, max_rows: int = 30_000, max_checkpoints: int = 2_000) -> None:
        self.rows: list[DatasetRow] = []
        self.checkpoints = [Checkpoint(0, 0, 0)]
        # Event counts by task, true class index, and whether the prediction was correct.
        self.outcome_counts: Counter[tuple[str, int, bool]] = Counter()
        self._max_rows = max_rows
        self._max_checkpoints = max_checkpoints
        self._min_spacing = 1

    def capture_rows(self, chunks: Iterable[list[DatasetRow]]) -> Iterator[list[DatasetRow]]:
        """Yield `chunks` unchanged, and store their first rows in `rows`."""
        for chunk in chunks:
            self.rows += chunk[: self._max_rows - len(self.rows)]
            yield chunk

    def record(self, batch: ReplayBatch, request_count: int) -> None:
        """Record `batch`. `request_count` is cumulative."""
        is_correct = (batch.scored.scores.labels == batch.true_indices).tolist()
        outcomes = zip(batch.scored.tasks, batch.true_indices.tolist(), is_correct, strict=True)
        self.outcome_counts.update(outcomes)
        checkpoints = self.checkpoints
        event_count, correct_count, _ = checkpoints[-1]
        if len(checkpoints) > 1 and event_count - checkpoints[-2].event_count < self._min_spacing:
            checkpoints.pop()
        checkpoints.append(
            Checkpoint(
                event_count + len(is_correct), correct_count + sum(is_correct), request_count
            )
        )
        if len(checkpoints) > self._max_checkpoints:
            self.checkpoints = checkpoints[:-1:2] + checkpoints[-1:]
            self._min_spacing *= 2
