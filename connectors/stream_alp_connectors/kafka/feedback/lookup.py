"""A request for one event, from the coordinator's thread to the resolver's."""

from dataclasses import dataclass

from stream_alp.coordinator.feedback import FoundEvent
from stream_alp.errors import BadRecord
from stream_alp.messages.event_refs import EventRef
from stream_alp.messages.records import Feedback
from stream_alp.state import JournalState


@dataclass(eq=False, slots=True)
class Lookup:
    """The resolver calls `finish`. The coordinator sets `is_done` to cancel it."""

    feedback: Feedback
    # None for feedback by id.
    ref: EventRef | None
    lane: int
    # The timestamp of the feedback's record.
    time_ms: int
    # The resolver reads only its settings and its name, which are immutable values.
    state: JournalState

    outcome: FoundEvent | BadRecord | None = None
    # Whether the event was not found, but may yet arrive.
    is_provisional: bool = False
    is_done: bool = False

    def finish(self, outcome: FoundEvent | BadRecord | None, is_provisional: bool = False) -> None:
        self.outcome, self.is_provisional = outcome, is_provisional
        self.is_done = True
