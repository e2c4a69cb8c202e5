"""Format detection, and `read_events`."""

import os
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from stream_alp.messages.class_index import LabelValidator
from stream_alp.messages.records import Label
from stream_alp_connectors.files.chunks import LineParser
from stream_alp_connectors.files.errors import InvalidFileError, InvalidRow
from stream_alp_connectors.files.mapping.column_mapping import ColumnMapping
from stream_alp_connectors.files.mapping.names import NameVariantDetector, normalize_name
from stream_alp_connectors.files.mapping.options import Columns, ReadLimits
from stream_alp_connectors.files.mapping.paths import find_path, read_settings
from stream_alp_connectors.files.mapping.row_converter import EventChunks, RowConverter, Validator
from stream_alp_connectors.files.readers import csv_reader, json_lines, parquet, workbook
from stream_alp_connectors.files.sources import ProgressCallback, align_to_lines, open_source

_UNSUPPORTED_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an .xls or encrypted workbook: save it as .xlsx with no password",
    b"BZh": "compressed with bzip2: pipe it in through bzcat",
    b"\xfd7zX": "compressed with xz: pipe it in through xzcat",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard: pipe it in through zstdcat",
}
_JSON_SUFFIX = re.compile(r"\.(jsonl?|ndjson)(\.gz)?$", re.IGNORECASE)
_CSV_SUFFIX = re.compile(r"\.[ct]sv(\.gz)?$", re.IGNORECASE)
_JSON_START = re.compile(rb'\A\s*[{\[]|^\{"', re.MULTILINE)
_ARRAY_START = re.compile(r"\ufeff?\s*\[\s*([{\]]|\Z)")
_FASTTEXT_LABEL = re.compile(r"(?<![^\s\ufeff])__label__([^\s,]+)(?:\s*,)?")


def read_events(
    source: str,
    columns: Columns = Columns(),  # noqa: B008 - It is frozen.
    *,
    labelled: bool,
    classes: Sequence[Label] | None = None,
    validate: Validator = lambda events: None,
    on_mapping: Callable[[ColumnMapping], None] = lambda mapping: None,
    on_progress: ProgressCallback = lambda completed, total: None,
    on_bad_row: Callable[[InvalidRow], None] | None = None,
    limits: ReadLimits = ReadLimits(),  # noqa: B008
) -> EventChunks:
    """Yield non-empty chunks of events from the path `source`, or from standard input for "-".

    If `labelled`, each row needs teachers' answers or a label, which must be in `classes` if given.
    `validate` rejects a chunk by raising BadRecord. An invalid row is passed to `on_bad_row`.
    Raises InvalidFileError for an unreadable file, or for an invalid row without `on_bad_row`.
    """
    labels = LabelValidator(classes) if labelled else None
    converter = RowConverter(columns, limits, labels, validate, on_mapping, on_progress, on_bad_row)
    task_variants = NameVariantDetector("tasks")
    try:
        for events in filter(None, _read_path(source, converter)):
            task_variants.observe({event.task for event in events})
            yield events
        return
    except InvalidFileError as error:
        detail = str(error)
    except (zlib.error, EOFError) as error:
        detail = f"the compressed data is corrupt or truncated ({error})"
    except UnicodeError:
        detail = f"this is not {columns.encoding} text; give --encoding"
    except OSError as error:
        detail = error.strerror or str(error)
    raise InvalidFileError(f"{'standard input' if source == '-' else source}: {detail}")


def _read_path(path: str, converter: RowConverter) -> EventChunks:
    columns = converter.columns
    if os.path.isdir(path):
        yield from parquet.read_parquet(parquet.list_parts(Path(path)), converter)
        return
    with open_source(path, converter.limits.block_bytes, converter.on_progress) as source:
        for signature, description in _UNSUPPORTED_FORMATS.items():
            if source.head.startswith(signature):
                raise InvalidFileError(f"this is {description}")
        if source.head.startswith(b"PAR1"):
            with source.open_seekable() as file:
                yield from parquet.read_parquet({file: {}}, converter)
        elif source.head.startswith(b"PK\x03\x04"):
            with source.open_seekable() as file:
                yield from workbook.read_workbook(file, converter)
        elif _ARRAY_START.match(source.head.decode(columns.encoding, "ignore")):
            yield from json_lines.read_json_array(source.blocks, converter)
        else:
            converter.is_live = source.is_pipe and converter.label_validator is None
            yield from _read_lines(path, align_to_lines(source.blocks, columns.encoding), converter)


def _read_lines(path: str, blocks: Iterator[bytes], converter: RowConverter) -> EventChunks:
    columns, head = converter.columns, b""
    for block in blocks:
        head += block
        # A pipe may deliver a table's title before its header.
        if head.strip() and (converter.is_live or len(head) > 16_384 or _JSON_START.match(head)):
            break
    if not head.strip():
        return iter(())
    blocks = chain([head], blocks)
    first_line = head.lstrip().splitlines()[0].decode(errors="replace")
    has_csv_suffix = _CSV_SUFFIX.search(path)
    is_explicit_csv = has_csv_suffix and columns.list_names()
    if _FASTTEXT_LABEL.search(first_line) and not (is_explicit_csv or _JSON_START.match(head)):
        columns.reject_unsupported("fastText", "encoding")
        tables = map(LineParser(_parse_fasttext_line).parse_block, blocks)
        return converter.convert_tables(["label", "text"], tables)
    names = [name.strip() for name in re.split(r'[,;|\t"]', normalize_name(first_line))]
    is_header = len(names) > 2 or not columns.get_expected_names().isdisjoint(names)
    if converter.is_live and not (is_header or _JSON_START.search(head)):
        stored = read_settings(columns, names)
        is_header = stored is not None and any(find_path(x, names) for x in stored.list_sources())
    # A live JSON stream may begin with a malformed line.
    is_json = _JSON_START.search(head) or (converter.is_live and not is_header)
    if not has_csv_suffix and (is_json or _JSON_SUFFIX.search(path)):
        return json_lines.read_json_lines(blocks, converter)
    return csv_reader.read_csv(blocks, converter)


def _parse_fasttext_line(line: bytes) -> dict[str, object]:
    parts = _FASTTEXT_LABEL.split(line.decode().removeprefix("\ufeff"))
    return {"label": parts[1::2], "text": "".join(parts[::2]).strip()}
