import random

import msgspec
import pytest
from msgspec.structs import replace

from stream_alp.accuracy import AuditTable
from stream_alp.messages.commands import Configure, Erase, Retract
from stream_alp.messages.records import CORRECTION_TEACHER, DatasetRow
from stream_alp.settings import Teacher
from stream_alp.teachers import summarize_teachers
from tests.harness import EngineHarness, generate_rows, to_example

ANALYST = {"analyst": Teacher(authoritative=True)}


def invert(label):
    return "ham" if label == "spam" else "spam"


def predict_one(harness, row):
    [prediction] = harness.predict([row])
    return prediction.label, prediction.source == "label"


def get_reliability(harness):
    return {x.name: x.reliability for x in summarize_teachers(harness.state, harness.now)}


@pytest.fixture
def trained():
    """A harness with an analyst, and the message that its model is most certain is spam."""
    harness, rows = EngineHarness(teachers=ANALYST), generate_rows(300, seed=1)
    harness.teach(generate_rows(200), "archive")
    spam = [x.probabilities["spam"] for x in harness.predict(rows)]
    return harness, rows[spam.index(max(spam))]


@pytest.mark.parametrize("teacher", ["analyst", CORRECTION_TEACHER])
def test_identical_content_gets_the_overriding_label_before_any_training(trained, teacher):
    harness, row = trained
    votes = [("u1", "spam"), (teacher, "ham"), ("u2", "spam"), ("u3", "spam")]
    harness.step(labels=[to_example(row, *vote) for vote in votes], learn=False)
    assert harness.list_items()[-1].label == "ham"
    [prediction] = harness.predict([replace(row, id="another")])
    assert (prediction.label, prediction.source, prediction.probability) == ("ham", "label", 1)
    assert prediction.probabilities == {"ham": 1, "spam": 0}
    assert predict_one(harness, replace(row, task="other")) == ("spam", False)
    assert predict_one(harness, replace(row, text=row.text + " x")) == ("spam", False)


def test_the_latest_override_wins_and_each_can_be_withdrawn(trained):
    harness, row = trained
    harness.step(labels=[to_example(row, "analyst", "spam")])
    harness.step(labels=[to_example(replace(row, id="copy"), "analyst", "ham")])
    assert predict_one(harness, row) == ("ham", True)
    harness.step(labels=[to_example(row, CORRECTION_TEACHER, "spam")])
    assert predict_one(harness, row) == ("spam", True)
    harness.execute_command(Retract, teacher=CORRECTION_TEACHER)
    assert predict_one(harness, row) == ("ham", True)
    harness.execute_command(Erase, row.task)
    assert not predict_one(harness, row)[1]


def test_authority_applies_to_earlier_votes_and_ends_with_the_setting(trained):
    harness, row = trained
    votes = [("boss", "ham"), ("u1", "spam"), ("u2", "spam")]
    harness.step(labels=[to_example(row, *vote) for vote in votes])
    for is_authoritative, label in (True, "ham"), (False, "spam"):
        teachers = {"boss": {"authoritative": is_authoritative}}
        assert harness.execute_command(Configure, {"teachers": teachers}) is None
        assert harness.list_items()[-1].label == label
        assert predict_one(harness, row) == (label, is_authoritative)
        assert harness.state.settings.format_version == 1 + is_authoritative


def test_features_match_in_any_order_and_format():
    harness = EngineHarness(teachers=ANALYST)
    row = DatasetRow(1, "t", None, msgspec.Raw(b'{"a":1,"b":"x"}'), label="spam")
    harness.teach([row], "analyst")
    for features, expected in (b'{"b": "x", "a": 1.0}', True), (b'{"a":2,"b":"x"}', False):
        [prediction] = harness.predict([replace(row, features=msgspec.Raw(features))])
        assert (prediction.source == "label", prediction.abstain) == (expected, not expected)


@pytest.mark.parametrize("is_analyst_first", [True, False])
def test_gold_labels_expose_teachers_who_agree_on_their_mistakes(is_analyst_first):
    harness, rows, rng = EngineHarness(teachers=ANALYST), generate_rows(300), random.Random(0)
    shared = [replace(x, label=invert(x.label)) if rng.random() < 0.35 else x for x in rows]
    steps = [(rows[:200], "analyst"), (shared, "ben"), (shared, "cy")]
    for step in steps if is_analyst_first else reversed(steps):
        harness.step(labels=[to_example(row, step[1]) for row in step[0]], learn=False)
    correct = [x.label == y.label for x, y in zip(rows, shared, strict=True)]
    assert get_reliability(harness)["ben"] == pytest.approx(sum(correct) / 300, abs=0.1)


def test_a_reviewer_who_only_fixes_mistakes_changes_no_reliability():
    harness, rows = EngineHarness(teachers=ANALYST), generate_rows(200)
    harness.teach([replace(x, label=invert(x.label)) for x in rows[:20]] + rows[20:], "ben")
    harness.teach(rows[10:100], "cy")
    before = get_reliability(harness)
    harness.teach(rows[:22], "analyst")
    assert [item.label for item in harness.list_items()] == [row.label for row in rows]
    assert get_reliability(harness) == pytest.approx(before, abs=0.001)


@pytest.mark.parametrize(
    "teachers",
    [
        {"llm": Teacher(audits=False), "human": Teacher(100, 30)},
        {"llm": Teacher(), "human": Teacher(100, 30, audits=True)},
    ],
)
def test_confined_audits_are_asked_of_and_scored_by_their_teachers(teachers):
    harness = EngineHarness(teachers=teachers, labels_per_hour=600, audit=0.5)
    rows = generate_rows(3000)
    for start in range(0, len(rows), 100):
        harness.answer(harness.score(rows[start : start + 100], seconds=60))
    state = harness.state
    audited = [item for item in harness.list_items() if item.audited]
    asked = {state.request_log.get(p).teacher for item in audited for p in item.request_positions}
    assert asked == {"human"}
    assert any(request.teacher == "llm" for request in state.request_log.iter_requests())
    before = AuditTable(state).quality()
    assert before.answered == before.drawn == len(audited) > 10
    harness.step(labels=[to_example(item.event, "llm", invert(item.label)) for item in audited])
    assert AuditTable(state).quality() == before
    harness.execute_command(Retract, teacher="human")
    assert all(item.label for item in harness.list_items() if item.audited)
    assert AuditTable(state).quality().answered == 0
