"""Erasure of single events, and expiry."""

import json

import pytest
from msgspec.structs import replace

from stream_alp.journal import ItemsErased, decode_entry
from stream_alp.messages.commands import Configure, EraseEvents
from stream_alp.messages.proposals import AuditProposal, QueryProposal, UnlabeledProposal
from stream_alp.messages.records import Event
from stream_alp.replay import Plan, Replay
from stream_alp.settings import Settings
from stream_alp.state.clock import DAY, HOUR
from stream_alp.synthetic import CLASSES
from tests.harness import EngineHarness, generate_rows, has_same_state


def list_stored_ids(harness):
    return [item.event.id for item in harness.list_items()]


def store_samples(harness, *event_ids):
    harness.step([UnlabeledProposal(Event(name, "bakery", f"sample {name}")) for name in event_ids])


def test_erasing_one_event_keeps_its_duplicates_with_other_ids_or_tasks():
    harness, expected = EngineHarness(), EngineHarness()
    [row] = generate_rows(1)
    duplicates = [replace(row, id=7), replace(row, id="copy"), replace(row, id=7, task="other")]
    harness.teach([*duplicates, *generate_rows(30, seed=1)])
    expected.teach([*duplicates[1:], *generate_rows(30, seed=1)])
    assert harness.execute_command(EraseEvents, row.task, frozenset(["7"])) is None
    assert list_stored_ids(harness) == list_stored_ids(expected)
    assert has_same_state(harness.get_learner(), expected.get_learner())
    assert harness.teach(duplicates[1:]).outcome_counts == {"repeated": 2}
    assert harness.replay_journal().state == harness.state


def test_erasure_discards_queued_proposals():
    harness, event = EngineHarness(labels_per_hour=0), Event("person", "bakery", "private")
    proposals = [
        QueryProposal(event, 0.0, 1.0),
        AuditProposal(event, "ham", 0.5, 1.0),
        UnlabeledProposal(event),
    ]
    other = QueryProposal(Event("other", "bakery", "public"), 0.0, 1.0)
    harness.step([*proposals, other, EraseEvents("c", "bakery", frozenset(["person"]))])
    harness.execute_command(Configure, {"labels_per_hour": 600})
    harness.now += 15
    harness.step()
    assert list_stored_ids(harness) == ["other"]


def test_erasing_one_event_does_not_refund_its_tasks_other_requests():
    harness = EngineHarness(task_labels_per_hour=5, audit=0)
    events = [replace(row, task="busy") for row in generate_rows(200)]
    requests = harness.score(events[:100])
    harness.execute_command(EraseEvents, "busy", frozenset([requests[0].id]))
    assert (len(requests), len(harness.score(events[100:], 60))) == (5, 1)


def test_erasing_before_a_time_covers_every_group():
    harness = EngineHarness(groups={"shops": ("bakery",)})
    harness.teach(generate_rows(20))
    harness.now = 100.0
    harness.teach(newer := [replace(row, id=f"new-{row.id}") for row in generate_rows(20, seed=1)])
    harness.execute_command(EraseEvents, before=100.0)
    assert list_stored_ids(harness) == [row.id for row in newer]
    for group in ("default", "shops"):
        assert has_same_state(
            harness.get_learner(group), harness.replay_journal().models.serving.learner(group)
        )


@pytest.mark.parametrize("conditions", [{}, {"ids": frozenset("a"), "before": 1.0}])
def test_an_erasure_with_too_few_conditions_is_rejected(conditions):
    harness = EngineHarness()
    harness.teach(generate_rows(5))
    assert "needs a `task`" in harness.execute_command(EraseEvents, **conditions)
    assert harness.state.labeled_count == 5


def test_unlabeled_events_expire_after_30_days_and_labels_do_not():
    harness = EngineHarness()
    requests = harness.score(generate_rows(200))
    harness.answer(requests[:10])
    stored_count, audit_count = len(harness.state.item_store), len(harness.state.audit_log)
    harness.now = 30 * DAY
    harness.step()
    assert len(harness.state.item_store) == stored_count > len(requests) > 10
    harness.now += 2 * HOUR
    harness.step()
    assert list_stored_ids(harness) == [request.id for request in requests[:10]]
    # Unanswered audits still count against coverage.
    assert len(harness.state.audit_log) == audit_count
    assert has_same_state(
        harness.get_learner(), harness.replay_journal().models.serving.learner("default")
    )
    assert harness.state.example_erasure is None
    assert {json.loads(value)[0] for value in harness.journal.values()} == {1}


def test_labels_expire_from_their_newest_vote():
    harness = EngineHarness(label_retention_days=7.0, sample_retention_days=None)
    store_samples(harness, "sample")
    harness.teach(generate_rows(2), "ana")
    harness.now = 5 * DAY
    harness.teach(generate_rows(1), "ben")
    harness.now = 8 * DAY
    harness.step()
    assert list_stored_ids(harness) == ["sample", "m0"]
    assert harness.state.example_erasure is not None


def test_a_wrong_year_expires_no_label():
    harness = EngineHarness(label_retention_days=30.0)
    harness.teach(generate_rows(5))
    for harness.monotonic, harness.now in (1.0, 365 * DAY), (2.0, 2.0), (29 * DAY, 29 * DAY):
        harness.step()
    assert harness.state.labeled_count == 5


def test_retention_of_an_existing_service_starts_at_its_upgrade():
    harness = EngineHarness()
    store_samples(harness, "old")
    harness.state.retention_start = None
    for days, expected in (100, ["old"]), (129.9, ["old"]), (130.1, []):
        harness.now = days * DAY
        harness.step()
        assert list_stored_ids(harness) == expected


def test_steady_expiry_rebuilds_once_a_day_and_is_at_most_a_day_late():
    harness = EngineHarness(learner="peer-sum", labels_per_hour=0)
    for hour in range(40 * 24):
        harness.now = hour * HOUR
        store_samples(harness, hour)
        assert hour - min(list_stored_ids(harness)) <= 31 * 24
    payloads = [decode_entry(value).payload for value in harness.journal.values()]
    assert sum(isinstance(payload, ItemsErased) for payload in payloads) == 10


def test_fresh_samples_replace_expired_ones():
    harness = EngineHarness(labels_per_hour=0)
    harness.teach(generate_rows(100))
    sample_counts = []
    for seed in range(3):
        harness.score(generate_rows(3000, seed + 1), seconds=32 * DAY)
        harness.score(generate_rows(3000, seed + 10), seconds=HOUR)
        times = [item.time for item in harness.list_items() if item.label is None]
        assert min(times) > harness.now - DAY
        sample_counts.append(len(times))
    assert min(sample_counts) >= 0.9 * sample_counts[0] > 0


def test_a_replacement_of_the_same_task_takes_an_expired_samples_training_index():
    def get_tasks_by_index():
        return {index: item.event.task for index, _, item in harness.state.iter_training_examples()}

    harness = EngineHarness(labels_per_hour=0)
    harness.score(generate_rows(2000))
    harness.teach(generate_rows(20, seed=1))
    harness.score(generate_rows(2000, seed=2), seconds=HOUR)
    harness.score(generate_rows(2000, seed=3), seconds=19 * DAY)
    item_ids = dict(harness.state.item_store.iter_with_ids())
    assert not any(map(harness.state.training_log.find_replacement_id, item_ids))
    tasks = get_tasks_by_index()
    for seed in range(4, 8):
        harness.score(generate_rows(2000, seed), seconds=2 * DAY)
    assert get_tasks_by_index().items() >= tasks.items()
    harness.now = 32 * DAY
    harness.step()
    assert get_tasks_by_index().items() >= tasks.items()
    assert min(item.time for item in harness.list_items() if item.label is None) > DAY
    assert harness.replay_journal().state == harness.state
    assert has_same_state(
        harness.get_learner(), harness.replay_journal().models.serving.learner("default")
    )


def test_a_replay_expires_nothing():
    replay = Replay(Settings(CLASSES, sample_retention_days=1e-4), Plan(budget=0.05))
    for _ in replay.run([generate_rows(500)]):
        pass
    assert replay.ledger.unlabeled_count > 0
    assert replay.ledger.erasure is None
