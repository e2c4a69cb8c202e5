"""The series that describe predictions without any label: classes, confidence, latency and tasks.

A batch costs a few array operations and a bounded sample, whatever its size.
"""

import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from threading import Lock

import numpy as np
from numpy.typing import ArrayLike
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from stream_alp.limits import MAX_NAME_CHARACTERS
from stream_alp.messages.records import Label
from stream_alp.scoring import ScoredBatch
from stream_alp_connectors.worker.config import Clock

CONFIDENCE_BUCKETS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
LATENCY_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30, 60, 300, 3600, 86_400)
MAX_CLASS_SERIES = 200
OTHER_CLASSES = "(other)"
MAX_TASK_SERIES = 20
# Without a minimum, equally busy tasks would create new series at every scrape.
MIN_TASK_FRACTION = 0.001
MAX_COUNTED_TASKS = 4096
TASK_WINDOW_SECONDS = 60.0
TASK_SAMPLE_SIZE, LATENCY_SAMPLE_SIZE = 128, 16


def format_class(label: Label) -> str:
    """Return the value of a `class` label. Booleans are spelled as in JSON."""
    return str(label).lower() if isinstance(label, bool) else str(label)


class PredictionCollector(Collector):
    """Accumulates committed predictions, in series whose names start with `prefix`. Thread-safe."""

    def __init__(self, prefix: str, clock: Clock) -> None:
        self._prefix = prefix
        self._clock = clock
        self._lock = Lock()
        self._rng = random.Random(0)
        self._classes: tuple[Label, ...] = ()
        self._class_counts = np.zeros(0, np.int64)
        self._abstention_count = 0
        self._confidence = _ArrayHistogram(CONFIDENCE_BUCKETS)
        self._latency = _ArrayHistogram(LATENCY_BUCKETS)
        self._task_rates = _TaskRates(clock.monotonic())

    def record_batch(self, scored: ScoredBatch) -> None:
        event_count = len(scored.tasks)
        with self._lock:
            if scored.classes is not self._classes:
                counts = dict(zip(self._classes, self._class_counts.tolist(), strict=True))
                self._class_counts = np.array([counts.get(x, 0) for x in scored.classes], np.int64)
                self._classes = scored.classes
            self._class_counts += np.bincount(scored.scores.labels, minlength=len(self._classes))
            if scored.abstained is not None:
                self._abstention_count += int(np.count_nonzero(scored.abstained))
            self._confidence.observe(scored.scores.confidence)
            tasks = scored.tasks
            if event_count > TASK_SAMPLE_SIZE:
                # A fixed stride could coincide with a producer's rotation of tasks.
                tasks = self._rng.choices(tasks, k=TASK_SAMPLE_SIZE)
            self._task_rates.add(tasks, event_count, self._clock.monotonic())

    def record_latency(self, record_count: int, get_timestamp: Callable[[int], int]) -> None:
        """Observe the age of records that were just committed. Timestamps are Unix milliseconds."""
        stride = -(-record_count // LATENCY_SAMPLE_SIZE) or 1
        starts = np.arange(0, record_count, stride)
        # One random record represents each run of `stride`.
        weights = np.minimum(stride, record_count - starts)
        indices = starts + (weights * self._rng.random()).astype(np.int64)
        timestamps = np.array(list(map(get_timestamp, indices.tolist())), np.float64)
        # A producer's clock may be ahead.
        seconds = np.maximum(self._clock.time() - timestamps / 1000, 0)
        with self._lock:
            self._latency.observe(seconds, weights * (timestamps > 0))

    def collect(self) -> list[Metric]:
        with self._lock:
            return list(self._generate_families(self._prefix))

    def _generate_families(self, prefix: str) -> Iterator[Metric]:
        class_counts: Counter[str] = Counter()
        for index, label in enumerate(self._classes):
            name = format_class(label) if index < MAX_CLASS_SERIES else OTHER_CLASSES
            class_counts[name[:MAX_NAME_CHARACTERS]] += int(self._class_counts[index])
        classes = CounterMetricFamily(
            f"{prefix}class_predictions", "Committed predictions.", labels=["class"]
        )
        for name, count in class_counts.items():
            classes.add_metric([name], count)
        yield classes
        yield CounterMetricFamily(
            f"{prefix}abstentions", "Predictions that abstained.", self._abstention_count
        )
        yield self._confidence.build_family(
            f"{prefix}prediction_confidence", "The probability of the predicted class."
        )
        yield self._latency.build_family(
            f"{prefix}prediction_latency_seconds",
            "Time from an event's timestamp to the commit of its prediction.",
        )
        tasks = GaugeMetricFamily(
            f"{prefix}task_events_per_second", "For this worker's busiest tasks.", labels=["task"]
        )
        for task, rate in self._task_rates.find_busiest(self._clock.monotonic()):
            tasks.add_metric([task], rate)
        yield tasks


class _ArrayHistogram:
    """The library's histogram observes one value in each call."""

    def __init__(self, bounds: Sequence[float]) -> None:
        self._bounds = np.array([*bounds, np.inf])
        self._counts = np.zeros(len(self._bounds))
        self._sum = 0.0

    def observe(self, values: ArrayLike, weights: ArrayLike | None = None) -> None:
        indices = self._bounds[:-1].searchsorted(values)
        self._counts += np.bincount(indices, weights, len(self._bounds))
        self._sum += float(np.sum(values) if weights is None else np.dot(values, weights))

    def build_family(self, name: str, documentation: str) -> Metric:
        bounds = map(floatToGoString, self._bounds.tolist())
        buckets = list(zip(bounds, self._counts.cumsum().tolist(), strict=True))
        return HistogramMetricFamily(name, documentation, buckets, self._sum)


class _TaskRates:
    """Counts events by task, in the current window and the previous one."""

    def __init__(self, now: float) -> None:
        self._previous, self._current = Counter[str](), Counter[str]()
        self._previous_total = self._current_total = 0
        self._previous_start = self._current_start = now

    def add(self, sampled_tasks: Sequence[str], event_count: int, now: float) -> None:
        self._advance(now)
        counts = self._current
        if len(sampled_tasks) == event_count:
            counts.update(sampled_tasks)
        else:
            weight = event_count / len(sampled_tasks)
            for task, count in Counter(sampled_tasks).items():
                counts[task] = counts.get(task, 0) + count * weight  # type: ignore[assignment]
        self._current_total += event_count
        if len(counts) > MAX_COUNTED_TASKS:
            self._current = Counter(dict(counts.most_common(MAX_COUNTED_TASKS // 4)))

    def find_busiest(self, now: float) -> list[tuple[str, float]]:
        """Return tasks with their events per second."""
        self._advance(now)
        seconds = max(now - self._previous_start, 1.0)
        min_count = MIN_TASK_FRACTION * (self._previous_total + self._current_total)
        busiest = (self._previous + self._current).most_common(MAX_TASK_SERIES)
        return [(task, count / seconds) for task, count in busiest if count >= min_count]

    def _advance(self, now: float) -> None:
        # Twice, so that both windows expire while no event arrives.
        for _ in range(2):
            if now - self._current_start < TASK_WINDOW_SECONDS:
                return
            self._previous, self._current = self._current, Counter()
            self._previous_total, self._current_total = self._current_total, 0
            self._previous_start = self._current_start
            self._current_start += TASK_WINDOW_SECONDS
        if now - self._current_start >= TASK_WINDOW_SECONDS:
            self._previous_start, self._current_start = now - TASK_WINDOW_SECONDS, now
