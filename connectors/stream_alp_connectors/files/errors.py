"""File and row errors."""

from typing import NamedTuple

from stream_alp.errors import BadRecord, StreamAlpError
from stream_alp.limits import MAX_RECORD_BYTES

# Each is the reason and the detail of a BadRecord.
TOO_LARGE = "too_large", f"a row may have {MAX_RECORD_BYTES:,} bytes at most"
NOT_UTF8 = "bad_encoding", "this is not UTF-8; give --encoding (Excel writes cp1252 or utf-16)"


class InvalidFileError(StreamAlpError):
    """A file is unreadable or ambiguous."""


class InvalidRow(NamedTuple):
    """A rejected row. `line` counts from 1; in a format without lines it is the row number."""

    line: int
    error: BadRecord
    data: bytes

    def __str__(self) -> str:
        return f"line {self.line}: {self.error}"


def has_undecoded_bytes(text: str) -> bool:
    """Return whether `text` has surrogates, such as those of the `surrogateescape` handler."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return True
    return False
