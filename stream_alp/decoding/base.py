"""The input of the event decoders, and conversion of whole columns."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from stream_alp.errors import BadRecord

Headers = Sequence[tuple[str, bytes | None]]
Column = Sequence[Any]
"""One value for each record of a batch."""

Transcode = Callable[[Sequence[bytes]], list[bytes | None]]
"""Converts framed records of one schema to JSON, or to None for each that it declines."""


class SchemaReader(NamedTuple):
    """Reads the records of one schema."""

    # Converts a payload without its frame to dicts, lists and scalars. It raises any exception for
    # a corrupt one.
    read: Callable[[bytes], Any]
    # Takes the paths that the JSON must have, and returns None if there is no faster way to them.
    create_transcoder: Callable[[Sequence[tuple[str, ...]]], Transcode | None] = lambda _: None


GetReader = Callable[[int, str, str], SchemaReader]
"""Takes a schema id, the expected format, and `key` or `value` for messages.

Raises BadRecord for an unusable schema, and TransientError while the schema is unavailable.
"""


class Records(NamedTuple):
    """Encoded events from any transport. Each function takes an index of `values`."""

    values: Sequence[bytes | None]
    # Returns the partition and the offset.
    get_origin: Callable[[int], tuple[int, int]]
    get_key: Callable[[int], bytes | None] = lambda _: None
    get_headers: Callable[[int], Headers | None] = lambda _: None

    def select_range(self, start: int, stop: int) -> "Records":
        return Records(
            self.values[start:stop],
            lambda index: self.get_origin(start + index),
            lambda index: self.get_key(start + index),
            lambda index: self.get_headers(start + index),
        )


def convert_rows(
    convert: Callable[..., Any], errors: dict[int, BadRecord], *columns: Column
) -> list[Any]:
    """Map `convert` over `columns`. A BadRecord gives None, and is the row's error if its first."""
    results: list[Any] = []
    remaining = map(convert, *columns)
    while True:
        try:
            # `extend` keeps the items from before an exception, and `map` resumes after it.
            results.extend(remaining)
            return results
        except BadRecord as error:
            errors.setdefault(len(results), error.with_traceback(None))
            results.append(None)
