"""Examples may be taught in any order."""

import copy
from functools import cache

import numpy as np
import pytest

from stream_alp.learners.base import UNLABELED
from tests.learners.mixture.support import (
    create_batch,
    create_examples,
    create_mixture,
    generate_texts,
    measure_accuracy,
    relabel_rows,
    teach_rows,
)
from tests.learners.mixture.test_contract import hash_state
from tests.scenarios.scenarios import SORT_KEYS
from tests.scenarios.traffic import Traffic


@cache
def teach_shuffled_examples(class_count):
    """Return the examples, test events, and the accuracy on those."""
    traffic = Traffic(0, True, class_count, 8)
    examples, test_events = traffic.generate(10_000), traffic.generate(4_000)
    learner = teach_rows(create_mixture(class_count), examples)
    return examples, test_events, measure_accuracy(learner, test_events)


@pytest.mark.parametrize("order", SORT_KEYS)
@pytest.mark.parametrize("class_count", [2, 7])
def test_sorted_examples_match_shuffled_ones(order, class_count):
    examples, test_events, expected = teach_shuffled_examples(class_count)
    learner = teach_rows(create_mixture(class_count), sorted(examples, key=SORT_KEYS[order]))
    assert measure_accuracy(learner, test_events) > expected - 0.01
    assert learner.drifts() == 0


@pytest.mark.parametrize("seed", range(3))
def test_scoring_and_restoring_during_sorted_examples_change_nothing(seed):
    rng = np.random.default_rng(seed)
    events = generate_texts(1_500, seed, tasks=2 + 3 * seed, shares=(0.5, 0.3, 0.2))
    order = list(SORT_KEYS.values())[(0, 2, 3)[seed]]
    events = events[:200] + sorted(events[200:1_400], key=order) + events[1_400:]
    events = relabel_rows(events, lambda event: event.label if event.id % 7 else UNLABELED)
    learner, start = create_mixture(3), 0
    for end in sorted([*rng.integers(1, len(events), 12), len(events)]):
        teach_rows(learner, events[start:end]).predict(create_batch(events[:3]))
        learner, start = copy.deepcopy(learner) if end % 2 else learner, end
        if end % 5 == 0 or end == len(events):
            assert hash_state(learner) == hash_state(teach_rows(create_mixture(3), events[:end]))


def test_reports_of_one_class_are_learned_without_tilting_the_rest():
    learner, test_events = (
        teach_rows(create_mixture(), generate_texts(3_000, tasks=2)),
        generate_texts(1_000, 1, tasks=2),
    )
    campaign = relabel_rows(generate_texts(150, 2, tasks=1, prefix="v"), lambda event: 1)
    assert measure_accuracy(teach_rows(learner, campaign[:100]), campaign[100:]) > 0.95
    assert measure_accuracy(learner, test_events) > 0.98


def test_a_long_refit_pauses_while_the_old_model_serves():
    events, test_events = generate_texts(17_000), generate_texts(500, seed=1)
    learner, rest = teach_rows(create_mixture(), events[:16_000]), events[16_000:]
    steps = learner.learn_in_steps(create_examples(rest))
    accuracies = [measure_accuracy(learner, test_events) for _ in steps]
    list(learner.flush_in_steps())
    assert len(accuracies) > 10
    assert min(accuracies) > 0.98
    assert hash_state(learner) == hash_state(teach_rows(create_mixture(), events))


def test_a_small_model_pauses_only_if_it_is_not_serving():
    examples, serving, rebuilt = create_examples(generate_texts(600)), *map(create_mixture, (2, 2))
    assert not list(serving.learn_in_steps(examples))
    assert len(list(rebuilt.learn_in_steps(examples, is_serving=False))) > 20
    assert hash_state(rebuilt) == hash_state(serving)
