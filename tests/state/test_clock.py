"""A wrong clock reading does not stop requests, exceed the budget or affect retraction."""

import itertools
import random

import pytest

from stream_alp.messages.commands import Retract
from stream_alp.state.clock import DAY, HOUR, ClockStep, Timeline
from stream_alp.synthetic import messages
from tests.harness import EngineHarness, generate_rows

CLOCK_ERRORS = [sign * seconds for sign in (1, -1) for seconds in (600, HOUR, DAY, 400 * DAY)]


def set_clocks(harness, true_time, error=0.0, is_verified=True):
    """Without verification, no time is known to have passed, as after each reboot."""
    harness.now = true_time + error
    harness.monotonic = true_time if is_verified else 0.0


@pytest.mark.parametrize("is_verified", [True, False])
@pytest.mark.parametrize("error", CLOCK_ERRORS)
def test_clock_error_neither_exceeds_hourly_cap_nor_stops_requests(error, is_verified):
    rng, stream = random.Random(error), messages()
    cap = rng.choice([5, 10, 40])
    harness = EngineHarness(
        learner="random", labels_per_hour=cap, open_requests_max=cap + 1, audit=0
    )
    # With a monotonic clock the error may last; without one it is a single reading.
    first_wrong = rng.randrange(5, 25)
    wrong_steps = range(first_wrong, first_wrong + (rng.choice([1, 7, 99]) if is_verified else 1))
    request_times = []
    for index in range(1, 61):
        true_time = 240.0 * index
        set_clocks(harness, true_time, error * (index in wrong_steps), is_verified)
        requests = harness.score(list(itertools.islice(stream, 40)), seconds=0)
        harness.answer(requests)
        request_times += [true_time] * len(requests)
    spans = [b - a for a, b in zip(request_times, request_times[cap:], strict=False)]
    assert min(spans) >= HOUR
    gaps = [b - a for a, b in itertools.pairwise([*request_times, true_time])]
    # An unverified interval counts only once the next reading confirms it.
    assert max(gaps) <= HOUR + (0 if is_verified else 3 * 240)
    assert harness.replay_journal().state == harness.state


def test_requests_made_with_a_clock_ahead_expire_on_the_corrected_clock():
    harness = EngineHarness(learner="random", request_seconds=600.0, open_requests_max=5)
    set_clocks(harness, 1, DAY)
    assert len(harness.score(generate_rows(50), seconds=0)) == 5
    set_clocks(harness, 2)
    assert harness.score(generate_rows(50, seed=1), seconds=0) == []
    set_clocks(harness, 700)
    assert len(harness.score(generate_rows(50, seed=2), seconds=0)) == 5


@pytest.mark.parametrize("is_corrected", [True, False])
@pytest.mark.parametrize("period", range(3))
@pytest.mark.parametrize("error", CLOCK_ERRORS[1:4] + CLOCK_ERRORS[5:])
def test_retract_selects_labels_by_their_true_time(error, period, is_corrected):
    harness = EngineHarness(learner="random")
    for index in range(3):
        is_wrong = index == 1 or (index == 2 and not is_corrected)
        set_clocks(harness, 100.0 * (index + 1), error * is_wrong)
        harness.teach(generate_rows(5, seed=index), f"teacher{index}")
    since = 100.0 * period + 50
    harness.execute_command(Retract, since=since, until=since + 100, sent_time=300.0)
    remaining = {vote.teacher for item in harness.list_items() for vote in item.votes}
    assert remaining == {f"teacher{index}" for index in range(3) if index != period}
    assert harness.replay_journal().state == harness.state


def test_downtime_and_command_latency_do_not_shift_vote_times():
    harness = EngineHarness(learner="random")
    for day in range(1, 4):
        set_clocks(harness, day * DAY, is_verified=False)
        harness.teach(generate_rows(day, seed=day))
    harness.now += 5 * HOUR
    harness.execute_command(Retract, since=2 * DAY - 1, until=2 * DAY + 1, sent_time=3 * DAY + 60)
    assert harness.state.labeled_count == 1 + 3


@pytest.mark.parametrize("seed", range(50))
def test_the_bounds_of_a_wrong_reading_contain_its_true_time(seed):
    rng = random.Random(seed)
    gaps = [rng.uniform(0, HOUR) for _ in range(6)]
    true_times, wrong_index = list(itertools.accumulate(gaps)), rng.randrange(1, 5)
    readings = true_times.copy()
    readings[wrong_index] += rng.choice([-1, 1]) * rng.uniform(3 * HOUR, 9 * DAY)
    timeline = Timeline(
        [ClockStep(i, readings[i], readings[i] - readings[i - 1]) for i in range(1, 6)]
    )
    for index, reading in enumerate(readings):
        earliest, latest = timeline.get_bounds(index, reading)
        assert earliest - 1e-6 <= true_times[index] <= latest + 1e-6
        assert index == wrong_index or earliest == latest
