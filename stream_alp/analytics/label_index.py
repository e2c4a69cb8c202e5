"""An incremental index of the items that have a label or a teacher's vote for one."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from stream_alp.analytics.label_review import Assessment
from stream_alp.analytics.text_index import TextIndex, normalize_for_search, parse_terms
from stream_alp.array_types import Flags, Integers
from stream_alp.messages.class_index import normalize_label
from stream_alp.messages.records import NO_FEATURES, Event, Label
from stream_alp.state import JournalState, StoredItem

T = TypeVar("T", bound=Hashable)

_NONE = -1
# Bounds the memory that the tuples of new rows take.
_ROWS_PER_BATCH = 50_000
_ROW_DTYPE = np.dtype(
    [
        # _NONE in the row of an item that was erased, or has lost its votes.
        ("item_id", "i8"),
        ("task", "i4"),
        ("label", "i4"),
        # The `Assessment` of the label. `log_odds` is NaN until there is one.
        ("suggested_label", "i4"),
        ("log_odds", "f4"),
        ("is_overridden", "?"),
    ],
    align=True,
)
_VOTE_DTYPE = np.dtype([("time", "f8"), ("row", "i4"), ("teacher", "i4")])


class LabelFilter(Struct, frozen=True):
    """Conditions that must all hold. Empty ones match everything.

    `teacher`, `since` and `until` must hold for the same vote. `task` is a task's name, or else
    part of one. `text` holds words and "quoted phrases" of the text, the features or the id.
    """

    text: str = ""
    task: str = ""
    label: str = ""
    teacher: str = ""
    since: float | None = None
    until: float | None = None


class _Codes(Generic[T]):
    """Numbers distinct values in order of appearance."""

    def __init__(self) -> None:
        self.codes: dict[T, int] = {}
        self._next_code = 0

    def encode(self, value: T) -> int:
        if (code := self.codes.get(value)) is None:
            code = self.codes[value] = self._next_code
            self._next_code += 1
        return code

    def retain(self, codes: Iterable[int]) -> None:
        retained = set(codes)
        self.codes = {value: code for value, code in self.codes.items() if code in retained}


class Suspect(NamedTuple):
    """An item whose label a model contradicts, and that model's class."""

    item_id: int
    suggested_label: Label
    log_odds: float


class LabelIndex:
    """Columns and normalized texts, with rows in the order in which items were first answered.

    Call `update` before a query. It is not thread-safe. Once `should_stop` is true, building ends
    early and leaves the index incomplete.
    """

    _change_count: int
    _rows: NDArray[np.void]

    def __init__(
        self, state: JournalState, should_stop: Callable[[], bool] = lambda: False
    ) -> None:
        self._should_stop = should_stop
        self._rebuild(state)

    def needs_rebuild(self, state: JournalState) -> bool:
        """Return whether `update` would have to read every item of `state`."""
        is_behind = state.change_log.list_from(self._change_count) is None
        return is_behind or not self._is_compatible(state)

    def update(self, state: JournalState) -> None:
        """Synchronize with the same state at a later position, reading only what changed."""
        if self.needs_rebuild(state):
            self._rebuild(state)
        elif item_ids := state.change_log.list_from(self._change_count):
            self._update_items(state, list(dict.fromkeys(item_ids)))
            if 2 * np.count_nonzero(self._rows["item_id"] == _NONE) > len(self._rows):
                self._rebuild(state)
        self._settings, self._change_count = state.settings, len(state.change_log)

    def search(self, conditions: LabelFilter) -> Integers:
        """Return the ids of the matching items, newest first."""
        item_ids: Integers = self._rows["item_id"][self._match(conditions)][::-1]
        return item_ids

    def rank_suspects(
        self, conditions: LabelFilter, start: int, count: int
    ) -> tuple[list[Suspect], int]:
        """Return `count` matching suspects from rank `start`, likeliest first, and their total."""
        is_suspect = (self._rows["log_odds"] > 0) & ~self._rows["is_overridden"]
        rows = self._rows[self._match(conditions, is_suspect)]
        page = rows[np.argsort(-rows["log_odds"], kind="stable")[start : start + count]]
        labels = [label for _, label in self._labels.codes]
        columns = page[["item_id", "suggested_label", "log_odds"]].tolist()
        return [Suspect(item_id, labels[code], x) for item_id, code, x in columns], len(rows)

    def list_unassessed(self) -> Integers:
        """Return the ids of the items whose label needs an assessment, oldest first."""
        rows = self._rows
        is_due = np.isnan(rows["log_odds"]) & (rows["label"] != _NONE) & ~rows["is_overridden"]
        item_ids: Integers = rows["item_id"][is_due]
        return item_ids

    def record_assessments(self, assessments: Sequence[Assessment]) -> None:
        """Store those of `assessments` whose item still has the assessed label."""
        rows, labels = self._rows, self._rows["label"]
        row_by_id = self._find_rows([x.item_id for x in assessments])
        current = [
            (row, self._encode_label(x.suggested_label), x.log_odds)
            for x in assessments
            if (row := row_by_id.get(x.item_id)) is not None
            and labels[row] == self._encode_label(x.label)
        ]
        if current:
            indices, codes, log_odds = map(list, zip(*current, strict=True))
            rows["suggested_label"][indices], rows["log_odds"][indices] = codes, log_odds

    def _is_compatible(self, state: JournalState) -> bool:
        old, new = self._settings, state.settings
        is_same_naming = state.renaming_position == self._renaming_position
        return is_same_naming and (
            new is old
            or (
                new.has_same_classes(old)
                and new.authoritative_teachers == old.authoritative_teachers
            )
        )

    def _rebuild(self, state: JournalState) -> None:
        self._settings, self._change_count = state.settings, len(state.change_log)
        self._renaming_position = state.renaming_position
        self._authoritative_teachers = state.settings.authoritative_teachers
        self._rows, self._votes = np.empty(0, _ROW_DTYPE), np.empty(0, _VOTE_DTYPE)
        self._texts = TextIndex()
        self._tasks, self._teachers = _Codes[str](), _Codes[str | None]()
        # The type is part of the key, because True equals 1.
        self._labels = _Codes[tuple[type, Label]]()
        items = state.item_store.iter_with_ids()
        while not self._should_stop() and (batch := list(islice(items, _ROWS_PER_BATCH))):
            self._append_items(batch)

    def _update_items(self, state: JournalState, item_ids: Sequence[int]) -> None:
        store, rows, row_by_id = state.item_store, self._rows, self._find_rows(item_ids)
        votes, removed_rows = [], []
        for item_id, row in row_by_id.items():
            if item_id not in store or not (item := store.get(item_id)).is_answered:
                removed_rows.append(row)
                continue
            if (code := self._encode_label(item.label)) != rows["label"][row]:
                rows["label"][row], rows["log_odds"][row] = code, np.nan
            rows["is_overridden"][row] = self._is_overridden(item)
            votes += self._encode_votes(row, item)
        if row_by_id:
            kept = self._votes.compress(~np.isin(self._votes["row"], list(row_by_id.values())))
            self._votes = np.concatenate([kept, np.array(votes, _VOTE_DTYPE)])
        if removed_rows:
            rows[removed_rows] = _NONE, _NONE, _NONE, _NONE, np.nan, False
            self._texts.clear_rows(removed_rows)
            self._tasks.retain(np.unique(rows["task"]).tolist())
        new_ids = [x for x in item_ids if x not in row_by_id and x in store]
        self._append_items([(item_id, store.get(item_id)) for item_id in new_ids])

    def _append_items(self, items: Iterable[tuple[int, StoredItem]]) -> None:
        rows: list[tuple[object, ...]] = []
        votes = []
        for item_id, item in items:
            if item_votes := self._encode_votes(len(self._rows) + len(rows), item):
                votes += item_votes
                codes = self._tasks.encode(item.event.task), self._encode_label(item.label)
                rows.append((item_id, *codes, _NONE, np.nan, self._is_overridden(item)))
                self._texts.append(_get_searchable_text(item.event))
        if rows:
            self._rows = np.concatenate([self._rows, np.array(rows, _ROW_DTYPE)], dtype=_ROW_DTYPE)
            self._votes = np.concatenate([self._votes, np.array(votes, _VOTE_DTYPE)])

    def _encode_votes(self, row: int, item: StoredItem) -> list[tuple[float, int, int]]:
        encode = self._teachers.encode
        return [(x.time, row, encode(x.teacher)) for x in item.votes if x.label is not None]

    def _encode_label(self, label: Label | None) -> int:
        return _NONE if label is None else self._labels.encode((type(label), label))

    def _is_overridden(self, item: StoredItem) -> bool:
        return item.find_override(self._authoritative_teachers) is not None

    def _find_rows(self, item_ids: Sequence[int]) -> dict[int, int]:
        column = self._rows["item_id"]
        rows = np.flatnonzero(np.isin(column, item_ids))
        return dict(zip(column[rows].tolist(), rows.tolist(), strict=True))

    def _match(self, conditions: LabelFilter, candidates: Flags | None = None) -> Flags:
        rows = self._rows
        matches: Flags = rows["item_id"] != _NONE if candidates is None else candidates.copy()
        if conditions.task:
            matches &= np.isin(rows["task"], self._find_task_codes(conditions.task))
        if conditions.label:
            name, labels = normalize_label(conditions.label), self._labels.codes.items()
            codes = [code for (_, label), code in labels if normalize_label(label) == name]
            matches &= np.isin(rows["label"], codes)
        if conditions.teacher or (conditions.since, conditions.until) != (None, None):
            matches &= self._match_votes(conditions)
        terms = parse_terms(conditions.text)
        return self._texts.filter_rows(matches, terms) if terms else matches

    def _find_task_codes(self, task: str) -> list[int]:
        codes, part = self._tasks.codes, normalize_for_search(task)
        if task in codes:
            return [codes[task]]
        return [code for name, code in codes.items() if part in normalize_for_search(name)]

    def _match_votes(self, conditions: LabelFilter) -> Flags:
        votes = self._votes
        is_selected = np.ones(len(votes), np.bool_)
        if conditions.teacher:
            is_selected &= votes["teacher"] == self._teachers.codes.get(conditions.teacher, _NONE)
        if conditions.since is not None:
            is_selected &= votes["time"] >= conditions.since
        if conditions.until is not None:
            is_selected &= votes["time"] < conditions.until
        matches = np.zeros(len(self._rows), np.bool_)
        matches[votes["row"][is_selected]] = True
        return matches


def _get_searchable_text(event: Event) -> str:
    """The separators keep a phrase from matching across two fields."""
    text = f"{event.text or ''} | {event.id}"
    if event.features == NO_FEATURES:
        return text
    features = msgspec.json.decode(event.features) or {}
    return " | ".join([text, *(f"{name} {value}" for name, value in features.items())])
