"""Classes of single groups, and renaming and merging."""

import random
from fnmatch import fnmatchcase

import msgspec
import pytest
from msgspec.structs import replace

from stream_alp.accuracy import AuditTable
from stream_alp.formats.model_file import decode_model, encode_model
from stream_alp.messages.commands import ClassRenaming, Configure, RenameClasses
from stream_alp.messages.records import Answer, DatasetRow
from stream_alp.messages.task_patterns import GroupMatcher
from stream_alp.replay import Plan, Replay
from stream_alp.settings import Settings, Teacher
from stream_alp.teachers import summarize_teachers
from tests.harness import EngineHarness, has_same_state, to_example

CLASSES = {
    "mail": ("ham", "spam"),
    "support": ("spam", "billing", "login", "refund", "bug", "other"),
}
GROUPED = {"groups": {"support": ("support",)}, "group_classes": {"support": CLASSES["support"]}}


def generate_rows(count, seed=0):
    rng, rows = random.Random(seed), []
    for index in range(count):
        label = rng.choice(CLASSES[task := rng.choice(list(CLASSES))])
        text = f"{label} about {label}{rng.randrange(5)} word{rng.randrange(500)} n{seed}x{index}"
        rows.append(DatasetRow(f"{seed}-{index}", task, text, label=label))
    return rows


def serve(harness, rows):
    for start in range(0, len(rows), 50):
        requests = harness.score(rows[start : start + 50], seconds=120)
        assert all(x.classes == harness.state.settings.get_classes(x.task) for x in requests)
        harness.answer(requests)


def rename(harness, old, new, group=None, **keywords):
    return harness.execute_command(RenameClasses, ClassRenaming(old, new, group), **keywords)


def create_harness(**changes):
    harness = EngineHarness(classes=CLASSES["mail"], audit=0.6, **GROUPED, **changes)
    harness.teach(generate_rows(200), "ana")
    serve(harness, generate_rows(600, seed=1))
    return harness


def test_requests_predictions_and_figures_use_only_the_group_s_classes():
    harness, rows = create_harness(), generate_rows(100, seed=2)
    predictions = harness.predict(rows)
    assert [x.label for x in predictions] == [row.label for row in rows]
    for x in predictions:
        assert len(x.probabilities) == min(len(CLASSES[x.task]), 5)
        assert x.probabilities.keys() <= set(CLASSES[x.task])
        assert x.probabilities[x.label] == x.probability
    audits = AuditTable(harness.state)
    for group, task in ("default", "mail"), ("support", "support"):
        for metrics in audits.quality(group=group), audits.quality(task=task):
            assert tuple(x.label for x in metrics.classes) == CLASSES[task]
            assert metrics.accuracy.value == 1
    settings, _ = decode_model(encode_model(harness.trainer), "support")
    assert settings.classes == CLASSES["support"]


def test_a_label_of_another_group_is_rejected():
    harness = EngineHarness(classes=CLASSES["mail"], **GROUPED)
    result = harness.teach([DatasetRow(1, task, "x", label="billing") for task in CLASSES])
    assert {i: error.reason for i, error in result.rejected_labels.items()} == {0: "unknown_class"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"group_classes": {}}, "classes omits ['billing'"),
        ({"groups": {"support": ["*"]}}, "group_classes.support omits ['ham']"),
        ({"group_classes": {"suport": ["a", "b"]}}, "'suport'"),
        ({"group_classes": {"support": ["a"]}}, "group_classes.support: there must be 2"),
        ({"guidance": {"spam": "x" * 900_000}}, "the limit is 900,000"),
        ({"learner": "peer-sum"}, "exactly 2 classes"),
    ],
)
def test_a_change_that_would_lose_labels_or_is_invalid_is_rejected(changes, message):
    harness = EngineHarness(classes=CLASSES["mail"], **GROUPED)
    harness.teach(generate_rows(60))
    assert message in harness.execute_command(Configure, changes)


def test_reliability_is_fitted_within_each_class_list():
    teachers = dict.fromkeys(["ana", "ben", "coin"], Teacher())
    harness, rows = (
        EngineHarness(classes=CLASSES["mail"], teachers=teachers, **GROUPED),
        generate_rows(400),
    )
    rng = random.Random(0)
    labels = [to_example(row, name) for row in rows for name in ("ana", "ben")]
    labels += [to_example(row, "coin", rng.choice(CLASSES[row.task])) for row in rows]
    harness.step(labels=labels, learn=False)
    [coin] = [x for x in summarize_teachers(harness.state, 0) if x.name == "coin"]
    assert coin.reliability_by_task == pytest.approx({"mail": 1 / 2, "support": 1 / 6}, abs=0.08)


def test_a_replay_scores_each_row_in_its_group():
    replay = Replay(Settings(classes=CLASSES["mail"], **GROUPED), Plan(0.3))
    list(replay.run([generate_rows(800)]))
    assert replay.accuracy > 0.8
    assert [x.label for x in replay.compute_class_metrics()] == ["ham", *CLASSES["support"]]


@pytest.mark.parametrize(
    ("old", "new", "group"),
    [
        (("spam",), "junk", None),
        (("refund", "spam"), "billing", "support"),
        (("ham",), 0, "default"),
    ],
)
def test_a_renaming_loses_no_label_and_keeps_the_figures(old, new, group):
    harness, task = create_harness(), "support" if group == "support" else "mail"
    open_requests = harness.score(generate_rows(100, seed=3), seconds=600)
    accuracy = AuditTable(harness.state).quality().accuracy

    def convert(row_task, label):
        return new if row_task == task and label in old else label

    expected = [convert(item.event.task, item.label) for item in harness.list_items()]
    assert rename(harness, old, new, group, learn=False) is None
    rows = generate_rows(100, seed=2)
    assert harness.predict(rows)
    harness.trainer.catch_up()
    assert [item.label for item in harness.list_items()] == expected
    assert AuditTable(harness.state).quality().accuracy == accuracy
    assert [x.label for x in harness.predict(rows)] == [convert(x.task, x.label) for x in rows]
    late = [Answer(x.request, harness.true_labels[x.id]) for x in open_requests]
    assert any(x.label in old for x in late)
    assert harness.step(labels=late).outcome_counts == {"on_time": len(late)}
    replica = harness.replay_journal()
    assert msgspec.json.encode(replica.state) == msgspec.json.encode(harness.state)
    assert has_same_state(replica.models.serving.learner("support"), harness.get_learner("support"))


def test_a_former_name_can_become_another_class():
    harness = EngineHarness(classes=("a", "b"))
    rows = [DatasetRow(i, "t", f"text {i}", label=label) for i, label in enumerate("ab")]
    harness.teach(rows)
    for old, new in "at", "ba", "tb":
        assert rename(harness, (old,), new) is None
    harness.teach([replace(row, id=f"new{row.id}") for row in rows])
    assert [item.label for item in harness.list_items()] == list("baab")


def test_a_renaming_carries_costs_guidance_and_the_default_class():
    costs = {"ham": {"spam": 50, "scam": 9}, "scam": {"spam": 0.5}}
    guidance = {"Spam": "Bulk.", "scam": "Fraud.", "note": "Be quick."}
    harness = EngineHarness(
        classes=("ham", "spam", "scam"), costs=costs, guidance=guidance, default_class="ham"
    )
    assert rename(harness, ("ham",), "ok") is rename(harness, ("scam",), "spam") is None
    settings = harness.state.settings
    assert (settings.classes, settings.default_class) == (("ok", "spam"), "ok")
    assert settings.costs == {"ok": {"spam": 50}, "spam": {}}
    assert settings.guidance == {"spam": "Bulk.", "note": "Be quick."}
    assert "must be 2" in rename(harness, ("ok",), "spam")
    assert "not one of" in rename(harness, ("nothing",), "spam")


@pytest.mark.parametrize("seed", range(10))
def test_the_group_matcher_finds_the_first_matching_group(seed):
    rng = random.Random(seed)

    def draw(alphabet):
        return "".join(rng.choices(alphabet, k=rng.randrange(4)))

    groups = {f"g{i}": [draw([*"ab*?", "[ab]"]) for _ in range(2)] for i in range(8)}
    matcher = GroupMatcher(groups, "default")
    for task in (draw([*"abc", "[ab]"]) for _ in range(200)):
        matches = [
            g for g, xs in groups.items() if any(task == x or fnmatchcase(task, x) for x in xs)
        ]
        assert matcher.find_group(task) == [*matches, "default"][0]
