import numpy as np
import pytest

from stream_alp.accuracy import AuditTable
from stream_alp.errors import InvalidSettingsError
from stream_alp.learners.base import Scores
from stream_alp.messages.commands import Configure
from stream_alp.replay import Plan, Replay
from stream_alp.scoring.decision import DecisionRule, widen_tails
from stream_alp.settings import Settings
from stream_alp.synthetic import CLASSES
from tests.harness import EngineHarness, create_batch, generate_rows

COSTS = {"ham": {"spam": 50}}


def apply_costs(classes, costs, probabilities):
    settings, count = Settings(classes=classes, costs=costs), len(probabilities)
    flags, labels = np.zeros(count, bool), probabilities.argmax(axis=1)
    scores = Scores(labels, probabilities.max(axis=1), flags, np.ones(count), flags)
    rule = DecisionRule(settings, settings.get_class_index(""), classes)
    return rule.apply_costs(scores._replace(probabilities=probabilities))


@pytest.mark.parametrize("seed", range(20))
def test_the_served_label_has_the_least_expected_cost(seed):
    rng = np.random.default_rng(seed)
    classes = tuple(f"c{index}" for index in range(rng.integers(2, 9)))
    matrix, costs = 1 - np.eye(len(classes)), {}
    for true, predicted in rng.integers(len(classes), size=(4, 2)):
        matrix[true, predicted] = cost = rng.uniform(0, 20)
        costs.setdefault(classes[true].upper(), {})[classes[predicted]] = cost
    probabilities = rng.dirichlet(np.full(len(classes), 0.4), 200)
    scores = apply_costs(classes, costs, probabilities)
    assert np.array_equal(scores.labels, (scores.probabilities @ matrix).argmin(axis=1))
    assert np.array_equal(scores.confidence, scores.probabilities[np.arange(200), scores.labels])


def test_only_extreme_probabilities_are_damped_and_their_order_stays():
    largest = np.array([0.4, 0.6, 0.88, 0.9, 0.99, 0.999999, 1])
    original = np.column_stack([(1 - largest) * 0.75, largest, (1 - largest) * 0.25])
    damped = widen_tails(original)
    assert damped[:3] == pytest.approx(original[:3])
    assert (damped[3:, 1] < largest[3:]).all()
    assert (np.diff(damped[:, 1]) > 0).all()
    assert damped.sum(axis=1) == pytest.approx(1)
    assert damped[:-1, 0] == pytest.approx(3 * damped[:-1, 2])


def test_priority_peaks_at_the_cost_boundary():
    spam = 1 / (1 + np.exp(np.linspace(-9, 9, 999)))
    scores = apply_costs(("ham", "spam"), COSTS, np.column_stack([1 - spam, spam]))
    assert scores.probabilities[scores.priority.argmax(), 1] == pytest.approx(50 / 51, abs=2e-4)


def test_equal_costs_give_the_learner_s_own_priorities():
    harness = EngineHarness()
    harness.teach(generate_rows(200))
    scores = harness.get_learner().score(create_batch(generate_rows(99, 1)), harness.engine.rng)
    settings = Settings(classes=CLASSES, costs={"ham": {"spam": 1}})
    rule = DecisionRule(settings, settings.get_class_index(""), CLASSES)
    is_undamped = scores.confidence < 0.88
    assert is_undamped.sum() > 5
    priority = rule.apply_costs(scores).priority
    assert priority[is_undamped] == pytest.approx(scores.priority[is_undamped], rel=1e-4)


def test_costs_apply_at_once_and_move_requests():
    harness, rows = EngineHarness(audit=0, labels_per_hour=3600), generate_rows(2000, seed=1)
    harness.teach(generate_rows(150))
    learner = harness.get_learner()
    spam = {x.id: x.probabilities["spam"] for x in harness.predict(rows)}
    scores = harness.engine.predictor.predict(create_batch(rows)).scores
    assert np.median([spam[rows[i].id] for i in scores.priority.argsort()[-30:]]) < 0.7
    assert harness.execute_command(Configure, {"costs": {"ham": {"spam": 9}}}, learn=False) is None
    assert all(
        (x.label == "spam") == (x.probabilities["spam"] > 0.9) for x in harness.predict(rows)
    )
    requests = harness.score(rows, seconds=30)
    assert np.median([spam[request.id] for request in requests]) > 0.85
    assert harness.get_learner() is learner


def test_an_untrained_model_serves_the_class_that_is_cheap_to_be_wrong_about():
    harness = EngineHarness(classes=("spam", "ham"), costs=COSTS)
    assert {(x.label, x.abstain) for x in harness.predict(generate_rows(5))} == {("ham", True)}


@pytest.mark.parametrize("default_class", [None, "ham"])
def test_predictions_under_min_probability_abstain(default_class):
    harness, rows = EngineHarness(default_class=default_class), generate_rows(300, seed=1)
    harness.teach(generate_rows(60))
    before = harness.predict(rows)
    harness.execute_command(Configure, {"min_probability": 0.8})
    assert 0 < sum(x.probability < 0.8 for x in before) < len(rows)
    for old, new in zip(before, harness.predict(rows), strict=True):
        assert new.abstain == (old.probability < 0.8)
        assert new.label == (default_class if new.abstain and default_class else old.label)
        assert new.probabilities == old.probabilities


def test_audits_estimate_the_cost_and_the_coverage_of_what_was_served():
    costs = {"ham": {"spam": 5}}
    settings = Settings(classes=CLASSES, costs=costs, min_probability=0.8, audit=0.8)
    replay = Replay(settings, Plan(0.15))
    list(replay.run([generate_rows(4000)]))
    metrics, ham, spam = AuditTable(replay.ledger).quality(), *map(CLASSES.index, ("ham", "spam"))
    total = 5 * replay.confusion[ham, spam] + replay.confusion[spam, ham]
    assert replay.mean_cost == pytest.approx(total / 4000)
    for estimate, actual in (
        (metrics.expected_cost, replay.mean_cost),
        (metrics.prediction_coverage, replay.prediction_coverage),
        (metrics.covered_accuracy, replay.covered_accuracy),
    ):
        assert estimate.low <= actual <= estimate.high < estimate.low + 0.2
    assert replay.prediction_coverage < 0.95
    assert replay.covered_accuracy > replay.accuracy


@pytest.mark.parametrize(
    ("costs", "message"), [({"hm": {"spam": 2}}, "'hm'"), ({"ham": {"spam": -1}}, ">= 0")]
)
def test_invalid_costs_are_rejected(costs, message):
    with pytest.raises(InvalidSettingsError, match=message):
        Settings(classes=CLASSES).apply_changes({"costs": costs})
