"""Decodes record keys that are strings or integers."""

import re

from stream_alp.decoding.format_detection import FRAME_HEADER_BYTES, describe_framing, is_framed
from stream_alp.errors import BadRecord

_INTEGER_SIZES = (2, 4, 8)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f]")
_JSON = re.compile(r'".*"\s*|\{\s*".*\}\s*', re.DOTALL)


def decode_undeclared_key(key: bytes) -> str:
    """As `decode_string_key`, for a key with no `key_format`, which must not look like JSON."""
    if key[:1] in b'"{' and _JSON.fullmatch(key.decode(errors="replace")):
        detail = "the key seems to be JSON: set --key-format json, or string to keep it verbatim"
        raise BadRecord("malformed", detail)
    return decode_string_key(key)


def decode_string_key(key: bytes) -> str:
    """Return `key` as text. Raises BadRecord, naming --key-format, if it is binary."""
    try:
        if (text := key.decode()).isprintable() or not _CONTROL_CHARACTER.search(text):
            return text
    except UnicodeDecodeError:
        pass
    guesses = ["an integer: set --key-format integer"] * (len(key) in _INTEGER_SIZES)
    if is_framed(key) and len(key) > FRAME_HEADER_BYTES:
        guesses.append(describe_framing(key, "--key-format"))
    hint = f"; it seems to be {'; or '.join(guesses)}" if guesses else ": set --key-format"
    raise BadRecord("malformed", f"the key is not printable UTF-8{hint}")


def decode_integer_key(key: bytes) -> int:
    """Decode the output of Kafka's short, integer or long serializer. Raises BadRecord."""
    if len(key) not in _INTEGER_SIZES:
        detail = f"--key-format integer needs a key of 2, 4 or 8 bytes, got {len(key)}"
        raise BadRecord("malformed", detail)
    return int.from_bytes(key, signed=True)
