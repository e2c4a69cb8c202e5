"""Canonical events, and the hashes that identify duplicates and near-duplicates."""

from hashlib import blake2b
from zlib import crc32

import msgspec

from stream_alp.messages.records import NO_FEATURES, Event, encode

Signature = tuple[int, ...]

# Two texts that share a fraction J of their words have equal signatures with probability J**4.
SIGNATURE_HASH_COUNT = 4
# Bounds the cost of a signature.
SIGNATURE_PREFIX_LENGTH = 2_000


def canonicalize_event(event: Event) -> Event:
    """Return a copy of `event` with only `id`, `task`, `text` and minified `features`.

    `features` is copied, so the result does not keep the input buffer alive.
    """
    if event.features == NO_FEATURES:
        return Event(event.id, event.task, event.text)
    features = bytes(event.features)
    # The event is often canonical already, and a search for whitespace is faster than parsing.
    if any(map(features.__contains__, b" \n\r\t")):
        features = msgspec.json.format(features, indent=-1)
    return Event(event.id, event.task, event.text, msgspec.Raw(features))


def compute_fingerprint(event: Event) -> str:
    """Return a hash of the task and content of `event`, a result of `canonicalize_event`."""
    return blake2b(encode((event.task, event.text, event.features)), digest_size=10).hexdigest()


def compute_signature(event: Event) -> Signature:
    """Return a MinHash sketch, which is equal for duplicates and for many near-duplicates.

    It ignores the task, case and digits of a text, and the features beside a text.
    """
    if event.text:
        text = event.text[:SIGNATURE_PREFIX_LENGTH].casefold().encode(errors="replace")
        tokens = text.translate(None, b"0123456789").split()
    else:
        features = bytes(canonicalize_event(event).features)[:SIGNATURE_PREFIX_LENGTH]
        tokens = features.replace(b",", b" ").split()
    return tuple(sorted(set(map(crc32, tokens)))[:SIGNATURE_HASH_COUNT])
