"""Validates features given as JSON, and coerces those given as Python values."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import chain
from numbers import Real
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw

from stream_alp.errors import BadRecord
from stream_alp.features.matrix import MAX_FEATURES_PER_EVENT, MAX_VALUE
from stream_alp.messages.records import NO_FEATURES, encode

FeatureValue = bool | float | str | None

_JSON_SCALAR_TYPES = frozenset({bool, int, float, str, type(None)})
_STRING_TYPES = frozenset({str})
_decode_json = msgspec.json.Decoder().decode


def find_json_error(raw: Raw) -> BadRecord | None:
    """Return the error in the JSON features `raw`, or None if they are valid."""
    try:
        features = _decode_json(raw)
    except (ValueError, RecursionError) as error:
        return BadRecord("bad_features", f"features cannot be decoded: {error}")
    if not isinstance(features, dict):
        return BadRecord("bad_features", "features must be an object of names and values")
    if len(features) > MAX_FEATURES_PER_EVENT:
        return _create_count_error(len(features))
    invalid = (item for item in features.items() if type(item[1]) not in _JSON_SCALAR_TYPES)
    return next((_create_type_error(*item) for item in invalid), None)


def encode_features(features: dict[Any, Any]) -> Raw:
    """Encode `features` as JSON, with NaN and infinity as null. Raises BadRecord."""
    return encode_feature_dicts([features])[0]


def encode_feature_dicts(dicts: Sequence[dict[Any, Any]]) -> list[Raw]:
    """Apply `encode_features` to `dicts`, checking the types of all their values in one pass."""
    names, values = chain.from_iterable(dicts), chain.from_iterable(map(dict.values, dicts))
    is_encodable = _STRING_TYPES.issuperset(map(type, names)) and _JSON_SCALAR_TYPES.issuperset(
        map(type, values)
    )
    if is_encodable and max(map(len, dicts), default=0) <= MAX_FEATURES_PER_EVENT:
        # Encoding fails on a lone surrogate, or on an integer with too many digits.
        with suppress(ValueError):
            return [Raw(encode(features)) if features else NO_FEATURES for features in dicts]
    if len(dicts) > 1:
        return list(map(encode_features, dicts))
    return [Raw(encode(coerce_features(dicts[0])))]


def coerce_features(features: Mapping[Any, Any]) -> dict[str, FeatureValue]:
    """Convert `features` to built-in types. Raises BadRecord for an invalid value or count."""
    if len(features) > MAX_FEATURES_PER_EVENT:
        raise _create_count_error(len(features))
    return {_coerce_string(name): _coerce_value(name, value) for name, value in features.items()}


def _coerce_value(name: object, value: object) -> FeatureValue:
    if isinstance(value, str):
        return _coerce_string(value)
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, int):
        return min(max(int(value), -MAX_VALUE), MAX_VALUE)
    if isinstance(value, np.floating | np.integer | Real | Decimal):
        # `np.timedelta64` is an `np.integer` that `float` rejects.
        with suppress(TypeError):
            return float(value)
    # pandas is not a dependency, so `pd.NA` is recognized by its type name.
    if value is None or type(value).__name__ == "NAType":
        return None
    raise _create_type_error(name, value)


def _coerce_string(value: object) -> str:
    return str(value).encode(errors="replace").decode()


def _create_count_error(feature_count: int) -> BadRecord:
    detail = f"an event may have {MAX_FEATURES_PER_EVENT:,} features, not {feature_count:,}"
    return BadRecord("too_many_features", detail)


def _create_type_error(name: object, value: object) -> BadRecord:
    type_name = type(value).__name__
    detail = f"feature {name!r:.80} must be a number, a boolean or a string, not a {type_name}"
    return BadRecord("bad_features", detail)
