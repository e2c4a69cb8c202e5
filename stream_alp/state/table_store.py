"""The static tables that the journal holds."""

from collections.abc import Container

from msgspec import field

from stream_alp.messages.table_chunks import TableChunk, compute_pin
from stream_alp.state.base import Part


class TableStore(Part):
    """The stored form of the pinned tables, and of at most one other, which is being uploaded."""

    _tables: dict[str, bytes] = field(default_factory=dict)
    _chunks: list[TableChunk] = field(default_factory=list)

    def find(self, pin: str | None) -> bytes | None:
        """Return the table with the hash `pin`, if all of it has arrived."""
        return self._tables.get(pin or "")

    def is_next_chunk(self, chunk: TableChunk) -> bool:
        """Return whether `chunk` starts an upload, or continues the current one."""
        return chunk.index == 0 or (
            chunk.index == len(self._chunks) and chunk.pin == self._chunks[0].pin
        )

    # Mutators

    def add_chunk(self, chunk: TableChunk, current_pins: Container[str | None]) -> None:
        """A first chunk discards any earlier upload. The tables with `current_pins` are kept."""
        if chunk.index == 0:
            self._chunks = []
            self.retain(current_pins)
        if self.is_next_chunk(chunk):
            self._chunks.append(chunk)
            if len(self._chunks) == self._chunks[0].count:
                table = b"".join(chunk.data for chunk in self._chunks)
                self._tables[compute_pin(table)], self._chunks = table, []

    def retain(self, pins: Container[str | None]) -> None:
        self._tables = {key: table for key, table in self._tables.items() if key in pins}
