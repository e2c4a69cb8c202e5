import random

import pytest

from stream_alp.analytics.confusion import MAX_MATRIX_CLASSES, build_confusion_matrix
from stream_alp.analytics.overview import compute_overview
from stream_alp.messages.proposals import AuditProposal
from stream_alp.messages.records import Answer, Event
from stream_alp.settings import Teacher
from stream_alp.state.clock import DAY, HOUR
from tests.harness import EngineHarness


def audit_predictions(harness, task, predictions):
    """The true label of every event is "ham"."""
    events = [Event(n, task, f"text {n}") for n in range(len(predictions))]
    proposals = [AuditProposal(x, y, 0.9, 10.0) for x, y in zip(events, predictions, strict=True)]
    positions = harness.step(proposals, learn=False).request_positions
    answers = [Answer(harness.state.format_request_id(x), "ham") for x in positions]
    harness.step(labels=answers, learn=False)


def test_each_bucket_holds_its_own_audits_and_requests():
    harness = EngineHarness(audit=0.5, labels_per_hour=1000, teachers={"ana": Teacher(price=2.5)})
    harness.now = 100 * DAY + 10
    audit_predictions(harness, "early", ["ham"] * 10 + ["spam"] * 10)
    harness.now += 2 * HOUR
    audit_predictions(harness, "Late", ["ham"] * 27 + ["spam"] * 3)
    overview = compute_overview(harness.state, harness.now)
    assert list(overview.periods) == ["hour", "day"]
    series, matrix = overview.periods["day"].series, overview.periods["day"].matrix
    early, gap, late = series.buckets[-3:]
    assert (early.start, series.classes) == (100 * DAY, ["ham", "spam"])
    assert [early.accuracy.value, gap.accuracy, late.accuracy.value] == pytest.approx(
        [0.5, None, 0.9]
    )
    assert [(x.request_count, x.spend) for x in (early, gap, late)] == [(20, 50), (0, 0), (30, 75)]
    assert (gap.class_shares, late.class_shares) == ([], pytest.approx([0.9, 0.1, 0]))
    assert matrix.counts == [[370, 130], [0, 0]]
    assert overview.periods["hour"].matrix.counts == [[270, 30], [0, 0]]
    assert [x.mistaken_for for x in overview.periods["day"].classes] == ["spam", None]
    assert [x.task for x in overview.search_tasks("", "accuracy")] == ["early", "Late"]
    assert [x.task for x in overview.search_tasks("la", "name")] == ["Late"]

    periods = compute_overview(harness.state, harness.now + 400 * DAY).periods
    assert sum(x.request_count for x in periods["all"].series.buckets) == 50


@pytest.mark.parametrize("class_count", [3, MAX_MATRIX_CLASSES, 200])
def test_matrix_keeps_the_total_and_the_largest_error(class_count):
    rng, classes = random.Random(0), list(range(class_count))
    cells = {(rng.choice(classes), rng.choice(classes)): rng.random() for _ in range(500)}
    matrix = build_confusion_matrix([(*cell, count) for cell, count in cells.items()], classes)
    assert len(matrix.counts) == min(class_count, MAX_MATRIX_CLASSES + 1)
    assert sum(map(sum, matrix.counts)) == pytest.approx(sum(cells.values()))
    largest = max((x for x in cells if x[0] != x[1]), key=cells.get)
    row, column = map(matrix.classes.index, largest)
    assert matrix.counts[row][column] == cells[largest]
