"""Keeps the files of a state directory private to their owner."""

import stat
from contextlib import suppress
from pathlib import Path


def make_private(path: Path, *, create: bool = False) -> None:
    """Give mode 0600 to a new or world-readable file. One shared with only a group stays so."""
    if create:
        # Closing any descriptor of an existing database would drop this process's locks on it.
        with suppress(FileExistsError):
            path.touch(0o600, exist_ok=False)
    with suppress(OSError):
        if path.stat().st_mode & stat.S_IRWXO:
            path.chmod(0o600)
