"""The audits of a journal state as columns, and the estimates for any part of them."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache
from statistics import median

import numpy as np
from numpy.typing import NDArray

from stream_alp.accuracy.comparison import ShadowComparison, compare_values
from stream_alp.accuracy.costs import CostTable
from stream_alp.accuracy.intervals import Estimate
from stream_alp.accuracy.metrics import (
    MIN_AUDITS,
    NONE,
    ROW_DTYPE,
    ClassificationMetrics,
    compute_metrics,
)
from stream_alp.messages.records import Label
from stream_alp.settings import DEFAULT_GROUP
from stream_alp.state import JournalState

# More than other metrics need, since among many tasks some small samples would always be outliers.
MIN_TASK_AUDITS = 20
# The recent window is the last hour, or this many audits if that reaches further back.
RECENT_WINDOW_SECONDS = 3600.0
MIN_RECENT_AUDITS = 200
# An audit can be waiting for this long, or for twice the median latency of the latest answers.
MIN_WAITING_TIMEOUT_SECONDS = 600.0
_LATENCY_SAMPLE_COUNT = 20
_UNKNOWN_TASK = -2


class AuditTable:
    """The audits of `state` in columns. `update` reads only the entries that are new."""

    def __init__(self, state: JournalState) -> None:
        self._reset(state)
        self.update(state)

    def update(self, state: JournalState) -> None:
        """Synchronize with the same state, or with a later copy of it."""
        if not self._is_prefix_of(state):
            self._reset(state)
        self._update_labels(state)
        self._append_audits(state)
        self._position, self._change_count = state.position, len(state.change_log)
        self._comparison_position = state.comparison_position
        self._mark_waiting(state)

    def get_recent_start(self, now: float) -> float:
        """Return the time at which the recent window starts, to pass as `since`."""
        times = self._rows["time"][-MIN_RECENT_AUDITS:]
        return min([now - RECENT_WINDOW_SECONDS, *times[:1].tolist()])

    def quality(
        self,
        since: float | None = None,
        *,
        until: float | None = None,
        group: str | None = None,
        task: str | None = None,
    ) -> ClassificationMetrics:
        """Return the metrics of the service, one `group` or one `task`, from the time `since`."""
        if task is None:
            return self._compute_metrics(self._select_rows(since, until, group), group, MIN_AUDITS)
        rows = self._select_rows(since, until)
        rows = rows[rows["task"] == self._task_indices.get(task, _UNKNOWN_TASK)]
        return self._compute_metrics(rows, self._settings.get_group(task), MIN_TASK_AUDITS)

    def count_confusions(
        self, since: float | None = None, *, group: str | None = None
    ) -> list[tuple[Label, Label, float]]:
        """Return true and predicted classes, with the events that answered audits represent."""
        rows, labels = self._select_rows(since, None, group), self._settings.all_classes
        rows = rows[(rows["actual"] != NONE) & (rows["predicted"] != NONE)]
        cells = rows["actual"].astype(np.int64) * len(labels) + rows["predicted"]
        cells, inverse = np.unique(cells, return_inverse=True)
        totals = zip(cells.tolist(), np.bincount(inverse, rows["weight"]).tolist(), strict=True)
        return [(labels[x // len(labels)], labels[x % len(labels)], total) for x, total in totals]

    def count_predictions(
        self, since: float | None = None, until: float | None = None
    ) -> list[tuple[Label, float]]:
        """Return each predicted class, with the events that all audits represent."""
        rows, labels = self._select_rows(since, until), self._settings.all_classes
        totals = np.bincount(rows["predicted"] - NONE, rows["weight"])[1:].tolist()
        return [(labels[index], total) for index, total in enumerate(totals) if total]

    def compare_shadow(self) -> ShadowComparison | None:
        """Compare by the serving objective, since either's settings changed. None without one."""
        settings, rows, costs = self._settings, self._rows, self._costs
        if settings.shadow is None:
            return None
        rows = rows[
            (rows["shadow_position"] == self._comparison_position) & (rows["actual"] != NONE)
        ]
        actual, weights, columns = rows["actual"], rows["weight"], ("predicted", "shadow")
        if costs is not None:
            values = np.array([costs.get_costs(actual, rows[column]) for column in columns])
            return compare_values(settings.shadow, "expected_cost", values, weights, costs.levels)
        values, levels = np.array([rows[x] == actual for x in columns], float), np.arange(2.0)
        if settings.metric == "accuracy":
            return compare_values(settings.shadow, "accuracy", values, weights, levels)
        weights = weights / np.bincount(actual, weights)[actual]
        return compare_values(settings.shadow, "balanced_accuracy", values, weights, levels)

    def compute_by_task(
        self, since: float | None = None, max_count: int | None = None
    ) -> dict[str, ClassificationMetrics]:
        """Return the metrics of up to `max_count` tasks, in descending order of answered audits."""
        rows = self._select_rows(since)
        counts = np.bincount(rows["task"][rows["actual"] != NONE])
        tasks = np.argsort(-counts, kind="stable")[: np.sum(counts >= MIN_TASK_AUDITS)][:max_count]
        order = np.argsort(rows["task"], kind="stable")
        starts, stops = np.searchsorted(rows["task"][order], [tasks, tasks + 1])
        names, get_group = list(self._task_indices), self._settings.get_group
        return {
            names[task]: self._compute_metrics(
                rows[order[start:stop]], get_group(names[task]), MIN_TASK_AUDITS
            )
            for task, start, stop in zip(tasks, starts, stops, strict=True)
        }

    def _reset(self, state: JournalState) -> None:
        catalog = state.settings.class_catalog

        @lru_cache(maxsize=None, typed=True)
        def encode_label(label: Label | None, group: str) -> int:
            code = catalog.find_code(label, group)
            return NONE if code is None else code

        self._encode_label = encode_label
        self._service, self._settings = state.service, state.settings
        self._costs = CostTable(state.settings) if state.settings.costs else None
        self._position = self._change_count = 0
        self._task_indices: dict[str, int] = {}
        self._task_indices_by_group: dict[str, list[int]] = {}
        self._audited_item_ids: set[int] = set()
        self._rows: NDArray[np.void] = np.empty(0, ROW_DTYPE)

    def _is_prefix_of(self, state: JournalState) -> bool:
        row_count = len(self._rows)
        return (
            state.service == self._service
            and state.settings is self._settings
            and state.erasure_position <= self._position <= state.position
            # A backward clock step lowers the stored times.
            and not (row_count and self._rows["time"][-1] > state.audit_log.get(row_count - 1).time)
        )

    def _update_labels(self, state: JournalState) -> None:
        rows = self._rows
        is_stale = (rows["item_id"] != NONE) & ~rows["is_duplicate"]
        if (changed_ids := state.change_log.list_from(self._change_count)) is not None:
            is_stale &= np.isin(rows["item_id"], changed_ids if len(rows) else [])
        items = map(state.item_store.get, rows["item_id"][is_stale].tolist())
        rows["actual"][is_stale] = [
            self._encode_label(state.find_audit_label(x), state.settings.get_group(x.event.task))
            for x in items
        ]

    def _append_audits(self, state: JournalState) -> None:
        encode_label, new_rows = self._encode_label, []
        for audit in state.audit_log.list_from(len(self._rows)):
            item_id = task = actual = NONE
            group = DEFAULT_GROUP
            # Release 0.1.0 scored every duplicate of a text against one answer.
            is_duplicate = audit.item_id in self._audited_item_ids
            if audit.item_id is not None:
                item_id, item = audit.item_id, state.item_store.get(audit.item_id)
                group = state.settings.get_group(item.event.task)
                task = self._index_task(item.event.task, group)
                actual = NONE if is_duplicate else encode_label(state.find_audit_label(item), group)
                self._audited_item_ids.add(item_id)
            shadow = audit.shadow
            paired = (
                (encode_label(shadow.label, group), shadow.position) if shadow else (NONE, NONE)
            )
            classes = encode_label(audit.predicted, group), actual, *paired
            flags = audit.abstained, is_duplicate, False
            new_rows.append((item_id, task, *classes, audit.time, audit.weight, *flags))
        if new_rows:
            self._rows = np.concatenate([self._rows, np.array(new_rows, ROW_DTYPE)])

    def _index_task(self, task: str, group: str) -> int:
        if task not in self._task_indices:
            self._task_indices_by_group.setdefault(group, []).append(len(self._task_indices))
        return self._task_indices.setdefault(task, len(self._task_indices))

    def _mark_waiting(self, state: JournalState) -> None:
        """Flag the recent, open audits that follow the last answered one.

        Omitting them shortens the audited period and adds no bias. An open audit that precedes an
        answered one may have been skipped for being hard.
        """
        rows, items = self._rows, state.item_store
        rows["is_waiting"] = False
        answered = np.flatnonzero(rows["actual"] != NONE)[-_LATENCY_SAMPLE_COUNT:]
        latencies = [
            vote.time - time
            for item_id, time in rows[["item_id", "time"]][answered].tolist()
            for vote in items.get(item_id).votes[:1]
        ]
        timeout_seconds = max(MIN_WAITING_TIMEOUT_SECONDS, 2 * median(latencies or [0.0]))
        first_recent_index = int(np.searchsorted(rows["time"], state.time - timeout_seconds))
        latest = rows[max(first_recent_index, answered.max(initial=-1) + 1) :]
        latest["is_waiting"] = [
            item_id != NONE
            and not is_duplicate
            and (items.is_pending(item_id) or state.has_open_request(items.get(item_id)))
            for item_id, is_duplicate in latest[["item_id", "is_duplicate"]].tolist()
        ]

    def _select_rows(
        self, since: float | None, until: float | None = None, group: str | None = None
    ) -> NDArray[np.void]:
        bounds = (None if x is None else bisect_left(self._rows["time"], x) for x in (since, until))
        rows = self._rows[slice(*bounds)]
        if group is not None and (self._settings.groups or group != DEFAULT_GROUP):
            rows = rows[np.isin(rows["task"], self._task_indices_by_group.get(group, []))]
        return rows

    def _compute_metrics(
        self, rows: NDArray[np.void], group: str | None, min_audits: int
    ) -> ClassificationMetrics:
        labels = self._settings.all_classes
        codes: Sequence[int] = range(len(labels))
        if group is not None:
            codes = self._settings.class_catalog.get_codes(group)
        return compute_metrics(rows, {i: labels[i] for i in codes}, self._costs, min_audits)


def estimate_accuracy(state: JournalState) -> Estimate | None:
    """Return the service's accuracy over the whole run, or None with too few labels."""
    return AuditTable(state).quality().accuracy
