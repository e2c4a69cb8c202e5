"""A replica at one journal position, as a file."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import BinaryIO, NamedTuple, Self

from msgspec import Struct
from msgspec.structs import asdict

from stream_alp.formats import archive
from stream_alp.learners.base import Arrays
from stream_alp.messages.records import encode
from stream_alp.state import JournalState
from stream_alp.state.base import Part, list_blob_tables

# Increment this when a field of the state or any learner's arithmetic changes. A snapshot of
# another version is ignored, and the replica is rebuilt from the journal.
SNAPSHOT_VERSION = 7


class _Manifest(Struct):
    resume_offset: str
    state: JournalState
    # For each of `list_blob_tables`, the size of each blob.
    blob_sizes: list[dict[int, int]]


class Snapshot(NamedTuple):
    """Shares nothing mutable with its replica, so another thread can write it."""

    state: JournalState
    learners: dict[str, Arrays | None]
    # Where the journal continues in the connector's storage, in the connector's own format.
    resume_offset: str

    def write(
        self, file: BinaryIO, on_chunk: Callable[[], None] = lambda: None, chunk_size: int = 2_000
    ) -> None:
        """Calls `on_chunk` after each `chunk_size` rows, so that it can yield to other threads."""
        tables = list_blob_tables(self.state)
        sizes = [{key: len(blob) for key, blob in table.items()} for table in tables]
        manifest = _encode_chunks(
            _Manifest(self.resume_offset, self.state, sizes), on_chunk, chunk_size
        )
        blobs = (blob for table in tables for blob in table.values())
        archive.write_archive(
            file, "snapshot", SNAPSHOT_VERSION, manifest, self.learners, False, blobs=blobs
        )

    @classmethod
    def decode(cls, data: bytes | BinaryIO) -> Self:
        """Raises ArchiveError if `data` is damaged or has another version."""
        versions = range(SNAPSHOT_VERSION, SNAPSHOT_VERSION + 1)
        _, manifest, learners = archive.read_archive(data, "snapshot", versions, _Manifest)
        sizes = (size for table in manifest.blob_sizes for size in table.values())
        blobs = iter(archive.read_blobs(data, "snapshot", sizes))
        for table, keys in zip(list_blob_tables(manifest.state), manifest.blob_sizes, strict=True):
            table.update(zip(keys, blobs, strict=False))
        return cls(manifest.state, learners, manifest.resume_offset)


def _encode_chunks(value: object, on_chunk: Callable[[], None], chunk_size: int) -> Iterator[bytes]:
    """Yield `value` as JSON. Encoding a whole state in one call would hold the GIL for too long."""
    if isinstance(value, _Manifest | Part):
        for index, (name, field) in enumerate(asdict(value).items()):
            yield b'%c"%b":' % (b"," if index else b"{", name.encode())
            yield from _encode_chunks({} if name == "_blobs" else field, on_chunk, chunk_size)
        yield b"}"
    elif isinstance(value, dict | list) and len(value) > chunk_size:
        rows = iter(value.items() if isinstance(value, dict) else value)
        for offset in range(0, len(value), chunk_size):
            chunk = encode(type(value)(islice(rows, chunk_size)))
            yield (b"," if offset else chunk[:1]) + chunk[1:-1]
            on_chunk()
        yield chunk[-1:]
    else:
        yield encode(value)
