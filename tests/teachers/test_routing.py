import random
from collections import Counter
from itertools import count, islice

import pytest

from stream_alp.budget import HourlyBudget
from stream_alp.coordinator import LabelCoordinator
from stream_alp.messages.commands import Erase, Retract
from stream_alp.messages.proposals import AuditProposal, QueryProposal
from stream_alp.messages.records import Answer, Event, ModelPrediction
from stream_alp.settings import Teacher
from stream_alp.synthetic import CLASSES
from stream_alp.teachers import reliability, summarize_teachers
from tests.harness import EngineHarness, generate_rows, to_example


class MultiTeacherHarness(EngineHarness):
    """Simulates teachers by accuracy: a position, a dict by task, "skip", or None for no reply."""

    def __init__(self, accuracies, teachers=None, seed=0, **changes):
        teachers = dict.fromkeys(accuracies, Teacher()) | (teachers or {})
        super().__init__(**{"teachers": teachers, "labels_per_hour": 10**6, "audit": 0} | changes)
        self.accuracies = accuracies
        self.requests = []
        self._rng = random.Random(seed)
        self._event_ids = count()

    def propose_events(self, event_count, tasks=("a",), predict=lambda label: None, audit=False):
        """Return the position of resulting requests to each teacher."""
        start_index = len(self.requests)
        for event_id in islice(self._event_ids, event_count):
            self.now += 1
            event = Event(event_id, self._rng.choice(tasks), f"text {event_id}")
            label = self.true_labels[event_id] = self._rng.choice(self.state.settings.classes)
            prediction = predict(label)
            if audit:
                proposal = AuditProposal(event, prediction.label, prediction.confidence, 1.0)
            else:
                proposal = QueryProposal(event, self.now, 1.0, prediction=prediction)
            self.answer_requests(self.step([proposal], learn=False))
        return Counter(request.teacher for request in self.requests[start_index:])

    def answer_requests(self, result):
        while result.request_positions:
            requests = list(map(self.state.build_request, result.request_positions))
            self.requests += requests
            answered = [r for r in requests if self.accuracies[r.teacher] is not None]
            result = self.step(labels=list(map(self._create_answer, answered)), learn=False)

    def measure_label_accuracy(self):
        self.engine.coordinator.step(self.now, last=True)
        items = self.list_items()
        return sum(item.label == self.true_labels[item.event.id] for item in items) / len(items)

    def get_summaries(self):
        return {teacher.name: teacher for teacher in summarize_teachers(self.state, self.now)}

    def _create_answer(self, request):
        accuracy, label = self.accuracies[request.teacher], self.true_labels[request.id]
        if accuracy == "skip":
            return Answer(request.request, skip=True)
        if self._rng.random() >= (accuracy[request.task] if type(accuracy) is dict else accuracy):
            label = self._rng.choice([other for other in request.classes if other != label])
        return Answer(request.request, label)


MIXED_ACCURACIES = {"inverted": 0.05, "random": 0.5, "ana": 0.93, "bo": 0.9, "cy": 0.85}


@pytest.mark.parametrize("seed", range(3))
def test_inverted_and_random_teachers_stop_getting_requests(seed):
    harness = MultiTeacherHarness(MIXED_ACCURACIES, seed=seed)
    harness.propose_events(200)
    request_counts = harness.propose_events(200)
    assert request_counts["inverted"] + request_counts["random"] < 20
    assert request_counts.total() < len(MIXED_ACCURACIES) * 200 / 2
    assert harness.measure_label_accuracy() > 0.88
    assert harness.state.request_count == sum(t.votes for t in harness.get_summaries().values())


def test_routing_is_accurate_with_five_classes():
    harness = MultiTeacherHarness(
        {"random": 0.2, "ana": 0.9, "bo": 0.85, "cy": 0.6}, classes=tuple("abcde")
    )
    assert harness.propose_events(300).total() < 2.5 * 300
    assert harness.measure_label_accuracy() > 0.88


def test_reliability_is_learned_by_task():
    harness = MultiTeacherHarness(
        {"ana": {"a": 0.98, "b": 0.55}, "bo": {"a": 0.55, "b": 0.98}, "cy": 0.78, "di": 0.78}
    )
    harness.propose_events(600, tasks="ab")
    assert harness.propose_events(50, tasks="a").most_common(1)[0][0] == "ana"
    assert harness.propose_events(50, tasks="b").most_common(1)[0][0] == "bo"
    assert harness.get_summaries()["ana"].reliability_by_task["a"] > 0.85


@pytest.mark.parametrize(("cheap_accuracy", "expected"), [(0.95, "cheap"), (0.55, "expensive")])
def test_a_higher_price_is_paid_only_for_better_answers(cheap_accuracy, expected):
    prices = {"expensive": Teacher(price=4), "other": Teacher(price=4)}
    harness = MultiTeacherHarness(
        {"expensive": 0.96, "other": 0.8, "cheap": cheap_accuracy}, prices
    )
    harness.propose_events(300)
    assert harness.propose_events(100).most_common(1)[0][0] == expected
    assert (
        harness.get_summaries()["expensive"].spend
        == 4 * harness.get_summaries()["expensive"].requests
    )


def test_second_opinions_decrease_when_teachers_agree():
    harness = MultiTeacherHarness({"ana": 1.0, "bo": 1.0})
    assert harness.propose_events(3).total() == 6
    harness.propose_events(400)
    assert harness.propose_events(100).total() < 116


def test_teacher_caps_task_patterns_and_the_budget_are_enforced():
    limits = {"ana": Teacher(labels_per_hour=7), "bo": Teacher(tasks=("b*",))}
    harness = MultiTeacherHarness({"ana": 0.9, "bo": 0.7, "cy": 0.7}, limits, labels_per_hour=60)
    for _ in range(59):
        harness.now += 55
        harness.propose_events(5, tasks=("a", "b1"))
    request_counts = Counter(request.teacher for request in harness.requests)
    assert request_counts["ana"] == 7
    assert {request.task for request in harness.requests if request.teacher == "bo"} == {"b1"}
    assert 55 <= request_counts.total() <= 60
    assert len({request.id for request in harness.requests}) < request_counts.total()


@pytest.mark.parametrize("reply", [None, "skip"])
def test_an_expired_or_skipped_request_is_rerouted(reply):
    harness = MultiTeacherHarness(
        {"absent": reply, "bo": 1.0}, {"bo": Teacher(price=2)}, request_seconds=60
    )
    assert harness.propose_events(10)["absent"]
    harness.now += 61
    harness.answer_requests(harness.step())
    harness.now += 61
    harness.answer_requests(harness.step())
    assert harness.state.labeled_count == 10
    harness.propose_events(50)
    assert harness.propose_events(50)["absent"] < 15


def test_a_skipped_item_waits_for_a_teacher_who_is_at_capacity():
    harness = MultiTeacherHarness(
        {"absent": "skip", "bo": 1.0}, {"bo": Teacher(2, labels_per_hour=1)}
    )
    harness.propose_events(2)
    assert harness.state.labeled_count == 1
    harness.now += 3599.5
    harness.answer_requests(harness.step())
    assert harness.state.labeled_count == 2


def test_early_labels_are_reaggregated_in_few_rebuilds():
    harness = MultiTeacherHarness(MIXED_ACCURACIES, seed=1)
    harness.accuracies = MIXED_ACCURACIES | dict.fromkeys(["random", "ana", "bo", "cy"], "skip")
    harness.propose_events(5)
    early_ids = list(dict(harness.state.item_store.iter_with_ids()))
    harness.accuracies, rebuild_count = MIXED_ACCURACIES, 0

    def count_correct():
        items = map(harness.state.item_store.get, early_ids)
        return sum(item.label == harness.true_labels[item.event.id] for item in items)

    assert count_correct() <= 1
    for _ in range(300):
        position = harness.state.position
        harness.propose_events(1)
        rebuild_count += len(harness.state.training_log.find_revised_groups(position))
    assert count_correct() >= 4
    assert rebuild_count <= 6


def test_inverted_predictions_do_not_override_votes():
    harness = MultiTeacherHarness({"ana": 1.0, "bo": 1.0})
    harness.propose_events(150, "a", lambda label: ModelPrediction(label, 0.99))
    harness.propose_events(150, "b", lambda label: ModelPrediction(CLASSES[label == "ham"], 0.99))
    assert harness.measure_label_accuracy() == 1


@pytest.mark.parametrize("audit", [False, True])
def test_a_conflicting_prediction_causes_a_second_opinion_except_on_audits(audit):
    harness = MultiTeacherHarness({"ana": 0.9, "bo": 0.9, "cy": 0.9}, audit=1.0)
    harness.propose_events(500, predict=lambda label: ModelPrediction(label, 0.99), audit=audit)
    items = harness.list_items()[150:]
    if_conflicting = [len(i.votes) > 1 for i in items if i.votes[0].label != i.prediction.label]
    if_agreeing = [len(i.votes) > 1 for i in items if i.votes[0].label == i.prediction.label]
    gap = sum(if_conflicting) / len(if_conflicting) - sum(if_agreeing) / len(if_agreeing)
    assert abs(gap) < 0.25 if audit else gap > 0.7


def test_a_new_coordinator_recovers_reliability_from_the_journal():
    harness = MultiTeacherHarness(MIXED_ACCURACIES)
    harness.propose_events(200)
    state = harness.replay_journal().state
    assert summarize_teachers(state, harness.now) == list(harness.get_summaries().values())
    coordinator = LabelCoordinator(state, HourlyBudget())
    proposal = QueryProposal(Event("x", "a", "new"), harness.now, 1.0)
    [position] = coordinator.step(harness.now + 1, [proposal]).request_positions
    assert state.request_log.get(position).teacher in ("ana", "bo", "cy")


def test_retracted_and_erased_votes_are_excluded_from_the_fit():
    harness = MultiTeacherHarness({"ana": 0.8, "bo": 0.8, "cy": 0.8})
    harness.propose_events(100)
    assert harness.get_summaries()["ana"].reliability > 0.6
    harness.execute_command(Retract, teacher="ana", learn=False)
    assert (harness.get_summaries()["ana"].votes, harness.get_summaries()["ana"].reliability) == (
        0,
        None,
    )
    harness.execute_command(Erase, task="a", learn=False)
    assert {teacher.reliability for teacher in harness.get_summaries().values()} == {None}
    assert harness.propose_events(1).total() >= 2


def test_conflicting_votes_of_unconfigured_teachers_are_weighted():
    harness, rows = EngineHarness(), generate_rows(41)
    for name in ("ana", "bo", "cy"):
        harness.teach(rows[:40], name)
    harness.step(labels=[to_example(row, "zed", CLASSES[i % 2]) for i, row in enumerate(rows[:40])])
    last_row = rows[40]
    wrong = CLASSES[last_row.label == "ham"]
    harness.step(labels=[to_example(last_row, "zed", wrong)])
    assert harness.list_items()[-1].label == wrong
    harness.teach([last_row], "ana")
    assert harness.list_items()[-1].label == last_row.label


def test_no_model_is_fitted_without_conflicting_votes(monkeypatch):
    monkeypatch.setattr(reliability, "TeacherReliabilityModel", None)
    harness = EngineHarness()
    harness.teach(generate_rows(200), "ana")
    harness.answer(harness.score(generate_rows(50, seed=1)), "bo")
    assert harness.state.labeled_count > 200
