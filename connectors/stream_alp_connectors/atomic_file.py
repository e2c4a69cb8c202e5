"""Replaces a file atomically, so that a failed or killed writer leaves the previous content."""

import errno
import glob
import os
import secrets
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

_TOKEN_BYTES = 8
# Keeps the prefix and the token within the usual limit of 255 bytes for a file name.
_MAX_PREFIX_CHARACTERS = 50


@contextmanager
def write_atomically(path: str | os.PathLike[str], *, private: bool = True) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` when the block exits without an exception.

    A `private` file has mode 0600; any other keeps its mode. A symbolic link's target is replaced.
    `-`, /dev/stdout, pipes and devices cannot be replaced, and are written directly.
    """
    path = Path(path)
    if str(path) == "-":
        yield sys.stdout.buffer
        return
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        mode = None
    descriptor = _find_descriptor(path)
    if descriptor is not None or (mode is not None and not stat.S_ISREG(mode)):
        sys.stdout.flush()
        with open(path if descriptor is None else os.dup(descriptor), "wb") as stream:
            yield stream
        return
    if mode is not None and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    target = path.resolve()
    partial = target.with_name(f"{_get_prefix(target)}{secrets.token_hex(_TOKEN_BYTES)}.partial")
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
    try:
        descriptor = os.open(partial, flags, 0o600 if private else 0o666)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        with open(descriptor, "wb") as file:
            if mode is not None and not private:
                partial.chmod(stat.S_IMODE(mode))
            yield file
            file.flush()
            os.fsync(descriptor)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_files(path: str | os.PathLike[str]) -> None:
    """Delete the temporary files that killed writers of `path` left in its directory."""
    target = Path(path).resolve()
    pattern = f"{glob.escape(_get_prefix(target))}{'[0-9a-f]' * 2 * _TOKEN_BYTES}.partial"
    for partial in target.parent.glob(pattern):
        partial.unlink(missing_ok=True)


def _get_prefix(target: Path) -> str:
    return f".{target.name[:_MAX_PREFIX_CHARACTERS]}."


def _find_descriptor(path: Path) -> int | None:
    """Return the open descriptor that `path` names. Reopening it would truncate `>> file`."""
    while not (path.name.isdigit() and path.parent.resolve() == Path("/dev/fd").resolve()):
        if not path.is_symlink():
            return None
        path = path.parent / path.readlink()
    return int(path.name)
