import random

import numpy as np
import pytest

from stream_alp.accuracy import AuditTable
from stream_alp.accuracy.comparison import compare_values
from stream_alp.formats.snapshot import Snapshot
from stream_alp.learners.registry import LEARNERS
from stream_alp.messages.commands import Configure, Erase, Promote, Retract
from stream_alp.messages.records import DatasetRow
from stream_alp.runtime.replica import Replica
from stream_alp.state import apply_encoded_entries
from stream_alp.status import get_status
from stream_alp.synthetic import CLASSES
from tests.harness import (
    EngineHarness,
    create_batch,
    generate_rows,
    has_same_state,
    take_snapshot,
)
from tests.simulation.recording_learner import RecordingLearner

# Serves the likeliest class only when it is spam, so it is clearly worse.
BIASED = {"costs": {"spam": {"ham": 1e6}}}


def add_shadow(harness, **changes):
    assert harness.execute_command(Configure, {"shadow": changes}) is None


def promote(harness, **keywords):
    return harness.execute_command(Promote, harness.state.comparison_position, **keywords)


def serve(harness, row_count, seed=1):
    rows, requested_ids = generate_rows(row_count, seed), []
    for start in range(0, row_count, 100):
        requests = harness.score(rows[start : start + 100], seconds=60)
        harness.answer(requests)
        requested_ids += [request.id for request in requests]
    return requested_ids


def create_reference(harness, **changes):
    """Return a service that has the labels of `harness`, and never had a shadow."""
    reference = EngineHarness(**changes)
    by_id = {row.id: row for row in generate_rows(700)}
    reference.teach([by_id[item.event.id] for item in harness.list_items() if item.label], "ana")
    return reference


def test_a_shadow_changes_no_request_and_no_prediction():
    plain, shadowed = EngineHarness(), EngineHarness()
    plain.execute_command(Configure, {})
    add_shadow(shadowed, seed=1, metric="balanced")
    assert serve(plain, 1000) == serve(shadowed, 1000)
    assert plain.predict(generate_rows(50, 2)) == shadowed.predict(generate_rows(50, 2))
    assert AuditTable(plain.state).compare_shadow() is None


def test_the_comparison_is_paired_and_restarts_when_settings_change():
    harness = EngineHarness(audit=0.8)
    harness.teach(generate_rows(200))
    add_shadow(harness, **BIASED)
    serve(harness, 2000)
    status = get_status(harness.state, harness.now)
    comparison = status.shadow
    assert (comparison.verdict, comparison.changes) == ("worse", BIASED)
    assert comparison.audits == status.whole_run.answered
    assert comparison.serving.value == pytest.approx(status.whole_run.accuracy.value)
    difference = comparison.shadow.value - comparison.serving.value
    assert comparison.difference.value == pytest.approx(difference)
    harness.execute_command(Configure, {"labels_per_hour": 601})
    assert AuditTable(harness.state).compare_shadow() == comparison
    add_shadow(harness, seed=3)
    assert AuditTable(harness.state).compare_shadow().audits == 0


def test_an_event_whose_label_was_learned_since_it_was_served_is_not_paired():
    harness, rows = EngineHarness(), generate_rows(2)
    add_shadow(harness, seed=1)
    batches = [harness.engine.predictor.predict(create_batch([row])) for row in rows]
    harness.teach(rows[:1])
    proposals = [x for batch in batches for x in harness.engine.proposer.propose(batch, 1.0)]
    assert [x.shadow is not None for x in proposals if hasattr(x, "shadow")] == [False, True]


@pytest.mark.parametrize("metric", ["accuracy", "expected_cost"])
@pytest.mark.parametrize(("audit_count", "disagreement"), [(30, 0.3), (200, 0.1), (2000, 0.02)])
def test_equally_good_models_are_rarely_called_different(metric, audit_count, disagreement):
    levels = np.array([0.0, 1.0] if metric == "accuracy" else [0.0, 1.0, 50.0])
    shares = [0.15, 0.85] if metric == "accuracy" else [0.8, 0.19, 0.01]
    verdicts = []
    for seed in range(200):
        rng = np.random.default_rng(seed)
        values = rng.choice(levels, (2, audit_count), p=shares)
        values[1] = np.where(rng.random(audit_count) < 3 * disagreement, values[1], values[0])
        weights = rng.uniform(1, 2.3, audit_count)
        verdicts.append(compare_values({}, metric, values, weights, levels).verdict)
    assert verdicts.count("undecided") >= 184


class NoisyLearner(RecordingLearner):
    """Is right on 80% of events, whose texts give their class. Each seed errs independently."""

    def score(self, batch, rng):
        errors = [random.Random(f"{self.seed} {x.id}").random() > 0.8 for x in batch.events]
        labels = np.array([x.text == "spam" for x in batch.events]) ^ errors
        return super().score(batch, rng)._replace(labels=labels.astype(np.int32))


def test_a_service_rarely_calls_equally_good_models_different(monkeypatch):
    monkeypatch.setitem(LEARNERS, "noisy", f"{__name__}:NoisyLearner")
    verdicts = []
    for seed in range(200):
        harness = EngineHarness(learner="noisy", seed=seed, audit=1, shadow={"seed": seed + 999})
        rows = [DatasetRow(i, "t", CLASSES[i % 2], label=CLASSES[i % 2]) for i in range(302)]
        harness.teach(rows[:2])
        for start in range(2, 302, 100):
            harness.answer(harness.score(rows[start : start + 100], seconds=120))
        comparison = AuditTable(harness.state).compare_shadow()
        assert comparison.audits >= 30
        verdicts.append(comparison.verdict)
    assert 184 <= verdicts.count("undecided") < 200


def test_promotion_serves_the_trained_shadow_and_a_second_one_goes_back():
    harness = EngineHarness()
    harness.teach(generate_rows(700))
    add_shadow(harness, metric="balanced")
    serving, shadow = harness.models.serving, harness.models.shadow
    learner = shadow.learner("default")
    assert promote(harness, learn=False) is None
    assert not harness.trainer.train_next_batch()
    assert (harness.models.serving, harness.models.shadow) == (shadow, serving)
    assert harness.get_learner() is learner
    assert (harness.state.settings.metric, harness.state.settings.shadow) == (
        "balanced",
        {"metric": "accuracy"},
    )
    assert has_same_state(learner, harness.replay_journal().models.serving.learner("default"))
    assert promote(harness) is None
    assert harness.models.serving is serving
    assert harness.execute_command(Configure, {"shadow": None}) is None
    assert harness.models.shadow is None
    assert "no shadow" in promote(harness)


@pytest.mark.parametrize("shadow", [{"metric": "balanced"}, {"groups": {"g": ["*1", "*2"]}}])
@pytest.mark.parametrize("command", [(Erase, generate_rows(1)[0].task), (Retract, "ben")])
def test_a_promotion_never_restores_removed_data(shadow, command):
    harness, rows = EngineHarness(), generate_rows(700)
    harness.teach(rows[:600], "ana")
    harness.teach(rows[600:], "ben")
    add_shadow(harness, **shadow)
    stale_learners = list(harness.models.shadow.learners.values())
    assert harness.execute_command(*command, learn=False) is None
    while not harness.trainer.is_serving_caught_up:
        harness.trainer.train_next_batch()
    assert not harness.trainer.is_caught_up
    assert promote(harness, learn=False) is None
    while harness.trainer.train_next_batch():
        assert harness.predict(rows[:1])
        assert not any(x in stale_learners for x in harness.models.serving.learners.values())
    for changes in shadow, {}:
        reference = create_reference(harness, **changes)
        assert all(
            has_same_state(harness.get_learner(group), reference.get_learner(group))
            for group in harness.state.settings.group_names
        )
        assert promote(harness) is None


def test_a_snapshot_holds_the_shadow():
    harness = EngineHarness()
    harness.teach(generate_rows(300))
    add_shadow(harness, metric="balanced")
    replica = Replica(snapshot=Snapshot.decode(take_snapshot(harness.engine.replica)))
    assert replica.trainer.is_caught_up
    position = harness.state.position
    harness.teach(generate_rows(20, seed=1))
    apply_encoded_entries(replica.state, (v for k, v in harness.journal.items() if k > position))
    replica.trainer.catch_up()
    learners = (x.shadow.learner("default") for x in (replica.models, harness.models))
    assert has_same_state(*learners)


def test_a_shadow_that_cannot_be_built_does_not_stop_serving():
    harness = EngineHarness()
    harness.teach(generate_rows(50))
    add_shadow(harness, learner="river:no_such_module:create")
    assert "no_such_module" in harness.models.shadow_error
    assert serve(harness, 300)
    assert harness.trainer.is_caught_up


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"classes": ["a", "b"]}, "cannot change classes"), ({"learner": "x"}, "unknown learner")],
)
def test_invalid_shadow_settings_are_rejected(changes, message):
    assert message in EngineHarness().execute_command(Configure, {"shadow": changes})


def test_a_promotion_is_rejected_if_the_shadow_has_changed():
    harness = EngineHarness()
    add_shadow(harness, seed=1)
    position = harness.state.comparison_position
    add_shadow(harness, seed=2)
    assert "changed" in harness.execute_command(Promote, position)
