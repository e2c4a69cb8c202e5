import json
import random

import pytest
from msgspec.structs import replace

from stream_alp.budget import HourlyBudget
from stream_alp.formats.snapshot import Snapshot
from stream_alp.learners.registry import LEARNERS
from stream_alp.messages.commands import Configure, Erase, Retract
from stream_alp.messages.records import Answer, encode
from stream_alp.runtime.engine import Engine
from stream_alp.runtime.replica import Replica
from stream_alp.settings import Teacher
from stream_alp.status import get_status
from tests.harness import EngineHarness, create_batch, generate_rows, take_snapshot, to_example

TEST_ROWS = generate_rows(40, seed=9)
SPAM, HAM = ([row for row in generate_rows(200) if row.label == label] for label in ("spam", "ham"))


def get_outputs(predictions):
    return {(each.label, each.probability, each.abstain) for each in predictions}


def get_abstain_flags(harness):
    return {prediction.abstain for prediction in harness.predict(TEST_ROWS)}


@pytest.mark.parametrize("learner", [*LEARNERS, "river:river.linear_model:LogisticRegression"])
def test_every_learner_abstains_until_it_has_two_classes(learner):
    teachers = {"ana": Teacher()} if learner == "multi-teacher" else {}
    harness = EngineHarness(learner=learner, teachers=teachers)
    assert get_outputs(harness.predict(TEST_ROWS)) == {("ham", 0.5, True)}
    harness.teach(SPAM[:5])
    assert get_outputs(harness.predict(TEST_ROWS)) == {("ham", 0.5, True)}
    assert json.loads(encode(harness.predict(TEST_ROWS)[0]))["abstain"] is True
    harness.teach(HAM[:1])
    assert all("abstain" not in json.loads(encode(each)) for each in harness.predict(TEST_ROWS))


def test_default_class_precedence_is_setting_then_answers_then_first():
    harness = EngineHarness(classes=("other", "ham", "spam"))
    assert get_outputs(harness.predict(TEST_ROWS)) == {("other", 0.333333, True)}
    harness.answer(harness.score(SPAM[:3]))
    assert get_outputs(harness.predict(TEST_ROWS)) == {("spam", 0.333333, True)}
    harness.execute_command(Configure, {"default_class": "ham"})
    assert get_outputs(harness.predict(TEST_ROWS)) == {("ham", 0.333333, True)}


def test_audits_score_the_default_class():
    harness = EngineHarness(default_class="ham")
    harness.teach(SPAM[:20])
    harness.score(SPAM[20:60])
    assert {
        (audit.predicted, audit.confidence) for audit in harness.state.audit_log.list_from()
    } == {("ham", 0.5)}


def test_groups_abstain_separately():
    harness = EngineHarness(groups={"clinics": ("clinic",)})
    harness.teach([row for row in generate_rows(100) if row.task != "clinic"])
    assert all(each.abstain == (each.task == "clinic") for each in harness.predict(TEST_ROWS))
    assert get_status(harness.state, harness.now).abstaining_groups == ["clinics"]


def test_label_counts_only_after_the_serving_model_trains_on_it():
    harness = EngineHarness()
    harness.step(labels=list(map(to_example, [SPAM[0], HAM[0]])), learn=False)
    assert get_abstain_flags(harness) == {True}
    harness.trainer.catch_up()
    assert get_abstain_flags(harness) == {False}


def test_a_pending_rebuild_does_not_interrupt_predictions():
    harness = EngineHarness()
    harness.teach(SPAM[:5] + HAM[:5])
    harness.step(labels=[to_example(SPAM[0], label="ham")], learn=False)
    assert get_abstain_flags(harness) == {False}


@pytest.mark.parametrize("seed", range(10))
def test_abstention_tracks_current_labels_across_commands_and_restarts(seed):
    rng, harness = random.Random(seed), EngineHarness(samples_per_hour=0)
    for step in range(25):
        row = replace(rng.choice(SPAM[:2] + HAM[:1]), task=rng.choice("ab"))
        action = rng.choice(["teach", "correct", "answer", "retract", "erase"])
        if action in ("teach", "correct"):
            label = "spam" if action == "correct" else row.label
            harness.step(labels=[to_example(row, rng.choice(["ana", "ben"]), label)])
        elif action == "answer":
            requests = harness.score([replace(row, id=step, text=f"text {step}")], 60)
            harness.step(
                labels=[Answer(each.request, row.label, teacher="ana") for each in requests]
            )
        elif action == "retract":
            harness.execute_command(Retract, teacher=rng.choice(["ana", "ben"]))
        else:
            harness.execute_command(Erase, task=row.task)
        labels = {item.label for item in harness.state.item_store.iter_items()} - {None}
        assert get_abstain_flags(harness) == {len(labels) < 2}
        restored = Replica(snapshot=Snapshot.decode(take_snapshot(harness.engine.replica)))
        for replica in (harness.replay_journal(), restored):
            scored = Engine(replica, HourlyBudget()).predictor.predict(create_batch(TEST_ROWS))
            assert get_outputs(scored.build_predictions()) == get_outputs(
                harness.predict(TEST_ROWS)
            )
