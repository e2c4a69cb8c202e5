"""After a change of concept it must do about as well as a fresh model, or better."""

import numpy as np
import pytest

from tests.learners.mixture.support import (
    ReplayRun,
    create_mixture,
    create_row,
    generate_texts,
    measure_accuracy,
    relabel_rows,
    teach_rows,
)

HALF = 4000


def replay_with_change(change):
    before, after = generate_texts(HALF), change(generate_texts(HALF, seed=1))
    run = ReplayRun(before + after, budget=0.1, audit=0.2)
    assert run.learner.drifts() >= 1
    return run.is_right[HALF:], after


def test_recovers_when_every_task_is_inverted():
    is_right, _ = replay_with_change(
        lambda events: relabel_rows(events, lambda event: 1 - event.label)
    )
    assert is_right[200:600].mean() > 0.95


def test_one_inverted_task_recovers_and_the_others_keep_their_accuracy():
    is_right, events = replay_with_change(
        lambda events: relabel_rows(events, lambda event: event.label ^ (event.task == "t0"))
    )
    is_changed = np.array([event.task == "t0" for event in events])
    assert is_right[~is_changed].mean() > 0.97
    assert is_right[1000:][is_changed[1000:]].mean() > 0.95


def test_a_new_vocabulary_is_learned_as_fast_as_by_a_new_model():
    is_right, events = replay_with_change(lambda events: generate_texts(HALF, seed=1, prefix="v"))
    assert (
        is_right[500:].mean()
        > ReplayRun(events, budget=0.1, audit=0.2).is_right[500:].mean() - 0.02
    )


def test_a_partly_new_vocabulary_is_detected():
    def replace_rare_words(event):
        words = [word if int(word[1:]) < 300 else f"v{word}" for word in event.text.split()]
        return create_row(event.id, event.task[1:], event.label, " ".join(words))

    is_right, _ = replay_with_change(lambda events: list(map(replace_rare_words, events)))
    assert is_right[1000:].mean() > 0.95


@pytest.mark.parametrize("seed", range(4))
def test_an_inversion_is_detected_within_twenty_labels_without_audits(seed):
    inverted = relabel_rows(generate_texts(200, seed + 10), lambda event: 1 - event.label)
    run = ReplayRun(generate_texts(HALF, seed) + inverted, budget=0.1)
    assert run.learner.drifts() >= 1
    assert measure_accuracy(run.learner, inverted) > 0.9


def test_a_new_concept_is_learned_as_fast_as_by_a_new_model():
    def has_frequent_word(event):
        return sum(int(word[1:]) < 30 for word in event.text.split()) > 0

    is_right, events = replay_with_change(lambda events: relabel_rows(events, has_frequent_word))
    assert (
        is_right[500:].mean()
        > ReplayRun(events, budget=0.1, audit=0.2).is_right[500:].mean() - 0.04
    )


def test_a_steady_stream_with_noisy_labels_raises_no_alarm():
    is_noisy = np.random.default_rng(0).random(20_000) < 0.1
    events = relabel_rows(generate_texts(20_000), lambda event: event.label ^ is_noisy[event.id])
    assert teach_rows(create_mixture(), events).drifts() == 0


@pytest.mark.parametrize(("words", "junk_share"), [(1, 0.3), (2, 0.7), (12, 0.5)])
def test_a_steady_stream_with_many_unknown_words_raises_no_alarm(words, junk_share):
    is_junk = np.random.default_rng(0).random(10_000) < junk_share

    def truncate_or_corrupt(event):
        own = [f"{word}x{event.id}" if is_junk[event.id] else word for word in event.text.split()]
        return create_row(event.id, 0, event.label, " ".join(own[:words]))

    assert ReplayRun(list(map(truncate_or_corrupt, generate_texts(10_000)))).learner.drifts() == 0


def test_numbers_that_are_nearly_always_zero_raise_no_alarm():
    rng = np.random.default_rng(0)
    points = np.hstack([rng.normal(size=(3000, 4)), rng.random((3000, 12)) < 0.002])
    events = [
        create_row(index, 0, row[0] > 0, features={f"f{c}": x for c, x in enumerate(row)})
        for index, row in enumerate(points.tolist())
    ]
    assert ReplayRun(events, budget=0.1).learner.drifts() == 0
