"""Finds the header of a CSV file or a worksheet, and validates the rows below it."""

import logging
import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from stream_alp.errors import BadRecord
from stream_alp.features.free_text import is_free_text
from stream_alp.limits import MAX_RECORD_BYTES
from stream_alp_connectors.files import errors
from stream_alp_connectors.files.errors import InvalidFileError, has_undecoded_bytes
from stream_alp_connectors.files.mapping.names import normalize_name
from stream_alp_connectors.files.mapping.number_parsing import parse_number_candidates
from stream_alp_connectors.files.mapping.options import Columns
from stream_alp_connectors.files.mapping.roles import suggest_options

log = logging.getLogger(__name__)

HEAD_ROW_COUNT = 500
BLANK_CELLS = frozenset({"", "-"})
TOTAL_CELLS = frozenset({"total", "totals", "total:", "grand total", "sum"})
_MAX_HEADER_ROW = 50
_UNNAMED = re.compile(r"(Unnamed: \d+)?")

# The first non-blank rows, by the number of their last line.
Head = Mapping[int, list[str]]


class Header(NamedTuple):
    """The delimiter and column names of a CSV file, and the lines that they take."""

    delimiter: str
    names: list[str]
    # The count of lines before the data.
    line_count: int
    head: Head
    # The count of columns up to the last named one.
    width: int

    def validate_row(self, line: int, values: list[str], is_last: bool) -> bool:
        """Return whether the row holds data. Raise BadRecord if it is invalid."""
        is_filler = BLANK_CELLS.issuperset(values) or self._is_repeated_header(line, values)
        if is_filler or (is_last and self._is_total(values)):
            if any(values):
                log.warning("Line %d is skipped as a header, a divider or a row of totals.", line)
            return False
        if has_undecoded_bytes(text := "".join(values)):
            raise BadRecord(*errors.NOT_UTF8)
        if len(text) >= MAX_RECORD_BYTES:
            raise BadRecord(*errors.TOO_LARGE)
        if any(values[self.width :]):
            detail = f"this row has {len(values)} cells and the header names {self.width}"
            detail += f": put quotes around a cell that holds {self.delimiter!r}"
            if extra := ",".join(map(str, range(self.width + 1, len(self.names) + 1))):
                last = self.names[self.width - 1]
                detail += f", or give --text {f'{last},{extra}'!r} or --ignore {extra}"
            raise BadRecord("bad_csv", detail)
        return True

    def _is_repeated_header(self, line: int, values: list[str]) -> bool:
        """Concatenated files repeat their header, which must not reorder the columns."""
        if not self.line_count or values[0].lower() not in map(str.lower, self.names):
            return False
        keys, names = (list(map(str.lower, row[: self.width])) for row in (values, self.names))
        if keys != names and sorted(keys) == sorted(names):
            raise InvalidFileError(f"line {line} repeats the header in another order: split there")
        return keys == names

    def _is_total(self, values: list[str]) -> bool:
        """A task may be called "Total", but then it starts other rows too."""
        if values[0].lower() not in TOTAL_CELLS:
            return False
        cells = [cell for cell in values[1:] if cell]
        is_unique = sum(row[0] == values[0] for row in self.head.values()) <= 1
        if len(cells) == 1:
            # The text "total" may have a numeric label, but then other rows have that label too.
            index = values.index(cells[0], 1)
            others = (row for row in self.head.values() if row[0] != values[0])
            is_unique &= all(row[index : index + 1] != cells for row in others)
        return is_unique and bool(cells) and all(map(parse_number_candidates, cells))


def find_header(heads: Mapping[str, Head], columns: Columns) -> Header:
    """Return the first row with the most expected names, or else the first full-width row.

    `heads` has the first rows under each candidate delimiter. Raises InvalidFileError.
    """
    expected, explicit = columns.get_expected_names(), set(columns.list_names())
    candidates = []
    for delimiter, head in heads.items():
        widths = Counter(map(len, head.values()))
        width = max(widths, key=widths.__getitem__, default=0)
        for line, names in list(head.items())[:_MAX_HEADER_ROW]:
            # A class may be called "review" or "comment".
            matches = {
                name
                for index, name in enumerate(map(normalize_name, names))
                if name in expected and not name.isdigit()
                if name in explicit or not _recurs_in_column(names, index, head)
            }
            is_full = len(names) == width and 2 * sum(map(bool, names)) > width
            rank = (len(matches), is_full, widths[width] * (width > 1), width, -line)
            candidates.append((rank, Header(delimiter, names, line, head, len(names))))
    if not candidates:
        raise InvalidFileError("no header was found")
    (match_count, *_), header = max(candidates, key=lambda candidate: candidate[0])
    names, head = header.names, header.head
    if has_undecoded_bytes("".join(names)) or "\0" in "".join(names):
        raise InvalidFileError(f"line {header.line_count}: {BadRecord(*errors.NOT_UTF8)}")
    positions = [str(position) for position in range(len(names) + 1)]
    if not match_count and names != positions[:-1]:
        if explicit and explicit <= set(positions[1:]):
            return header._replace(names=positions[1:], line_count=0)
        is_recurring = any(_recurs_in_column(names, index, head) for index in range(len(names)))
        if is_recurring or any(parse_number_candidates(x) or is_free_text(x) for x in names):
            rows = [row for row in head.values() if len(row) == len(names)]
            sample = dict(zip(positions[1:], zip(*rows, strict=True), strict=True))
            raise InvalidFileError(
                f"line {header.line_count} looks like data, not a header: add one,"
                f" or give columns by position, as in {suggest_options(sample)}"
            )
    if title_lines := [line for line in head if line < header.line_count]:
        log.warning("The title above the header is skipped, up to line %d.", title_lines[-1])
    named_positions = [i for i, name in enumerate(names, 1) if not _UNNAMED.fullmatch(name)]
    width = max(named_positions, default=len(names))
    if not explicit.isdisjoint(map(normalize_name, names[width:])):
        return header
    if explicit.isdisjoint(positions[width + 1 :]):
        return header._replace(width=width)
    return header._replace(names=[*names[:width], *positions[width + 1 :]])


def _recurs_in_column(names: list[str], index: int, head: Head) -> bool:
    """Return whether `names[index]` occurs in its column in at least two other rows."""
    cell = names[index : index + 1]
    repeat_count = sum(row[index : index + 1] == cell and row != names for row in head.values())
    return any(cell) and repeat_count > 1
