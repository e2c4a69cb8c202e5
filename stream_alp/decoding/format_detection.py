"""Recognizes the format of an unreadable record, and names the options that would read it."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from stream_alp.decoding.json_parsing import ANY_DECODER, parse_json
from stream_alp.errors import BadRecord

# Confluent's framing is a zero byte and a 4-byte schema id.
FRAME_HEADER_BYTES = 5
_EVENT_FIELDS = frozenset({"id", "task", "text", "features"})
_MAX_LISTED_PATHS = 12
_DELETION = "a Debezium change event with no `after`, such as a deletion"


def is_framed(data: bytes) -> bool:
    """Return whether `data` may be in Confluent's framing."""
    return len(data) >= FRAME_HEADER_BYTES and data[0] == 0


def get_schema_id(data: bytes) -> int:
    """Return the schema id of framed `data`."""
    return int.from_bytes(data[1:FRAME_HEADER_BYTES])


def strip_frame(data: bytes) -> bytes:
    """Return `data` without Confluent's framing, if it has that."""
    return data[FRAME_HEADER_BYTES:] if is_framed(data) else data


def is_connect_envelope(value: Any) -> bool:
    """Return whether `value` is the output of Kafka Connect's JSON converter, with schemas."""
    return type(value) is dict and value.keys() == {"schema", "payload"}


def describe_framing(data: bytes, option: str) -> str:
    """Return the probable format of framed `data`, with its value for `option`."""
    payload = data[FRAME_HEADER_BYTES:]
    framing = f"in Confluent's framing (schema id {get_schema_id(data)})"
    if payload[:1] + payload[-1:] in (b"{}", b'""'):
        return f"JSON Schema {framing}: set {option} json"
    # Protobuf starts with the message's index, usually 0, which also starts an Avro null.
    first, second = ("Protobuf", "Avro") if payload[:1] == b"\0" else ("Avro", "Protobuf")
    return (
        f"{first} {framing}: set {option} {first.lower()} and --schema-registry-url, or "
        f"{option} {second.lower()} if it is {second}"
    )


def add_format_hint(error: BadRecord, value: bytes | None) -> BadRecord:
    """Return `error`, with the probable format of `value` if that may be the cause."""
    is_relevant = error.reason in ("malformed", "invalid")
    return _append_hint(error, _describe_value(value)) if value and is_relevant else error


def add_document_hint(error: BadRecord, document: Any) -> BadRecord:
    """Return `error`, with the envelope and the paths of the deserialized `document`."""
    return _append_hint(error, _describe_document(document, "a record with other fields"))


def _append_hint(error: BadRecord, hint: str | None) -> BadRecord:
    if hint == _DELETION:
        return BadRecord("tombstone", f"the value is {hint}")
    return BadRecord(error.reason, f"{error}; the value seems to be {hint}") if hint else error


def _describe_value(value: bytes) -> str | None:
    if is_framed(value):
        return describe_framing(value, "--value-format")
    if value.startswith(b"Obj\x01"):
        return "an Avro container file; --value-format avro needs Confluent's framing"
    try:
        document = parse_json(ANY_DECODER, value)
    except BadRecord:
        is_binary = any(byte < ord("\t") for byte in value[:64])
        return "binary; --value-format avro or protobuf needs Confluent's framing" * is_binary
    return _describe_document(document, "JSON with other or nested fields")


def _describe_document(document: Any, kind: str) -> str | None:
    if type(document) is not dict or document.keys() <= _EVENT_FIELDS:
        return None
    prefix = ""
    if is_connect_envelope(document):
        kind, prefix, document = "a Kafka Connect envelope", "payload.", document["payload"]
    if type(document) is dict and {"after", "op"} <= document.keys():
        kind = "a Debezium change event" + f" in {kind}" * bool(prefix)
        prefix, document = f"{prefix}after.", document["after"]
        if document is None:
            return _DELETION
    elif type(document) is dict and "specversion" in document:
        kind = "a CloudEvents event"
    paths = islice(_list_paths(document), _MAX_LISTED_PATHS)
    listed = ", ".join(f"{prefix}{path:.60}" for path in paths)
    return f"{kind}: set --id, --task, --text and --use to paths such as {listed}"


def _list_paths(document: Any, depth: int = 0) -> Iterator[str]:
    for name, value in document.items() if type(document) is dict else ():
        if type(value) is dict and depth < 3:
            yield from (f"{name}.{path}" for path in _list_paths(value, depth + 1))
        else:
            yield name
