"""Hides a replay's labels from the engine, and returns each one when it is requested."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

from stream_alp.messages.fingerprints import canonicalize_event
from stream_alp.messages.proposals import AuditProposal, Proposal, QueryProposal
from stream_alp.messages.records import Answer, DatasetRow, Event
from stream_alp.state import JournalState

_MIN_EVICTION_THRESHOLD = 1024


class UnlabeledEventView(Sequence[Event]):
    """The events of `rows`, without labels. Each is built on access, because few are accessed."""

    def __init__(self, rows: Sequence[DatasetRow]) -> None:
        self._rows = rows
        self._events: dict[int, Event] = {}

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return UnlabeledEventView(self._rows[index])
        if index not in self._events:
            self._events[index] = canonicalize_event(self._rows[index])
        return self._events[index]

    def __iter__(self) -> Iterator[Event]:
        return (Event(row.id, row.task, row.text, row.features) for row in self._rows)

    def index_accessed_rows(self) -> dict[Hashable, DatasetRow]:
        """Return the rows accessed by index, by event key. Of equal events, the first accessed."""
        return {_get_key(event): self._rows[i] for i, event in reversed(self._events.items())}


class SimulatedOracle:
    """Answers requests from each row's `label`, or from its `teachers` with `use_teacher_votes`."""

    def __init__(self, use_teacher_votes: bool) -> None:
        self._use_teacher_votes = use_teacher_votes
        # The rows of the events that may still be requested.
        self._rows: dict[Hashable, DatasetRow] = {}
        self._eviction_threshold = _MIN_EVICTION_THRESHOLD
        self._scheduled_answers: deque[tuple[float, Answer]] = deque()

    def store_rows(self, proposals: Iterable[Proposal], events: UnlabeledEventView) -> None:
        """Store the row of each of `events` that is proposed for a query or an audit."""
        rows_by_key = events.index_accessed_rows()
        for proposal in proposals:
            if isinstance(proposal, (QueryProposal, AuditProposal)):
                key = _get_key(proposal.event)
                self._rows[key] = rows_by_key[key]

    def evict_unreferenced_rows(self, get_pending_events: Callable[[], Iterable[Event]]) -> None:
        """Once many rows are stored, keep only those of the pending events."""
        if len(self._rows) > self._eviction_threshold:
            self._rows = {key: self._rows[key] for key in map(_get_key, get_pending_events())}
            self._eviction_threshold = _MIN_EVICTION_THRESHOLD + 4 * len(self._rows)

    def list_teachers(self, event: Event) -> Sequence[str]:
        """Return the teachers who labeled `event` in the data set."""
        return list(self._rows[_get_key(event)].teachers or ())

    def schedule_answer(self, state: JournalState, request_position: int, due_time: float) -> None:
        """Queue the answer to a request. It is a skip if the data set has no such label."""
        request = state.request_log.get(request_position)
        row = self._rows[_get_key(state.item_store.get(request.item_id).event)]
        label = row.label
        if self._use_teacher_votes:
            label = (row.teachers or {}).get(request.teacher or "")
        answer = Answer(state.format_request_id(request_position), label, skip=label is None)
        self._scheduled_answers.append((due_time, answer))

    def pop_due_answers(self, now: float) -> list[Answer]:
        """Remove and return the answers that are due at the event count `now`."""
        answers = []
        while self._scheduled_answers and self._scheduled_answers[0][0] <= now:
            answers.append(self._scheduled_answers.popleft()[1])
        return answers


def _get_key(event: Event) -> Hashable:
    """`event` must come from `canonicalize_event`."""
    return event.id, event.task, event.text, bytes(event.features)
