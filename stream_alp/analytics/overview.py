"""Everything that the console's overview and task list show, computed in one pass."""

from collections.abc import Callable
from math import ceil, inf
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from stream_alp.accuracy import AuditTable
from stream_alp.analytics.confusion import (
    ClassSummary,
    ConfusionMatrix,
    build_confusion_matrix,
    summarize_classes,
)
from stream_alp.analytics.text_index import normalize_for_search
from stream_alp.analytics.time_series import RequestHistory, TimeSeries, compute_time_series
from stream_alp.state import JournalState
from stream_alp.state.clock import DAY, HOUR
from stream_alp.status import Status, TaskStatus, get_status

Period = Literal["hour", "day", "week", "month", "all"]
TaskOrder = Literal["labels", "requests", "accuracy", "name"]

# The length of each period's buckets in seconds, and their number.
_BUCKETS: dict[Period, tuple[float, int]] = {
    "hour": (HOUR / 12, 12),
    "day": (HOUR, 24),
    "week": (6 * HOUR, 28),
    "month": (DAY, 30),
}
_WHOLE_RUN_BUCKET_COUNT = 30
_TASK_SORT_KEYS: dict[TaskOrder, Callable[[TaskStatus], Any]] = {
    "labels": lambda task: -task.learned,
    "requests": lambda task: -task.requests_last_hour,
    "accuracy": lambda task: task.accuracy.value if task.accuracy else inf,
    "name": lambda task: task.task.casefold(),
}


class PeriodReport(Struct):
    """The figures of one period, which ends at the overview's time."""

    series: TimeSeries
    matrix: ConfusionMatrix
    classes: list[ClassSummary]
    answered_audit_count: int


class Overview(NamedTuple):
    """The figures at `time`. `status` lists every task."""

    time: float
    status: Status
    # Where the window of `status.recent` begins.
    recent_start: float
    # From the shortest to the first that covers all stored requests and audits.
    periods: dict[Period, PeriodReport]

    def search_tasks(self, query: str, order: TaskOrder) -> list[TaskStatus]:
        """Return the tasks whose name contains `query`, in `order`."""
        tasks = self.status.tasks
        if part := normalize_for_search(query):
            tasks = [task for task in tasks if part in normalize_for_search(task.task)]
        return sorted(tasks, key=_TASK_SORT_KEYS[order])


def compute_overview(state: JournalState, now: float) -> Overview:
    """Return the overview at `now`, in Unix seconds. It scans every stored item."""
    settings, audits = state.settings, AuditTable(state)
    requests = RequestHistory.from_state(state)
    first_audit_time = state.audit_log.get(0).time if len(state.audit_log) else now
    first_time = float(requests.times.min(initial=min(first_audit_time, now)))
    bucket_days = max(ceil((now - first_time) / DAY / (_WHOLE_RUN_BUCKET_COUNT - 1)), 1)
    periods: dict[Period, PeriodReport] = {}
    all_buckets = _BUCKETS.copy()
    all_buckets["all"] = bucket_days * DAY, _WHOLE_RUN_BUCKET_COUNT
    for period, buckets in all_buckets.items():
        series = compute_time_series(audits, requests, settings.labels_per_hour, now, *buckets)
        start = series.buckets[0].start
        confusions, metrics = audits.count_confusions(start), audits.quality(start)
        matrix = build_confusion_matrix(confusions, settings.all_classes)
        classes = summarize_classes(confusions, metrics)
        periods[period] = PeriodReport(series, matrix, classes, metrics.answered)
        if start <= first_time:
            break
    status = get_status(state, now, max_tasks=None)
    return Overview(now, status, audits.get_recent_start(now), periods)
