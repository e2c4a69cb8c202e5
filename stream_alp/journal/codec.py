"""Encodes and decodes journal entries, and checks their version."""

import msgspec

from stream_alp.errors import JournalError
from stream_alp.journal.entries import JournalEntry, find_settings
from stream_alp.messages.records import encode

# The newest entry version that this release reads.
VERSION = 2


class _EntryHeader(msgspec.Struct, array_like=True):
    version: int


_decode = msgspec.json.Decoder(JournalEntry).decode


def encode_entry(entry: JournalEntry) -> bytes:
    """Return `entry` as one line of JSON."""
    if (settings := find_settings(entry.payload)) is None:
        return encode(entry)
    *header, payload = msgspec.to_builtins(entry)
    return encode([*header, payload | {"settings": settings.to_stored_dict()}])


def decode_entry(value: bytes) -> JournalEntry:
    """Raises JournalError if `value` is damaged, or has a version above `VERSION`."""
    try:
        entry = _decode(value)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        _reject_newer_version(value)
        raise JournalError(f"the journal holds a damaged entry: {error}") from None
    if entry.version > VERSION:
        _reject_newer_version(value)
    return entry


def _reject_newer_version(value: bytes) -> None:
    try:
        version = msgspec.json.decode(value, type=_EntryHeader).version
    except msgspec.DecodeError:
        return
    if version > VERSION:
        raise JournalError(
            f"the journal has format {version} and this release reads up to {VERSION}; upgrade"
        )
