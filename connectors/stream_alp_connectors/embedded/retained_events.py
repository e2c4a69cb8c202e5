"""The scored events that a state directory retains for feedback, in blocks."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence

from stream_alp.messages.event_blocks import EventBlock
from stream_alp.messages.records import Event, encode

SCHEMA = """
    CREATE TABLE IF NOT EXISTS blocks (
        -- The bytes stored so far, including this block.
        end_byte INTEGER PRIMARY KEY,
        time_ms INTEGER,
        block_id INTEGER,
        data BLOB,
        UNIQUE (time_ms, block_id)
    )
"""

# Takes an event and its time in seconds.
EventFilter = Callable[[Event, float], bool]


class BlockTable:
    """The `blocks` table of `Store`. Methods that write need a transaction."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def insert(self, blocks: Sequence[EventBlock], max_bytes: int) -> None:
        """Add the new ones of `blocks`, and delete the oldest above `max_bytes` in total."""
        [end_byte] = self._db.execute("SELECT coalesce(max(end_byte), 0) FROM blocks").fetchone()
        for block in blocks:
            end_byte += len(block.data)
            self._db.execute("INSERT OR IGNORE INTO blocks VALUES (?, ?, ?, ?)", (end_byte, *block))
        self._db.execute("DELETE FROM blocks WHERE end_byte <= ?", [end_byte - max_bytes])

    def find(self, time_ms: int, block_id: int) -> EventBlock | None:
        query = "SELECT time_ms, block_id, data FROM blocks WHERE time_ms = ? AND block_id = ?"
        rows = self._db.execute(query, [time_ms, block_id]).fetchall()
        return EventBlock(*rows[0]) if rows else None

    def iter_newest_first(self, since_ms: int = 0) -> Iterator[EventBlock]:
        query = """
            SELECT time_ms, block_id, data FROM blocks WHERE time_ms >= ?
            ORDER BY time_ms DESC, block_id DESC
        """
        return map(EventBlock._make, self._db.execute(query, [since_ms]))

    def delete_before(self, time_ms: int) -> None:
        self._db.execute("DELETE FROM blocks WHERE time_ms < ?", [time_ms])

    def remove_events(self, is_removed: EventFilter) -> None:
        for key in self._db.execute("SELECT time_ms, block_id FROM blocks").fetchall():
            if (block := self.find(*key)) and (result := remove_events(block, is_removed)) != block:
                query = "UPDATE blocks SET data = ? WHERE time_ms = ? AND block_id = ?"
                self._db.execute(query, [result.data, *key])


def remove_events(block: EventBlock, is_removed: EventFilter) -> EventBlock:
    """Return `block` with null for each removed event, so that the others keep their index."""
    events, time = block.decode_events(), block.time_ms / 1000
    kept = [None if event and is_removed(event, time) else event for event in events]
    return block if kept == events else block._replace(data=encode(kept))
