"""The container of snapshots and exported models: a zip of plain arrays and one JSON manifest.

Zip checksums every member, and nothing in it is ever unpickled.
"""

import io
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO, TypeVar

import msgspec
import numpy as np

from stream_alp.errors import ArchiveError, StreamAlpError
from stream_alp.learners.base import Arrays
from stream_alp.limits import MAX_TABLE_BYTES
from stream_alp.messages.table_chunks import compute_pin

T = TypeVar("T")

_TABLE_MEMBER = "static_table.bin"
_BLOB_MEMBER = "blobs.bin"


class _Header(msgspec.Struct):
    format: str
    version: int
    # The array names of each learner; None for one that has no state to store.
    learners: dict[str, list[str] | None]


def write_archive(
    file: BinaryIO,
    kind: str,
    version: int,
    manifest: Iterable[bytes],
    learners: dict[str, Arrays | None],
    compress: bool,
    table: bytes | None = None,
    blobs: Iterable[bytes] = (),
) -> None:
    """Write an archive of `kind`. `manifest` is JSON in chunks, and `learners` is by group."""
    names = {group: None if arrays is None else list(arrays) for group, arrays in learners.items()}
    method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    with zipfile.ZipFile(file, "w", method, compresslevel=1) as archive:
        # Unlike `writestr`, this stores no clock time, so equal contents give equal bytes.
        open_member = partial(archive.open, mode="w", force_zip64=True)
        with open_member("header.json") as member:
            member.write(msgspec.json.encode(_Header(kind, version, names)))
        with open_member("manifest.json") as member:
            member.writelines(manifest)
        for index, arrays in enumerate(learners.values()):
            for name, array in (arrays or {}).items():
                with open_member(f"{index}/{name}.npy") as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)
        if table is not None:
            with open_member(_TABLE_MEMBER) as member:
                member.write(table)
        if blobs:
            with open_member(_BLOB_MEMBER) as member:
                member.writelines(blobs)


def read_archive(
    data: bytes | BinaryIO, kind: str, versions: range, manifest_type: type[T]
) -> tuple[int, T, dict[str, Arrays | None]]:
    """Return the version, which must be among `versions`, the manifest and the learners' arrays.

    Raises ArchiveError if `data` is damaged, or has another `kind` or version.
    """
    with translate_errors(kind), _open_zip(data) as archive:
        header = msgspec.json.decode(archive.read("header.json"), type=_Header)
        if header.format != kind:
            raise ArchiveError(f"this is a {header.format}, not a {kind}")
        if header.version not in versions:
            version = versions[-1]
            remedy = "upgrade" if header.version > version else "make it again from the journal"
            raise ArchiveError(
                f"this {kind} has format {header.version} and this release reads {version}; "
                f"{remedy}"
            )
        manifest = msgspec.json.decode(archive.read("manifest.json"), type=manifest_type)
        learners = {
            group: None if names is None else {n: _read_array(archive, index, n) for n in names}
            for index, (group, names) in enumerate(header.learners.items())
        }
        return header.version, manifest, learners


def read_table(data: bytes, kind: str, pin: str | None) -> bytes:
    """Return the archive's static table. Raises ArchiveError unless it has the hash `pin`."""
    with (
        translate_errors(kind),
        _open_zip(data) as archive,
        archive.open(_TABLE_MEMBER) as member,
    ):
        table = member.read(MAX_TABLE_BYTES)
        if compute_pin(table) != pin:
            raise ValueError("its static table is not the one that it pins")
        return table


def read_blobs(data: bytes | BinaryIO, kind: str, sizes: Iterable[int]) -> list[bytes]:
    """Return the archive's blobs, which have `sizes`. Raises ArchiveError."""
    with translate_errors(kind), _open_zip(data) as archive, archive.open(_BLOB_MEMBER) as member:
        blobs = list(map(member.read, sizes))
        # Zip verifies the checksum at the member's end.
        if member.read(1):
            raise ValueError("its blobs are longer than it states")
        return blobs


def _open_zip(data: bytes | BinaryIO) -> zipfile.ZipFile:
    return zipfile.ZipFile(io.BytesIO(data) if isinstance(data, bytes) else data)


@contextmanager
def translate_errors(kind: str) -> Iterator[None]:
    """Convert the errors from parsing a stored `kind` to ArchiveError."""
    try:
        yield
    except StreamAlpError:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        KeyError,
        NotImplementedError,
        OverflowError,
        RuntimeError,
        ValueError,
    ) as error:
        raise ArchiveError(f"the {kind} is damaged: {error}") from None


def _read_array(archive: zipfile.ZipFile, index: int, name: str) -> Any:
    # Zip verifies the checksum only when the whole member is read.
    data = io.BytesIO(archive.read(f"{index}/{name}.npy"))
    return np.lib.format.read_array(data, allow_pickle=False)
