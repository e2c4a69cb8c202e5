"""The series that every worker exports about its own work. Their sums are the service's totals."""

from collections.abc import Callable, Iterable, Mapping
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from stream_alp.coordinator import OUTCOMES, StepResult
from stream_alp.journal import Reason
from stream_alp.messages.records import DeadLetter, Source
from stream_alp.runtime.replica import Replica
from stream_alp.scoring import ScoredBatch
from stream_alp.state import JournalState
from stream_alp.state.clock import DAY, HOUR
from stream_alp_connectors.worker.config import Clock
from stream_alp_connectors.worker.health import WorkerHealth
from stream_alp_connectors.worker.prediction_metrics import PredictionCollector

PREFIX = "stream_alp_"
LATENCY_BUCKETS = (1, 5, 15, 60, 300, 900, 1800, HOUR, 2 * HOUR, 4 * HOUR, 12 * HOUR, DAY)
DEAD_LETTER_REASONS = (
    "malformed",
    "invalid",
    "tombstone",
    "too_large",
    "bad_features",
    "too_many_features",
    "unknown_request",
    "unknown_class",
    "unknown_schema",
    "invalid_ref",
    "foreign_ref",
    "unknown_event",
    "expired_event",
    "erased_event",
    "unreadable_event",
    "retracted",
)


class WorkerMetrics:
    """A worker's series, in `registry`. It is thread-safe. Record only committed work."""

    def __init__(self, health: WorkerHealth, clock: Clock) -> None:
        self.registry = registry = CollectorRegistry()
        # The sources of the service's series. `copy_state` may be called from any thread.
        self.replica: Replica | None = None
        self.copy_state: Callable[[], JournalState | None] = lambda: None
        self.drift_count = 0
        self.queued_feedback_count = 0

        self._clock = clock
        # When the worker last had an offset in all of its partitions. None in embedded mode.
        self._assigned_time: float | None = None
        self._events = Counter(
            f"{PREFIX}events", "Events whose prediction was committed.", registry=registry
        )
        self._predictions = self._add_counter(
            "predictions", "Committed predictions.", "source", get_args(Source)
        )
        self._prediction_collector = PredictionCollector(PREFIX, clock)
        registry.register(self._prediction_collector)
        self._throttled = Counter(
            f"{PREFIX}throttled_seconds",
            "Time that scoring paused to stay within a broker quota.",
            registry=registry,
        )
        self._requests = self._add_counter(
            "label_requests", "Requests granted.", "reason", get_args(Reason)
        )
        self._labels = self._add_counter(
            "labels", "Answers and examples read.", "outcome", OUTCOMES
        )
        self._dead_letters = self._add_counter(
            "dead_letters", "Invalid records.", "reason", DEAD_LETTER_REASONS
        )
        self._latency = Histogram(
            f"{PREFIX}label_latency_seconds",
            "Time from a request to its first answer.",
            buckets=LATENCY_BUCKETS,
            registry=registry,
        )
        self._lag = self._add_gauge("lag_events", "Unread offsets in this worker's partitions.")
        self._blocked = self._add_gauge(
            "blocked_seconds", "Time that readers are blocked.", "topic"
        )
        self._blocked.labels("events").set_function(self._get_unassigned_seconds)
        self._transaction_roles: set[str] = set()
        self._add_gauge("queued_feedback", "Labels that wait for their events.").set_function(
            lambda: self.queued_feedback_count
        )
        self._ready = self._add_gauge("ready", "1 once the worker has a model.")
        self._ready.set_function(lambda: health.is_ready)
        for name, documentation, function in (
            ("input_error", "1 while decoding is paused.", lambda: bool(health.input_error)),
            ("model_error", "1 while the model cannot be built.", lambda: bool(health.model_error)),
            ("stalled", "1 while /healthz fails.", lambda: bool(health.get_stall_reason())),
            ("clerk", "1 while this worker is the coordinator.", lambda: health.is_coordinator),
        ):
            self._add_gauge(name, documentation).set_function(function)

    def attach_replica(
        self, replica: Replica, copy_state: Callable[[], JournalState | None]
    ) -> None:
        """Report on `replica`. Its positions are absent until then, since 0 would look stale."""
        if self.replica is None:
            self._journal_position = self._add_gauge("journal_position", "The last entry read.")
            self._model_position = self._add_gauge("model_position", "The last entry learned.")
            self._shadow_error = self._add_gauge("shadow_error", "1 while the shadow has failed.")
        self._journal_position.set_function(lambda: replica.state.position)
        self._model_position.set_function(lambda: replica.trainer.position)
        self._shadow_error.set_function(lambda: replica.models.shadow_error is not None)
        self.replica, self.copy_state = replica, copy_state

    def unregister_worker_series(self) -> None:
        """Call in a process that reads no events topic, so that it does not count as a worker."""
        self.registry.unregister(self._ready)
        self.registry.unregister(self._lag)

    def record_predictions(self, scored: ScoredBatch) -> None:
        peer_count, label_count = int(scored.scores.from_peers.sum()), 0
        if scored.overridden is not None:
            label_count = int(scored.overridden.sum())
            self._predictions.labels("label").inc(label_count)
        self._predictions.labels("peers").inc(peer_count)
        self._predictions.labels("self").inc(len(scored.events) - peer_count - label_count)
        self._events.inc(len(scored.events))
        self._prediction_collector.record_batch(scored)

    def record_latency(self, record_count: int, get_timestamp: Callable[[int], int]) -> None:
        """Record the age of a batch that was just committed, from its Unix milliseconds."""
        self._prediction_collector.record_latency(record_count, get_timestamp)

    def record_throttling(self, seconds: float) -> None:
        self._throttled.inc(seconds)

    def record_step(self, result: StepResult) -> None:
        for counter, counts in (
            (self._requests, result.reason_counts),
            (self._labels, result.outcome_counts),
        ):
            for label_value, count in counts.items():
                counter.labels(label_value).inc(count)
        for seconds in result.answer_latencies:
            self._latency.observe(seconds)

    def record_dead_letters(self, dead_letters: Iterable[DeadLetter]) -> None:
        for dead_letter in dead_letters:
            self._dead_letters.labels(dead_letter.reason).inc()

    def record_lag(self, lag: int | None) -> None:
        """Record the consumer's lag, which is None while it waits for partitions or offsets."""
        if lag is not None:
            self._lag.set(lag)
        if lag is not None or self._assigned_time is None:
            self._assigned_time = self._clock.monotonic()

    def record_open_transactions(self, seconds_by_role: Mapping[str, float]) -> None:
        """Replace the ages of the oldest open transactions, by topic role."""
        for role in self._transaction_roles - seconds_by_role.keys():
            self._blocked.remove(role)
        for role, seconds in seconds_by_role.items():
            self._blocked.labels(role).set(seconds)
        self._transaction_roles = set(seconds_by_role)

    def _get_unassigned_seconds(self) -> float:
        return 0.0 if self._assigned_time is None else self._clock.monotonic() - self._assigned_time

    def _add_counter(
        self, name: str, documentation: str, label_name: str, label_values: Iterable[str]
    ) -> Counter:
        counter = Counter(PREFIX + name, documentation, [label_name], registry=self.registry)
        for label_value in label_values:
            counter.labels(label_value)
        return counter

    def _add_gauge(self, name: str, documentation: str, *label_names: str) -> Gauge:
        return Gauge(PREFIX + name, documentation, label_names, registry=self.registry)
