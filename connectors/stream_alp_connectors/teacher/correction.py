"""Corrects events by their ids, and waits until the journal has the corrections."""

import time
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import astuple

from stream_alp.coordinator.label_ingestion import resolve_class
from stream_alp.errors import BadRecord, format_suggestion
from stream_alp.messages.records import (
    CORRECTION_TEACHER,
    Event,
    Feedback,
    Label,
    LabelRecord,
    SubmittedExample,
)
from stream_alp.state import JournalState, StoredItem
from stream_alp_connectors.client import ServiceClient

_POLL_INTERVAL_SECONDS = 0.2


class CorrectionResult(NamedTuple):
    """`label` is the class that the given one denotes."""

    label: Label
    corrected_count: int
    unconfirmed_ids: list[str]


def create_correction(event: Event, label: Label) -> SubmittedExample:
    """Return the record that overrides every vote on the stored `event`."""
    return SubmittedExample(*astuple(event), label=label, teacher=CORRECTION_TEACHER)


def is_corrected(item: StoredItem, label: Label) -> bool:
    """Return whether a correction has given `item` this label."""
    override = item.find_override({CORRECTION_TEACHER})
    return override is not None and override.label == item.label == label


def correct_events(
    service: ServiceClient,
    task: str,
    event_ids: Sequence[str],
    label: Label,
    timeout_seconds: float = 30.0,
) -> CorrectionResult:
    """Raises BadRecord, and sends nothing, for an unknown class or an id that cannot be found."""
    state, ids = service.read_state(), dict.fromkeys(event_ids)
    label = resolve_class(label, state.settings, task)
    events = [item.event for item in _find_items(state, task, ids)]
    stored_ids = {str(event.id) for event in events}
    other_ids = [event_id for event_id in ids if event_id not in stored_ids]
    if other_ids and not state.settings.feedback_window_seconds:
        # A task is more often mistyped or omitted than it has no label at all.
        tasks = state.item_store.label_counts
        if task not in tasks and (
            hint := format_suggestion(task, tasks, "" if task else "give TASK")
        ):
            raise BadRecord("unknown_event", f"task {task!r} has no stored label{hint}")
        raise BadRecord(
            "unknown_event",
            f"task {task!r} has no stored event with id {other_ids[0]!r}; send feedback with the "
            f"prediction's `event_ref` and the teacher {CORRECTION_TEACHER}, or set "
            "feedback_window_seconds",
        )
    labels: list[LabelRecord] = [
        *(create_correction(event, label) for event in events),
        *(Feedback(id=x, task=task, label=label, teacher=CORRECTION_TEACHER) for x in other_ids),
    ]
    sent_ids = [*(str(event.id) for event in events), *other_ids]
    rejected_ids = {sent_ids[index] for index in service.send_labels(labels)}
    deadline = time.monotonic() + timeout_seconds
    while True:
        items = [x for x in _find_items(service.read_state(), task, ids) if is_corrected(x, label)]
        unconfirmed_ids = ids.keys() - {str(item.event.id) for item in items}
        if unconfirmed_ids <= rejected_ids or time.monotonic() >= deadline:
            return CorrectionResult(label, len(items), sorted(unconfirmed_ids))
        time.sleep(_POLL_INTERVAL_SECONDS)


def _find_items(state: JournalState, task: str, ids: Collection[str]) -> Iterator[StoredItem]:
    return (item for x in ids for _, item in state.item_store.iter_event_items(task, x))
