"""Serves the overview and the task list from a result that is computed in the background."""

from math import inf
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from stream_alp.analytics.overview import (
    Overview,
    Period,
    PeriodReport,
    TaskOrder,
    compute_overview,
)
from stream_alp.limits import MAX_NAME_CHARACTERS
from stream_alp.status import Status, TaskStatus
from stream_alp_connectors.closeable import Closeable
from stream_alp_connectors.http.auth import HttpError
from stream_alp_connectors.http.labeling.background import BackgroundJob
from stream_alp_connectors.http.labeling.schemas import Notice
from stream_alp_connectors.http.labeling.shared_state import SharedState
from stream_alp_connectors.http.labeling.stored_labels import PAGE_SIZE, Offset

_MAX_LISTED_TEACHERS = 1_000


class OverviewQuery(Struct):
    """None, or a period that is longer than the service's history, selects the whole history."""

    period: Period | None = None


class OverviewResponse(Struct):
    """The figures at `time`, in Unix seconds. `report` is of `period`."""

    time: float
    status: Status
    recent_start: float
    periods: list[Period]
    period: Period
    report: PeriodReport
    next_step: Notice | None


class TaskQuery(Struct):
    """One page of the tasks whose name contains `text`."""

    text: Annotated[str, Meta(max_length=MAX_NAME_CHARACTERS)] = ""
    order: TaskOrder = "labels"
    offset: Offset = 0


class TaskPage(Struct):
    """At most `page_size` of the `total_count` matching tasks."""

    tasks: list[TaskStatus]
    total_count: int
    page_size: int = PAGE_SIZE


class OverviewCache(Closeable):
    """Thread-safe. Until the first result exists, queries raise HttpError 503."""

    def __init__(self, shared: SharedState) -> None:
        self._shared = shared
        self._overview: Overview | None = None
        self._expiry_time = -inf
        self._erasure_position = 0
        self._job = BackgroundJob("overview", self._compute)
        self._job.start()

    def get_overview(self, query: OverviewQuery) -> OverviewResponse:
        time, status, recent_start, periods = self._get_latest()
        period = query.period if query.period in periods else list(periods)[-1]
        teachers = [replace(x, reliability_by_task={}) for x in status.teachers]
        return OverviewResponse(
            time,
            replace(status, tasks=[], teachers=teachers[:_MAX_LISTED_TEACHERS]),
            recent_start,
            list(periods),
            period,
            periods[period],
            self._find_next_step(status),
        )

    def search_tasks(self, query: TaskQuery) -> TaskPage:
        tasks = self._get_latest().search_tasks(query.text, query.order)
        return TaskPage(tasks[query.offset : query.offset + PAGE_SIZE], len(tasks))

    def refresh_after_erasure(self, erasure_position: int) -> None:
        """The cached result may name a task that was erased."""
        if erasure_position != self._erasure_position:
            self._job.start()

    def close(self) -> None:
        self._job.close()

    def _get_latest(self) -> Overview:
        config = self._shared.config
        if config.clock.monotonic() >= self._expiry_time:
            self._job.start()
        self._job.wait(config.background_timeout_seconds)
        if self._overview is None:
            raise HttpError(503, "the figures are being computed", "pending")
        return self._overview

    def _compute(self) -> None:
        config, clock = self._shared.config, self._shared.config.clock
        with self._shared.read() as state:
            start_time, state = clock.monotonic(), state.copy_for_reporting()
        self._overview = compute_overview(state, clock.time())
        self._erasure_position = state.erasure_position
        duration = clock.monotonic() - start_time
        self._expiry_time = start_time + duration * config.overview_ttl_factor

    def _find_next_step(self, status: Status) -> Notice | None:
        if not status.events and not status.requests:
            detail = "Next, score some: give them to `stream-alp run`, or to `stream-alp serve`."
            if not status.learned:
                detail += " If you already have labels, load them with `stream-alp teach`."
            return Notice("This service has not scored any events", detail)
        if not status.learned:
            detail = (
                "Next, answer requests on the Label page, or load labels with `stream-alp teach`."
            )
            return Notice("This service has no labels", detail)
        if not self._shared.settings.audit:
            detail = "To measure it, run `stream-alp configure --audit 0.2`."
            return Notice("Accuracy is not measured, because audits are off", detail)
        if status.whole_run.accuracy is None:
            detail = "Keep labelling. Some requests are random audits, and those give the estimate."
            return Notice("Accuracy is not known yet", detail)
        return None
