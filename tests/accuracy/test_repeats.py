"""Repeated content, through the engine."""

import random

import numpy as np
import pytest
from msgspec.structs import replace

from benchmarks.coverage import measure_repeats
from benchmarks.repeats import COPY_SHARES, LABELINGS, simulate_repeats
from stream_alp.accuracy import estimate_accuracy
from stream_alp.budget import HourlyBudget
from stream_alp.messages.commands import Erase
from stream_alp.messages.fingerprints import compute_signature
from stream_alp.messages.proposals import AuditProposal, QueryProposal
from stream_alp.messages.records import Answer, DatasetRow, Event
from stream_alp.replay import Plan, Replay
from stream_alp.runtime.engine import Engine
from stream_alp.settings import Settings
from stream_alp.synthetic import CLASSES
from tests.harness import EngineHarness, generate_rows

SPREADS = ("one task", "all tasks", "near-copies")
REPEATED_ROW = DatasetRow(0, "clinic", "Claim your refund here", label="spam")


def run_replay(events, budget, **changes):
    replay = Replay(Settings(CLASSES, **changes), Plan(budget))
    list(replay.run([events]))
    return replay


@pytest.mark.slow
def test_intervals_cover_the_truth_with_repeats():
    coverages = [
        measure_repeats(12, "independent", copy_share, labeling)[0]
        for copy_share in COPY_SHARES
        for labeling in LABELINGS
    ]
    assert min(coverages) >= 0.75
    assert np.mean(coverages) >= 0.92


@pytest.mark.slow
@pytest.mark.parametrize("has_unique_ids", [True, False])
def test_one_text_with_mixed_labels_is_audited_independently(has_unique_ids):
    covered_count = 0
    for seed in range(10):
        rng = random.Random(seed)
        labels = rng.choices(CLASSES, weights=(0.6, 0.4), k=3000)
        events = [
            DatasetRow(index * has_unique_ids, "", "see attached", label=label)
            for index, label in enumerate(labels)
        ]
        replay = run_replay(events, 0.1, seed=seed)
        estimate = estimate_accuracy(replay.ledger)
        covered_count += estimate.low < replay.accuracy < estimate.high
        assert (
            len({audit.item_id for audit in replay.ledger.audit_log.list_from()})
            == estimate.audits
            >= 55
        )
        assert replay.ledger.request_count < 150
    assert covered_count >= 8


@pytest.mark.parametrize("audit", [0, 0.2])
@pytest.mark.parametrize(
    ("learner", "spread"), [*(("mixture", spread) for spread in SPREADS), ("peer-sum", "one task")]
)
def test_one_wrong_answer_is_outvoted(learner, spread, audit):
    results = [
        simulate_repeats(seed, 0.3, "one wrong answer", spread, learner=learner, audit=audit)
        for seed in range(3)
    ]
    assert all(result.late_campaign_accuracy > 0.9 for result in results)


@pytest.mark.parametrize("copy_share", [0.3, 0.9])
def test_confirmed_content_gets_requests_in_proportion_to_its_traffic(copy_share):
    result = simulate_repeats(0, copy_share, "consistent", audit=0)
    campaign_share = 0.7 * copy_share
    assert 0.05 < result.campaign_request_count / (300 * campaign_share) < 0.2


def test_a_wrong_answer_is_outvoted_when_each_batch_has_a_new_coordinator():
    harness = EngineHarness(audit=0)
    harness.teach(generate_rows(300))
    [request] = harness.score([REPEATED_ROW])
    harness.step(labels=[Answer(request.request, "ham")])
    for hour in range(1, 4):
        harness.engine = Engine(harness.engine.replica, HourlyBudget())
        batch = [
            replace(REPEATED_ROW if index % 3 == 0 else row, id=f"{hour}-{index}")
            for index, row in enumerate(generate_rows(600, seed=hour))
        ]
        harness.answer(harness.score(batch, 3600))
    labels = [item.label for item in harness.list_items() if item.event.text == REPEATED_ROW.text]
    assert labels.count("spam") >= 2
    assert harness.predict([REPEATED_ROW])[0].label == "spam"


def test_rechecks_are_requested_when_the_coordinator_steps_between_batches():
    harness = EngineHarness(audit=0)
    stream = iter(generate_rows(6000))
    for step in range(60):
        batch = [replace(REPEATED_ROW, id=f"{step}-{index}") for index in range(40)]
        harness.score(batch + [next(stream) for _ in range(60)], 1)
        for _ in range(13):
            harness.now += 1
            harness.step()
        open_requests = harness.state.request_log.list_open()
        harness.answer([harness.state.build_request(each.position) for each in open_requests])
    items = [item for item in harness.list_items() if item.event.text == REPEATED_ROW.text]
    request_count = sum(len(item.request_positions) for item in items)
    assert 0.05 < request_count / (0.4 * harness.state.request_count) < 0.2


def test_a_stream_of_one_text_leaves_most_of_the_budget_unspent():
    harness, [row] = EngineHarness(audit=0), generate_rows(1)
    for step in range(360):
        harness.answer(harness.score([replace(row, id=f"{step}-{n}") for n in range(20)], 10))
    assert 40 <= harness.state.request_count <= 80


def test_distinct_texts_cause_no_recheck():
    rng = random.Random(0)
    words = ["".join(rng.choices("abcdefgh", k=6)) for _ in range(2000)]
    events = [replace(row, text=" ".join(rng.sample(words, 12))) for row in generate_rows(3000)]
    requests = run_replay(events, 0.1).ledger.request_log.iter_requests()
    assert {request.reason for request in requests} == {"unsure", "audit"}


def test_an_audit_reuses_only_its_own_events_request():
    harness, event = EngineHarness(labels_per_hour=10**6), Event(1, "shop", "see attached")
    [first] = harness.step([QueryProposal(event, harness.now, 1.0)]).request_positions
    [second] = harness.step(
        [AuditProposal(replace(event, id=2), "ham", 0.9, 1.0)]
    ).request_positions
    assert harness.step([AuditProposal(event, "ham", 0.9, 1.0)]).request_positions == []
    expected = [harness.state.request_log.get(position).item_id for position in (second, first)]
    assert [audit.item_id for audit in harness.state.audit_log.list_from()] == expected


def test_rechecks_continue_after_the_answers_are_erased():
    harness, [row] = EngineHarness(audit=0), generate_rows(1)
    for step in range(40):
        if step == 20:
            harness.execute_command(Erase, task=row.task)
        requests = harness.score([replace(row, id=step)], 10)
        harness.step(labels=[Answer(request.request, row.label) for request in requests])
    assert harness.state.labeled_count >= 2


def test_the_signature_ignores_task_case_and_digits():
    signature = compute_signature(Event(1, "a", "Parcel 123 is waiting for you"))
    assert compute_signature(Event(2, "b", "PARCEL 98765  is waiting for you")) == signature
    assert compute_signature(Event(1, "a", "Lunch on Friday?")) != signature
    numbers = [Event(1, features=b'{"x": %d, "y": 2}' % x) for x in (1, 1, 3)]
    assert len(set(map(compute_signature, numbers))) == 2
