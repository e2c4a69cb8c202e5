"""Decodes JSON events and proposals, and converts decoding errors to dead letters."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec import Raw, Struct

from stream_alp import limits
from stream_alp.decoding.field_values import EMPTY_FEATURES, JSON_SCALAR_TYPES, expand_string_lists
from stream_alp.decoding.format_detection import add_format_hint
from stream_alp.decoding.json_parsing import ANY_DECODER, DECODE_ERRORS, parse_json
from stream_alp.decoding.keys import decode_undeclared_key
from stream_alp.decoding.validation import ErrorsByIndex, create_size_error, validate_and_featurize
from stream_alp.errors import BadRecord
from stream_alp.features.batch import Batch
from stream_alp.messages.commands import Command
from stream_alp.messages.proposals import Proposal
from stream_alp.messages.records import (
    NO_FEATURES,
    DeadLetter,
    Event,
    EventId,
    encode,
)

Expand = Callable[[dict[str, Any]], dict[str, Any]]


class LenientEvent(Struct):
    """An event in which every field is optional and `task` may be an integer."""

    id: EventId | None = None
    task: str | int | None = None
    text: str | None = None
    features: Raw = NO_FEATURES


_STRICT_EVENT_DECODER = msgspec.json.Decoder(Event)
_LENIENT_EVENT_DECODER = msgspec.json.Decoder(LenientEvent)
_PROPOSAL_DECODER: msgspec.json.Decoder[Proposal | Command] = msgspec.json.Decoder(
    Proposal | Command
)
_SAMPLED_EVENT_COUNT = 8
# Holds the index of an undecodable record. It has no content, so validation removes it.
PLACEHOLDER_EVENT = Event(id="", task="placeholder")


def decode_events(
    values: Sequence[bytes | None], get_key: Callable[[int], bytes | None]
) -> tuple[Batch, ErrorsByIndex]:
    """Return the valid events in order, and the error of each other value by its index.

    `get_key` returns the record key at an index, which is the task of an event that names none.
    """
    errors: ErrorsByIndex = {}
    events = _try_decode_strictly(values)
    if events is None:
        events = [_decode_leniently(value, index, errors) for index, value in enumerate(values)]
    for index in [index for index, event in enumerate(events) if not event.task]:
        try:
            events[index].task = decode_task(get_key(index))
        except BadRecord as error:
            errors[index], events[index] = error, PLACEHOLDER_EVENT
    batch, errors = validate_decoded_events(events, errors)
    return batch, {index: add_format_hint(error, values[index]) for index, error in errors.items()}


def validate_decoded_events(
    events: list[Event], decoding_errors: ErrorsByIndex, expand: Expand = expand_string_lists
) -> tuple[Batch, ErrorsByIndex]:
    """Return the valid `events` and all errors. `expand` converts features that are not flat."""
    # The kernels reject lists, so events without one pay nothing for them. But a rejection is slow,
    # and if the first events have lists, then the rest probably do.
    if any(b"[" in bytes(event.features) for event in events[:_SAMPLED_EVENT_COUNT]):
        _expand_events([event for event in events if b"[" in bytes(event.features)], expand)
    batch, errors = validate_and_featurize(events)
    if rejected := [events[i] for i, error in errors.items() if error.reason == "bad_features"]:
        _expand_events(rejected, expand)
        batch, errors = validate_and_featurize(events)
    return batch, errors | decoding_errors


def _expand_events(events: list[Event], expand: Expand) -> None:
    for event in events:
        if (expanded := expand_features(event.features, expand)) is not event.features:
            # A file's row has no empty object, and must get the same fingerprint.
            is_omitted = event.text is not None and expanded == EMPTY_FEATURES
            event.features = NO_FEATURES if is_omitted else expanded


def decode_proposal(value: bytes | None) -> Proposal | Command:
    """Decode a record of the proposals topic, or raise `BadRecord`."""
    # A proposal wraps an event that may itself be at the size limit.
    if value and len(value) > 2 * limits.MAX_RECORD_BYTES:
        raise create_size_error(len(value))
    return parse_json(_PROPOSAL_DECODER, value)


def create_dead_letter(
    error: BadRecord, value: bytes | None, topic: str, partition: int, offset: int
) -> DeadLetter:
    """Return the dead letter for a rejected record, with `value` and the error detail truncated."""
    prefix = (value or b"")[: limits.DEAD_LETTER_PREFIX_BYTES].decode(errors="replace")
    detail = error.detail[: limits.DEAD_LETTER_PREFIX_BYTES]
    return DeadLetter(error.reason, detail, topic, partition, offset, prefix)


def _try_decode_strictly(values: Sequence[Any]) -> list[Event] | None:
    """The fast path. Return None if any value needs the lenient decoder or is invalid."""
    try:
        return list(map(_STRICT_EVENT_DECODER.decode, values))
    except (TypeError, *DECODE_ERRORS):
        return None


def _decode_leniently(value: bytes | None, index: int, errors: ErrorsByIndex) -> Event:
    try:
        record = parse_json(_LENIENT_EVENT_DECODER, value)
        if record.id is None:
            raise BadRecord("invalid", "an event needs an `id`")
    except BadRecord as error:
        errors[index] = error
        return PLACEHOLDER_EVENT
    task = "" if record.task is None else str(record.task)
    return Event(record.id, task, record.text, record.features)


def expand_features(features: Raw, expand: Expand = expand_string_lists) -> Raw:
    """Return `features` converted by `expand`, or themselves if they need no conversion."""
    try:
        parsed = ANY_DECODER.decode(features)
        if type(parsed) is not dict or JSON_SCALAR_TYPES.issuperset(map(type, parsed.values())):
            return features
    except DECODE_ERRORS:
        parsed = None
    try:
        parsed = parsed or parse_json(ANY_DECODER, bytes(features))
        return Raw(encode(expand(parsed))) if type(parsed) is dict else features
    except (BadRecord, RecursionError):
        return features


def decode_task(key: bytes | None) -> str:
    """Return the task that the record key `key` names, or raise `BadRecord`."""
    if not key:
        raise BadRecord("invalid", "an event needs a `task`, or a key that names one")
    return decode_undeclared_key(key)
