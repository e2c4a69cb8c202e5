"""Builds events from the values at the sources that a service's settings name."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, repeat
from operator import is_
from types import NoneType
from typing import Any

import msgspec
from msgspec import Raw

from stream_alp.decoding import field_values
from stream_alp.decoding.base import Column, convert_rows
from stream_alp.decoding.json_parsing import ANY_DECODER, parse_json
from stream_alp.decoding.validation import ErrorsByIndex
from stream_alp.errors import BadRecord
from stream_alp.messages.field_paths import split_path
from stream_alp.messages.records import NO_FEATURES, Event, encode
from stream_alp.settings import Settings

DEFAULT_TASK = "default"
_NONEMPTY_OBJECT = re.compile(rb'\{\s*"')


class FieldMapping:
    """Converts columns, which hold the values at `sources`, to events.

    The first two sources are the id and the task. Those in `raw_sources` may be undecoded JSON.
    `named_indices` are those of the `use` setting.
    """

    def __init__(self, settings: Settings) -> None:
        self._feature_sources = named = settings.use or ()
        roots = {split_path(source)[0] for source in settings.list_sources()}
        self._text_sources = settings.text or (() if "text" in roots else ("text",))
        # As in a native event, a `features` object needs no option.
        implicit = () if "features" in roots else ("features",)
        self.sources = (
            *(settings.id or "id", settings.task or "task"),
            *(*self._text_sources, *named, *implicit),
        )
        self.raw_sources = (*named, *implicit) if len(named) == 1 else implicit
        start = 2 + len(self._text_sources)
        self.named_indices = range(start, start + len(named))
        names = {f"field_{index}": name for index, name in enumerate(named)}
        self._scalar_features: Callable[..., object] | None = None
        if all(encode(name)[1:-1] == name.encode() for name in named):
            fields = [(attribute, Any, None) for attribute in names]
            self._scalar_features = msgspec.defstruct(
                "Features", fields, rename=names, omit_defaults=True, gc=False
            )

    def build_events(self, columns: Sequence[Column], errors: ErrorsByIndex) -> list[Event]:
        """Return an event for each row. That of a row with an entry in `errors` is meaningless."""
        feature_index = self.named_indices.start
        ids = self._build_names(columns[0], "id", self.sources[0], errors)
        tasks = self._build_names(columns[1], "task", self.sources[1], errors)
        texts = self._build_texts(columns[2:feature_index], errors) or [None] * len(ids)
        features = self._build_features(columns[feature_index:], errors) or [NO_FEATURES] * len(ids)
        if None in texts and any(map(is_, features, repeat(NO_FEATURES))):
            sources = ", ".join(f"`{source}`" for source in self.sources[2:])
            error = BadRecord("invalid", f"the record has no text or features at {sources}")
            features = list(features)
            for index in [index for index, x in enumerate(features) if x is NO_FEATURES]:
                if texts[index] is not None:
                    continue
                # An empty list or object is a value, and so not a sign of a wrong path.
                if any(_is_container(column[index]) for column in columns[feature_index:]):
                    features[index] = field_values.EMPTY_FEATURES
                else:
                    errors.setdefault(index, error)
        return list(map(Event, ids, list(map(str, tasks)), texts, features))

    def _build_names(self, column: Column, role: str, source: str, errors: ErrorsByIndex) -> Column:
        if set(map(type, column)) <= {str, int} and "" not in column:
            return column
        return convert_rows(partial(field_values.convert_name, role, source), errors, column)

    def _build_texts(self, columns: Sequence[Column], errors: ErrorsByIndex) -> Column:
        converted = [
            column
            if set(map(type, column)) <= {str, NoneType}
            else convert_rows(partial(field_values.convert_text, source), errors, column)
            for source, column in zip(self._text_sources, columns, strict=True)
        ]
        if len(converted) == 1:
            return converted[0]
        return [
            "\n".join(row) if all(row) else _join_texts(row) for row in zip(*converted, strict=True)
        ]

    def _build_features(self, columns: Sequence[Column], errors: ErrorsByIndex) -> Column | None:
        """Return None if no row has a feature."""
        present = _list_present_columns(columns)
        if not present:
            return None
        # The fields of an object in these columns keep their names.
        object_indices = {0, len(self._feature_sources)}.intersection(present)
        if (
            len(present) == 1
            and object_indices
            and (objects := _encode_objects(columns[present[0]]))
        ):
            return objects
        # A row's JSON must not depend on its batch, because its fingerprint must not.
        verbatim = {
            row: value
            for index in object_indices
            for row, value in enumerate(columns[index])
            if _is_raw_object(value) and all(columns[i][row] is None for i in present if i != index)
        }
        if not verbatim:
            return self._flatten_features(columns, errors)
        rest = [row for row in range(len(columns[0])) if row not in verbatim]
        rest_errors: ErrorsByIndex = {}
        flattened = self._flatten_features([[x[i] for i in rest] for x in columns], rest_errors)
        for index, error in rest_errors.items():
            errors.setdefault(rest[index], error)
        features = verbatim | dict(zip(rest, flattened, strict=True))
        return [features[row] for row in range(len(features))]

    def _flatten_features(self, columns: Sequence[Column], errors: ErrorsByIndex) -> Column:
        named_count, types = len(self._feature_sources), [set(map(type, x)) for x in columns]
        columns = [
            convert_rows(_decode_raw, errors, column) if Raw in kinds else column
            for column, kinds in zip(columns, types, strict=True)
        ]
        types = [set(map(type, x)) if Raw in y else y for x, y in zip(columns, types, strict=True)]
        is_scalar = all(kinds <= field_values.JSON_SCALAR_TYPES for kinds in types)
        if is_scalar and named_count and self._scalar_features:
            documents = map(encode, map(self._scalar_features, *columns[:named_count]))
            return [NO_FEATURES if x == b"{}" else Raw(x) for x in documents]
        # One pass for each source, so that a column of scalars needs no call for each value.
        rows: list[dict[str, Any]] = [{} for _ in columns[0]]
        if named_count < len(columns) and dict in types[named_count]:
            objects = [x if type(x) is dict else {} for x in columns[named_count]]
            convert_rows(field_values.add_fields, errors, rows, objects)
        for index, source in enumerate(self._feature_sources):
            if types[index] <= field_values.JSON_SCALAR_TYPES:
                for row, value in zip(rows, columns[index], strict=True):
                    if value is not None:
                        row[source] = value
            else:
                add = field_values.add_first_source if index == 0 else field_values.add_feature
                convert_rows(add, errors, rows, [source] * len(rows), columns[index])
        return [Raw(encode(row)) if row else NO_FEATURES for row in rows]


def _join_texts(texts: Sequence[str | None]) -> str | None:
    return None if texts.count(None) == len(texts) else "\n".join(filter(None, texts))


def _is_container(value: Any) -> bool:
    return bytes(value)[:1] in b"[{" if type(value) is Raw else type(value) in (list, dict)


def _list_present_columns(columns: Sequence[Column]) -> list[int]:
    """Return the indices of the columns that have a value. Empty ones are often the same list."""
    present, empty = [], None
    for index, column in enumerate(columns):
        # `count` is fast only for the items that are None.
        if (
            column is empty
            or not column
            or (column[0] is None and column.count(None) == len(column))
        ):
            empty = column
        else:
            present.append(index)
    return present


def _is_raw_object(value: Any) -> bool:
    return type(value) is Raw and _NONEMPTY_OBJECT.match(value) is not None


def _decode_raw(value: Any) -> Any:
    return parse_json(ANY_DECODER, bytes(value)) if type(value) is Raw else value


def _encode_objects(column: Column) -> Column | None:
    """The fast path for a column of objects. Validation flattens an undecoded one if it must."""
    types = set(map(type, column))
    if types == {Raw}:
        return column if all(map(_NONEMPTY_OBJECT.match, column)) else None
    if types == {dict} and all(column):
        values = chain.from_iterable(map(dict.values, column))
        if field_values.JSON_SCALAR_TYPES.issuperset(map(type, values)):
            return list(map(Raw, map(encode, column)))
    return None
