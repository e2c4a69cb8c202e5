"""Reads JSON Lines and JSON arrays. Lines that are already events are decoded by the block."""

import json
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, count
from typing import Annotated, Any

import msgspec
import numpy as np

from stream_alp.decoding.field_mapping import DEFAULT_TASK
from stream_alp.errors import BadRecord
from stream_alp.limits import MAX_JSON_ROW_BYTES, MAX_RECORD_BYTES
from stream_alp.messages.field_paths import split_path
from stream_alp.messages.records import NO_FEATURES, DatasetRow
from stream_alp_connectors.files.chunks import LineParser, Row, Table, build_tables
from stream_alp_connectors.files.errors import TOO_LARGE, InvalidFileError, InvalidRow
from stream_alp_connectors.files.mapping.column_mapping import ColumnMapping
from stream_alp_connectors.files.mapping.names import normalize_name
from stream_alp_connectors.files.mapping.options import Columns
from stream_alp_connectors.files.mapping.paths import find_path
from stream_alp_connectors.files.mapping.roles import HEADING_NAMES
from stream_alp_connectors.files.mapping.row_converter import EventChunks, RowConverter

_ITEM_SEPARATOR = re.compile(r"[\s,]*")
_LIST_VALUE = re.compile(rb'"\s*:\s*\[')
_NonEmpty = Annotated[str, msgspec.Meta(min_length=1)]


class _StrictEvent(DatasetRow, omit_defaults=True, gc=False):
    id: int | _NonEmpty | None = None  # type: ignore[assignment]
    label: bool | int | _NonEmpty | None = None


_decode_events = msgspec.json.Decoder(_StrictEvent).decode_lines
_decode = msgspec.json.Decoder().decode


def read_json_lines(blocks: Iterator[bytes], converter: RowConverter) -> EventChunks:
    """Read UTF-8 `blocks` of whole lines, with one object on each line."""
    keys = _KeyNormalizer(converter.columns)
    parser = LineParser(lambda line: keys.normalize_object(_parse_line(line)), MAX_JSON_ROW_BYTES)
    mapping, tables = _sample_tables(map(parser.parse_block, blocks), converter)
    yield from map(partial(converter.convert_table, mapping), tables)
    for block in blocks:
        is_identity = mapping.is_identity and not keys.has_renamed
        if is_identity and (events := _decode_block(block, mapping, converter)):
            # Ten times as fast as `bytes.count`.
            parser.line_count += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
            converter.row_count += len(events)
            yield events
        else:
            yield converter.convert_table(mapping, parser.parse_block(block))


def read_json_array(blocks: Iterator[bytes], converter: RowConverter) -> EventChunks:
    """Read one array of objects. Raise InvalidFileError beyond `limits.max_array_bytes`."""
    data, max_bytes = bytearray(), converter.limits.max_array_bytes
    for block in blocks:
        data += block
        if len(data) > max_bytes:
            raise InvalidFileError(f"a JSON array may have {max_bytes:,} bytes: use jq -c '.[]'")
    text = data.decode(converter.columns.encoding).rstrip()
    tables = build_tables(_parse_array(text, _KeyNormalizer(converter.columns)))
    mapping, sampled = _sample_tables(tables, converter)
    return map(partial(converter.convert_table, mapping), chain(sampled, tables))


def _sample_tables(
    tables: Iterator[Table], converter: RowConverter
) -> tuple[ColumnMapping, list[Table]]:
    """Create the mapping from the keys in the first table that has an object."""
    converter.columns.reject_unsupported("JSON", "encoding")
    for table in tables:
        if table.rows:
            # The first rows of a live stream may lack some fields.
            header = list(dict.fromkeys(chain(*table.rows)))
            for name in converter.columns.list_given_names() if converter.is_live else ():
                if not find_path(name, header):
                    first, *rest = split_path(name)
                    header.append(first if rest else normalize_name(name))
            mapping = ColumnMapping(header, converter.columns, is_json=True)
            return mapping, converter.sample_tables(mapping, chain([table], tables))
        for _, row in table.invalid_rows:
            converter.reject_row(row)
    return ColumnMapping([], Columns(), is_json=True), []


def _decode_block(block: bytes, mapping: ColumnMapping, converter: RowConverter) -> list[Any]:
    """Return the events of `block`, or an empty list if any of its rows needs conversion."""
    if len(block) > MAX_RECORD_BYTES:
        return []
    has_ids, features = "id" in mapping.roles, []
    try:
        events: list[Any] = _decode_events(block)
        for event in events:
            if event.features is not NO_FEATURES:
                features.append(event.features)
            elif event.text is None:
                return []
            if (event.id is None) is has_ids:
                return []
            if not event.task:
                event.task = DEFAULT_TASK
        if _may_have_list(joined := b"".join(features)) or _may_have_label_key(joined):
            return []
        if not has_ids:
            for row_number, event in enumerate(events, converter.row_count + 1):
                event.id = row_number
        # The decoder ignores other keys, so check the last line for those of a concatenated file.
        last_line = block[block.rfind(b"\n", 0, block.rfind(b"}")) + 1 :]
        mapping.warn_about_new_keys([_decode(last_line)])
        converter.validate_events(events)
    except (ValueError, RecursionError):
        return []
    return events


def _may_have_list(features: bytes) -> bool:
    return b"[" in features and bool(_LIST_VALUE.search(features))


def _may_have_label_key(features: bytes) -> bool:
    """Search undecoded JSON for "label" in any case, or for escapes that could spell it."""
    has_escaped_letter = b"\\" in features and (b"\\u004" in features or b"\\u006" in features)
    # Setting bit 5 converts ASCII letters to lower case, five times as fast as `bytes.lower`.
    return has_escaped_letter or b'"label"' in (np.frombuffer(features, np.uint8) | 32).tobytes()


class _KeyNormalizer:
    """Converts the keys that have a role to lower case."""

    def __init__(self, columns: Columns) -> None:
        self._expected = columns.get_expected_names().union(HEADING_NAMES)
        self.has_renamed = False

    def normalize_object(self, cells: object) -> dict[str, Any]:
        if not isinstance(cells, dict):
            raise BadRecord("bad_json", "each row must be a JSON object")
        for key in cells.keys() - self._expected:
            if (name := normalize_name(key)) in self._expected and name not in cells:
                cells[name] = cells.pop(key)
                self.has_renamed = True
        return cells


def _parse_array(text: str, keys: _KeyNormalizer) -> Iterator[Row | InvalidRow]:
    """Yield the items. If the array is on one line, the item number replaces the line number."""
    decode, start, end = json.JSONDecoder().raw_decode, 0, text.index("[") + 1
    line, has_lines = 1, "\n" in text
    for item_number in count(1):
        previous, start = start, _ITEM_SEPARATOR.match(text, end).end()  # type: ignore[union-attr]
        if start == len(text) - 1 and text.endswith("]"):
            return
        line = line + text.count("\n", previous, start) if has_lines else item_number
        try:
            item, end = decode(text, start)
            if end - start > MAX_JSON_ROW_BYTES:
                raise BadRecord(*TOO_LARGE)
            data = text[start:end].encode() if end - start > MAX_RECORD_BYTES else b""
            yield line, keys.normalize_object(item), data
        except BadRecord as error:
            yield InvalidRow(line, error, text[start:end].encode())
        except (ValueError, RecursionError) as error:
            detail = f"item {item_number} of the array is not valid JSON ({error})"
            raise InvalidFileError(detail) from None


def _parse_line(line: bytes) -> object:
    try:
        return _decode(line)
    except (ValueError, RecursionError):
        text = line.decode("utf-8-sig")
    # The standard library's parser accepts the NaN that its encoder writes.
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        cause = str(error).replace("line 1 ", "").partition(" (char")[0]
        raise BadRecord("bad_json", f"each line must be a whole JSON object ({cause})") from None
