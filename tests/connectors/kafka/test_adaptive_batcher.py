import random

import pytest

from stream_alp_connectors.kafka.adaptive_batcher import (
    MAX_BATCH_SIZE,
    MAX_COMMIT_SECONDS,
    MIN_BATCH_SIZE,
    AdaptiveBatcher,
)

INTERVAL, COMMIT_SECONDS = 0.1, 0.01


def simulate_batches(rate, cost, backlog=0, batch_count=200):
    """Return the size and the maximum event latency of each batch in the second half."""
    batcher, now, processed_count, batches = AdaptiveBatcher(INTERVAL, 0.0), 0.0, -backlog, []
    for _ in range(batch_count):
        timeout = batcher.schedule_poll(now, has_pending_training=False)
        now += min(timeout, max(0.0, (processed_count + batcher.max_batch_size) / rate - now))
        event_count = min(batcher.max_batch_size, round(now * rate) - processed_count)
        batcher.record_batch(event_count, now, now := now + event_count * cost)
        now += COMMIT_SECONDS
        batches.append((event_count, now - processed_count / rate))
        processed_count += event_count
    return batches[batch_count // 2 :]


def test_idle_scorer_commits_once_per_interval():
    assert {event_count for event_count, _ in simulate_batches(rate=1000, cost=5e-6)} == {100}


@pytest.mark.parametrize("cost", [3e-6, 3e-5, 1e-3])
@pytest.mark.parametrize("load", [0.3, 0.4, 0.6])
def test_busy_scorer_keeps_latency_near_one_interval(load, cost):
    assert max(latency for _, latency in simulate_batches(load / cost, cost)) < 1.1 * INTERVAL


@pytest.mark.parametrize("cost", [5e-6, 1e-3])
def test_backlog_is_processed_in_batches_of_one_interval(cost):
    for event_count, _ in simulate_batches(rate=1, cost=cost, backlog=10**9):
        assert event_count * cost == pytest.approx(INTERVAL, rel=0.02)


def test_timeout_and_batch_size_stay_in_bounds():
    rng, batcher, now = random.Random(0), AdaptiveBatcher(INTERVAL, 0.0), 0.0
    for _ in range(5000):
        assert (
            0
            < batcher.schedule_poll(now, has_pending_training=rng.random() < 0.1)
            < INTERVAL + 1e-9
        )
        assert MIN_BATCH_SIZE <= batcher.max_batch_size <= MAX_BATCH_SIZE
        start_time = now + rng.choice([0, rng.expovariate(10)])
        now = start_time + rng.choice([0, rng.expovariate(100), rng.expovariate(1)])
        batcher.record_batch(rng.choice([0, 1, batcher.max_batch_size]), start_time, now)


@pytest.mark.parametrize("commit_seconds_per_event", [1e-4, 1e-3, 5e-3])
def test_slow_commits_limit_the_batch_size(commit_seconds_per_event):
    batcher = AdaptiveBatcher(INTERVAL, 0.0)
    for now in range(20):
        seconds = (event_count := batcher.max_batch_size) * commit_seconds_per_event
        assert seconds <= MAX_COMMIT_SECONDS
        batcher.record_batch(event_count, now, now + event_count * 1e-6)
        batcher.record_commit(event_count, seconds)
    assert seconds == pytest.approx(MAX_COMMIT_SECONDS, rel=0.01)
