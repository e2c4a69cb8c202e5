"""A portable interprocess lock that is released when its holder exits."""

import sqlite3
from pathlib import Path

from stream_alp_connectors.embedded.permissions import make_private


class FileLock:
    """An exclusive transaction on an empty database. It is not reentrant."""

    def __init__(self, path: Path, timeout_seconds: float) -> None:
        make_private(path, create=True)
        self._db = sqlite3.connect(
            path, timeout=timeout_seconds, isolation_level=None, check_same_thread=False
        )

    def acquire(self) -> bool:
        """Return whether the lock was acquired within the timeout."""
        try:
            self._db.execute("PRAGMA journal_mode = MEMORY")
            self._db.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            return False
        return True

    def release(self) -> None:
        self._db.rollback()

    def close(self) -> None:
        self._db.close()
