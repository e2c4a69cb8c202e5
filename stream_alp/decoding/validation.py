"""Validates decoded events: field types, content, features and size limits."""

from collections.abc import Sequence
from operator import length_hint
from types import NoneType

from msgspec import Raw

from stream_alp import limits
from stream_alp.errors import BadRecord
from stream_alp.features.batch import Batch
from stream_alp.features.coercion import find_json_error
from stream_alp.features.featurizer import hash_events
from stream_alp.messages.records import NO_FEATURES, Event, encode

ErrorsByIndex = dict[int, BadRecord]

# JSON encodes a character in at most 6 bytes, so a shorter text leaves the record under its limit.
_MAX_SCREENED_TEXT_LENGTH = limits.MAX_RECORD_BYTES // 8


def validate_and_featurize(events: Sequence[Event]) -> tuple[Batch, ErrorsByIndex]:
    """Return the valid events as a batch, and the error of each other event by its index."""
    tasks, texts = [event.task for event in events], [event.text for event in events]
    rows, needs_validation = hash_events(events, texts)
    errors = {}
    if not _passes_screening([event.id for event in events], tasks, texts):
        errors = _find_field_errors(events)
    is_empty = rows.row_offsets[1:] == rows.row_offsets[:-1]
    for index in (needs_validation | is_empty).nonzero()[0].tolist():
        if error := _find_error(events[index]):
            errors[index] = error
    batch = Batch(events, tasks, rows)
    if errors:
        batch = batch.select([index for index in range(len(events)) if index not in errors])
    return batch, dict(sorted(errors.items()))


def find_event_errors(events: Sequence[Event]) -> ErrorsByIndex:
    """Return the error of each invalid event by its index, for events that are not scored."""
    if any(event.features is not NO_FEATURES for event in events):
        return validate_and_featurize(events)[1]
    # Loading the kernels would double the run time of a small `teach`.
    return _find_field_errors(events)


def validate_events(events: Sequence[Event]) -> None:
    """Raise `BadRecord` for the first invalid event."""
    raise_first_error(events, find_event_errors(events))


def raise_first_error(events: Sequence[Event], errors: ErrorsByIndex) -> None:
    """Raise the first of `errors`, if any, as a `BadRecord` that names its event's id."""
    if errors:
        index, error = min(errors.items())
        raise BadRecord(error.reason, f"event {str(events[index].id)[:80]!r}: {error}")


def create_size_error(byte_count: int) -> BadRecord:
    """Return the error for a record of `byte_count` bytes, which is over the limit."""
    detail = f"the record has {byte_count} bytes; the limit is {limits.MAX_RECORD_BYTES}"
    return BadRecord("too_large", detail)


def _passes_screening(
    ids: Sequence[object], tasks: Sequence[str], texts: Sequence[str | None]
) -> bool:
    """Check the types and lengths of whole columns. False means that each event must be checked."""
    try:
        max_task_length = max(map(str.__len__, set(tasks)), default=0)
    except TypeError:
        return False
    # `length_hint` is `len`, but returns 0 for an integer or None.
    return (
        max(max_task_length, max(map(length_hint, ids), default=0)) <= limits.MAX_NAME_CHARACTERS
        and set(map(type, texts)) <= {str, NoneType}
        and max(map(len, filter(None, texts)), default=0) <= _MAX_SCREENED_TEXT_LENGTH
    )


def _find_error(event: Event) -> BadRecord | None:
    if (error := _find_field_error(event)) or event.features == NO_FEATURES:
        return error
    return find_json_error(event.features)


def _find_field_errors(events: Sequence[Event]) -> ErrorsByIndex:
    return {index: error for index, error in enumerate(map(_find_field_error, events)) if error}


def _find_field_error(event: Event) -> BadRecord | None:
    if not isinstance(event.task, str) or not isinstance(event.text, str | None):
        return BadRecord("invalid", "an event's `task` and `text` must be strings")
    if not isinstance(event.features, Raw | bytes):
        return BadRecord("invalid", "an event's `features` must be JSON bytes")
    if event.text is None and event.features == NO_FEATURES:
        return BadRecord("invalid", "an event needs `text` or `features`")
    if max(len(event.task), len(str(event.id))) > limits.MAX_NAME_CHARACTERS:
        return BadRecord(
            "too_large", f"an id or task is over {limits.MAX_NAME_CHARACTERS} characters"
        )
    byte_count = len(encode(event))
    return create_size_error(byte_count) if byte_count > limits.MAX_RECORD_BYTES else None
