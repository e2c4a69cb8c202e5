"""The history is bounded, and the model does not forget the labels that it evicts."""

from itertools import pairwise

import numpy as np
import pytest

from stream_alp.learners.base import UNLABELED
from stream_alp.learners.mixture import MixtureLearner
from stream_alp.learners.mixture import hyperparameters as hp
from stream_alp.learners.mixture.eviction import select_retained
from stream_alp.learners.mixture.examples import (
    ExampleBuffer,
    compute_byte_counts,
    select_examples,
)
from stream_alp.settings import Settings
from tests.learners.mixture.support import (
    create_mixture,
    create_row,
    generate_texts,
    hash_state,
    measure_accuracy,
    relabel_rows,
    teach_rows,
)

# About 500 generated texts.
MAX_LABEL_BYTES = 100_000


def create_bounded_mixture():
    return MixtureLearner(Settings(classes=(0, 1)), MAX_LABEL_BYTES)


def count_state_bytes(learner, prefix=""):
    arrays = learner.get_state()
    return sum(array.nbytes for name, array in arrays.items() if name.startswith(prefix))


def generate_keyword_texts(count, seed):
    """One of 1,500 words decides the class, so accuracy needs thousands of labels."""
    rng = np.random.default_rng(seed)
    return [
        create_row(index, index % 6, keyword % 2, f"k{keyword} w{rng.integers(50)} and the")
        for index, keyword in enumerate(rng.integers(1500, size=count))
    ]


def create_labels(tasks, labels):
    count, no_features = len(tasks), (np.zeros(0, np.uint32), np.zeros(0, np.float32))
    columns = np.zeros((count, 0), np.int8), tasks, labels, np.arange(count), np.array([count])
    return ExampleBuffer(np.zeros(count + 1, np.int64), *no_features, *columns)


def test_stored_examples_are_bounded():
    learner, events = create_bounded_mixture(), generate_texts(3000)
    for _ in range(7):
        teach_rows(learner, events + relabel_rows(events, lambda event: UNLABELED))
        assert count_state_bytes(learner, "labeled_") < 1.01 * MAX_LABEL_BYTES
        assert len(learner.get_state()["unlabeled_labels"]) <= hp.MAX_STORED_UNLABELED_WEIGHT
    assert len(learner.trust()) == 6


def test_another_vocabulary_does_not_erase_evicted_labels():
    learner = teach_rows(create_bounded_mixture(), generate_keyword_texts(9000, 0))
    test_events = generate_keyword_texts(1000, 1)
    assert measure_accuracy(learner, test_events) > 0.9
    usual = relabel_rows(generate_keyword_texts(300, 2), lambda event: UNLABELED)
    other = generate_texts(600, prefix="x")
    teach_rows(learner, usual + relabel_rows(other, lambda event: UNLABELED) + other)
    assert learner.get_state()["schedule_novelty_cusum"] > hp.NOVELTY_THRESHOLD
    assert measure_accuracy(learner, test_events) > 0.9
    assert measure_accuracy(learner, generate_texts(500, 1, prefix="x")) > 0.85


@pytest.mark.parametrize("changed_tasks", [{"t0"}, {f"t{index}" for index in range(6)}])
def test_a_change_of_concept_is_followed_after_evictions(changed_tasks):
    def invert(events):
        return relabel_rows(events, lambda event: event.label ^ (event.task in changed_tasks))

    learner = teach_rows(create_bounded_mixture(), generate_texts(3000))
    teach_rows(learner, invert(generate_texts(1500, 1)))
    assert learner.drifts() == 1
    assert measure_accuracy(learner, invert(generate_texts(500, 2))) > 0.95


def test_a_sorted_file_keeps_both_classes():
    events = sorted(generate_texts(6000), key=lambda event: event.label)
    learner = teach_rows(create_bounded_mixture(), events)
    assert 0.35 < learner.get_state()["labeled_labels"].mean() < 0.65
    assert measure_accuracy(learner, generate_texts(500, 1)) > 0.9


def test_evictions_do_not_depend_on_batch_boundaries_or_restores():
    events = generate_texts(4000)
    dominant = [create_row(0, 0, event.id % 2, event.text) for event in events[:800]]
    events = sorted(events[:1500], key=lambda event: event.label) + dominant + events[1500:]
    cuts = sorted([0, *np.random.default_rng(0).integers(len(events), size=25), len(events)])
    learner = create_bounded_mixture()
    for start, end in pairwise(cuts):
        state, learner = teach_rows(learner, events[start:end]).get_state(), create_mixture()
        learner.set_state(state)
    assert hash_state(learner) == hash_state(teach_rows(create_bounded_mixture(), events))


def test_the_largest_task_is_sampled_uniformly_and_the_rest_are_kept():
    indices = np.arange(40_000)
    labels = create_labels(1 + (indices % 200 == 0), (indices < 10).astype(np.int32))
    max_bytes, kept = compute_byte_counts(labels)[:2000].sum(), indices[:0]
    for part in np.split(indices, 20):
        kept = np.append(kept, part)
        kept = kept[select_retained(select_examples(labels, kept), np.zeros(0), max_bytes)]
    assert len(kept) == 2000
    assert np.isin([*range(10), *indices[::200], *indices[-100:]], kept).all()
    assert np.ptp(np.bincount(kept[kept < 36_000] // 4000)) < 30


def test_a_state_is_unchanged_by_later_training():
    learner = teach_rows(create_bounded_mixture(), generate_texts(300))
    state = learner.get_state()
    expected = {name: array.copy() for name, array in state.items()}
    events = generate_texts(1000, 1)
    teach_rows(learner, relabel_rows(events, lambda event: event.label ^ (event.task == "t0")))
    np.testing.assert_equal(state, expected)


def test_a_learner_with_few_labels_is_small():
    embeddings = np.random.default_rng(0).standard_normal((20, 256), np.float32) / 16
    learner = teach_rows(create_mixture(), generate_texts(20), embeddings)
    assert count_state_bytes(learner) < 256_000
