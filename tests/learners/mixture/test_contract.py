"""What the engine relies on: the model is a pure function of its training examples."""

import copy
import os
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from stream_alp.errors import InvalidSettingsError
from stream_alp.learners.base import UNLABELED
from stream_alp.learners.mixture import hyperparameters as hp
from tests.learners.mixture.support import (
    create_batch,
    create_mixture,
    create_row,
    generate_texts,
    hash_state,
    measure_accuracy,
    relabel_rows,
    teach_rows,
)


def generate_varied_examples():
    """Unlabelled events, numbers, a change of concept, late refits and a run of one class."""
    rng = np.random.default_rng(0)
    events = [
        create_row(
            event.id,
            event.task,
            UNLABELED if event.id % 5 == 0 else event.label ^ (event.id > 700),
            event.text,
            {"price": rng.lognormal(), "age": rng.normal(), "plan": f"p{event.id % 3}"},
        )
        for event in generate_texts(6600)
    ]
    return events[:6300] + sorted(events[6300:], key=lambda event: event.label)


@pytest.fixture(scope="module")
def examples():
    return generate_varied_examples()


@pytest.fixture(scope="module")
def trained_learner(examples):
    learner = teach_rows(create_mixture(), examples)
    assert learner.drifts() == 1
    return learner


@pytest.mark.parametrize("seed", range(2))
def test_state_does_not_depend_on_batch_boundaries_or_restores(examples, trained_learner, seed):
    cuts = np.random.default_rng(seed).integers(0, len(examples), 60)
    learner = create_mixture()
    for step, (start, end) in enumerate(pairwise(sorted([*range(20), *cuts, len(examples)]))):
        teach_rows(learner, examples[start:end])
        if step % 9 == seed:
            state, learner = learner.get_state(), create_mixture()
            learner.set_state(state)
    assert hash_state(learner) == hash_state(trained_learner)


def test_state_does_not_depend_on_the_process_or_thread_count(trained_learner):
    code = (
        "from tests.learners.mixture.test_contract import *;"
        "print(hash_state(teach_rows(create_mixture(), generate_varied_examples())))"
    )
    changes = {"OPENBLAS_NUM_THREADS": "4", "OMP_NUM_THREADS": "4", "PYTHONHASHSEED": "7"}
    printed = subprocess.check_output(
        [sys.executable, "-c", code], cwd=Path(__file__).parents[3], env=os.environ | changes
    )
    assert printed.decode().strip() == hash_state(trained_learner)


def test_scoring_and_training_a_copy_leave_the_state_unchanged(trained_learner):
    before = hash_state(trained_learner)
    trained_learner.score(create_batch(generate_texts(200, tasks=50)), np.random.default_rng(0))
    teach_rows(copy.deepcopy(trained_learner), generate_texts(20))
    assert hash_state(trained_learner) == before


def test_score_predict_and_probabilities_agree(trained_learner):
    batch = create_batch(generate_texts(100, seed=1))
    scores, probabilities = (
        trained_learner.score(batch, np.random.default_rng(0)),
        trained_learner.probabilities(batch),
    )
    assert (scores.labels == trained_learner.predict(batch)).all()
    assert (scores.labels == probabilities.argmax(axis=1)).all()
    assert (scores.confidence == probabilities.max(axis=1)).all()
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert ((scores.priority > 0) & (scores.priority <= 1)).all()


def test_an_untrained_learner_is_small_and_has_high_priorities():
    learner = create_mixture()
    scores = learner.score(create_batch(generate_texts(50)), np.random.default_rng(0))
    assert scores.priority.min() > 0.99
    assert len(set(scores.priority)) == 50
    assert scores.needs_sample.all()
    assert sum(array.nbytes for array in learner.get_state().values()) < 10_000


def test_labels_are_kept_and_the_unlabeled_sample_is_bounded():
    learner, events = create_mixture(), generate_texts(3000)
    for _ in range(8):
        teach_rows(learner, relabel_rows(events, lambda event: UNLABELED))
        teach_rows(learner, events)
    state = learner.get_state()
    assert len(state["labeled_labels"]) == 8 * len(events)
    assert hp.MAX_UNLABELED_WEIGHT <= len(state["unlabeled_labels"]) < 8 * len(events)
    teach_rows(learner, relabel_rows(events[:300], lambda event: UNLABELED))
    assert not learner.score(create_batch(events), np.random.default_rng(0)).needs_sample.any()


@pytest.mark.parametrize("classes", [2, 3])
def test_extreme_input_leaves_every_weight_finite(classes):
    rng = np.random.default_rng(0)
    numbers = [0, 1e-45, -1e-30, 1, 1e18, -1e300, 1.7e9]
    events = [
        create_row(
            index,
            index % 3,
            rng.integers(-1, classes),
            rng.choice(["", "same text", "a " * 500, f"only{index}"]).item(),
            {name: rng.choice(numbers[: 2 + index]).item() for index, name in enumerate("abcdef")},
        )
        for index in range(300)
    ]
    events.append(create_row(0, 0, 1, features={f"f{index}": index for index in range(20_000)}))
    learner = teach_rows(
        create_mixture(classes, metric="balanced"), [create_row(0, 0, 1)] * 5 + events * 2
    )
    assert all(np.isfinite(array).all() for array in learner.get_state().values())
    scores = learner.score(create_batch(events), rng)
    assert np.isfinite(scores.confidence).all()
    assert (scores.priority > 0).all()


def test_a_class_can_be_added_after_training():
    events = generate_texts(600, shares=(0.4, 0.3, 0.3))
    learner = teach_rows(create_mixture(), [event for event in events[:300] if event.label < 2])
    learner.add_class()
    assert measure_accuracy(learner, [event for event in events[300:] if event.label < 2]) > 0.9
    assert (
        measure_accuracy(
            teach_rows(learner, events[300:]), generate_texts(300, 1, shares=(0.4, 0.3, 0.3))
        )
        > 0.9
    )


def test_unknown_options_are_rejected():
    with pytest.raises(InvalidSettingsError, match="no option 'rate'"):
        create_mixture(learner_options={"rate": 1})
