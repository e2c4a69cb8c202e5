"""The series that describe the whole service.

Every worker could derive them from its state, and a sum over the workers would then be wrong. So
only the coordinator's worker exports them.
"""

import time
from collections.abc import Iterator, Mapping
from heapq import nlargest
from math import nan
from threading import Lock

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from stream_alp.accuracy import LOW_COVERAGE, AuditTable, Estimate
from stream_alp.state import JournalState
from stream_alp.teachers import summarize_teachers
from stream_alp_connectors.worker.context import WorkerContext
from stream_alp_connectors.worker.metrics import PREFIX
from stream_alp_connectors.worker.prediction_metrics import format_class

MAX_TASKS = 100
MAX_TEACHERS = 50

_UNKNOWN = Estimate(nan, 0.0, 1.0, 0)
_ABSENT = Estimate(nan, nan, nan, 0)
_VERDICT_VALUES = {"better": 1, "undecided": 0, "worse": -1}


class ServiceCollector(Collector):
    """Computes the gauges on the scraping thread, from its own copy of the journal state."""

    def __init__(self, context: WorkerContext) -> None:
        self._context = context
        self._lock = Lock()
        self._audits: AuditTable | None = None
        self._families: list[Metric] = []
        self._cache_expiry_time = 0.0

    def collect(self) -> list[Metric]:
        context, config, clock = self._context, self._context.config, self._context.clock
        with self._lock:
            # A stalled coordinator has probably been replaced.
            if not context.health.is_coordinator or context.health.get_stall_reason():
                self._families, self._cache_expiry_time = [], 0.0
            elif clock.monotonic() >= self._cache_expiry_time and (
                state := context.metrics.copy_state()
            ):
                start_time = time.thread_time()
                self._families = list(self._generate_families(state))
                if (cpu_seconds := time.thread_time() - start_time) > config.max_uncached_seconds:
                    ttl_seconds = config.metrics_ttl_factor * cpu_seconds
                    self._cache_expiry_time = clock.monotonic() + ttl_seconds
            return self._families

    def _generate_families(self, state: JournalState) -> Iterator[Metric]:
        now = max(self._context.clock.time(), state.time)
        self._audits = audits = self._audits or AuditTable(state)
        audits.update(state)
        yield from _generate_budget_gauges(state, now)
        yield from _generate_accuracy_gauges(audits, now)
        yield from _generate_shadow_gauges(audits)
        yield from _generate_task_gauges(state, audits, now)
        yield from _generate_teacher_gauges(state, now)
        yield _create_gauge("drifts", "Concept drifts detected.", self._context.metrics.drift_count)


def _generate_budget_gauges(state: JournalState, now: float) -> Iterator[Metric]:
    settings, usage, request_log = state.settings, state.budget_usage, state.request_log
    request_count, event_count = usage.count_requests(now), usage.count_events(now)
    query_rate = request_count / max(event_count, request_count, 1)
    oldest = request_log.find_oldest_open()
    oldest_age = 0.0 if oldest is None else now - oldest.time
    for name, documentation, value in (
        ("query_rate", "Requests per event in the last hour.", query_rate),
        ("budget_per_hour", "The maximum of requests in any hour.", settings.labels_per_hour),
        ("requests_last_hour", "Requests granted in the last hour.", request_count),
        ("events_last_hour", "Events that the journal counted in the last hour.", event_count),
        ("open_requests", "Requests that await an answer.", request_log.open_count),
        ("open_requests_max", "The limit on open requests.", settings.open_requests_max),
        ("oldest_open_request_age_seconds", "The age of the oldest open request.", oldest_age),
        ("journal_events", "Events that the journal has counted.", state.event_count),
        ("journal_requests", "Requests in the journal.", state.request_count),
        ("journal_answers", "Answers in the journal.", state.answer_count),
        ("learned_labels", "Labels in the current training data.", state.labeled_count),
    ):
        yield _create_gauge(name, documentation, value)


def _generate_accuracy_gauges(audits: AuditTable, now: float) -> Iterator[Metric]:
    metrics = audits.quality(audits.get_recent_start(now))
    documentation = "From recent random audits; NaN with too few."
    for name in ("accuracy", "balanced_accuracy", "prediction_coverage", "covered_accuracy"):
        yield from _generate_estimate(name, documentation, getattr(metrics, name) or _UNKNOWN)
    documentation = "For each event, from recent audits; NaN with too few, or with no costs."
    yield from _generate_estimate("expected_cost", documentation, metrics.expected_cost or _ABSENT)
    coverage = nan if metrics.coverage is None else metrics.coverage
    for name, documentation, value in (
        ("audits_drawn", "Recent audits.", metrics.drawn),
        ("audits_answered", "Recent audits that have a label.", metrics.answered),
        ("audits_waiting", "Recent audits that are too new to have a label.", metrics.waiting),
        ("audit_coverage", "The fraction of events that answered audits represent.", coverage),
        ("audit_coverage_low", f"1 while coverage is below {LOW_COVERAGE}.", metrics.low_coverage),
    ):
        yield _create_gauge(name, documentation, value)
    for name in ("precision", "recall"):
        values = {
            format_class(c.label): estimate.value
            for c in metrics.classes
            if (estimate := getattr(c, name))
        }
        yield _create_labeled_gauge("class", name, "From recent random audits.", values)


def _generate_shadow_gauges(audits: AuditTable) -> Iterator[Metric]:
    comparison = audits.compare_shadow()
    for name, field, documentation in (
        ("serving_score", "serving", "The serving models' objective on the paired audits."),
        ("score", "shadow", "The shadow's objective on the same audits; NaN with no shadow."),
        ("difference", "difference", "The shadow's objective less the serving models'."),
    ):
        estimate = getattr(comparison, field, None) or _ABSENT
        yield from _generate_estimate(f"shadow_{name}", documentation, estimate)
    audit_count = comparison.audits if comparison else 0
    yield _create_gauge("shadow_audits", "Answered audits that both predicted.", audit_count)
    verdict = _VERDICT_VALUES[comparison.verdict] if comparison else nan
    yield _create_gauge("shadow_verdict", "1 if better, -1 if worse, 0 if undecided.", verdict)


def _generate_estimate(name: str, documentation: str, estimate: Estimate) -> Iterator[Metric]:
    yield _create_gauge(name, documentation, estimate.value)
    yield _create_gauge(f"{name}_low", "The lower bound of its 95% interval.", estimate.low)
    yield _create_gauge(f"{name}_high", "The upper bound of its 95% interval.", estimate.high)


def _generate_task_gauges(state: JournalState, audits: AuditTable, now: float) -> Iterator[Metric]:
    counts = state.budget_usage.count_by_task(now)
    top_counts = dict(nlargest(MAX_TASKS, counts.items(), key=lambda item: item[::-1]))
    documentation = "For the tasks with the most requests."
    yield _create_labeled_gauge("task", "requests_last_hour", documentation, top_counts)
    metrics_by_task = audits.compute_by_task(max_count=MAX_TASKS)
    documentation = "From all their audits, for the tasks with the most audits."
    for name, field in ("accuracy", "value"), ("accuracy_low", "low"), ("accuracy_high", "high"):
        values = {task: getattr(item.accuracy, field) for task, item in metrics_by_task.items()}
        yield _create_labeled_gauge("task", name, documentation, values)


def _generate_teacher_gauges(state: JournalState, now: float) -> Iterator[Metric]:
    summaries = summarize_teachers(state, now)[:MAX_TEACHERS]
    for name, field, documentation in (
        ("votes", "votes", "Their current labels."),
        ("skips", "skips", "Requests that they skipped."),
        ("open_requests", "open", "Open requests addressed to them."),
        ("requests_last_hour", "requests_last_hour", "Requests addressed to them in the hour."),
        ("spend", "spend", "Requests addressed to them, times their price."),
        ("reliability", "reliability", "The estimated fraction of their labels that are correct."),
    ):
        values = {s.name: value for s in summaries if (value := getattr(s, field)) is not None}
        yield _create_labeled_gauge("teacher", name, documentation, values)


def _create_gauge(name: str, documentation: str, value: float) -> Metric:
    return GaugeMetricFamily(PREFIX + name, documentation, value)


def _create_labeled_gauge(
    label_name: str, name: str, documentation: str, values: Mapping[str, float]
) -> Metric:
    family = GaugeMetricFamily(f"{PREFIX}{label_name}_{name}", documentation, labels=[label_name])
    for label_value, value in values.items():
        family.add_metric([label_value], value)
    return family
