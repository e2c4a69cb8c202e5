"""A stored static table, in chunks that each fit in a record."""

from hashlib import sha256
from typing import Annotated

from msgspec import Meta, Struct, field

from stream_alp.limits import MAX_RECORD_BYTES, MAX_TABLE_BYTES

# Base64 adds a third.
CHUNK_BYTES = MAX_RECORD_BYTES // 2
MAX_CHUNK_COUNT = MAX_TABLE_BYTES // CHUNK_BYTES


class TableChunk(Struct, frozen=True, gc=False):
    """Chunk `index`, from 0, of the `count` that make up the table with the hash `pin`."""

    pin: str = field(name="pin")
    index: int = field(name="index")
    count: Annotated[int, Meta(gt=0, le=MAX_CHUNK_COUNT)] = field(name="count")
    data: Annotated[bytes, Meta(max_length=CHUNK_BYTES)] = field(name="data")


def compute_pin(table: bytes) -> str:
    """Return the content hash of a stored table."""
    return f"sha256:{sha256(table).hexdigest()}"


def split_table(table: bytes) -> list[TableChunk]:
    """Return the chunks of a stored table, in order."""
    pin, starts = compute_pin(table), range(0, len(table), CHUNK_BYTES)
    return [
        TableChunk(pin, index, len(starts), table[start : start + CHUNK_BYTES])
        for index, start in enumerate(starts)
    ]
