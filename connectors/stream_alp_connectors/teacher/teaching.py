"""Submits a file's rows as examples, and reads each row's outcome from the journal state."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import astuple, replace

from stream_alp.messages.fingerprints import canonicalize_event, compute_fingerprint
from stream_alp.messages.records import (
    CORRECTION_TEACHER,
    DatasetRow,
    Event,
    EventId,
    Label,
    SubmittedExample,
)
from stream_alp.state import JournalState, StoredItem
from stream_alp_connectors.client import ServiceClient
from stream_alp_connectors.teacher.matching import compute_content_key

_POLL_INTERVAL_SECONDS = 0.1
# A few rows are looked up by id, and for more it is cheaper to index every item.
_SCANNED_ITEMS_PER_LOOKUP = 20


class _SentRow(NamedTuple):
    example: SubmittedExample
    fingerprint: str
    # The outcome, unless the row is outvoted or queued.
    outcome: str


class TeachingResult(NamedTuple):
    """`counts` has each row under "new", "repeated", "corrected", "outvoted" or "queued"."""

    counts: Counter[str]
    outvoted_ids: list[EventId]
    sent_count: int


def _index_by_content(items: Iterable[StoredItem]) -> dict[bytes, dict[str, StoredItem]]:
    """Return the latest of `items` for each content key and event id, except samples."""
    index: dict[bytes, dict[str, StoredItem]] = defaultdict(dict)
    for item in items:
        if item.fingerprint is not None:
            index[compute_content_key(item.event)][str(item.event.id)] = item
    return index


class TeachingSession:
    """Matches the rows of one file to stored events, and votes on them as `teacher`."""

    def __init__(self, service: ServiceClient, teacher: str | None) -> None:
        self._service, self._teacher = service, teacher or None
        # Rows match only what was stored before the first of them.
        self._state = state = service.read_state().copy_for_reporting()
        self._settings = state.settings
        self._remaining_lookup_count = len(state.item_store) // _SCANNED_ITEMS_PER_LOOKUP
        # By content key, and then by event id.
        self._unmatched: dict[bytes, dict[str, StoredItem]] = {}
        # The last row for each event, by fingerprint and id.
        self._sent: dict[tuple[str, str], _SentRow] = {}
        self._counts: Counter[str] = Counter()
        self._sent_count = 0

    def send_rows(self, rows: Sequence[DatasetRow], *, has_ids: bool, is_export: bool) -> None:
        """Send labeled `rows`. If `is_export`, an edited label overrides the event's votes."""
        examples = []
        for row in rows:
            assert row.label is not None
            # A spreadsheet rewrites ids such as 007, so an export's numeric ids are unreliable.
            row_id = str(row.id)
            is_unreliable = row_id.startswith("row-") or (is_export and row_id[:1].isdigit())
            event, stored_label = self._match_event(row, by_content=is_unreliable or not has_ids)
            fingerprint = compute_fingerprint(event)
            key = fingerprint, str(event.id)
            if previous := self._sent.pop(key, None):
                self._counts[previous.outcome] += 1
                stored_label = previous.example.label
            outcome = "new" if stored_label is None else "corrected"
            if self._is_same_class(stored_label, row):
                outcome = "repeated"
            # A second vote for an unedited row would survive the retraction of the first.
            if is_export and outcome == "repeated":
                self._counts[outcome] += 1
                continue
            is_correction = is_export and outcome == "corrected"
            teacher = self._teacher or (CORRECTION_TEACHER if is_correction else None)
            examples.append(SubmittedExample(*astuple(event), label=row.label, teacher=teacher))
            self._sent[key] = _SentRow(examples[-1], fingerprint, outcome)
        if examples:
            self._service.send_labels(examples)
            self._sent_count += len(examples)

    def wait_for_result(self, timeout_seconds: float = 10.0) -> TeachingResult:
        """Wait until every row is journaled, or until none has been for `timeout_seconds`."""
        pending, example_count, deadline = list(self._sent.values()), -1, 0.0
        while True:
            state = self._service.read_state()
            while pending and self._find_voted_item(state, pending[-1]):
                pending.pop()
            if state.submitted_example_count != example_count:
                example_count = state.submitted_example_count
                deadline = time.monotonic() + timeout_seconds
            if not pending or time.monotonic() >= deadline:
                break
            time.sleep(_POLL_INTERVAL_SECONDS)
        counts, outvoted_ids = self._counts.copy(), []
        for row in self._sent.values():
            item = self._find_voted_item(state, row)
            if item is None:
                counts["queued"] += 1
            elif self._is_same_class(item.label, row.example):
                counts[row.outcome] += 1
            else:
                counts["outvoted"] += 1
                outvoted_ids.append(row.example.id)
        return TeachingResult(counts, outvoted_ids, self._sent_count)

    @cached_property
    def _items_by_content(self) -> dict[bytes, dict[str, StoredItem]]:
        return _index_by_content(self._state.item_store.iter_items())

    def _match_event(self, row: Event, by_content: bool) -> tuple[Event, Label | None]:
        """Return the stored event that matches `row` and its label, or a new event and None."""
        key = compute_content_key(row) if len(self._state.item_store) else b""
        self._remaining_lookup_count -= 1
        if by_content or self._remaining_lookup_count < 0:
            duplicates = self._items_by_content.get(key, {})
        else:
            pairs = self._state.item_store.iter_event_items(row.task, str(row.id))
            duplicates = _index_by_content(item for _, item in reversed(list(pairs))).get(key, {})
        item = duplicates.get(str(row.id))
        if by_content and duplicates:
            # Each stored duplicate matches one row, so a file can repeat a text.
            if key not in self._unmatched:
                self._unmatched[key] = dict(reversed(duplicates.items()))
            if unmatched := self._unmatched[key]:
                item = unmatched.pop(str(row.id), None) or unmatched.popitem()[1]
            elif item:
                return replace(canonicalize_event(row), id=f"{row.id}-{len(duplicates)}"), None
        return (item.event, item.label) if item else (canonicalize_event(row), None)

    def _find_voted_item(self, state: JournalState, row: _SentRow) -> StoredItem | None:
        """Return the stored item of `row`, if it has the row's vote."""
        example = row.example
        if (item_id := state.item_store.find_id(row.fingerprint, example)) is None:
            return None
        item = state.item_store.get(item_id)
        labels = (vote.label for vote in item.votes if vote.teacher == example.teacher)
        return item if any(self._is_same_class(x, example) for x in labels) else None

    def _is_same_class(self, stored: Label | None, row: DatasetRow | SubmittedExample) -> bool:
        if stored is None or row.label is None or stored == row.label:
            return stored is not None
        get_index = self._settings.get_class_index(row.task).get_index
        return get_index(stored) == get_index(row.label)
