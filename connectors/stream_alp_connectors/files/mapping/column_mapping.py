"""Assigns a role to each column, and builds events from rows."""

import logging
from collections.abc import Sequence
from itertools import repeat
from typing import Any

from msgspec import Raw

from stream_alp.decoding import field_values
from stream_alp.decoding.field_mapping import DEFAULT_TASK
from stream_alp.errors import BadRecord
from stream_alp.features.coercion import encode_feature_dicts
from stream_alp.messages.class_index import normalize_label
from stream_alp.messages.field_paths import resolve_path, split_path
from stream_alp.messages.records import NO_FEATURES, DatasetRow
from stream_alp_connectors.files.chunks import Table
from stream_alp_connectors.files.csv_writer import unescape_cell
from stream_alp_connectors.files.errors import InvalidFileError
from stream_alp_connectors.files.mapping import field_parsing, names, paths, roles
from stream_alp_connectors.files.mapping.feature_selection import (
    Sample,
    is_numeric,
    select_features,
)
from stream_alp_connectors.files.mapping.field_parsing import are_strings, parse_string
from stream_alp_connectors.files.mapping.names import find_column, format_names, normalize_name
from stream_alp_connectors.files.mapping.number_parsing import NumberParser, infer_decimal_mark
from stream_alp_connectors.files.mapping.options import DEFAULT_NAMES, Columns
from stream_alp_connectors.files.mapping.passthrough import PassthroughReader

log = logging.getLogger(__name__)

_EMPTY = (None, "")
_FEEDBACK_NAMES = frozenset({"event_ref", "id", "task", "label", "teacher"})


class ColumnMapping:
    """A file's columns by role. Every command gets the same features, with or without labels.

    If `is_json`, later rows may have keys that `header` lacks. A missing or ambiguous column
    raises InvalidFileError. If `is_typed`, a string cell is not a number's notation.
    """

    def __init__(
        self, header: list[str], columns: Columns, *, is_json: bool, is_typed: bool = False
    ) -> None:
        self.is_export = {"id", "task", "label", "reason", "votes"} <= set(header)
        given = columns.list_given_names()
        if "event_ref" in header and _FEEDBACK_NAMES.issuperset(header):
            raise InvalidFileError("these rows are feedback: send them with `stream-alp answer`")
        settings = paths.read_settings(columns, header)
        self._passthrough = PassthroughReader((settings and settings.passthrough) or (), header)
        stored = settings if not self.is_export and paths.is_mapped(settings, header) else None
        if stored is not None:
            columns = paths.apply_stored_mapping(columns, stored, header, is_json=is_json)
        self._paths: dict[str, paths.ColumnPath] = {}
        for name in columns.list_given_names():
            if find_column(name, header) is None:
                first, *rest = split_path(name)
                if (path := paths.find_path(name, header)) or name not in given:
                    self._paths[name] = path or (first, tuple(rest))
        # Whether cells become features and texts as they do in a topic.
        self._is_mapped = (is_json or is_typed) and bool(stored or self._paths)
        header = [*header, *self._paths]
        self.header, self._columns, self._is_json = header, columns, is_json
        self._ignored = set(map(normalize_name, columns.ignore))
        # A feature keeps its spelling in --use, whatever the file's spelling is.
        self._used = {names.require_column(name, header): name for name in columns.use}
        self._reserved = set(columns.list_names())
        # `--use features.a` selects from the object, which is otherwise read whole.
        self._reserved |= {"features"} & {split_path(name)[0] for name in self._used}
        # A topic's text is never inferred, so a file's is not if its features are mapped.
        self._infers_text = not (stored and stored.use and not stored.text and self._used)
        for name in () if is_json else columns.ignore:
            names.require_column(name, header)
        self.roles: dict[str, str] = {}
        for role in ("features", "teachers", "label", "task", "id"):
            if (column := self._find_role_column(role)) is not None:
                self.roles[role] = column
        self._texts = [names.require_column(name, header) for name in columns.split_text(header)]
        label = self.roles.get("label")
        inputs = (*self._used, *self._texts, self.roles.get("task"))
        if label and (label in inputs or any(label.startswith(f"{x}.") for x in self._used)):
            raise InvalidFileError(f"column {label!r} is the label, and cannot be an input too")
        # Whether the choice of features depends on the cells.
        self.needs_sample = not (self._texts or "features" in self.roles) and not any(
            normalize_name(x) in DEFAULT_NAMES["text"] and self._is_unassigned(x) for x in header
        )
        # Whether the rows are JSON events that need no conversion.
        self.is_identity = self._requires_labels = False
        self._number_parser = NumberParser(None, assume_point=True)
        self._numeric: list[str] = []
        # The feature columns that need no parsing, and may hold lists and objects.
        self._typed: list[str] = []
        self._categories: dict[str, names.NameVariantDetector] = {}
        self._excluded_features = self._ignored | {normalize_name(label or "label")}
        self._excluded_features |= {x.removeprefix("features.") for x in self._excluded_features}
        defaults = {x: x for x in DEFAULT_NAMES if is_json and x not in self._reserved}
        self._keys = [(defaults | self.roles).get(role) for role in DEFAULT_NAMES]
        self._known_keys = {*header, *self._keys, *(column for column, _ in self._paths.values())}
        self._known_keys |= self._passthrough.column_names

    def infer_schema(self, sample: Sample, requires_labels: bool, assume_point: bool) -> None:
        """Infer the text columns, the feature columns and the decimal mark from `sample`."""
        has_features = bool(self._used) or "features" in self.roles
        candidates = {name: x for name, x in sample.items() if self._is_unassigned(name)}
        if "features" in self.roles:
            # Beside a features object, only `text` and its headings are read.
            allowed = ("text", *roles.HEADING_NAMES) if find_column("text", candidates) else ()
            candidates = {k: x for k, x in candidates.items() if normalize_name(k) in allowed}
        if self._infers_text and not (self._texts or (self._used and self.needs_sample)):
            self._texts = roles.select_text(candidates, has_features)
        unassigned = {name: x for name, x in sample.items() if self._is_unassigned(name)}
        self._requires_labels = requires_labels
        if requires_labels:
            self._validate_label(sample, unassigned)
        unassigned = {
            k: x for k, x in unassigned.items() if k not in self._passthrough.column_names
        }
        selected = list(self._used)
        if not (has_features or self._texts):
            selected = self._select_features(sample, unassigned)
        for name in () if self._is_json else (*self._texts, *selected):
            find_column(name, self.header)  # Raises for a duplicate name.
        self._typed = [
            x for x in self._used if self._is_mapped or {list, dict} & set(map(type, sample[x]))
        ]
        parsed = [name for name in selected if name not in self._typed]
        self._numeric = [name for name in parsed if is_numeric(sample[name])]
        for name in (name for name in parsed if name not in self._numeric):
            self._categories[name] = names.NameVariantDetector(f"categories in column {name!r:.80}")
        cells = (cell for name in self._numeric for cell in sample[name])
        mark = self._columns.decimal or infer_decimal_mark(cells)
        self._number_parser = NumberParser(mark, assume_point=assume_point)
        self.is_identity = (
            self._is_json
            and all(role == column for role, column in self.roles.items())
            and self._texts in ([], ["text"])
            and not (self.needs_sample or selected or self._ignored)
        )
        if requires_labels or not self.is_identity or unassigned:
            self._log_roles([name for name in unassigned if name and name not in selected])
        self.is_identity &= requires_labels or not self._passthrough.sources

    def validate_paths(self, sample: Sample) -> None:
        """Report the paths that have no value in `sample`, which may be misspelled."""
        empty = [name for name in self._paths if set(map(type, sample[name])) == {type(None)}]
        if required := [name for name in empty if name in self.roles.values()]:
            raise InvalidFileError(f"the first rows have no value at {format_names(required)}")
        if empty:
            log.warning("The first rows have no value at %s.", format_names(empty))

    def read_column(self, table: Table, name: str | None) -> Sequence[Any]:
        """Return the cells of a column, or the values at a path."""
        if name is None or name not in self._paths:
            return table.get_column(name)
        column, path = self._paths[name]
        return [resolve_path(cell, path) for cell in table.get_column(column)]

    def build_events(self, table: Table, row_numbers: range) -> list[DatasetRow]:
        """Return one event for each row. Raise BadRecord if any row is invalid."""
        if table.is_ragged:
            # Spreadsheets omit trailing empty cells, which matters only if one is read.
            inputs = (*self.roles.values(), *self._texts, *self._numeric, *self._categories)
            read = (self._paths[x][0] if x in self._paths else x for x in (*inputs, *self._typed))
            if None in table.get_column(last := max(read, key=self.header.index)):
                raise BadRecord("bad_csv", f"this row ends before column {last!r}")
        if self._is_json:
            self.warn_about_new_keys(table.rows)
        labels, tasks, ids, objects, teachers = (self._get_column(table, x) for x in self._keys[1:])
        if not are_strings(ids):
            # A bare row number could collide with a real id.
            create_id = "row-{}".format if "id" in self.roles else int
            ids = [
                x if type(x) is int else create_id(n) if x in _EMPTY else parse_string("id", x)
                for x, n in zip(ids, row_numbers, strict=True)
            ]
        if not are_strings(tasks):
            tasks = [DEFAULT_TASK if x in _EMPTY else parse_string("task", x) for x in tasks]
        try:
            if not (are_strings(labels) or {int, bool}.issuperset(map(type, labels))):
                labels = list(map(field_parsing.parse_label, labels))
            votes = [None if x is None else field_parsing.parse_votes(x) for x in teachers]
        except BadRecord:
            if self._requires_labels:
                raise
            labels = votes = [None] * len(row_numbers)
        features = self._read_features(table, objects)
        texts = self._read_texts(table, features)
        columns = [ids, tasks, texts, features, labels, votes]
        if self._passthrough.sources and not self._requires_labels:
            columns.append(self._passthrough.read_fields(table))
        return list(map(DatasetRow, *columns))

    def warn_about_new_keys(self, objects: list[dict[str, Any]]) -> None:
        """Warn once about JSON keys that are not in `header`."""
        if self._known_keys and (keys := sorted(set().union(*objects) - self._known_keys)):
            log.warning("Keys that the first rows lack are not read: %s.", format_names(keys))
            self._known_keys.clear()

    def _get_column(self, table: Table, name: str | None) -> Sequence[Any]:
        column = self.read_column(table, name)
        return list(map(unescape_cell, column)) if self.is_export and not self._is_json else column

    def _read_texts(self, table: Table, features: list[Raw]) -> Sequence[Any]:
        parts = [self._get_column(table, name) for name in self._texts or self._keys[:1]]
        if self._is_mapped and self._texts:
            parts = [
                [field_values.convert_text(name, x) if type(x) is list else x for x in part]
                for name, part in zip(self._texts, parts, strict=True)
            ]
        parts = [x if are_strings(x) else list(map(field_parsing.parse_text, x)) for x in parts]
        texts = parts[0] if len(parts) == 1 else list(map(field_parsing.join_texts, *parts))
        if all(texts) or not self._texts:
            return texts
        if self._is_json:
            return list(map(self._fill_text, texts, table.rows, features))
        return [text or "" for text in texts]

    def _fill_text(self, text: str | None, row: dict[Any, Any], features: Raw) -> str | None:
        """Treat a null text as empty, but reject a missing key, which may be misspelled."""
        text = field_parsing.parse_text(row.get(self._keys[0])) if text is None else text
        if text is not None or features is not NO_FEATURES:
            return text
        if row.keys().isdisjoint([*self._texts, "text"]):
            raise BadRecord("invalid", "an event needs `text` or `features`")
        return ""

    def _read_features(self, table: Table, objects: Sequence[Any]) -> list[Raw]:
        parse_numbers = self._number_parser.parse_column
        columns = [parse_numbers(name, self._get_column(table, name)) for name in self._numeric]
        for name, variant_detector in self._categories.items():
            columns.append(list(map(field_parsing.parse_category, self._get_column(table, name))))
            variant_detector.observe(columns[-1])
        if not (columns or self._typed) and objects.count(None) == len(objects):
            return [NO_FEATURES] * len(objects)
        feature_names = [self._used.get(x, x) for x in (*self._numeric, *self._categories)]
        rows = zip(*columns, strict=True) if columns else repeat((), len(objects))
        features = list(map(dict, map(zip, repeat(feature_names), rows)))
        for index, cell in enumerate(objects):
            if cell not in _EMPTY:
                pairs = field_parsing.parse_object("features", cell).items()
                kept = {k: v for k, v in pairs if str(k).casefold() not in self._excluded_features}
                features[index] = field_values.expand_string_lists(kept) | features[index]
        for name in self._typed:
            is_first = name == next(iter(self._used))
            add = field_values.add_first_source if is_first else field_values.add_feature
            for row, cell in zip(features, self._get_column(table, name), strict=True):
                add(row, self._used[name], cell)
        return encode_feature_dicts(features)

    def _find_role_column(self, role: str) -> str | None:
        if name := getattr(self._columns, role, None):
            return names.require_column(name, self.header)
        # A column called "label" stays the label, so that no option can make it an input.
        reserved = self._reserved - ({"label"} - self._ignored)
        matches = (find_column(x, self.header) for x in DEFAULT_NAMES[role] if x not in reserved)
        return next(filter(None, matches), None)

    def _is_unassigned(self, name: str) -> bool:
        has_role = name in self.roles.values() or name in self._texts
        has_role |= any(name == column for column, _ in self._paths.values())
        return not has_role and normalize_name(name) not in self._reserved

    def _validate_label(self, sample: Sample, unassigned: Sample) -> None:
        if not self.roles.keys() & {"label", "teachers"}:
            choices = format_names(roles.find_label_candidates(unassigned) or self.header)
            raise InvalidFileError(f"no label column: name it with --label, one of {choices}")
        if (label := self.roles.get("label")) and not self._columns.label:
            is_outermost = label in (self.header[0], self.header[-1])
            candidates = {**unassigned, label: sample[label]}
            roles.validate_label(label, candidates, bool(self._texts), is_outermost)

    def _select_features(self, sample: Sample, unassigned: Sample) -> list[str]:
        label_name = self.roles.get("label", "label")
        cells = sample.get(label_name) or [None] * len(next(iter(sample.values()), ()))
        labels = [None if cell in _EMPTY else normalize_label(str(cell)) for cell in cells]
        selected = select_features(unassigned, label_name, labels)
        if not (selected or self._is_json):
            header = format_names(self.header)
            raise InvalidFileError(f"no input column among {header}: give --text or --use")
        return selected

    def _log_roles(self, unread: list[str]) -> None:
        groups = {
            "text": self._texts,
            **{role: [self.roles[role]] for role in DEFAULT_NAMES if role in self.roles},
            "numbers": self._numeric,
            "categories": list(self._categories),
            "fields": self._typed,
            "not read": unread,
        }
        parts = (f"{role} {format_names(group)}" for role, group in groups.items() if group)
        log.info("Columns: %s.", "; ".join(parts))
