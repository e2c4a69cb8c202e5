"""Converts the rows of any format to events, and isolates the invalid ones."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, count
from typing import Any

import msgspec

from stream_alp.errors import BadRecord
from stream_alp.limits import MAX_RECORD_BYTES
from stream_alp.messages.class_index import LabelValidator, normalize_label
from stream_alp.messages.records import DatasetRow, encode
from stream_alp_connectors.files.chunks import Table
from stream_alp_connectors.files.errors import TOO_LARGE, InvalidFileError, InvalidRow
from stream_alp_connectors.files.mapping.column_mapping import ColumnMapping
from stream_alp_connectors.files.mapping.options import Columns, ReadLimits
from stream_alp_connectors.files.sources import ProgressCallback

_SAMPLE_ROW_COUNT = 1000
# Bounds the search for a second label in a file that is sorted by label.
_MAX_LOOKAHEAD_CELLS = 1_000_000
_SPLIT_FACTOR = 16

EventChunks = Iterator[list[DatasetRow]]
Validator = Callable[[list[DatasetRow]], None]


@dataclass
class RowConverter:
    """The arguments of one `read_events` call, and its state."""

    columns: Columns
    limits: ReadLimits
    # None if labels are not required.
    label_validator: LabelValidator | None
    validate: Validator
    on_mapping: Callable[[ColumnMapping], None]
    on_progress: ProgressCallback
    on_bad_row: Callable[[InvalidRow], None] | None
    # Whether rows must be yielded as they arrive, without waiting for a full sample.
    is_live: bool = False
    # Whether the format has types, so that a string is never a number.
    is_typed: bool = False
    # Whether 1.234 has a decimal point if no other number determines the decimal mark.
    assume_point: bool = True
    row_count: int = 0

    def convert_tables(self, header: list[str], tables: Iterator[Table]) -> EventChunks:
        mapping = ColumnMapping(header, self.columns, is_json=False, is_typed=self.is_typed)
        for table in chain(self.sample_tables(mapping, tables), tables):
            yield self.convert_table(mapping, table)

    def sample_tables(self, mapping: ColumnMapping, tables: Iterator[Table]) -> list[Table]:
        """Complete `mapping` from the first rows, and return the tables that this consumed."""
        label = mapping.roles.get("label") if mapping.needs_sample else None
        sample: dict[str, list[Any]] = {name: [] for name in mapping.header}
        counters: dict[str, Iterator[int]] = defaultdict(count)
        consumed, row_count = [], 0
        lookahead_rows = _MAX_LOOKAHEAD_CELLS // max(len(sample), 1) + 1
        # A pipe with labels carries a file, so it can wait for the leakage checks.
        min_row_count = 1 if self.is_live and not label else _SAMPLE_ROW_COUNT
        for table in tables:
            consumed.append(table)
            indices = list(range(min(len(table.lines), lookahead_rows)))
            lookahead_rows -= len(indices)
            if label:
                # No label may fill more than half of the sample.
                ranks = [
                    next(counters[normalize_label(x)]) for x in mapping.read_column(table, label)
                ]
                indices = [i for i in indices if ranks[i] < _SAMPLE_ROW_COUNT // 2]
            if indices := indices[: _SAMPLE_ROW_COUNT - row_count]:
                row_count, head = row_count + len(indices), table[: indices[-1] + 1]
                for name, cells in sample.items():
                    cells += map(mapping.read_column(head, name).__getitem__, indices)
            if row_count >= min_row_count or not lookahead_rows:
                break
        if row_count:
            if not self.is_live:
                mapping.validate_paths(sample)
            mapping.infer_schema(sample, bool(self.label_validator), self.assume_point)
        self.on_mapping(mapping)
        return consumed

    def validate_events(self, events: list[DatasetRow]) -> None:
        """Raise BadRecord if any of `events`, or its label, is invalid."""
        self.validate(events)
        if self.label_validator:
            labels = {event.label for event in events}
            if None in labels and all(x.teachers for x in events if x.label is None):
                labels.remove(None)
            self.label_validator.validate(labels)

    def convert_table(self, mapping: ColumnMapping, table: Table) -> list[DatasetRow]:
        """Return the events of the valid rows, and reject the other rows in file order."""
        events, start = [], 0
        for end, row in table.invalid_rows:
            events += self._convert_rows(mapping, table[start:end])
            self.reject_row(row)
            start = end
        return events + self._convert_rows(mapping, table[start:] if start else table)

    def reject_row(self, row: InvalidRow) -> None:
        self.row_count += 1
        if self.on_bad_row is None:
            raise InvalidFileError(str(row))
        self.on_bad_row(row)

    def _convert_rows(self, mapping: ColumnMapping, table: Table) -> list[DatasetRow]:
        """Convert `table`, splitting it recursively to isolate each invalid row."""
        first, size = self.row_count + 1, len(table.lines)
        try:
            events = mapping.build_events(table, range(first, first + size)) if size else []
            if max(map(len, table.data), default=0) > MAX_RECORD_BYTES:
                _validate_sizes(events)
            self.validate_events(events)
        except BadRecord as error:
            if size == 1:
                cells = {name: table.get_column(name)[0] for name in mapping.header}
                data = b"".join(table.data) or msgspec.json.encode(cells, enc_hook=str)
                self.reject_row(InvalidRow(table.lines[0], error, data))
                return []
            step = -(-size // _SPLIT_FACTOR)
            parts = (table[start : start + step] for start in range(0, size, step))
            return [event for part in parts for event in self._convert_rows(mapping, part)]
        self.row_count += size
        return events


def _validate_sizes(events: list[DatasetRow]) -> None:
    """A JSON row may exceed the limit of a record only by fields that are not read."""
    if max(map(len, map(encode, events))) > MAX_RECORD_BYTES:
        raise BadRecord(*TOO_LARGE)
