"""Reads one worksheet of an .xlsx workbook with openpyxl."""

import logging
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice, pairwise
from typing import IO, Any
from unicodedata import normalize

from stream_alp.errors import BadRecord
from stream_alp_connectors.files.chunks import Row, build_tables
from stream_alp_connectors.files.errors import InvalidFileError, InvalidRow
from stream_alp_connectors.files.mapping.names import find_column, format_names, normalize_name
from stream_alp_connectors.files.mapping.options import Columns
from stream_alp_connectors.files.mapping.row_converter import EventChunks, RowConverter
from stream_alp_connectors.files.readers.csv_header import HEAD_ROW_COUNT, Header, find_header

log = logging.getLogger(__name__)

_Rows = Iterator[tuple[int, list[Any]]]


def read_workbook(file: IO[bytes], converter: RowConverter) -> EventChunks:
    """Read one sheet of the .xlsx `file`. Raise `InvalidFileError` if it is invalid or too big."""
    import openpyxl

    converter.columns.reject_unsupported("a workbook", "sheet")
    max_bytes = converter.limits.max_workbook_bytes
    with _translate_errors():
        archive = zipfile.ZipFile(file)
        if sum(part.file_size for part in archive.infolist()) > max_bytes:
            raise InvalidFileError(f"a workbook may unpack to {max_bytes:,} bytes: save it as CSV")
        # pandas writes any text that starts with "=" as a formula, whose saved value is 0 or empty.
        has_values = b'fullCalcOnLoad="1"' not in archive.read("xl/workbook.xml")
        warnings.filterwarnings("ignore", module="openpyxl")
        workbook = openpyxl.load_workbook(file, True, data_only=has_values, keep_links=False)
    sheet = _select_sheet(workbook.worksheets, converter.columns)
    log.info("Sheet: %r.", sheet.title)
    rows = _read_rows(sheet)
    first_rows = list(islice(rows, HEAD_ROW_COUNT))
    width = max((len(row) for _, row in first_rows), default=0)
    head = {line: list(map(str, _resize_row(row, width))) for line, row in first_rows}
    header = find_header({",": head}, converter.columns)
    tables = build_tables(_validate_rows(header, chain(first_rows, rows), has_values))
    return converter.convert_tables(header.names, tables)


def _select_sheet(worksheets: list[Any], columns: Columns) -> Any:
    sheets = {sheet.title: sheet for sheet in worksheets}
    if name := columns.sheet:
        if title := find_column(name, sheets):
            return sheets[title]
        raise InvalidFileError(f"no sheet is called {name!r}; there are {format_names([*sheets])}")
    expected = columns.get_expected_names()
    titles = [x.title for x in worksheets if x.sheet_state == "visible" and any(_read_rows(x))]
    if len(titles) > 1:
        # A sheet of notes has none of the expected column names.
        titles = [x for x in titles if expected & _read_names(sheets[x])] or titles
    if len(titles) > 1:
        raise InvalidFileError(f"name the sheet with --sheet, one of {format_names(titles)}")
    if not titles:
        raise InvalidFileError("no visible sheet has rows")
    return sheets[titles[0]]


def _read_names(sheet: Any) -> set[str]:
    rows = islice(_read_rows(sheet), HEAD_ROW_COUNT)
    return {normalize_name(str(cell)) for _, row in rows for cell in row}


def _read_rows(sheet: Any) -> _Rows:
    """Yield the non-blank rows. Floats are kept, because the text "1.234" is ambiguous."""
    from openpyxl.utils.escape import unescape

    # Some programs write wrong dimensions, which would truncate the sheet.
    sheet.reset_dimensions()
    with _translate_errors():
        for line, row in enumerate(sheet.values, 1):
            values = [
                x if type(x) is float else normalize("NFC", unescape(str(x))).strip()
                for x in ("" if cell is None else cell for cell in row)
            ]
            while values and values[-1] == "":
                values.pop()
            if values:
                yield line, values


def _validate_rows(header: Header, rows: _Rows, has_values: bool) -> Iterator[Row | InvalidRow]:
    for (line, values), (_, next_values) in pairwise(chain(rows, [(0, [])])):
        # Cells beyond an empty column are notes beside the table.
        has_overflow = len(values) > header.width and values[header.width] != ""
        cells = values if has_overflow else _resize_row(values, header.width)
        texts = list(map(str, cells))
        if not has_values and any(text.startswith("=") for text in texts):
            has_values = True  # Warn only once.
            log.warning("Formulas have no saved values, and are read as text: line %d on.", line)
        try:
            if line > header.line_count and header.validate_row(line, texts, not next_values):
                yield line, dict(zip(header.names, cells, strict=False)), b""
        except BadRecord as error:
            yield InvalidRow(line, error, ",".join(texts).encode())


def _resize_row(values: list[Any], width: int) -> list[Any]:
    return (values + [""] * width)[:width]


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except InvalidFileError:
        raise
    except Exception as error:  # openpyxl has no base class for a damaged file.
        raise InvalidFileError(f"this is not a readable .xlsx workbook ({error})") from None
