"""A batch of events with their scores, and its output records."""

from collections.abc import Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_alp.array_types import Flags
from stream_alp.features.batch import Batch
from stream_alp.learners.base import Scores
from stream_alp.messages.records import Event, Label, Prediction, Source
from stream_alp.scoring.probabilities import DECIMALS, LikeliestClasses

SOURCES: tuple[Source, ...] = ("self", "peers", "label")


class ScoredBatch(NamedTuple):
    """Events and their scores. `scores.labels` holds indices into `classes`."""

    events: Sequence[Event]
    tasks: Sequence[str]
    classes: tuple[Label, ...]
    # Without `probabilities`, which `likeliest` replaces.
    scores: Scores
    likeliest: LikeliestClasses
    # The journal position of the model that scored each event.
    positions: Sequence[int]
    # Which events abstained, and which have an authoritative teacher's label. None means none.
    abstained: Flags | None = None
    overridden: Flags | None = None

    @staticmethod
    def concatenate(batches: Sequence["ScoredBatch"]) -> "ScoredBatch":
        """Join one or more `batches`, which must have the same classes."""
        events, tasks, classes, scores, likeliest, positions, *flags = zip(*batches, strict=True)
        return ScoredBatch(
            _join_lists(events),
            _join_lists(tasks),
            classes[0],
            _concatenate_scores(scores),
            LikeliestClasses.concatenate(likeliest),
            _join_lists(positions),
            *(_concatenate_flags(parts, list(map(len, tasks))) for parts in flags),
        )

    def build_predictions(
        self,
        event_refs: Sequence[str] | None = None,
        fields: Sequence[dict[str, Any] | None] | None = None,
        timestamps: Sequence[int | None] | None = None,
    ) -> list[Prediction]:
        """Return one output record for each event. Each argument has one item for each event."""
        predictions = map(
            Prediction,
            [event.id for event in self.events],
            self.tasks,
            map(self.classes.__getitem__, self.scores.labels.tolist()),
            self.scores.confidence.round(DECIMALS).tolist(),
            map(SOURCES.__getitem__, self.get_source_indices().tolist()),
            self.positions,
            repeat(False) if self.abstained is None else self.abstained.tolist(),
            self.likeliest.build_dicts(self.classes),
            event_refs or repeat(None),
            timestamps or repeat(None),
            fields or repeat(None),
        )
        return list(predictions)

    def get_source_indices(self) -> NDArray[Any]:
        """Return each event's index into `SOURCES`, which may be a boolean."""
        if self.overridden is None:
            return self.scores.from_peers
        return np.where(self.overridden, SOURCES.index("label"), self.scores.from_peers)

    def truncate(self, events: Sequence[Event]) -> "ScoredBatch":
        """Return the scores of `events`, which must be a prefix of this batch's events."""
        count = len(events)
        return ScoredBatch(
            events,
            self.tasks[:count],
            self.classes,
            self.scores.truncate(count),
            self.likeliest.select(slice(count)),
            self.positions[:count],
            None if self.abstained is None else self.abstained[:count],
            None if self.overridden is None else self.overridden[:count],
        )

    def reorder(self, order: NDArray[np.intp], batch: Batch) -> "ScoredBatch":
        """Permute the events by `order`, which gives the order of `batch`."""
        indices, teachers = order.tolist(), self.scores.teachers
        columns: list[Any] = [column[order] for column in self.scores[:5]]
        return ScoredBatch(
            batch.events,
            batch.tasks,
            self.classes,
            Scores(*columns)._replace(teachers=teachers and [teachers[i] for i in indices]),
            self.likeliest.select(order),
            list(map(self.positions.__getitem__, indices)),
            None if self.abstained is None else self.abstained[order],
            None if self.overridden is None else self.overridden[order],
        )


def _join_lists(parts: Sequence[Sequence[Any]]) -> list[Any]:
    return list(chain.from_iterable(parts))


def _concatenate_scores(parts: Sequence[Scores]) -> Scores:
    columns: Any = map(np.concatenate, zip(*(part[:5] for part in parts), strict=True))
    teachers = None
    if any(part.teachers for part in parts):
        # After a change of learner, only some parts may name teachers.
        teachers = _join_lists([part.teachers or [()] * len(part.labels) for part in parts])
    return Scores(*columns)._replace(teachers=teachers)


def _concatenate_flags(parts: Sequence[Flags | None], sizes: Sequence[int]) -> Flags | None:
    """None stands for flags that are all false."""
    if not any(part is not None and part.any() for part in parts):
        return None
    pairs = zip(parts, sizes, strict=True)
    return np.concatenate([np.zeros(size, np.bool_) if x is None else x for x, size in pairs])
