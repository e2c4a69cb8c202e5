"""Searches, corrects and erases stored labels, for owners."""

import secrets
from collections import Counter
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from stream_alp.analytics.label_index import LabelFilter
from stream_alp.errors import StreamAlpError
from stream_alp.messages.commands import EraseEvents
from stream_alp.messages.records import Label
from stream_alp.state import JournalState, StoredItem
from stream_alp_connectors.http.auth import HttpError
from stream_alp_connectors.http.labeling.schemas import ClassList
from stream_alp_connectors.http.labeling.shared_state import SharedState
from stream_alp_connectors.http.labeling.views import (
    build_class_list,
    format_features,
    format_value,
)
from stream_alp_connectors.teacher.correction import create_correction, is_corrected

PAGE_SIZE = 25
MAX_QUERY_CHARACTERS = 500
_MAX_LISTED_TEACHERS = 500
_MAX_LISTED_CHARACTERS, _MAX_LISTED_FEATURES = 1_000, 12

Offset = Annotated[int, Meta(ge=0, le=10**9)]


class LabelQuery(Struct):
    """One page of the labels that match `conditions`."""

    conditions: LabelFilter = LabelFilter()
    offset: Offset = 0

    def __post_init__(self) -> None:
        if len(self.conditions.text) > MAX_QUERY_CHARACTERS:
            raise ValueError(f"`text` is over {MAX_QUERY_CHARACTERS} characters")


class ItemReference(Struct):
    """Names a stored item."""

    item_id: int


class Correction(ItemReference):
    """Sets the item's label to the class named `label`."""

    label: str


class VoteView(Struct):
    """`label` is None for a skip, and `time` is in Unix seconds."""

    teacher: str | None
    label: str | None
    time: float
    is_override: bool


class ItemView(Struct):
    """A stored item. `label` is None while its votes await aggregation."""

    item_id: int
    event_id: str
    task: str
    text: str
    features: list[tuple[str, str]]
    is_truncated: bool
    label: str | None
    votes: list[VoteView]
    suggested_label: str | None = None


class ItemPage(Struct):
    """At most `page_size` of the `total_count` matching items."""

    items: list[ItemView]
    total_count: int
    page_size: int = PAGE_SIZE


class ItemDetails(Struct):
    """A whole item, and the classes that it may have."""

    item: ItemView
    class_list: ClassList


class CorrectionResult(Struct):
    """The correction is durable. Unless `is_applied`, no worker has read it yet."""

    item: ItemView
    is_applied: bool


class StoredLabels:
    """Thread-safe. A method that names an erased item raises HttpError 404."""

    def __init__(self, shared: SharedState) -> None:
        self._shared = shared

    def list_filter_options(self) -> dict[str, list[str]]:
        with self._shared.read() as state:
            teachers = Counter(state.item_store.vote_counts).most_common(_MAX_LISTED_TEACHERS)
            return {
                "classes": list(map(format_value, state.settings.all_classes)),
                "teachers": [name for name, _ in teachers],
            }

    def search(self, query: LabelQuery) -> ItemPage:
        with self._shared.read_index() as (state, index):
            item_ids = index.search(query.conditions)
            page_ids = item_ids[query.offset : query.offset + PAGE_SIZE].tolist()
            return ItemPage([build_item_view(state, x) for x in page_ids], len(item_ids))

    def get_details(self, reference: ItemReference) -> ItemDetails:
        with self._shared.read() as state:
            view = build_item_view(state, reference.item_id, is_whole=True)
            group = state.settings.get_group(view.task)
            return ItemDetails(view, build_class_list(state.settings, group))

    def correct(self, correction: Correction) -> CorrectionResult:
        """Override the item's votes. Blocks until that is durable."""
        shared, item_id = self._shared, correction.item_id
        with shared.read() as state:
            event = _get_item(state, item_id).event
            label = state.settings.get_class_index(event.task).find_label(correction.label)
            if label is None:
                raise HttpError(422, f"{correction.label[:80]!r} is not a class of this task")
            for error in shared.client.send_labels([create_correction(event, label)]).values():
                raise HttpError(422, error.detail)
        is_applied = shared.wait_until(
            lambda state: is_corrected(_get_item(state, item_id), label),
            shared.config.correction_timeout_seconds,
        )
        with shared.read() as state:
            return CorrectionResult(build_item_view(state, item_id), is_applied)

    def count_erasable(self, reference: ItemReference) -> dict[str, int]:
        """Return how many stored events `erase` would remove, since several can share an id."""
        with self._shared.read() as state:
            command = _create_erasure(state, reference.item_id)
            return {"event_count": len(state.find_items_to_erase(command))}

    def erase(self, reference: ItemReference) -> dict[str, list[str]]:
        """Erase the events with the item's task and id. Return where copies may remain."""
        shared = self._shared
        with shared.read() as state:
            command = _create_erasure(state, reference.item_id)
            # `submit_command` would hold the lock for as long as no worker runs.
            shared.client.send_proposals([command])
        timeout_seconds = shared.config.journal_timeout_seconds
        if not shared.wait_until(lambda x: command.command_id in x.command_log, timeout_seconds):
            raise StreamAlpError(
                "no worker has executed the erasure yet; one that starts within a day still will"
            )
        with shared.read():
            # The coordinator ignores a repeated command, and the client then deletes its copies.
            shared.client.submit_command(command)
            shared.refresh()
            return {"remaining_copies": shared.client.describe_remaining_copies()}


def build_item_view(state: JournalState, item_id: int, *, is_whole: bool = False) -> ItemView:
    """Return the item. Unless `is_whole`, long content is truncated."""
    item = _get_item(state, item_id)
    event, override = item.event, item.find_override(state.settings.authoritative_teachers)
    text, features = event.text or "", format_features(msgspec.json.decode(event.features))
    content = text, features
    if not is_whole:
        limit = _MAX_LISTED_CHARACTERS
        content = text[:limit], [(x, y[:limit]) for x, y in features[:_MAX_LISTED_FEATURES]]
    return ItemView(
        item_id,
        str(event.id),
        event.task,
        *content,
        is_truncated=content != (text, features),
        label=_format_label(item.label),
        votes=[
            VoteView(vote.teacher, _format_label(vote.label), vote.time, vote == override)
            for vote in item.votes
        ],
    )


def _get_item(state: JournalState, item_id: int) -> StoredItem:
    if item_id not in state.item_store:
        raise HttpError(404, "this item has been erased, or has expired")
    return state.item_store.get(item_id)


def _create_erasure(state: JournalState, item_id: int) -> EraseEvents:
    event = _get_item(state, item_id).event
    return EraseEvents(secrets.token_hex(8), event.task, frozenset([str(event.id)]))


def _format_label(label: Label | None) -> str | None:
    return None if label is None else format_value(label)
