"""Converts the values of a record's fields to ids, tasks, texts and flat features."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from msgspec import Raw

from stream_alp.errors import BadRecord

EMPTY_FEATURES = Raw(b"{}")
JSON_SCALAR_TYPES = frozenset({bool, int, float, str, type(None)})
_STRING_ITEM_TYPES = frozenset({str, type(None)})
_MAX_DEPTH = 32


def convert_scalar(value: Any) -> Any:
    """Return a decimal, time, UUID or byte string as a JSON scalar, and a container unchanged."""
    if type(value) in JSON_SCALAR_TYPES or isinstance(value, list | dict):
        return value
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return value.hex()
    return str(value)


def convert_to_json(values: Sequence[Any]) -> Sequence[Any]:
    """Return `values` with `convert_scalar` applied at any depth, and None below `_MAX_DEPTH`."""

    def convert(value: Any, depth: int) -> Any:
        if depth > _MAX_DEPTH:
            return None
        if type(value) is dict:
            return {name: convert(item, depth + 1) for name, item in value.items()}
        if type(value) is list:
            return [convert(item, depth + 1) for item in value]
        return convert_scalar(value)

    is_scalar = JSON_SCALAR_TYPES.issuperset(map(type, values))
    return values if is_scalar else [convert(value, 0) for value in values]


def convert_name(role: str, source: str, value: Any) -> str | int:
    """Return `value` as an id or task. Raises BadRecord, which names `role` and `source`."""
    if value is None or value in ("", b""):
        raise BadRecord("invalid", f"the record has no {role} at `{source}`")
    # A float would round a long decimal id.
    value = str(value) if isinstance(value, Decimal) else convert_scalar(value)
    if isinstance(value, list | dict):
        raise _create_type_error(value, role, source)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if type(value) in (str, int) else str(value).lower()


def convert_text(source: str, value: Any) -> str | None:
    """Return `value` as text, with a list's items on separate lines. Raises BadRecord."""
    if value is None or type(value) is str:
        return value
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, list | dict) for item in items):
        raise _create_type_error(value, "text", source)
    return "\n".join(str(convert_scalar(item)) for item in items if item is not None)


def expand_string_lists(features: Mapping[Any, Any]) -> dict[Any, Any]:
    """Return `features` with each list of strings replaced by one flag for each item."""
    expanded: dict[Any, Any] = {}
    for name, value in features.items():
        if type(value) is not list or not _add_flags(expanded, name, value):
            expanded[name] = value
    return expanded


def flatten_object(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return the features of an object whose fields keep their names. Raises BadRecord."""
    features: dict[str, Any] = {}
    add_fields(features, fields)
    return features


def add_fields(features: dict[str, Any], fields: Mapping[str, Any]) -> None:
    """Add each of `fields` under its own name. A null is kept, as in a native event."""
    for name, value in fields.items():
        if type(value) in JSON_SCALAR_TYPES:
            features[name] = value
        else:
            add_feature(features, name, value)


def add_first_source(features: dict[str, Any], source: str, value: Any) -> None:
    """As `add_feature`, but an object's fields keep their own names."""
    if type(value) is dict:
        add_fields(features, value)
    else:
        add_feature(features, source, value)


def add_feature(features: dict[str, Any], name: str, value: Any, depth: int = 0) -> None:
    """Add `value` to `features`: a container as `NAME.FIELD` or `NAME.INDEX`, and None not at all.

    Raises BadRecord if `value` is nested too deeply.
    """
    kind = type(value)
    if kind in JSON_SCALAR_TYPES:
        if value is not None:
            features[name] = value
    elif kind is not list and kind is not dict:
        features[name] = convert_scalar(value)
    elif depth >= _MAX_DEPTH:
        raise BadRecord("bad_features", f"feature {name!r:.80} has over {_MAX_DEPTH} levels")
    elif kind is dict or not _add_flags(features, name, value):
        for key, item in value.items() if kind is dict else enumerate(value):
            add_feature(features, f"{name}.{key}", item, depth + 1)


def _add_flags(features: dict[Any, Any], name: object, items: list[Any]) -> bool:
    """Add `NAME=ITEM` for each of `items`, or return False if they are not all strings."""
    if not _STRING_ITEM_TYPES.issuperset(map(type, items)):
        return False
    for item in items:
        if item is not None:
            features[f"{name}={item}"] = True
    return True


def _create_type_error(value: object, role: str, source: str) -> BadRecord:
    kind = f"an object with the fields {list(value)!r:.200}" if type(value) is dict else "a list"
    return BadRecord("invalid", f"the {role} at `{source}` is {kind}; give a longer path")
