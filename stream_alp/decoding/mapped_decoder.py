"""Decodes records of any supported format through a service's field mapping."""

from collections.abc import Sequence
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from stream_alp.decoding.avro_transcoder import create_transcoder
from stream_alp.decoding.base import Column, GetReader, Records
from stream_alp.decoding.feature_projection import FeatureProjection
from stream_alp.decoding.field_mapping import DEFAULT_TASK, FieldMapping
from stream_alp.decoding.field_values import flatten_object
from stream_alp.decoding.format_detection import (
    FRAME_HEADER_BYTES,
    add_document_hint,
    add_format_hint,
    strip_frame,
)
from stream_alp.decoding.json_decoder import PLACEHOLDER_EVENT, validate_decoded_events
from stream_alp.decoding.json_parsing import parse_json
from stream_alp.decoding.source_reader import SourceReader
from stream_alp.decoding.validation import ErrorsByIndex
from stream_alp.errors import BadRecord
from stream_alp.features.batch import Batch
from stream_alp.messages.field_paths import parse_source
from stream_alp.messages.records import Event
from stream_alp.settings import Settings


class _NativeEvent(Event, forbid_unknown_fields=True, gc=False):
    pass


# Each column is one pass over the parsed records, which should stay in the CPU cache.
_CHUNK_SIZE = 512
_NATIVE_DECODER = msgspec.json.Decoder(_NativeEvent)


def load_mapping_kernels(settings: Settings, is_http: bool = False) -> None:
    """Compile or load the kernels that `settings` need, so that no record waits for them."""
    if len(settings.use or ()) > 1:
        FeatureProjection([("a",)], [], {0: "a"}).read_columns([b"{}"])
    if settings.value_format == "avro" and not is_http:
        transcode = create_transcoder("null", {}, [()])
        assert transcode is not None
        transcode([bytes(FRAME_HEADER_BYTES)])


class MappedDecoder:
    """Decodes by `settings`. With `is_http`, values are plain JSON and there are no keys.

    A native event that the mapping cannot read is accepted: `send` writes those, and a topic may
    hold some from before the mapping.
    """

    def __init__(self, settings: Settings, get_reader: GetReader, is_http: bool = False) -> None:
        self._reads_key = not (settings.has_paths or is_http)
        if is_http:
            sources = {"id": settings.id, "task": settings.task}
            keyed = [role for role, x in sources.items() if x and parse_source(x).part == "key"]
            settings = replace(
                settings, **{role: "task" if role == "task" else None for role in keyed}
            )
        self._settings = settings
        self._mapping = mapping = FieldMapping(settings)
        self._reader = SourceReader(
            settings,
            mapping.sources,
            get_reader,
            raw_sources=mapping.raw_sources,
            merged_indices=mapping.named_indices,
            is_http=is_http,
        )
        self._key_reader = SourceReader(settings, ["key"], get_reader)

    def decode_events(self, records: Records) -> tuple[Batch, ErrorsByIndex]:
        """Return the valid events in order, and the error of each other record by its index.

        Raises TransientError, and rejects no record, while a schema is unavailable.
        """
        events: list[Event] = []
        errors: ErrorsByIndex = {}
        for start in range(0, len(records.values), _CHUNK_SIZE):
            chunk_errors: ErrorsByIndex = {}
            events += self._map_chunk(
                records.select_range(start, start + _CHUNK_SIZE), chunk_errors
            )
            errors |= {start + index: error for index, error in chunk_errors.items()}
        return validate_decoded_events(events, errors, flatten_object)

    def _map_chunk(self, records: Records, errors: ErrorsByIndex) -> list[Event]:
        ids, tasks, *contents = self._reader.read_columns(records, errors)
        if self._settings.id is None and not all(ids):
            ids = [
                "{}-{}".format(*records.get_origin(index)) if value in (None, "") else value
                for index, value in enumerate(ids)
            ]
        if self._settings.task is None and not all(tasks):
            tasks = self._fill_tasks(tasks, records, errors)
        events = self._mapping.build_events([ids, tasks, *contents], errors)
        for index in self._list_native_candidates(events, errors):
            if native := self._try_decode_native(records.values[index]):
                events[index] = native
                errors.pop(index, None)
        for index, error in errors.items():
            events[index] = PLACEHOLDER_EVENT
            errors[index] = self._add_hint(error, records.values[index])
        return events

    def _fill_tasks(self, tasks: Column, records: Records, errors: ErrorsByIndex) -> Column:
        """Without paths the key replaces a missing task, as it does for native events."""
        if self._reads_key:
            is_missing = [task in (None, "") for task in tasks]
            keyed = records._replace(
                get_key=lambda i: records.get_key(i) if is_missing[i] else None
            )
            [keys] = self._key_reader.read_columns(keyed, errors)
            tasks = [keys[index] if is_missing[index] else x for index, x in enumerate(tasks)]
        return [DEFAULT_TASK if task is None or task == "" else task for task in tasks]

    def _list_native_candidates(self, events: Sequence[Event], errors: ErrorsByIndex) -> set[int]:
        """Return the indices of the records that would be rejected or misread if native."""
        indices = set(errors)
        if self._settings.text:
            indices.update([index for index, event in enumerate(events) if event.text is None])
        # `send` keys an event by its task.
        if self._settings.id == "key":
            indices.update([index for index, event in enumerate(events) if event.id == event.task])
        return indices

    def _try_decode_native(self, value: bytes | None) -> Event | None:
        with suppress(BadRecord):
            event = parse_json(_NATIVE_DECODER, value)
            # Without `task`, the record may be a user's that lacks its key or header.
            if event.task or not (self._settings.task or self._reads_key):
                return Event(event.id, event.task or DEFAULT_TASK, event.text, event.features)
        return None

    def _add_hint(self, error: BadRecord, value: bytes | None) -> BadRecord:
        if not value:
            return error
        if self._reader.value_format != "json":
            is_mapping_error = error.reason == "invalid"
            return add_document_hint(error, is_mapping_error and self._reader.read_document(value))
        payload = strip_frame(value)
        return add_format_hint(error, payload if payload[:1] == b"{" else value)
