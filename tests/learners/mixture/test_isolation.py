"""No task can harm the others, and no label is forgotten. The scenario suite combines these."""

import copy
from collections import Counter

import numpy as np
import pytest
from msgspec.structs import replace

from stream_alp import PeerMixture
from stream_alp.learners.base import UNLABELED
from tests.learners.mixture.support import (
    create_batch,
    create_mixture,
    measure_accuracy,
    relabel_rows,
    teach_rows,
)
from tests.scenarios.service import ServiceHarness
from tests.scenarios.traffic import DISTURBANCES, Traffic


def remove_labels(events):
    return relabel_rows(events, lambda event: UNLABELED)


def generate_with_large_task(traffic, count):
    events = traffic.generate(count)
    return [replace(event, task="large") if event.id % 5 < 3 else event for event in events]


@pytest.mark.parametrize("name", DISTURBANCES)
@pytest.mark.parametrize("is_text", [True, False])
def test_a_task_with_most_labels_cannot_harm_the_others(name, is_text):
    traffic = Traffic(0, is_text, 2, 5)
    learner = teach_rows(create_mixture(), generate_with_large_task(traffic, 2_000))
    test_events = traffic.generate(3_000)
    before = measure_accuracy(learner, test_events)
    for count in 30, 500, 5_000:
        teach_rows(learner, DISTURBANCES[name](traffic, count, "large"))
        assert measure_accuracy(learner, test_events) > before - 0.015


@pytest.mark.parametrize("task", ["new", "task0", None])
def test_unlabeled_foreign_text_changes_no_concept(task):
    traffic = Traffic(0, True, 2, 5)
    learner = teach_rows(
        create_mixture(), traffic.generate(2_000) + remove_labels(traffic.generate(1_000))
    )
    test_events = traffic.generate(3_000)
    before = measure_accuracy(learner, test_events)
    teach_rows(learner, remove_labels(traffic.generate(3_000, task, language="x")))
    assert measure_accuracy(learner, test_events) > before - 0.015
    assert learner.drifts() == 0


def test_the_large_task_follows_its_own_change():
    traffic = Traffic(0, True, 2, 5)
    learner = teach_rows(create_mixture(), generate_with_large_task(traffic, 5_000))
    inverted = DISTURBANCES["inverted"](traffic, 1_030, "large")
    assert measure_accuracy(teach_rows(learner, inverted[:30]), inverted[30:]) > 0.85
    assert learner.trust()["large"]["opposite of peers"] > 0.9


def test_early_labels_survive_later_refits_and_a_new_class():
    traffic = Traffic(0, True, 2, 5)
    learner, test_events = (
        teach_rows(create_mixture(), traffic.generate(2_000)),
        traffic.generate(3_000),
    )
    before = measure_accuracy(learner, test_events)
    teach_rows(learner, traffic.generate(20_000, language="x")).add_class()
    assert measure_accuracy(learner, test_events) > before - 0.02


def test_a_false_group_alarm_restores_the_discounted_labels():
    traffic = Traffic(0, True, 2, 5)
    learner, test_events = (
        teach_rows(create_mixture(), traffic.generate(6_000)),
        traffic.generate(3_000),
    )
    before = measure_accuracy(learner, test_events)
    for event in relabel_rows(traffic.generate(30), lambda event: 1 - event.label):
        if teach_rows(learner, [event]).drifts():
            break
    assert measure_accuracy(learner, test_events) < before - 0.1
    assert (
        measure_accuracy(teach_rows(learner, traffic.generate(100)), test_events) > before - 0.015
    )


@pytest.mark.parametrize("task_count", [1, 3])
def test_a_new_task_matches_the_taught_ones_and_trust_credits_the_features(task_count):
    traffic = Traffic(0, True, 2, task_count)
    traffic.class_rates = [0.87, 0.13]
    learner, events = teach_rows(create_mixture(), traffic.generate(2_000)), traffic.generate(3_000)
    renamed = [replace(event, task="new") for event in events]
    assert measure_accuracy(learner, renamed) > measure_accuracy(learner, events) - 0.005
    assert all(roles["base rate"] < 0.01 for roles in learner.trust().values())


def test_trust_reports_the_base_rate_for_random_labels():
    examples = DISTURBANCES["random"](Traffic(0, True, 2, 1), 1_000, "only")
    assert teach_rows(create_mixture(), examples).trust()["only"]["base rate"] > 0.5


def test_a_flood_leaves_the_others_their_labels_and_their_sample():
    traffic = Traffic(0, True, 2, 5)
    service = ServiceHarness(traffic, seed=0)
    service.teach(traffic.generate(200))
    events = traffic.generate(2_000) + traffic.generate_flood(30_000, "flood")
    service.run([events[index] for index in traffic.rng.permutation(len(events))], 40)
    items = service.engine.state.item_store.iter_items()
    counts = Counter((item.event.task == "flood", bool(item.request_positions)) for item in items)
    assert counts[False, True] > 0.4 * (counts[False, True] + counts[True, True])
    assert counts[False, False] > 1_000


def test_single_events_and_batches_agree_when_tasks_have_different_models():
    traffic, model = Traffic(0, True, 2, 3), PeerMixture(classes=(0, 1), seed=0)
    events = traffic.generate(600) + DISTURBANCES["other concept"](traffic, 2_400, "large")
    events = [events[index] for index in traffic.rng.permutation(len(events))]
    for event in events:
        model.learn_one({"text": event.text}, event.label, task=event.task)
    learner = teach_rows(create_mixture(), events)
    assert len(learner.handles) > 1
    for copied in model, copy.deepcopy(model):
        singly = [copied.predict_proba_one({"text": e.text}, task=e.task)[1] for e in events[:50]]
        np.testing.assert_allclose(singly, learner.probabilities(create_batch(events[:50]))[:, 1])
