"""Format-independent containers for parsed rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from stream_alp.errors import BadRecord
from stream_alp.limits import MAX_RECORD_BYTES
from stream_alp_connectors.files.errors import NOT_UTF8, TOO_LARGE, InvalidRow

CHUNK_ROW_COUNT = 2048

# The line number, the cells by column name, and the raw bytes if the format keeps them.
Row = tuple[int, dict[str, Any], bytes]


@dataclass
class Table:
    """A chunk of rows in the reader's own representation, accessed by column for speed."""

    # Maps `rows` and a column name to the cells, with None for a row that lacks the column.
    read_column: Callable[[Any, Any], Sequence[Any]]
    rows: Any = field(default_factory=list)
    lines: Any = field(default_factory=list)
    data: list[bytes] = field(default_factory=list)
    # Whether a None cell means that its row ends before that column.
    is_ragged: bool = False
    # The rows that did not parse, each with its insertion index in `rows`.
    invalid_rows: list[tuple[int, InvalidRow]] = field(default_factory=list)

    def get_column(self, name: str | None) -> Sequence[Any]:
        return self.read_column(self.rows, name)

    def __getitem__(self, part: slice) -> "Table":
        rows, lines, data = self.rows[part], self.lines[part], self.data[part]
        return Table(self.read_column, rows, lines, data, self.is_ragged)


def build_tables(rows: Iterator[Row | InvalidRow]) -> Iterator[Table]:
    """Group `rows` into tables of at most `CHUNK_ROW_COUNT` rows."""
    return map(_build_table, iter(lambda: list(islice(rows, CHUNK_ROW_COUNT)), []))


def _build_table(rows: Iterable[Row | InvalidRow]) -> Table:
    table = Table(lambda objects, name: [cells.get(name) for cells in objects])
    for row in rows:
        if isinstance(row, InvalidRow):
            table.invalid_rows.append((len(table.rows), row))
        else:
            table.lines.append(row[0])
            table.rows.append(row[1])
            table.data.append(row[2])
    return table


@dataclass
class LineParser:
    """Builds tables for a format with one row per line. `parse_line` may raise BadRecord."""

    parse_line: Callable[[bytes], dict[str, Any]]
    max_line_bytes: int = MAX_RECORD_BYTES
    line_count: int = 0

    def parse_block(self, block: bytes) -> Table:
        return _build_table(self._parse_lines(block.splitlines()))

    def _parse_lines(self, lines: list[bytes]) -> Iterator[Row | InvalidRow]:
        for data in lines:
            self.line_count += 1
            try:
                if len(data) > self.max_line_bytes:
                    raise BadRecord(*TOO_LARGE)
                if data.strip():
                    yield self.line_count, self.parse_line(data), data
            except (BadRecord, UnicodeDecodeError) as error:
                cause = error if isinstance(error, BadRecord) else BadRecord(*NOT_UTF8)
                yield InvalidRow(self.line_count, cause, data)
