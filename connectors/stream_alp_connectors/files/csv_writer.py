"""CSV output with spreadsheet formulas escaped."""

import csv
import re
from codecs import StreamWriter
from collections.abc import Iterable, Sequence
from typing import TextIO

import msgspec

from stream_alp_connectors.files.mapping.number_parsing import parse_number_candidates

# A spreadsheet evaluates a cell that starts with one of these or with its full-width form.
_FORMULA_START = re.compile(r"'*+([\t\r]|\s*+[-=+@\uff1d\uff0b\uff0d\uff20])")
_JSON_TYPES = bool, dict, list, tuple, msgspec.Raw


def write_csv(
    stream: TextIO | StreamWriter, header: Sequence[str], rows: Iterable[Sequence[object]]
) -> None:
    """Write to a `stream` opened with `newline=""`. Objects and lists are written as JSON.

    All text is quoted, so that no other delimiter can split off a cell that starts a formula.
    """
    writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(map(_format_cell, header))
    writer.writerows(map(_format_cell, row) for row in rows)


def unescape_cell(cell: object) -> object:
    """Remove the apostrophe that `write_csv` added."""
    is_escaped = isinstance(cell, str) and cell.startswith("'") and _needs_escape(cell[1:])
    return str(cell)[1:] if is_escaped else cell


def _format_cell(value: object) -> object:
    if isinstance(value, str):
        text = value
    elif isinstance(value, _JSON_TYPES):
        text = msgspec.json.encode(value).decode()
    elif isinstance(value, (int, float)):
        return value
    else:
        text = "" if value is None else str(value)
    return f"'{text}" if _needs_escape(text) else text


def _needs_escape(text: str) -> bool:
    return _FORMULA_START.match(text) is not None and not parse_number_candidates(text)
