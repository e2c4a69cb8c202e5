"""The dead-letter file of a state directory. Hold the store's write lock to change it."""

import logging
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from stream_alp.messages.commands import EraseEvents
from stream_alp.messages.records import Answer, DeadLetter, encode
from stream_alp_connectors.atomic_file import remove_partial_files, write_atomically
from stream_alp_connectors.embedded.permissions import make_private

log = logging.getLogger(__name__)

FILE_NAME = "dead.jsonl"
_LINE_START = b'{"reason":'
_REDACTED = {"detail": "removed by an erasure that may have covered it", "prefix": ""}

Record = dict[str, Any]


class DeadLetterFile:
    """`dead.jsonl`: one dead letter per line, with the time at which it was written."""

    def __init__(self, state_directory: Path) -> None:
        self._path = state_directory / FILE_NAME
        make_private(self._path)

    def append(self, dead_letters: Sequence[DeadLetter], now: float) -> None:
        if dead_letters:
            make_private(self._path, create=True)
            with self._path.open("ab") as file:
                records = (msgspec.to_builtins(item) | {"time": now} for item in dead_letters)
                file.write(b"".join(encode(record) + b"\n" for record in records))
            reasons = ", ".join(sorted({item.reason for item in dead_letters}))
            log.warning("wrote %d dead letters (%s) to %s", len(dead_letters), reasons, self._path)

    def erase(self, erasure: EraseEvents) -> None:
        """Delete the dead letters that match `erasure`, and redact those that might match."""

        def erase_record(record: Record) -> Record | None:
            prefix = record.get("prefix", "")
            tasks, ids = _find_values("task", prefix), _find_values("id", prefix)
            if _is_answer(prefix) or not any(
                erasure.matches(task, event_id, record.get("time"))
                for task in tasks or [None]
                for event_id in ids or [None]
            ):
                return record
            is_certain = (tasks or erasure.task is None) and (ids or erasure.ids is None)
            return None if is_certain else record | _REDACTED

        self._rewrite(erase_record)

    def delete_before(self, cutoff: float) -> None:
        """Delete those older than `cutoff`, and those of release 0.1.0, which have no time."""
        self._rewrite(lambda record: record if record.get("time", 0) >= cutoff else None)

    def _rewrite(self, transform: Callable[[Record], Record | None]) -> None:
        remove_partial_files(self._path)
        if not self._path.is_file():
            return
        with self._path.open("rb") as lines:
            if all(_transform_line(line, transform) is line for line in lines):
                return
        with write_atomically(self._path) as output, self._path.open("rb") as lines:
            output.writelines(_transform_line(line, transform) for line in lines)


def _transform_line(line: bytes, transform: Callable[[Record], Record | None]) -> bytes:
    if not line.startswith(_LINE_START):
        return line
    try:
        record = msgspec.json.decode(line)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return b""  # A crash truncated it.
    result = transform(record)
    if result is None:
        return b""
    return line if result == record else encode(result) + b"\n"


def _find_values(key: str, prefix: str) -> list[str | None]:
    """Return the values of `key` in JSON that may be malformed or truncated."""
    values: list[str | None] = []
    for text in re.findall(rf'"{key}"\s*:\s*("(?:[^"\\]|\\.)+"|-?\d+(?=\s*[,}}]))', prefix):
        with suppress(msgspec.DecodeError):
            value = str(msgspec.json.decode(text))
            values += {value, value.strip()}
    return values


def _is_answer(prefix: str) -> bool:
    """An answer holds no event content, and nor does feedback with only a reference."""
    try:
        keys = msgspec.json.decode(prefix, type=dict[str, msgspec.Raw]).keys()
    except (msgspec.DecodeError, RecursionError):
        return False
    names = {"request", "event_ref"}
    return not names.isdisjoint(keys) and keys <= names.union(Answer.__struct_encode_fields__)
