"""Reads CSV and TSV with Python's csv module."""

import csv
import io
import logging
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice, takewhile
from operator import itemgetter
from typing import Any

from stream_alp.errors import BadRecord
from stream_alp.limits import MAX_RECORD_BYTES
from stream_alp_connectors.files.chunks import Table
from stream_alp_connectors.files.errors import TOO_LARGE, InvalidRow, has_undecoded_bytes
from stream_alp_connectors.files.mapping.row_converter import EventChunks, RowConverter
from stream_alp_connectors.files.readers import csv_header
from stream_alp_connectors.files.readers.csv_quoting import MergeDetector

log = logging.getLogger(__name__)

_DELIMITERS = ",\t;|"


def read_csv(blocks: Iterator[bytes], converter: RowConverter) -> EventChunks:
    """Read UTF-8 `blocks` of whole lines. The header must be in the first block."""
    converter.columns.reject_unsupported("CSV", "encoding", "multiline")
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))
    texts = map(_decode_block, blocks)
    lines = _split_lines(next(texts))
    parser = _CsvParser(lines, converter)
    converter.assume_point = parser.header.delimiter != ";"
    tables = parser.read_tables(chain(["".join(lines[parser.header.line_count :])], texts))
    return converter.convert_tables(parser.header.names, tables)


def _decode_block(block: bytes) -> str:
    # Each of several concatenated files may start with a byte-order mark.
    text = block.decode(errors="surrogateescape").removeprefix("\ufeff")
    return unicodedata.normalize("NFC", text.replace("\n\ufeff", "\n"))


def _split_lines(text: str) -> list[str]:
    """Unlike `str.splitlines`, this splits only at CR and LF."""
    return io.StringIO(text, newline="").readlines()


def _create_reader(lines: Iterable[str], delimiter: str, strict: bool = True) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _read_head(lines: list[str], delimiter: str) -> csv_header.Head:
    reader, head = _create_reader(lines, delimiter, strict=False), {}
    with suppress(csv.Error):
        for row in islice(reader, csv_header.HEAD_ROW_COUNT):
            if any(values := list(map(str.strip, row))):
                head[reader.line_num] = values
    return head


class _CsvParser:
    """Parses the rows below the header. After a stray quote it resumes at the next line."""

    def __init__(self, lines: list[str], converter: RowConverter) -> None:
        columns, self._is_live = converter.columns, converter.is_live
        heads = {delimiter: _read_head(lines, delimiter) for delimiter in _DELIMITERS}
        self.header = header = csv_header.find_header(heads, columns)
        self._indices = {name: index for index, name in enumerate(header.names)}
        self._next_line = header.line_count + 1
        header_line = lines[max(header.line_count - 1, 0)]
        self._detector = None if columns.multiline else MergeDetector(header, header_line)

    def read_tables(self, texts: Iterator[str]) -> Iterator[Table]:
        remainder = ""
        for text in chain(filter(None, texts), [""]):
            table = Table(self._read_column)
            remainder = self._parse_block(table, remainder + text, is_final=not text)
            yield table

    def _read_column(self, rows: list[list[str]], name: str) -> list[Any]:
        if (index := self._indices.get(name)) is None:
            return [None] * len(rows)
        try:
            return list(map(str.strip, map(itemgetter(index), rows)))
        except IndexError:
            return [row[index].strip() if index < len(row) else None for row in rows]

    def _parse_block(self, table: Table, text: str, is_final: bool) -> str:
        """Add the rows in `text` to `table`, and return the start of a row that is incomplete."""
        header, detector, lines = self.header, self._detector, _split_lines(text)
        width, is_padded = header.width, header.width < len(header.names)
        # A row of this length needs no validation, unless its first cell is one of `markers`.
        is_suspect = len(text) >= MAX_RECORD_BYTES or has_undecoded_bytes(text)
        size = -1 if is_suspect else len(header.names)
        markers = {*csv_header.BLANK_CELLS, *csv_header.TOTAL_CELLS, *map(str.lower, header.names)}
        blank_lines = takewhile(lambda x: not x.strip(_DELIMITERS + " \r\n"), reversed(lines))
        last_end, first_line, start = len(lines) - len(list(blank_lines)), self._next_line, 0
        while start < len(lines):
            offset, reader = start, _create_reader(lines[start:], header.delimiter)
            try:
                for values in reader:
                    end = offset + reader.line_num
                    if end - start > 1 and detector:
                        detector.validate_row(values, first_line + start, first_line + end - 1)
                    if (
                        len(values) == size
                        and values[0].strip().lower() not in markers
                        and not (is_padded and any(values[width:]))
                    ):
                        table.lines.append(first_line + start)
                        table.rows.append(values)
                    else:
                        is_last = end >= last_end
                        self._add_row(table, first_line + start, lines[start:end], values, is_last)
                    start = end
            except (csv.Error, BadRecord) as error:
                if "end of data" in str(error) and not is_final and self._may_wait(lines[start:]):
                    break
                self._add_row(table, first_line + start, [lines[start]], [], False, error)
                start += 1
        self._next_line += start
        return "".join(lines[start:])

    def _may_wait(self, lines: list[str]) -> bool:
        """Return whether to wait for a closing quote. A stray quote must not block a pipe."""
        if sum(map(len, lines)) > MAX_RECORD_BYTES:
            return False
        values = next(_create_reader(lines, self.header.delimiter, strict=False))
        return not (self._is_live and self._detector and self._detector.merges_rows(values))

    def _add_row(
        self,
        table: Table,
        line: int,
        lines: list[str],
        values: list[str],
        is_last: bool,
        error: Exception | None = None,
    ) -> None:
        header = self.header
        # Many programs write TSV with no quoting, so a quote that does not parse is text.
        if header.delimiter == "\t" and len(lines) == 1 and len(values) < header.width:
            unquoted = [re.sub(r'^\s*"([^"]*)"\s*$', r"\1", x) for x in lines[0].split("\t")]
            if len(unquoted) >= header.width:
                if isinstance(error, BadRecord):
                    log.warning("Line %d is read as one row: %s.", line, error)
                values, error = unquoted, None
        try:
            if len(lines[0]) > MAX_RECORD_BYTES:
                raise BadRecord(*TOO_LARGE)
            if isinstance(error, csv.Error):
                detail = f"a quote is not closed, or not doubled inside a cell ({error})"
                raise BadRecord("bad_csv", detail)
            if error:
                raise error
            if header.validate_row(line, list(map(str.strip, values)), is_last):
                table.lines.append(line)
                table.rows.append(values)
                table.is_ragged |= len(values) < header.width
        except BadRecord as cause:
            end = f" (the row ends on line {line + len(lines) - 1})" if lines[1:] else ""
            data = "".join(lines).encode(errors="surrogateescape")
            row = InvalidRow(line, BadRecord(cause.reason, f"{cause}{end}"), data)
            table.invalid_rows.append((len(table.rows), row))
