"""Events with their feature matrix."""

from collections.abc import Sequence
from typing import NamedTuple

from stream_alp.array_types import Floats
from stream_alp.features.featurizer import featurize_events
from stream_alp.features.matrix import FeatureMatrix, select_rows
from stream_alp.messages.records import Event


class Batch(NamedTuple):
    """Events with their tasks and hashed features. `events` is empty for Python input."""

    events: Sequence[Event]
    tasks: Sequence[str]
    rows: FeatureMatrix

    @classmethod
    def from_events(cls, events: Sequence[Event], embeddings: Floats | None = None) -> "Batch":
        """Featurize `events`. `embeddings` has one row per event."""
        return cls(events, [event.task for event in events], featurize_events(events, embeddings))

    def select(self, indices: Sequence[int]) -> "Batch":
        """Return the events at `indices`, in that order."""
        events = [self.events[i] for i in indices] if self.events else ()
        return Batch(events, [self.tasks[i] for i in indices], select_rows(self.rows, indices))
