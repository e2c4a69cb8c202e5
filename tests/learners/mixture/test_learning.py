"""What it learns from few labels, on generated streams."""

import numpy as np
import pytest

from stream_alp.learners.base import UNLABELED
from stream_alp.learners.mixture import hyperparameters as hp
from stream_alp.learners.mixture.priors import EMPTY_TRANSFORM, create_embedding_covariance
from stream_alp.learners.mixture.transform.embeddings import fit_embeddings
from tests.learners.mixture.support import (
    ReplayRun,
    create_batch,
    create_mixture,
    create_row,
    generate_texts,
    measure_accuracy,
    relabel_rows,
    teach_rows,
)


@pytest.mark.parametrize(("tasks", "classes"), [(1, 2), (200, 2), (6, 4)])
def test_few_labels_suffice_and_confidence_is_calibrated(tasks, classes):
    run = ReplayRun(
        generate_texts(4000, tasks=tasks, shares=[1 / classes] * classes), classes=classes
    )
    assert run.is_right[2000:].mean() > 0.96
    assert abs(run.confidence[2000:].mean() - run.is_right[2000:].mean()) < 0.04


def test_unlabeled_events_improve_accuracy_with_few_labels():
    events, test_events = generate_texts(1510), generate_texts(500, seed=1)
    with_sample = teach_rows(create_mixture(), relabel_rows(events[10:], lambda event: UNLABELED))
    baseline = measure_accuracy(teach_rows(create_mixture(), events[:10]), test_events)
    assert measure_accuracy(teach_rows(with_sample, events[:10]), test_events) > max(
        baseline + 0.1, 0.9
    )


def test_the_source_is_peers_for_a_new_task_and_self_for_a_single_task():
    learner, rng = (
        teach_rows(create_mixture(), generate_texts(400, tasks=1)),
        np.random.default_rng(0),
    )
    known = generate_texts(200, seed=1, tasks=1)
    new = [create_row(event.id, "new", event.label, event.text) for event in known]
    assert measure_accuracy(learner, new) > 0.9
    assert learner.score(create_batch(new), rng).from_peers.all()
    assert not learner.score(create_batch(known), rng).from_peers.any()


@pytest.mark.parametrize(
    ("others", "expected"), [([0, 1], 0), ([1, 1, 0] * 10, 1), ([0, 0, 1] * 10, 0)]
)
def test_tied_labels_favor_the_groups_majority_and_initially_the_first_class(others, expected):
    group_rows = [
        create_row(index, 1 + index % 5, label, "same") for index, label in enumerate(others)
    ]
    split = [create_row(index, 0, label, "same") for index, label in enumerate([0, 1, 0, 1])]
    probabilities = teach_rows(create_mixture(), group_rows + split).probabilities(
        create_batch(split[:1])
    )
    assert probabilities[0, expected] > 0.505


def test_opposed_and_noisy_tasks_do_not_lower_the_others_accuracy():
    random_labels = np.random.default_rng(1).integers(0, 2, 6000)
    events = relabel_rows(
        generate_texts(6000),
        lambda e: {"t0": 1 - e.label, "t1": random_labels[e.id]}.get(e.task, e.label),
    )
    run = ReplayRun(events)
    learnable = np.array([event.task != "t1" and event.id > 3000 for event in events])
    assert run.is_right[learnable].mean() > 0.96
    trust = run.learner.trust()
    assert trust["t0"]["opposite of peers"] > 0.9
    assert trust["t1"]["base rate"] + trust["t1"]["self"] > 0.5
    assert trust["t2"]["peers"] + trust["t2"]["peers and self"] > 0.9


def test_tasks_with_unrelated_concepts_learn_their_own():
    rng = np.random.default_rng(0)
    points, tasks = rng.normal(size=(5000, 4)), rng.integers(0, 4, 5000)
    events = [
        create_row(
            index, task, point[task] > 0, features=dict(zip("abcd", point.tolist(), strict=True))
        )
        for index, (point, task) in enumerate(zip(points, tasks, strict=True))
    ]
    assert ReplayRun(events, budget=0.1).is_right[3000:].mean() > 0.9


@pytest.mark.parametrize(
    "rule",
    [
        lambda x, plan, text: x[0] + x[1] - x[2] > 0,
        lambda x, plan, text: x[0] * x[2] > 0,
        lambda x, plan, text: x[1] + plan - 1 + 2 * text - 1 > 0,
    ],
    ids=["linear", "curved", "mixed"],
)
def test_numbers_of_any_scale_mix_with_text_and_categories(rule):
    rng, events = np.random.default_rng(0), []
    for event in generate_texts(4000, tasks=2):
        x, plan = rng.normal(size=3).tolist(), int(rng.integers(3))
        features = {
            "time": 1.7e9 + 1e6 * x[0],
            "price": 500 * np.exp(1.5 * x[1]).item(),
            "share": 0.5 + 1e-3 * x[2],
            "plan": f"p{plan}",
        }
        events.append(
            create_row(event.id, event.task, rule(x, plan, event.label), event.text, features)
        )
    assert ReplayRun(events, budget=0.1).is_right[2500:].mean() > 0.87


def test_more_columns_than_the_dense_vector_holds():
    points = np.random.default_rng(0).normal(size=(900, 200))
    events = [
        create_row(
            index,
            0,
            index % 2,
            features={f"f{c}": x + 0.3 * (index % 2) + 9 for c, x in enumerate(row)},
        )
        for index, row in enumerate(points.tolist())
    ]
    assert measure_accuracy(teach_rows(create_mixture(), events[:600]), events[600:]) > 0.93


def test_embeddings_carry_what_the_words_do_not():
    vectors = np.random.default_rng(0).standard_normal((600, 40), np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    events = relabel_rows(generate_texts(600), lambda event: vectors[event.id, 0] > 0)
    learner = teach_rows(create_mixture(), events[:400], vectors[:400])
    assert measure_accuracy(learner, events[400:], vectors[400:]) > 0.8


def test_embeddings_need_not_carry_the_base_rate():
    vectors = np.random.default_rng(0).standard_normal((1200, 40), np.float32) / 40**0.5
    events = [
        create_row(index, 0, vector[0] > 0.15, f"only{index}")
        for index, vector in enumerate(vectors)
    ]
    learner = teach_rows(create_mixture(), events[:200], vectors[:200])
    assert measure_accuracy(learner, events[200:], vectors[200:]) > 0.88


def test_weights_start_correlated_as_the_embeddings_are():
    vectors = np.random.default_rng(0).integers(-100, 100, (600, 4), np.int8)
    vectors[:, 1] = -vectors[:, 0]
    transform = fit_embeddings(EMPTY_TRANSFORM, vectors)
    covariance = create_embedding_covariance(transform, np.ones(1, np.float32), 0)
    correlation = covariance.matrix + covariance.scalars["diagonal"] * np.eye(4)
    expected = np.eye(4)
    expected[0, 1] = expected[1, 0] = -hp.EMBEDDING_CORRELATION_SHARE
    np.testing.assert_allclose(correlation, expected, atol=0.06)


def test_only_a_rare_class_is_predicted_below_even_odds():
    def measure_min_confidence(share):
        events = generate_texts(4000, shares=(1 - share, share))
        learner = teach_rows(create_mixture(), events[:1000])
        truncated = [create_row(e.id, 0, 0, " ".join(e.text.split()[:4])) for e in events[1000:]]
        scores = learner.score(create_batch(truncated), np.random.default_rng(0))
        return scores.confidence[scores.labels == 1].min()

    assert 0.25 <= measure_min_confidence(0.015) < 0.45
    assert measure_min_confidence(0.2) >= 0.5


@pytest.mark.parametrize("metric", ["accuracy", "balanced"])
def test_a_rare_class_is_found(metric):
    run = ReplayRun(generate_texts(10_000, shares=(0.98, 0.02)), audit=0.2, metric=metric)
    late = np.arange(10_000) >= 5000
    assert run.is_right[late & (run.true_labels == 1)].mean() > 0.8
    assert run.is_right[late].mean() > (0.85 if metric == "balanced" else 0.99)
    assert run.replay.ledger.request_count > 0.95 * 500


def test_a_large_model_is_calibrated_for_a_rare_class():
    rng, count = np.random.default_rng(0), 14_000
    points = rng.normal(size=count)
    labels = rng.random(count) < 1 / (1 + np.exp(3 - points))
    events = [
        create_row(0, 0, y, features={"x": x}) for x, y in zip(points.tolist(), labels, strict=True)
    ]
    probabilities = teach_rows(create_mixture(), events).probabilities(create_batch(events))
    assert probabilities[:, 1].mean() == pytest.approx(labels.mean(), rel=0.15)
