"""Byte sources: a path or standard input, decompressed and split at line ends."""

import codecs
import gzip
import os
import stat
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import IO, Any, NamedTuple

from stream_alp.limits import MAX_JSON_ROW_BYTES

# Receives the amount read so far, and the total if it is known.
ProgressCallback = Callable[[int, int | None], None]


class Source(NamedTuple):
    """Decompressed input. `blocks` starts at offset 0, and `head` is a prefix of it."""

    head: bytes
    blocks: Iterator[bytes]
    # The underlying file, if it is seekable and not compressed.
    file: IO[bytes] | None
    # Whether a read can block indefinitely.
    is_pipe: bool

    @contextmanager
    def open_seekable(self) -> Iterator[IO[bytes]]:
        """Yield the file or a temporary copy. Parquet and .xlsx store their index at the end."""
        if self.file:
            yield self.file
            return
        with tempfile.TemporaryFile() as copy:
            copy.writelines(self.blocks)
            yield copy


@contextmanager
def open_source(path: str, block_bytes: int, on_progress: ProgressCallback) -> Iterator[Source]:
    """Open `path`, or standard input for "-". `on_progress` receives byte counts."""
    file: Any
    is_stdin = path == "-"
    with open(
        sys.stdin.fileno() if is_stdin else path, "rb", block_bytes, closefd=not is_stdin
    ) as file:
        status = os.fstat(file.fileno())
        size = status.st_size if stat.S_ISREG(status.st_mode) else None
        stream = file
        if file.peek().startswith(b"\x1f\x8b"):
            # Unlike `read`, `read1` does not wait for a pipe to fill the buffer.
            stream = gzip.GzipFile(fileobj=SimpleNamespace(read=file.read1), mode="rb")

        def read_blocks() -> Iterator[bytes]:
            byte_count = 0
            while block := stream.read1(block_bytes):
                byte_count += len(block)
                yield block
                on_progress(file.tell() if size else byte_count, size)

        seekable_file = file if size and stream is file else None
        yield Source(stream.peek(1), read_blocks(), seekable_file, is_pipe=size is None)


def align_to_lines(blocks: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    """Yield UTF-8 blocks of whole lines. An oversized line is truncated, but stays oversized."""
    if codecs.lookup(encoding).name != "utf-8":
        blocks = (text.encode() for text in codecs.iterdecode(blocks, encoding))
    remainder, bom = b"", codecs.BOM_UTF8
    for block in blocks:
        # A final CR may be the first half of a CRLF.
        end = block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1
        if end:
            yield (remainder + memoryview(block)[:end]).removeprefix(bom)
            remainder, bom = block[end:], b""
        elif len(remainder) <= MAX_JSON_ROW_BYTES:
            remainder += block
    if remainder:
        yield remainder.removeprefix(bom)
