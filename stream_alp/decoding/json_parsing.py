"""Parses one JSON document, and reports a failure as a `BadRecord`."""

import re
from codecs import BOM_UTF8
from typing import Any, TypeVar

import msgspec

from stream_alp.errors import BadRecord

T = TypeVar("T")

DECODE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
ANY_DECODER: msgspec.json.Decoder[Any] = msgspec.json.Decoder()
# An escaped backslash, a surrogate pair, or in group 1 a lone surrogate.
_ESCAPE = re.compile(
    rb"\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(\\u[dD][89a-fA-F][0-9a-fA-F]{2})"
)


def parse_json(decoder: msgspec.json.Decoder[T], value: bytes | None) -> T:
    """Decode `value`. A lone surrogate, from text that was cut inside an emoji, becomes `?`."""
    if value is None:
        raise BadRecord("tombstone", "the record has no value")
    try:
        return decoder.decode(value)
    except msgspec.ValidationError as error:
        raise BadRecord("invalid", str(error)) from None
    except DECODE_ERRORS as error:
        # Some .NET producers write a byte order mark.
        repaired = _ESCAPE.sub(lambda x: b"?" if x[1] else x[0], value.lstrip(BOM_UTF8))
        if repaired == value:
            raise BadRecord("malformed", str(error)) from None
    return parse_json(decoder, repaired)
