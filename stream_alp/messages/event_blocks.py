"""Blocks of scored events that are in no events topic, retained so that feedback can find them."""

from typing import NamedTuple

import msgspec

from stream_alp.errors import BadRecord
from stream_alp.messages.records import Event

SEQUENCE_BITS = 16

_decode = msgspec.json.Decoder(list[Event | None]).decode


class EventBlock(NamedTuple):
    """`time_ms` and `block_id` identify it. `data` is a JSON array, with null where erased."""

    time_ms: int
    # A random writer id, followed by `SEQUENCE_BITS` of a counter.
    block_id: int
    data: bytes

    def decode_events(self) -> list[Event | None]:
        """Raises BadRecord if `data` is damaged."""
        try:
            return _decode(self.data)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise BadRecord("unreadable_event", "the block of the event is damaged") from None


def format_block_key(time_ms: int, block_id: int) -> bytes:
    """Return the key of a block's record: the writer id, the counter and the time."""
    return b"%08x.%04x.%012x" % (*divmod(block_id, 1 << SEQUENCE_BITS), time_ms)


def is_later_block(key: bytes | None, other_key: bytes) -> bool:
    """Return whether `key` is of a later block by the writer of `other_key`."""
    return key is not None and key[:8] == other_key[:8] and key[-12:] > other_key[-12:]
