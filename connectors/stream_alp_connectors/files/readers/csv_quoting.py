"""Detects a quoted cell that is actually several rows between two stray quotes."""

import logging
import re
from functools import partial
from itertools import chain, pairwise

from stream_alp.errors import BadRecord
from stream_alp_connectors.files.readers.csv_header import Header

log = logging.getLogger(__name__)

_get_shape = partial(re.compile(r"\d+").sub, "0")
_MIN_INNER_LINES = 8
_MAX_WARNING_COUNT = 10


class MergeDetector:
    """Such a cell is valid CSV, but its lines start and end with the other columns' values."""

    def __init__(self, header: Header, first_line: str) -> None:
        self._line_end = "\r" if first_line.endswith("\r") else "\n"
        self._delimiter, self._width = header.delimiter, len(header.names)
        # In free text a space follows a comma; between cells, only if it does in the header.
        self._is_spaced = f"{header.delimiter} " in first_line
        pattern = re.escape(header.delimiter) + ("" if self._is_spaced else "(?! )")
        self._boundary = re.compile(pattern if self._width > 1 else "")
        rows = [row for line, row in header.head.items() if line > header.line_count]
        # With one column, the only evidence is that no other cell has several lines.
        self._multiline_count = sum(self._line_end in row[0] for row in rows)
        self._shapes = {(i, _get_shape(x)) for row in rows for i, x in enumerate(row) if x}
        self._warning_quota = _MAX_WARNING_COUNT if self._width == 1 else 0

    def validate_row(self, values: list[str], first_line: int, last_line: int) -> None:
        """Raise BadRecord if a multiline row merges rows. With one column, warn that it may."""
        if self.merges_rows(values):
            detail = f"a quote on this line is closed only on line {last_line}, across what look"
            detail += " like rows; if they are one cell, give --multiline"
            raise BadRecord("bad_csv", detail)
        if self._warning_quota:
            self._warning_quota -= 1
            advice = "Remove the quotes if they are stray, or else give --multiline."
            log.warning("Lines %d to %d are read as one cell. %s", first_line, last_line, advice)

    def merges_rows(self, values: list[str]) -> bool:
        for cell in values:
            # A cheap filter that excludes most free text.
            if self._line_end in cell and self._boundary.search(cell):
                return any(self._contains_rows(values, index) for index in range(len(values)))
        return False

    def _contains_rows(self, values: list[str], index: int) -> bool:
        cell, end = values[index], self._line_end
        # Other cells would precede the closing quote, or in column 0 follow the opening one.
        line = cell[cell.rfind(end, 0, -1) + 1 :] if index else cell[: cell.find(end) + 1]
        if end not in cell or not self._boundary.search(line):
            return False
        rows = [x.split(self._delimiter) for x in re.split("[\r\n]+", cell.rstrip("\r\n"))]
        break_count, tail_count = len(rows) - 1, max(self._width - index - 1, 0)
        if 2 * len(self._boundary.findall(cell)) < break_count * (self._width - 1):
            return False
        if break_count > _MIN_INNER_LINES and all(map(self._is_complete, rows[1:-1])):
            return self._width > 1 or self._multiline_count <= 1
        own_shapes = set(enumerate(map(_get_shape, values)))
        match_count = 0
        for before, after in pairwise(rows):
            if len(before) > tail_count and len(after) > index:
                tail = enumerate(before[len(before) - tail_count :], index + 1)
                cells = chain(enumerate(after[:index]), tail)
                shapes = {(i, _get_shape(x.strip())) for i, x in cells if x}
                matches = shapes & self._shapes | shapes & own_shapes
                match_count += 2 * len(matches) >= max(len(shapes), 1)
        return 2 * match_count > break_count

    def _is_complete(self, row: list[str]) -> bool:
        is_text = not self._is_spaced and any(cell.startswith(" ") for cell in row)
        return len(row) == self._width and any(row[1:] or row) and not is_text
