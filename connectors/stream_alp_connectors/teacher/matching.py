"""Matches events to the rows of a file.

Ids are not enough, because files that number their rows share them. Exact content is too strict,
because a spreadsheet changes spaces, line ends, apostrophes and number formats.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from hashlib import blake2b
from typing import Any

import msgspec

from stream_alp.messages.records import DatasetRow, Event, Request

_ROW_NUMBER = re.compile(r"(row-)?[0-9]{1,7}")


def compute_content_key(event: Event | Request) -> bytes:
    """Return a hash of the normalized task, text and features."""
    content = _normalize_text(event.task), _normalize_text(event.text), _decode_features(event)
    return blake2b(msgspec.json.encode(content, order="sorted"), digest_size=12).digest()


class RowIndex:
    """A labeled file's rows, by content and by id."""

    def __init__(self, rows: Iterable[DatasetRow], has_ids: bool) -> None:
        self._by_content: dict[bytes, dict[str, DatasetRow]] = defaultdict(dict)
        self._by_id: dict[tuple[str, str], DatasetRow] = {}
        for row in rows:
            self._by_content[compute_content_key(row)][str(row.id)] = row
            if has_ids:
                self._by_id[row.task, str(row.id)] = row

    def find_row(self, request: Request) -> DatasetRow | None:
        """Match by content and id, else by id unless it is a row number, else by content."""
        duplicates = self._by_content.get(compute_content_key(request), {})
        if row := duplicates.get(str(request.id)):
            return row
        row = self._by_id.get((request.task, str(request.id)))
        if row and not (
            _ROW_NUMBER.fullmatch(str(row.id)) and _has_conflicting_content(row, request)
        ):
            return row
        return next(iter(duplicates.values()), None)


def _has_conflicting_content(row: Event, request: Request) -> bool:
    """A file may omit some of an event's content, but not contradict it."""
    row_values, request_values = (
        {(name,): value for name, value in _decode_features(event).items()}
        | ({(): _normalize_text(event.text)} if event.text else {})
        for event in (row, request)
    )
    shared = row_values.keys() & request_values.keys()
    return bool(row_values) and (
        not shared or any(row_values[key] != request_values[key] for key in shared)
    )


def _normalize_text(text: str | None) -> str:
    return " ".join(unicodedata.normalize("NFC", text or "").lstrip("' ").split())


def _decode_features(event: Event | Request) -> dict[str, Any]:
    features = event.features if isinstance(event, Request) else msgspec.json.decode(event.features)
    return {
        name: int(value) if isinstance(value, float) and value.is_integer() else value
        for name, value in (features or {}).items()
        if value is not None
    }
