"""Decodes the records of the labels topic: answers, examples and feedback."""

import msgspec

from stream_alp import limits
from stream_alp.decoding.json_decoder import LenientEvent, decode_task, expand_features
from stream_alp.decoding.json_parsing import parse_json
from stream_alp.decoding.validation import create_size_error
from stream_alp.errors import BadRecord
from stream_alp.messages.event_refs import parse_ref
from stream_alp.messages.records import (
    NO_FEATURES,
    Answer,
    Feedback,
    Label,
    LabelRecord,
    SubmittedExample,
)


class _LenientLabel(LenientEvent):
    """The fields of every kind of label record."""

    request: str | None = None
    event_ref: str | None = None
    label: Label | float | None = None
    skip: bool = False
    teacher: str | int | None = None


_DECODER = msgspec.json.Decoder(_LenientLabel)


def decode_label(value: bytes | None, key: bytes | None) -> LabelRecord:
    """Decode a record of the labels topic, or raise `BadRecord`. `key` is the default task."""
    record = parse_json(_DECODER, value)
    # Validation limits an example's size, without its unused fields.
    if value and record.request is not None and len(value) > limits.MAX_RECORD_BYTES:
        raise create_size_error(len(value))
    teacher = None if record.teacher is None else str(record.teacher)
    label = str(record.label) if isinstance(record.label, float) else record.label
    if record.request is not None:
        return Answer(record.request, label, record.skip, teacher)
    if label is None:
        raise BadRecord("invalid", "a label record needs a `request` or a `label`")
    has_content = record.text is not None or record.features != NO_FEATURES
    if record.event_ref is not None and not has_content:
        return validate_feedback(Feedback(event_ref=record.event_ref, label=label, teacher=teacher))
    if record.id is None and not has_content:
        return validate_feedback(Feedback(label=label))
    task = decode_task(key) if record.task in (None, "") else str(record.task)
    if not has_content:
        return validate_feedback(Feedback(id=record.id, task=task, label=label, teacher=teacher))
    event_id = "" if record.id is None else record.id
    features = record.features
    if b"[" in bytes(features):
        features = expand_features(features)
    return SubmittedExample(event_id, task, record.text, features, label=label, teacher=teacher)


def validate_feedback(feedback: Feedback) -> Feedback:
    """Return `feedback`. Raises BadRecord if it cannot name an event, or a field is too long."""
    if feedback.event_ref is not None:
        parse_ref(feedback.event_ref)
    elif feedback.id in (None, "") or not feedback.task:
        raise BadRecord(
            "invalid", "a label needs `text`, `features`, `event_ref`, or `id` with `task`"
        )
    limit = limits.MAX_NAME_CHARACTERS
    if max(len(str(feedback.id)), len(feedback.task or ""), len(feedback.teacher or "")) > limit:
        raise BadRecord("too_large", f"`id`, `task` or `teacher` is over {limit} characters")
    if len(str(feedback.label)) > limits.MAX_CLASS_NAME_BYTES:
        raise BadRecord("too_large", "`label` is longer than any class name")
    return feedback
