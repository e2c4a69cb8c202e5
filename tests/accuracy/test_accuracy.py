from itertools import islice

import numpy as np
import pytest

from benchmarks.coverage import measure_coverage, resample_audits
from stream_alp import journal
from stream_alp.accuracy import AuditTable, estimate_accuracy
from stream_alp.accuracy.audit_sampling import draw_audits, merge_audit_strata
from stream_alp.learners.base import Scores
from stream_alp.messages.commands import Erase, Retract
from stream_alp.messages.proposals import AuditProposal
from stream_alp.messages.records import Answer, Event
from stream_alp.replay import Plan, Replay
from stream_alp.settings import Settings
from stream_alp.state import apply_entry
from stream_alp.synthetic import CLASSES, messages
from tests.harness import EngineHarness


def add_audits(harness, task, predicted, actual, count=1, weight=1.0, teacher=None):
    """Add `count` audits, unanswered if `actual` is None, and return the last request id."""
    for _ in range(count):
        harness.now += 1
        event = Event(harness.state.position, task, str(harness.state.position))
        [position] = harness.step(
            [AuditProposal(event, predicted, 0.9, weight)], learn=False
        ).request_positions
        request = harness.state.format_request_id(position)
        if actual:
            harness.step(labels=[Answer(request, actual, teacher=teacher)], learn=False)
    return request


@pytest.fixture
def harness():
    harness = EngineHarness(labels_per_hour=10**6, groups={"shops": ("shop*",)})
    add_audits(harness, "shop", "spam", "spam", 18, teacher="ana")
    add_audits(harness, "shop", "spam", "ham", 6)
    add_audits(harness, "clinic", "ham", "ham", 10, weight=3)
    add_audits(harness, "clinic", "ham", "spam", 2, weight=3)
    add_audits(harness, "clinic", "ham", None, 5, weight=4)
    return harness


def test_metrics_are_weighted_proportions(harness):
    quality = AuditTable(harness.state).quality()
    ham, spam = quality.classes
    metrics = quality.accuracy, quality.balanced_accuracy, spam.precision, spam.recall, ham.recall
    assert [metric.value for metric in metrics] == pytest.approx(
        [48 / 60, (18 / 24 + 30 / 36) / 2, 18 / 24, 18 / 24, 30 / 36]
    )
    assert all(0 < metric.low < metric.value < metric.high < 1 for metric in metrics)
    assert (quality.drawn, quality.answered, quality.coverage) == (41, 36, 60 / 80)


def test_group_and_task_metrics_need_enough_labels(harness):
    table = AuditTable(harness.state)
    assert table.quality(group="shops").accuracy.value == pytest.approx(0.75)
    assert table.quality(group="default").accuracy.value == pytest.approx(10 / 12)
    assert table.quality(group="default").balanced_accuracy is None
    assert table.quality(task="clinic").accuracy is None
    assert table.quality(task="unheard of").drawn == 0
    assert table.compute_by_task() == {"shop": table.quality(task="shop")}
    assert estimate_accuracy(EngineHarness().state) is None


def test_the_recent_window_excludes_older_audits(harness):
    harness.now += 7200
    add_audits(harness, "shop", "ham", "spam", 200)
    table = AuditTable(harness.state)
    assert table.quality(table.get_recent_start(harness.now)).accuracy.value == 0
    assert table.quality().accuracy.value == pytest.approx(48 / 260)


def test_update_applies_late_answers_corrections_and_commands(harness):
    request = add_audits(harness, "shop", "ham", None)
    table = AuditTable(harness.state.copy())
    for change in (
        lambda: harness.step(labels=[Answer(request, "ham")]),
        lambda: harness.step(labels=[Answer(request, "spam")]),
        lambda: add_audits(harness, "new", "ham", "ham"),
        lambda: harness.execute_command(Retract, teacher="ana"),
        lambda: harness.execute_command(Erase, task="clinic"),
    ):
        before = table.quality()
        change()
        table.update(harness.state.copy())
        assert before != table.quality() == AuditTable(harness.state).quality()


def test_update_applies_a_backward_clock_step(harness):
    table = AuditTable(harness.state)
    harness.now = 10.0
    harness.step()
    table.update(harness.state)
    assert table.quality(since=11.0).drawn == 0


def test_a_dozen_audits_give_a_wide_estimate():
    replay = Replay(Settings(CLASSES), Plan(0.05))
    list(replay.run([list(islice(messages(), 1200))]))
    estimate = estimate_accuracy(replay.ledger)
    assert estimate.audits <= 12
    assert estimate.high - estimate.low > 0.2


def test_each_event_has_an_expected_weight_of_one_whatever_its_confidence():
    rng = np.random.default_rng(0)
    confidence = np.array([0.5, 1.0, 0.7, np.nan, 0.99, -3.0, 0.9, 7.0])
    totals, run_count = np.zeros(8), 4000
    for _ in range(run_count):
        retained = []
        for indices in (np.arange(2), np.arange(2, 8)):
            scores = Scores(np.zeros_like(indices), confidence[indices], None, None, None)
            retained = merge_audit_strata(
                retained + draw_audits(indices, CLASSES, scores, 2, rng), 1, rng
            )
        totals[retained[0].event] += retained[0].weight
    assert totals / run_count == pytest.approx(np.ones(8), abs=0.15)


def test_calibrated_confidence_narrows_intervals_and_inverted_confidence_keeps_coverage():
    rng = np.random.default_rng(0)
    confidence = np.where(rng.random(5000) < 0.15, 0.55, 0.995)
    is_correct = rng.random(5000) < confidence
    uniform, calibrated, inverted = (
        resample_audits(is_correct, c, 100, 300)
        for c in (np.ones(5000), confidence, 1.5 - confidence)
    )
    assert min(uniform[0], calibrated[0], inverted[0]) >= 0.92
    assert calibrated[1] < 0.95 * uniform[1]


@pytest.mark.slow
def test_intervals_keep_coverage_with_bursts_and_unanswered_requests():
    for metric, (run_count, covered_fraction, width) in measure_coverage(
        200, "independent"
    ).items():
        assert run_count >= 195, metric
        assert covered_fraction >= 0.92, metric
        assert width < 0.8, metric


@pytest.mark.parametrize("reply", ["skip", "none"])
def test_intervals_cover_the_truth_when_hard_audits_go_unanswered(reply):
    harness, rng = EngineHarness(labels_per_hour=10**6), np.random.default_rng(0)
    actual = rng.integers(2, size=150)
    is_wrong = rng.random(150) < 0.37
    for index, wrong in zip(actual, is_wrong, strict=True):
        request = add_audits(
            harness, "shop", CLASSES[index ^ wrong], None if wrong else CLASSES[index]
        )
        if wrong and reply == "skip":
            harness.step(labels=[Answer(request, skip=True)], learn=False)
    quality = AuditTable(harness.state).quality()
    assert quality.accuracy.value == 1
    assert quality.low_coverage
    recalls = [1 - is_wrong[actual == index].mean() for index in (0, 1)]
    spam = quality.classes[1]
    for estimate, expected in (
        (quality.accuracy, 1 - is_wrong.mean()),
        (quality.balanced_accuracy, np.mean(recalls)),
        (spam.recall, recalls[1]),
        (spam.precision, actual[actual ^ is_wrong == 1].mean()),
    ):
        assert expected - 0.2 < estimate.low < expected


def test_open_audits_widen_intervals_only_after_a_timeout_or_a_later_answer():
    harness = EngineHarness(labels_per_hour=10**6)
    add_audits(harness, "shop", "ham", "ham", 40)
    table = AuditTable(harness.state)
    before = table.quality()
    assert not before.low_coverage
    add_audits(harness, "shop", "ham", None, 20)
    table.update(harness.state)
    assert (table.quality().accuracy, table.quality().waiting) == (before.accuracy, 20)

    harness.now += 700
    add_audits(harness, "shop", "ham", None)
    table.update(harness.state)
    assert table.quality().waiting == 1
    assert table.quality().accuracy.low < 40 / 60

    add_audits(harness, "shop", "ham", "ham")
    table.update(harness.state)
    assert table.quality().waiting == 0


def test_a_steady_backlog_is_waiting():
    harness, requests = EngineHarness(labels_per_hour=10**6), []
    for minute in range(90):
        harness.now += 59
        requests.append(add_audits(harness, "shop", "ham", None))
        if minute >= 30:
            harness.step(labels=[Answer(requests[minute - 30], "ham")], learn=False)
    quality = AuditTable(harness.state).quality()
    assert (quality.answered, quality.waiting) == (60, 30)
    assert quality.accuracy.low > 0.9


def test_audits_that_share_an_item_count_as_one_answer():
    """Release 0.1.0 wrote such audits for every copy of a text."""
    harness = EngineHarness(labels_per_hour=10**6)
    request = add_audits(harness, "shop", "ham", "ham")
    state, table = harness.state, AuditTable(harness.state)
    payload = journal.AuditRecorded(state.audit_log.get(0).item_id, "ham", 0.9, 1.0)
    for _ in range(29):
        apply_entry(state, journal.create_entry(state.position + 1, harness.now, payload))
    assert estimate_accuracy(state) is None
    add_audits(harness, "shop", "spam", "spam", 70)
    table.update(state)
    assert table.quality().answered == 71
    assert table.quality().accuracy.low < 0.7
    harness.step(labels=[Answer(request, "spam")])
    table.update(state)
    assert table.quality() == AuditTable(state).quality()
    assert table.quality().answered == 71
