"""Finds the events that feedback names, among a state directory's retained and queued ones."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache

import msgspec

from stream_alp.coordinator.feedback import (
    FoundEvent,
    ResolvedFeedback,
    create_erased_error,
    create_foreign_error,
)
from stream_alp.decoding.label_decoder import validate_feedback
from stream_alp.errors import BadRecord
from stream_alp.messages.event_refs import Storage, parse_ref
from stream_alp.messages.records import Event, Feedback, encode
from stream_alp.state import JournalState
from stream_alp_connectors.embedded.store import Store

# For more, decoding a block is faster than searching its bytes for each.
_MAX_SEARCHED_IDS = 4


def resolve_feedback(
    store: Store, state: JournalState, records: Mapping[int, Feedback], now: float
) -> dict[int, ResolvedFeedback]:
    """Look up each of `records`. It takes no write lock, since a search by id can be long."""

    @lru_cache(maxsize=32)
    def read_block(time_ms: int, block_id: int) -> list[Event | None]:
        with store.open_blocks() as blocks:
            block = blocks.find(time_ms, block_id)
        if block is None or time_ms / 1000 < now - state.event_retention_seconds:
            raise BadRecord(
                "expired_event", "the event is no longer retained; see event_retention_days"
            )
        return block.decode_events()

    def find_by_ref(text: str) -> FoundEvent:
        ref = parse_ref(text)
        if ref.storage is not Storage.BLOCK or not ref.has_scope(state.original_service):
            raise create_foreign_error()
        block_id, index = ref.split_location()
        for event in filter(None, read_block(ref.time_ms, block_id)[index : index + 1]):
            return FoundEvent(event, ref.time_ms / 1000)
        raise create_erased_error()

    outcomes: dict[int, FoundEvent | BadRecord] = {}
    indices_by_name: dict[tuple[str | None, str], list[int]] = {}
    for index, feedback in records.items():
        try:
            if (text := validate_feedback(feedback).event_ref) is not None:
                outcomes[index] = find_by_ref(text)
            else:
                indices_by_name.setdefault((feedback.task, str(feedback.id)), []).append(index)
        except BadRecord as error:
            outcomes[index] = error
    if indices_by_name and (window_seconds := state.settings.feedback_window_seconds):
        for event, time in _iter_newest_first(store, now - window_seconds, indices_by_name):
            for index in indices_by_name.pop((event.task, str(event.id)), ()):
                outcomes[index] = FoundEvent(event, time)
            if not indices_by_name:
                break
    return {i: ResolvedFeedback(feedback, outcomes.get(i)) for i, feedback in records.items()}


def _iter_newest_first(
    store: Store, since: float, names: Collection[tuple[str | None, str]]
) -> Iterator[tuple[Event, float]]:
    """Yield at least the events that have a task and id in `names`, which may shrink meanwhile.

    A worker retains an event before it dequeues it, so this order misses none.
    """
    for value, time in store.iter_queue_newest_first(since):
        with suppress(msgspec.ValidationError):
            yield msgspec.json.decode(value, type=Event), time
    with store.open_blocks() as blocks:
        for block in blocks.iter_newest_first(int(since * 1000)):
            if len(names) > _MAX_SEARCHED_IDS or any(_may_hold(block.data, x) for _, x in names):
                for event in filter(None, reversed(block.decode_events())):
                    yield event, block.time_ms / 1000


def _may_hold(data: bytes, event_id: str) -> bool:
    """Return whether the encoded events `data` may include this id, as a string or a number."""
    encoded = encode(event_id)
    return b'"id":' + encoded in data or b'"id":' + encoded[1:-1] in data
