"""Computes the report's data and renders its template."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from operator import attrgetter
from statistics import fmean
from typing import NamedTuple

import numpy as np

from stream_alp.accuracy import estimate_accuracy
from stream_alp.replay import Replay
from stream_alp.teachers import summarize_teachers
from stream_alp_connectors.report.advice import recommend_budget
from stream_alp_connectors.report.budget_sweep import Trial
from stream_alp_connectors.report.charts import Chart, Series, abbreviate_count, format_percent
from stream_alp_connectors.report.recorder import Checkpoint, Recorder
from stream_alp_connectors.report.warnings import get_metric_name, list_warnings

_MAX_WINDOWS = 40
_MIN_EVENTS_PER_WINDOW = 100
_MAX_VISIBLE_ROWS = 20
_MAX_TABLE_ROWS = 10_000
_MAX_TRUST_SOURCES = 10
_MAX_NAME_LENGTH = 60


class _TaskMetrics(NamedTuple):
    name: str
    event_count: int
    label_count: int
    accuracy: float
    balanced_accuracy: float


def render_report(name: str, replay: Replay, recorder: Recorder, trials: Sequence[Trial]) -> str:
    """Return the HTML page for a finished `replay` of the file `name`."""
    # Imported here, because a replay without a report also imports this package.
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "abbreviate_count": abbreviate_count,
        "format_count": "{:,}".format,
        "format_name": _format_name,
        "format_percent": format_percent,
        "format_score": lambda score: "undefined" if score is None else f"{score:.1%}",
    }
    environment.globals["max_visible_rows"] = _MAX_VISIBLE_ROWS
    event_counts: Counter[str] = Counter()
    for (task, _, _), count in recorder.outcome_counts.items():
        event_counts[task] += count
    metric, trust = get_metric_name(replay), _collect_trust(replay, event_counts)
    teachers = summarize_teachers(replay.ledger, replay.event_count)
    return environment.get_template("report.html").render(
        file_name=name,
        replay=replay,
        settings=replay.ledger.settings,
        event_count=replay.event_count,
        label_count=replay.ledger.request_count,
        warnings=list_warnings(replay),
        estimate=estimate_accuracy(replay.ledger),
        metric=metric,
        recommendation=recommend_budget(trials, metric),
        trials=trials,
        trial_event_count=len(recorder.rows),
        budget_chart=_build_budget_chart(trials, metric),
        accuracy_chart=_build_rate_chart(recorder.checkpoints, "correct_count", y_from_zero=False),
        query_chart=_build_rate_chart(recorder.checkpoints, "request_count", y_from_zero=True),
        trust=trust,
        trust_sources=_rank_sources(trust),
        tasks=_compute_task_metrics(replay, recorder, event_counts),
        task_count=len(event_counts),
        teachers=teachers[:_MAX_TABLE_ROWS],
        teacher_count=len(teachers),
    )


def _build_budget_chart(trials: Sequence[Trial], metric: str) -> Chart:
    get_point = attrgetter("label_count", metric)
    baseline = getattr(trials[0].active.baseline, metric)
    baseline_points = [(trial.active.label_count, baseline) for trial in (trials[0], trials[-1])]
    series = [
        Series("active sampling", [get_point(trial.active) for trial in trials]),
        Series("random sampling", [get_point(trial.random) for trial in trials], "secondary"),
        Series("constant baseline", baseline_points, "baseline"),
    ]
    return Chart(series, log_x=True)


def _build_rate_chart(checkpoints: Sequence[Checkpoint], field: str, y_from_zero: bool) -> Chart:
    """Plot a `field` of `Checkpoint` per event, both for each window and cumulatively."""
    event_counts = [checkpoint.event_count for checkpoint in checkpoints]
    window_count = min(_MAX_WINDOWS, max(event_counts[-1] // _MIN_EVENTS_PER_WINDOW, 1))
    indices = np.searchsorted(event_counts, np.linspace(0, event_counts[-1], window_count + 1))
    totals = [(event_counts[i], getattr(checkpoints[i], field)) for i in np.unique(indices)]
    windowed = [(x1, (y1 - y0) / (x1 - x0)) for (x0, y0), (x1, y1) in pairwise(totals)]
    cumulative = [(x, y / x) for x, y in totals[1:]]
    series = [Series("per window", windowed), Series("cumulative", cumulative, "secondary")]
    return Chart(series, y_from_zero=y_from_zero)


def _collect_trust(replay: Replay, event_counts: Counter[str]) -> dict[str, dict[str, float]]:
    """Return the trust weights, by task and source, of the tasks with the most events."""
    trust: dict[str, dict[str, float]] = {}
    for learner in replay.engine.models.serving.learners.values():
        trust |= learner.trust()
    tasks = [task for task, _ in event_counts.most_common() if trust.get(task)]
    return {task: trust[task] for task in tasks[:_MAX_VISIBLE_ROWS]}


def _rank_sources(trust: dict[str, dict[str, float]]) -> list[str]:
    totals: dict[str, float] = defaultdict(float)
    for weights in trust.values():
        for source, weight in weights.items():
            totals[source] += weight
    return sorted(totals, key=totals.__getitem__, reverse=True)[:_MAX_TRUST_SOURCES]


def _compute_task_metrics(
    replay: Replay, recorder: Recorder, event_counts: Counter[str]
) -> list[_TaskMetrics]:
    state, outcomes = replay.ledger, recorder.outcome_counts
    requests = state.request_log.iter_requests()
    label_counts = Counter(state.item_store.get(each.item_id).event.task for each in requests)
    class_indices = range(len(state.settings.all_classes))
    metrics = []
    for task, event_count in event_counts.most_common(_MAX_TABLE_ROWS):
        counts = [(outcomes[task, i, True], outcomes[task, i, False]) for i in class_indices]
        recalls = [correct / (correct + errors) for correct, errors in counts if correct + errors]
        accuracy = sum(correct for correct, _ in counts) / event_count
        metrics.append(
            _TaskMetrics(task, event_count, label_counts[task], accuracy, fmean(recalls))
        )
    return metrics


def _format_name(value: object) -> str:
    name = str(value) or "(no name)"
    return name if len(name) <= _MAX_NAME_LENGTH else name[: _MAX_NAME_LENGTH - 1] + "…"
