"""Reads a file in which only some rows may have a usable label."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

from stream_alp.messages.records import DatasetRow, Label
from stream_alp_connectors.cli.terminal import format_values
from stream_alp_connectors.files import Columns, InvalidFileError, InvalidRow, read_events
from stream_alp_connectors.files.mapping.column_mapping import ColumnMapping

log = logging.getLogger(__name__)


class LabeledInput:
    """Skips and logs the rows whose BadRecord has one of `skipped_reasons`."""

    def __init__(self, file: str, columns: Columns, *skipped_reasons: str) -> None:
        self._file, self._columns, self._skipped_reasons = file, columns, skipped_reasons
        self.has_ids = self.is_export = False
        self.skipped_lines: list[int] = []

    def read_rows(
        self, classes: Sequence[Label] | None, **options: Any
    ) -> Iterator[list[DatasetRow]]:
        """Yield chunks of labeled rows. `options` are passed to `read_events`."""
        yield from read_events(
            self._file,
            self._columns,
            labelled=True,
            classes=classes,
            on_mapping=self._record_mapping,
            on_bad_row=self._skip_row,
            **options,
        )
        if self.skipped_lines:
            lines = format_values(self.skipped_lines)
            among = f" among {list(classes)}" if classes else ""
            log.warning("Rows with no label%s are skipped: line %s.", among, lines)

    def _record_mapping(self, mapping: ColumnMapping) -> None:
        self.has_ids, self.is_export = "id" in mapping.roles, mapping.is_export

    def _skip_row(self, row: InvalidRow) -> None:
        if row.error.reason not in self._skipped_reasons:
            raise InvalidFileError(str(row))
        self.skipped_lines.append(row.line)
