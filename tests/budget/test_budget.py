import itertools
import random
from bisect import bisect_right

import pytest
from msgspec.structs import replace

from stream_alp.messages.commands import Configure
from stream_alp.messages.proposals import QueryProposal
from stream_alp.messages.records import Answer
from stream_alp.synthetic import messages
from tests.harness import EngineHarness, create_batch, generate_rows

HOUR = 3600


def get_max_hourly_count(times):
    return max(end + 1 - bisect_right(times, time - HOUR) for end, time in enumerate(times))


def list_request_times(harness, task=None):
    state = harness.state
    return [
        request.time
        for request in state.request_log.iter_requests()
        if task in (None, state.get_requested_item(request.position).event.task)
    ]


def take_rows(stream, count, **changes):
    return [replace(next(stream), **changes) for _ in range(count)]


@pytest.mark.parametrize("seed", range(6))
def test_hourly_cap_holds_and_is_nearly_reached(seed):
    rng = random.Random(seed)
    cap = rng.choice([7, 40, 100, 300])
    harness, stream = EngineHarness(labels_per_hour=cap, samples_per_hour=0), messages(seed)
    while harness.now < 4 * HOUR:
        is_burst = 5_000 < harness.now < 6_000
        harness.answer(
            harness.score(take_rows(stream, 100 if is_burst else 10), rng.uniform(5, 50))
        )
    times = list_request_times(harness)
    assert get_max_hourly_count(times) <= cap
    assert len(times) >= 0.95 * 4 * cap


def test_reaching_the_cap_causes_no_periodic_gap():
    harness, stream = EngineHarness(labels_per_hour=600, samples_per_hour=0), messages()
    while harness.now < 3 * HOUR:
        harness.answer(harness.score(take_rows(stream, 10), 10))
    later_times = [time for time in list_request_times(harness) if time > 1.1 * HOUR]
    assert max(b - a for a, b in itertools.pairwise(later_times)) < 60


def test_high_volume_task_does_not_starve_low_volume_tasks():
    harness, stream = EngineHarness(labels_per_hour=400, samples_per_hour=0), messages()
    for index in range(240):
        batch = take_rows(stream, 200, task="high") + take_rows(stream, 1, task=f"low{index % 5}")
        harness.answer(harness.score(batch, 15))
    assert min(len(list_request_times(harness, f"low{index}")) for index in range(5)) >= 5


def test_per_task_cap_holds():
    harness, stream = EngineHarness(labels_per_hour=500, task_labels_per_hour=20), messages()
    while harness.now < 2 * HOUR:
        harness.answer(harness.score(take_rows(stream, 30, task="high") + take_rows(stream, 3), 40))
    assert 15 <= get_max_hourly_count(list_request_times(harness, "high")) <= 20


def test_requests_pause_at_the_open_limit_and_resume_on_expiry():
    harness, stream = (
        EngineHarness(labels_per_hour=3600, open_requests_max=5, request_seconds=100),
        messages(),
    )
    assert len(harness.score(take_rows(stream, 50))) == 5
    assert harness.score(take_rows(stream, 50), 50) == []
    assert len(harness.score(take_rows(stream, 50), 60)) == 5
    assert harness.state.request_log.open_count == 5


def test_audit_fraction_holds_when_teachers_are_slower_than_the_budget():
    harness, stream = EngineHarness(labels_per_hour=3600, open_requests_max=10), messages()
    for _ in range(200):
        harness.score(take_rows(stream, 10), 30)
        harness.answer(
            [harness.state.build_request(harness.state.request_log.find_oldest_open().position)]
        )
    assert 0.1 < len(harness.state.audit_log) / harness.state.request_count < 0.3


def test_zero_budget_makes_no_requests():
    assert EngineHarness(labels_per_hour=0).score(generate_rows(100)) == []


def test_lowered_cap_counts_earlier_requests():
    harness, stream = EngineHarness(labels_per_hour=1000), messages()
    assert len(harness.score(take_rows(stream, 300))) == 100
    harness.execute_command(Configure, {"labels_per_hour": 50})
    assert harness.score(take_rows(stream, 300), HOUR - 10) == []
    assert harness.score(take_rows(stream, 300), 20)


def test_backward_clock_step_neither_refunds_nor_blocks_the_budget():
    harness, stream = EngineHarness(labels_per_hour=10, audit=0), messages()
    harness.now = 100 * HOUR
    assert len(harness.score(take_rows(stream, 50))) == 10
    assert harness.score(take_rows(stream, 50), -50 * HOUR) == []
    assert harness.score(take_rows(stream, 50), HOUR - 10) == []
    assert harness.score(take_rows(stream, 50), 20)


def test_expired_proposals_are_dropped():
    harness = EngineHarness(audit=0)
    scored = harness.engine.predictor.predict(create_batch(generate_rows(50)))
    proposals = harness.engine.proposer.propose(scored, harness.now)
    assert any(isinstance(proposal, QueryProposal) for proposal in proposals)
    harness.now += HOUR
    assert harness.step(proposals).request_positions == []


@pytest.mark.parametrize("reply", ["none", "label", "skip"])
def test_rare_duplicate_of_a_requested_event_is_not_requested(reply):
    harness, [row] = EngineHarness(audit=0), generate_rows(1)
    [request] = harness.score([row])
    if reply != "none":
        is_skip = reply == "skip"
        harness.step(labels=[Answer(request.request, None if is_skip else row.label, is_skip)])
    assert harness.score([replace(row, id="again")], 600) == []
    assert harness.score([replace(row, id="elsewhere", task="another")], 600)


def test_duplicate_uncertain_events_do_not_starve_label_requests():
    harness, stream = EngineHarness(labels_per_hour=360, audit=0), messages()
    harness.teach(take_rows(stream, 300, task="one"))
    for _ in range(60):
        requests = harness.score(
            take_rows(stream, 5, task="one") + take_rows(stream, 200, task="one", text=""), 10
        )
        harness.step(labels=[Answer(request.request, skip=True) for request in requests])
    assert harness.state.request_count >= 90


def test_sample_cap_holds():
    harness, stream = EngineHarness(learner="peer-sum", samples_per_hour=20), messages()
    harness.teach(take_rows(stream, 400))
    while harness.now < HOUR:
        harness.score(take_rows(stream, 20), 120)
    assert 0 < harness.state.unlabeled_count <= 20 + 10
