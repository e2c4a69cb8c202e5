"""Turns feedback into examples. A host looks for the event first, outside the journal."""

from typing import NamedTuple

from stream_alp.errors import BadRecord
from stream_alp.messages.records import Event, Feedback, SubmittedExample
from stream_alp.state import JournalState


class FoundEvent(NamedTuple):
    """An event from outside the journal, and the earliest time at which it is known to exist."""

    event: Event
    time: float


class ResolvedFeedback(NamedTuple):
    """`outcome` is None if the host found nothing by id, so the journal's items are searched."""

    feedback: Feedback
    outcome: FoundEvent | BadRecord | None = None


class FeedbackConverter:
    """Reads `state`, to find stored events and to reject erased ones."""

    def __init__(self, state: JournalState) -> None:
        self._state = state

    def build_example(self, resolved: ResolvedFeedback) -> SubmittedExample:
        """Raises BadRecord if there is no such event, or it was erased."""
        feedback, outcome = resolved
        if isinstance(outcome, BadRecord):
            raise outcome
        if outcome is not None and not self._state.is_erased(*outcome):
            event = outcome.event
        elif feedback.event_ref is None and (stored := self.find_stored_event(feedback)):
            event = stored
        elif outcome is not None:
            raise create_erased_error()
        else:
            raise self._create_unknown_error()
        label, teacher = feedback.label, feedback.teacher
        return SubmittedExample(
            event.id, event.task, event.text, event.features, label=label, teacher=teacher
        )

    def find_stored_event(self, feedback: Feedback) -> Event | None:
        """Return the latest stored event with the `id` and `task` of `feedback`."""
        matches = self._state.item_store.iter_event_items(feedback.task or "", str(feedback.id))
        return next((item.event for _, item in matches), None)

    def _create_unknown_error(self) -> BadRecord:
        if window_seconds := self._state.settings.feedback_window_seconds:
            hint = f", nor one within feedback_window_seconds ({window_seconds:g})"
        else:
            hint = "; send the prediction's `event_ref`, or set feedback_window_seconds"
        return BadRecord("unknown_event", f"no stored event has this `id` and `task`{hint}")


def create_erased_error() -> BadRecord:
    """Return the error for feedback on an event that an erasure covered."""
    return BadRecord("erased_event", "the event was erased")


def create_foreign_error() -> BadRecord:
    """Return the error for a reference whose checksum does not match this service."""
    return BadRecord(
        "foreign_ref", "`event_ref` is from another service or a recreated topic, or was altered"
    )
