"""The SQLite file of a state directory: the journal, the event queue and the retained events."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from stream_alp.errors import JournalError, StreamAlpError
from stream_alp.journal import JournalEntry, encode_entry
from stream_alp.messages.commands import EraseEvents
from stream_alp.messages.records import Event, encode
from stream_alp_connectors.embedded import retained_events
from stream_alp_connectors.embedded.lock import FileLock
from stream_alp_connectors.embedded.permissions import make_private

FILE_NAME = "journal.sqlite"
VERSION = 1
LOCK_TIMEOUT_SECONDS = 120


class Store:
    """One connection. Methods that write need a transaction. Errors are StreamAlpError."""

    def __init__(self, state_directory: Path, *, create: bool = False) -> None:
        self._path = state_directory / FILE_NAME
        self._write_lock: FileLock | None = None
        self._worker_lock: FileLock | None = None
        self._is_migrated = False
        if not create and not self._path.is_file():
            raise StreamAlpError(
                f"{state_directory} holds no service; create one with "
                f"`stream-alp init --state {state_directory}`"
            )
        # SQLite gives new side files the mode of the database.
        make_private(self._path, create=create)
        for suffix in ("-wal", "-shm"):
            make_private(state_directory / f"{FILE_NAME}{suffix}")
        with self._translate_errors():
            self._db = sqlite3.connect(
                self._path,
                timeout=LOCK_TIMEOUT_SECONDS,
                isolation_level=None,
                check_same_thread=False,
            )
            [version] = self._db.execute("PRAGMA user_version").fetchone()
            if version > VERSION:
                raise JournalError(
                    f"{self._path} has format {version} and this release reads up to {VERSION}; "
                    "upgrade"
                )
            if version == 0 and not create:
                raise JournalError(f"{self._path} holds no journal; restore it from a backup")
            self._db.executescript("PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;")
        if version == 0:
            with self._hold_write_lock():
                self._db.executescript(f"""
                    PRAGMA journal_mode = WAL;
                    BEGIN IMMEDIATE;
                    CREATE TABLE IF NOT EXISTS journal (position INTEGER PRIMARY KEY, entry BLOB);
                    CREATE TABLE IF NOT EXISTS events
                        (number INTEGER PRIMARY KEY AUTOINCREMENT, event BLOB);
                    PRAGMA user_version = {VERSION};
                    COMMIT;
                """)

    @contextmanager
    def begin_transaction(self) -> Iterator[None]:
        """Run one durable transaction, during which no other process can write."""
        with self._hold_write_lock():
            self._db.execute("BEGIN IMMEDIATE")
            with self._db:
                if not self._is_migrated:
                    self._migrate()
                yield
            self._is_migrated = True

    def acquire_worker_lock(self) -> None:
        """Hold the worker lock until `close`. Two workers would both predict each queued event."""
        with self._translate_errors():
            if self._worker_lock is None:
                lock = FileLock(self._path.with_suffix(".worker-lock"), 0)
                if not lock.acquire():
                    lock.close()
                    raise StreamAlpError(
                        f"another worker is running on {self._path.parent}; stop it, or give it "
                        "the events with `stream-alp send`"
                    )
                self._worker_lock = lock

    def read_entries_after(self, position: int) -> Iterator[bytes]:
        query = "SELECT entry FROM journal WHERE position > ? ORDER BY position"
        with self._translate_errors():
            for (entry,) in self._db.execute(query, [position]):
                yield entry

    def append(self, entries: Sequence[JournalEntry]) -> None:
        rows = [(entry.position, encode_entry(entry)) for entry in entries]
        self._db.executemany("INSERT INTO journal VALUES (?, ?)", rows)

    def delete(self, positions: Sequence[int]) -> None:
        self._db.executemany("DELETE FROM journal WHERE position = ?", zip(positions))

    def get_metadata(self, key: str, default: Any) -> Any:
        """Call it only after this store's first transaction, which creates the table."""
        with self._translate_errors():
            rows = self._db.execute("SELECT value FROM metadata WHERE key = ?", [key]).fetchall()
        return msgspec.json.decode(rows[0][0]) if rows else default

    def set_metadata(self, key: str, value: object) -> None:
        self._db.execute("INSERT OR REPLACE INTO metadata VALUES (?, ?)", [key, encode(value)])

    def scrub(self, erasure_position: int) -> bool:
        """Remove the deleted rows from disk. Return False while a reader pins them."""
        with self._hold_write_lock():
            # `secure_delete` misses the copies that moving rows between pages leaves behind.
            if self.get_metadata("vacuumed_at", 0) < erasure_position:
                self._db.execute("VACUUM")
                self.set_metadata("vacuumed_at", erasure_position)
            # Waiting for a reader here would block every writer.
            self._db.execute("PRAGMA busy_timeout = 0")
            try:
                is_busy, _, _ = self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
            finally:
                self._db.execute(f"PRAGMA busy_timeout = {LOCK_TIMEOUT_SECONDS * 1000}")
            if not is_busy:
                self.set_metadata("scrubbed_at", erasure_position)
        return not is_busy

    def is_scrubbed(self, erasure_position: int) -> bool:
        return bool(self.get_metadata("scrubbed_at", 0) >= erasure_position)

    def enqueue(self, events: Sequence[Event], now: float) -> None:
        rows = [(encode(event), now) for event in events]
        self._db.executemany("INSERT INTO events (event, time) VALUES (?, ?)", rows)

    def read_queue(self, max_count: int) -> list[tuple[int, bytes]]:
        """Return the row ids and encoded values of the oldest queued events."""
        query = "SELECT number, event FROM events ORDER BY number LIMIT ?"
        with self._translate_errors():
            return self._db.execute(query, [max_count]).fetchall()

    def iter_queue_newest_first(self, since: float) -> Iterator[tuple[bytes, float]]:
        """Yield the encoded value and the time of each event that was queued from `since`."""
        self._ensure_migrated()
        query = "SELECT event, time FROM events WHERE time >= ? ORDER BY number DESC"
        with self._translate_errors():
            yield from self._db.execute(query, [since])

    @contextmanager
    def open_blocks(self) -> Iterator[retained_events.BlockTable]:
        self._ensure_migrated()
        with self._translate_errors():
            yield retained_events.BlockTable(self._db)

    def dequeue(self, last_row_id: int) -> set[int]:
        """Delete the events up to `last_row_id`, and return the ids of those that were queued."""
        rows = self._db.execute("SELECT number FROM events WHERE number <= ?", [last_row_id])
        row_ids = {row_id for (row_id,) in rows}
        self._db.execute("DELETE FROM events WHERE number <= ?", [last_row_id])
        return row_ids

    def find_queued(self, erasure: EraseEvents) -> list[int]:
        decode = msgspec.json.Decoder(_QueuedEvent).decode
        return [
            row_id
            for row_id, value, time in self._db.execute("SELECT number, event, time FROM events")
            if erasure.matches(str((event := decode(value)).task), str(event.id), time)
        ]

    def delete_queued(self, row_ids: Sequence[int]) -> None:
        self._db.executemany("DELETE FROM events WHERE number = ?", zip(row_ids))

    def close(self) -> None:
        self._db.close()
        for lock in filter(None, (self._write_lock, self._worker_lock)):
            lock.close()

    def _ensure_migrated(self) -> None:
        if not (self._is_migrated or self._db.in_transaction):
            with self.begin_transaction():
                pass

    def _migrate(self) -> None:
        """Add what release 0.1.0 lacks. It ignores all of it, so `user_version` stays."""
        self._db.execute(retained_events.SCHEMA)
        self._db.execute("CREATE TABLE IF NOT EXISTS metadata (key TEXT PRIMARY KEY, value BLOB)")
        if "time" not in [row[1] for row in self._db.execute("PRAGMA table_info(events)")]:
            self._db.execute("ALTER TABLE events ADD COLUMN time REAL")

    @contextmanager
    def _hold_write_lock(self) -> Iterator[None]:
        """Every commit and checkpoint runs under this lock.

        SQLite checkpoints outside its own write lock, and before 3.51.3 a commit during a
        checkpoint can be lost (https://sqlite.org/wal.html#walresetbug). The checkpoint on closing
        runs only when there is no other connection.
        """
        with self._translate_errors():
            if self._write_lock is None:
                path = self._path.with_suffix(".write-lock")
                self._write_lock = FileLock(path, LOCK_TIMEOUT_SECONDS)
            if not self._write_lock.acquire():
                raise StreamAlpError(
                    f"{self._path}: another process has held the write lock for "
                    f"{LOCK_TIMEOUT_SECONDS} seconds"
                )
            try:
                yield
            finally:
                self._write_lock.release()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise StreamAlpError(f"{self._path}: {error}") from None


class _QueuedEvent(msgspec.Struct):
    """`send_events` does not validate, so either field may have any type."""

    id: Any = msgspec.field(name="id", default="")
    task: Any = msgspec.field(name="task", default="")
