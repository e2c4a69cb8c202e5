"""Reads the values at dotted paths, keys and headers from records of any supported format."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from itertools import repeat
from operator import itemgetter
from typing import Any

from stream_alp.decoding import keys
from stream_alp.decoding.base import Column, GetReader, Headers, Records, Transcode, convert_rows
from stream_alp.decoding.feature_projection import FeatureProjection
from stream_alp.decoding.format_detection import (
    FRAME_HEADER_BYTES,
    get_schema_id,
    is_connect_envelope,
    is_framed,
    strip_frame,
)
from stream_alp.decoding.json_parsing import ANY_DECODER, parse_json
from stream_alp.decoding.projection import JsonProjection, Path
from stream_alp.decoding.validation import ErrorsByIndex
from stream_alp.errors import BadRecord
from stream_alp.messages.field_paths import parse_source, resolve_path
from stream_alp.settings import REGISTRY_FORMATS, Settings

_get_payload = itemgetter(slice(FRAME_HEADER_BYTES, None))


class SourceReader:
    """Reads `sources` in the formats of `settings`, or as plain JSON if `is_http`.

    A JSON value at one of `raw_sources` may be returned as `Raw`. The features at the sources with
    `merged_indices` may be returned as one `Raw` object, in the first of their columns.
    """

    def __init__(
        self,
        settings: Settings,
        sources: Sequence[str],
        get_reader: GetReader,
        *,
        raw_sources: Collection[str] = (),
        merged_indices: range = range(0),
        is_http: bool = False,
    ) -> None:
        self._get_reader = get_reader
        self._is_http = is_http
        self._sources = list(map(parse_source, sources))
        self._paths = [path for part, path in self._sources if part == "value"]
        self.value_format = "json" if is_http else settings.value_format or "json"
        has_key_path = any(part == "key" and path for part, path in self._sources)
        self._key_format = settings.key_format or ("json" if has_key_path else None)
        self._transcoders: dict[bytes, Transcode | None] = {}
        self._projections: list[JsonProjection | FeatureProjection] = []
        if JsonProjection.supports(self._paths):
            self._add_projections(sources, raw_sources, merged_indices)

    def read_columns(self, records: Records, errors: ErrorsByIndex) -> list[Column]:
        """Return a column for each source, with None where a value is absent or unreadable.

        Adds the cause of the latter to `errors`. Raises TransientError if a schema is unavailable.
        """
        parts, indices = {part for part, _ in self._sources}, range(len(records.values))
        value_columns = iter(self._read_values(records.values, errors) if "value" in parts else ())
        record_keys = list(map(records.get_key, indices)) if "key" in parts else []
        parsed_keys = self._parse_keys(record_keys, errors)
        headers = list(map(records.get_headers, indices)) if "header" in parts else []
        columns: list[Column] = []
        for part, path in self._sources:
            if part == "value":
                columns.append(next(value_columns))
            elif part == "header":
                columns.append(self._read_header(headers, path[0], errors))
            else:
                columns.append(_resolve_column(parsed_keys, path) if path else _unwrap(parsed_keys))
        return columns

    def read_document(self, value: bytes | None) -> Any:
        """Return the whole of `value`, or None if it is unreadable."""
        return self._parse([value], self.value_format, "value", {})[0]

    def _add_projections(
        self, sources: Sequence[str], raw_sources: Collection[str], merged_indices: range
    ) -> None:
        paths = self._paths
        raw_paths = [path for part, path in map(parse_source, raw_sources) if part == "value"]
        raw_paths = [path for path in raw_paths if paths.count(path) == 1]
        indices = [index for index, (part, _) in enumerate(self._sources) if part == "value"]
        names = {i: sources[index] for i, index in enumerate(indices) if index in merged_indices}
        if len({paths[index] for index in names}) == len(merged_indices) > 1:
            with suppress(OverflowError):
                self._projections.append(FeatureProjection(paths, raw_paths, names))
        self._projections.append(JsonProjection(paths, raw_paths))

    def _read_values(self, values: Column, errors: ErrorsByIndex) -> Sequence[Column]:
        """Each projection reads what the faster ones skipped, and a full parser reads the rest."""
        documents = self._convert_to_json(values) if self._projections else None
        projections = [] if documents is None else self._projections
        return self._apply_projections(projections, documents or (), values, errors)

    def _apply_projections(
        self,
        projections: Sequence[JsonProjection | FeatureProjection],
        documents: Column,
        values: Column,
        errors: ErrorsByIndex,
    ) -> Sequence[Column]:
        if not projections:
            parsed = self._parse(values, self.value_format, "value", errors)
            return [_resolve_column(parsed, path) for path in self._paths]
        columns, skipped = projections[0].read_columns(documents)
        if len(skipped) == len(values):
            return self._apply_projections(projections[1:], documents, values, errors)
        if skipped:
            rest_errors: ErrorsByIndex = {}
            documents, values = [documents[i] for i in skipped], [values[i] for i in skipped]
            rest = self._apply_projections(projections[1:], documents, values, rest_errors)
            errors |= {skipped[index]: error for index, error in rest_errors.items()}
            for column, rest_column in zip(columns, rest, strict=True):
                for index, value in zip(skipped, rest_column, strict=True):
                    column[index] = value
        return columns

    def _convert_to_json(self, values: Column) -> Column | None:
        """Return each value as JSON or None, or only None if no value can be converted."""
        if self.value_format == "json":
            # Among plain records, a framed one is skipped by the projections.
            is_first_framed = bool(values) and is_framed(values[0] or b"")
            return [x and strip_frame(x) for x in values] if is_first_framed else values
        frames = [x and x[:FRAME_HEADER_BYTES] for x in values]
        transcoders = {x: self._get_transcoder(x) for x in dict.fromkeys(frames)}
        if not any(transcoders.values()):
            return None
        if len(transcoders) == 1 and (transcode := transcoders[frames[0]]):
            return transcode(values)
        documents: list[bytes | None] = [None] * len(values)
        for frame, transcode in transcoders.items():
            if transcode:
                indices = [index for index, x in enumerate(frames) if x == frame]
                results = transcode([values[index] for index in indices])
                for index, document in zip(indices, results, strict=True):
                    documents[index] = document
        return documents

    def _get_transcoder(self, frame: bytes | None) -> Transcode | None:
        if frame is None or not is_framed(frame):
            return None
        if frame not in self._transcoders:
            # The full parser reports an unusable schema.
            with suppress(BadRecord):
                reader = self._get_reader(get_schema_id(frame), self.value_format, "value")
                self._transcoders[frame] = reader.create_transcoder(self._paths)
        return self._transcoders.get(frame)

    def _parse_keys(self, record_keys: list[bytes | None], errors: ErrorsByIndex) -> Column:
        """Decode each distinct key once. An empty key gives None."""
        distinct, key_format = list(dict.fromkeys(filter(None, record_keys))), self._key_format
        failures: ErrorsByIndex = {}
        if decode := _SCALAR_KEY_DECODERS.get(key_format):
            parsed, prefix = convert_rows(decode, failures, distinct), ""
        else:
            parsed = self._parse(distinct, str(key_format), "key", failures)
            prefix = f"cannot read the key as {key_format} (--key-format): "
        if errors_by_key := {distinct[index]: error for index, error in failures.items()}:
            for index, key in enumerate(record_keys):
                if key and (error := errors_by_key.get(key)):
                    errors.setdefault(index, BadRecord(error.reason, prefix + error.detail))
        parsed_by_key: dict[bytes | None, Any] = dict(zip(distinct, parsed, strict=True))
        return list(map(parsed_by_key.get, record_keys))

    def _parse(
        self, values: Column, data_format: str, part: str, errors: ErrorsByIndex
    ) -> list[Any]:
        if data_format not in REGISTRY_FORMATS:
            return convert_rows(_parse_json, errors, values)
        readers: dict[bytes, Callable[[bytes], Any]] = {}

        def deserialize(data: bytes | None) -> Any:
            if data is None:
                raise BadRecord("tombstone", "the record has no value")
            if (read := readers.get(frame := data[:FRAME_HEADER_BYTES])) is None:
                _require_frame(data, part)
                reader = self._get_reader(get_schema_id(data), data_format, part)
                read = readers[frame] = reader.read
            try:
                return read(_get_payload(data))
            # The libraries raise many types for corrupt bytes.
            except Exception as error:
                schema = f"{data_format} schema {get_schema_id(data)}"
                detail = f"the {part} does not match {schema}: {error!r:.200}"
                raise BadRecord("malformed", detail) from None

        return convert_rows(deserialize, errors, values)

    def _read_header(
        self, headers: list[Headers | None], name: str, errors: ErrorsByIndex
    ) -> Column:
        """Return each record's last header called `name`."""
        if self._is_http:
            name = _normalize_http_name(name)
            headers = [[(_normalize_http_name(k), v) for k, v in x or ()] for x in headers]
        values = [dict(pairs).get(name) if pairs else None for pairs in headers]
        with suppress(TypeError, UnicodeDecodeError):
            return list(map(bytes.decode, values))  # type: ignore[arg-type]
        return convert_rows(partial(_decode_header, name), errors, values)


_SCALAR_KEY_DECODERS: dict[str | None, Callable[[bytes], Any]] = {
    None: keys.decode_undeclared_key,
    "string": keys.decode_string_key,
    "integer": keys.decode_integer_key,
}


def _parse_json(data: bytes | None) -> Any:
    """JSON needs no schema to be read, so any frame is only removed."""
    return parse_json(ANY_DECODER, data and strip_frame(data))


def _require_frame(data: bytes, part: str) -> None:
    if not is_framed(data):
        is_json = data.lstrip()[:1] in (b"{", b'"')
        hint = f"; it seems to be JSON: set --{part}-format json" if is_json else ""
        raise BadRecord("malformed", f"the {part} is not in Confluent's framing{hint}")


def _resolve_column(documents: Column, path: Path) -> Column:
    for index, name in enumerate(path):
        try:
            documents = list(map(dict.get, documents, repeat(name)))
        except TypeError:
            return list(map(resolve_path, documents, repeat(path[index:])))
    return documents


def _unwrap(parsed_keys: Column) -> Column:
    """Remove Kafka Connect's envelope, and the record around a primary key of one column."""
    if dict not in map(type, parsed_keys):
        return parsed_keys
    payloads = (key["payload"] if is_connect_envelope(key) else key for key in parsed_keys)
    return [next(iter(x.values())) if type(x) is dict and len(x) == 1 else x for x in payloads]


def _normalize_http_name(name: str) -> str:
    """CloudEvents calls a header `ce_id` on Kafka and `ce-id` in HTTP."""
    return name.lower().replace("_", "-")


def _decode_header(name: str, value: bytes | None) -> str | None:
    try:
        return None if value is None else value.decode()
    except UnicodeDecodeError:
        raise BadRecord("malformed", f"header {name!r} is not UTF-8") from None
