"""The sources of a field mapping: a dotted path, `key`, `key.PATH` or `header:NAME`."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import msgspec

from stream_alp.errors import InvalidSettingsError

_HEADER_PREFIX = "header:"
_SEPARATOR = re.compile(r"(?<!\\)\.")


class FieldSource(NamedTuple):
    """A location in a record. For a header, `path` holds only its name."""

    part: Literal["value", "key", "header"]
    path: tuple[str, ...]


def split_path(text: str) -> tuple[str, ...]:
    """Split `text` at each dot that no backslash precedes, ignoring a leading dot."""
    return tuple(name.replace("\\.", ".") for name in _SEPARATOR.split(text.removeprefix(".")))


def parse_source(text: str) -> FieldSource:
    """Raises InvalidSettingsError if a name in `text` is empty."""
    if text.startswith(_HEADER_PREFIX):
        source = FieldSource("header", (text.removeprefix(_HEADER_PREFIX),))
    elif text == "key" or text.startswith("key."):
        source = FieldSource("key", split_path(text)[1:])
    else:
        source = FieldSource("value", split_path(text))
    if not all(source.path):
        raise InvalidSettingsError(
            f"{text!r} has an empty name: give a dotted path, key, key.PATH or header:NAME"
        )
    return source


def resolve_path(value: Any, path: Sequence[str]) -> Any:
    """Return the value at `path`, or None if there is none.

    In a list, a number selects one item and a name selects that field of every item. A string
    before the end of `path` is parsed as JSON.
    """
    for index, name in enumerate(path):
        if type(value) is str:
            with suppress(ValueError, RecursionError):
                value = msgspec.json.decode(value)
        if type(value) is dict:
            value = value.get(name)
        elif type(value) is not list:
            return None
        elif name.isdecimal():
            value = value[int(name)] if int(name) < len(value) else None
        else:
            items = (resolve_path(x, path[index:]) for x in value if type(x) is dict)
            return [x for item in items for x in (item if type(item) is list else [item])]
    return value
