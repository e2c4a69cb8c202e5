"""The series that need no label, against counts made one event at a time."""

import random
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from stream_alp.scoring import ScoredBatch
from stream_alp_connectors.worker import prediction_metrics as limits
from stream_alp_connectors.worker.config import WorkerConfig
from stream_alp_connectors.worker.context import WorkerContext
from tests.connectors.metrics.support import read_samples

START_TIME = 1e9


class ManualClock:
    seconds = 0.0

    def monotonic(self):
        return self.seconds

    def time(self):
        return START_TIME + self.seconds


@pytest.fixture
def context():
    return WorkerContext(WorkerConfig(clock=ManualClock()))


def record_batch(context, tasks, classes=("a", "b"), labels=None, confidence=None, abstained=None):
    zeros = np.zeros(len(tasks), np.int64)
    scores = SimpleNamespace(
        labels=zeros if labels is None else np.array(labels),
        confidence=zeros + 0.5 if confidence is None else confidence,
        from_peers=zeros,
    )
    context.metrics.record_predictions(
        ScoredBatch(tasks, tasks, classes, scores, None, (), abstained)
    )


def get_value(context, name, **labels):
    return context.metrics.registry.get_sample_value(f"stream_alp_{name}", labels)


def test_classes_abstentions_and_confidence_are_exact(context):
    rng, classes = np.random.default_rng(0), ("ham", 7, True)
    labels, confidence = rng.integers(3, size=5000), rng.integers(101, size=5000) / 100
    abstained = rng.random(5000) < 0.1
    for part in np.split(np.arange(5000), [1, 3, 200, 1000]):
        tasks = ["task"] * len(part)
        record_batch(context, tasks, classes, labels[part], confidence[part], abstained[part])
    names = ("ham", "7", "true")
    assert read_samples(context, "class_predictions_total") == Counter(names[i] for i in labels)
    assert get_value(context, "abstentions_total") == abstained.sum()
    assert get_value(context, "prediction_confidence_count") == 5000
    assert get_value(context, "prediction_confidence_sum") == pytest.approx(confidence.sum())
    for bound in limits.CONFIDENCE_BUCKETS:
        expected = (confidence <= bound).sum()
        assert get_value(context, "prediction_confidence_bucket", le=str(bound)) == expected


def test_class_counts_survive_a_change_of_classes_and_are_bounded(context):
    record_batch(context, ["task"] * 3, ("a", "b"), [0, 1, 1])
    record_batch(context, ["task"], ("c", "b", "d"), [0])
    assert read_samples(context, "class_predictions_total") == {"b": 2, "c": 1}
    assert get_value(context, "class_predictions_total", **{"class": "d"}) == 0
    record_batch(context, ["task"] * 1000, tuple(range(1000)), range(1000))
    counts = read_samples(context, "class_predictions_total")
    assert (len(counts), counts.total()) == (limits.MAX_CLASS_SERIES + 1, 1000)


@pytest.mark.parametrize("record_count", [1, 16, 17, 1000, 50_000])
def test_latency_counts_every_record_from_a_bounded_sample(context, record_count):
    indices = []

    def get_timestamp(index):
        indices.append(index)
        age_seconds = 20 if index < record_count / 4 else 0.2
        return round((START_TIME - age_seconds) * 1000)

    context.metrics.record_latency(record_count, get_timestamp)
    assert len(indices) <= limits.LATENCY_SAMPLE_SIZE
    assert max(indices) < record_count
    assert get_value(context, "prediction_latency_seconds_count") == record_count
    assert get_value(context, "prediction_latency_seconds_bucket", le="0.1") == 0
    fast_count = get_value(context, "prediction_latency_seconds_bucket", le="0.25")
    assert fast_count == pytest.approx(0.75 * record_count, abs=1 + record_count / 16)


def test_latency_skips_missing_timestamps_and_is_never_negative(context):
    context.metrics.record_latency(3, [-1, 0, (START_TIME + 5) * 1000].__getitem__)
    assert get_value(context, "prediction_latency_seconds_count") == 1
    assert get_value(context, "prediction_latency_seconds_sum") == 0


def test_busiest_tasks_are_found_among_many_and_expire(context):
    rng = random.Random(0)
    for second in range(1, 301):
        context.clock.seconds = second
        # Every other event has the same task, which a fixed even stride would always or never see.
        tasks = [x for _ in range(512) for x in ("busy", f"rare {rng.randrange(10**6)}")]
        record_batch(context, tasks)
        record_batch(context, ["small"] * 30)
    rates = read_samples(context, "task_events_per_second")
    assert rates == pytest.approx({"busy": 512, "small": 30}, rel=0.05)
    record_batch(context, [f"task {index}" for index in range(100)] * 100)
    assert len(read_samples(context, "task_events_per_second")) == limits.MAX_TASK_SERIES
    context.clock.seconds += 2 * limits.TASK_WINDOW_SECONDS
    assert not read_samples(context, "task_events_per_second")


def test_server_process_does_not_count_as_a_worker(context):
    context.metrics.unregister_worker_series()
    assert get_value(context, "ready") is get_value(context, "lag_events") is None
