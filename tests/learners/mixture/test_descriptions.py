"""Class descriptions and prototypes, on generated embeddings."""

import numpy as np
import pytest

from stream_alp.learners.mixture.prototypes import normalize_rows
from stream_alp.replay import Plan, Replay
from stream_alp.settings import Settings
from tests.learners.mixture.support import (
    create_batch,
    create_mixture,
    create_row,
    measure_accuracy,
    teach_rows,
)

WIDTH = 128


class Clusters:
    """Events whose words say nothing, and whose embeddings lie around their class's center."""

    def __init__(self, class_count, noise=3.0):
        self._rng, self._noise = np.random.default_rng(class_count), noise
        self.class_count = class_count
        self.centers = self.draw_directions(class_count)

    def draw_directions(self, count):
        return normalize_rows(self._rng.normal(size=(count, WIDTH)).astype(np.float32))

    def generate(self, count):
        labels = self._rng.integers(self.class_count, size=count)
        events = [create_row(i, 0, label, f"text {i}") for i, label in enumerate(labels)]
        vectors = self.centers[labels] + self._noise * self.draw_directions(count)
        return events, normalize_rows(vectors)

    def create_learner(self, descriptions=None, names=None):
        learner = create_mixture(self.class_count)
        if descriptions is not None:
            names = descriptions if names is None else names
            learner.describe_classes(np.stack([names, descriptions], axis=1))
        return learner


@pytest.mark.parametrize("class_count", [2, 3, 40])
def test_descriptions_predict_before_any_label(class_count):
    clusters = Clusters(class_count)
    learner = clusters.create_learner(clusters.centers)
    assert measure_accuracy(learner, *clusters.generate(1_000)) > 0.85


@pytest.mark.parametrize("class_count", [2, 3, 20])
@pytest.mark.parametrize("kind", ["useless", "reversed"])
def test_labels_overrule_misleading_descriptions(class_count, kind):
    clusters = Clusters(class_count)
    descriptions = np.roll(clusters.centers, 1, axis=0)
    if kind == "useless":
        descriptions = clusters.draw_directions(class_count)
    taught, test = clusters.generate(100 + 30 * class_count), clusters.generate(4_000)
    misled, undescribed = (
        measure_accuracy(teach_rows(clusters.create_learner(given), *taught), *test)
        for given in (descriptions, None)
    )
    assert misled > undescribed - 0.01


def test_misleading_guidance_does_not_spoil_a_good_name():
    clusters = Clusters(40)
    guided = normalize_rows(clusters.centers + np.roll(clusters.centers, 1, axis=0))
    taught, test = clusters.generate(100), clusters.generate(2_000)
    misled, expected = (
        measure_accuracy(
            teach_rows(clusters.create_learner(given, clusters.centers), *taught), *test
        )
        for given in (guided, clusters.centers)
    )
    assert misled > expected - 0.02


def test_few_labels_for_each_of_a_thousand_classes_are_enough():
    clusters = Clusters(1_000, noise=1.0)
    learner = teach_rows(clusters.create_learner(), *clusters.generate(3_000))
    # A twentieth of the classes have no label.
    assert measure_accuracy(learner, *clusters.generate(500)) > 0.85


def test_probabilities_of_many_classes_are_calibrated():
    clusters = Clusters(100)
    learner = teach_rows(clusters.create_learner(), *clusters.generate(1_000))
    events, vectors = clusters.generate(3_000)
    confidence = learner.probabilities(create_batch(events, vectors)).max(axis=1).mean()
    assert confidence == pytest.approx(measure_accuracy(learner, events, vectors), abs=0.07)


def test_the_state_grows_linearly_with_the_classes():
    sizes = []
    for class_count in 100, 1_000:
        clusters = Clusters(class_count)
        learner = teach_rows(clusters.create_learner(clusters.centers), *clusters.generate(50))
        sizes.append(sum(array.nbytes for array in learner.get_state().values()))
    assert sizes[1] < 10 * sizes[0]


@pytest.mark.parametrize("class_count", [2, 10])
def test_the_model_is_independent_of_batches_and_of_a_reload(class_count):
    clusters = Clusters(class_count)
    events, vectors = clusters.generate(300)
    # These events have no embedding.
    vectors[:5] = vectors[100::7] = 0
    whole = teach_rows(clusters.create_learner(clusters.centers), events, vectors)
    parts = clusters.create_learner(clusters.centers)
    for start in range(0, len(events), 37):
        state, parts = parts.get_state(), clusters.create_learner()
        parts.set_state(state)
        teach_rows(parts, events[start : start + 37], vectors[start : start + 37])
    np.testing.assert_equal(parts.get_state(), whole.get_state())


def test_events_without_embeddings_give_the_model_without_an_embedder():
    clusters = Clusters(5)
    events = [create_row(i, i % 3, i % 5, features={"x": i % 5 + i / 200}) for i in range(200)]
    vectors = np.zeros((len(events), WIDTH), np.float32)
    described = teach_rows(clusters.create_learner(clusters.centers), events, vectors)
    plain = teach_rows(clusters.create_learner(), events)
    agreement = described.predict(create_batch(events, vectors)) == plain.predict(
        create_batch(events)
    )
    assert agreement.mean() > 0.97


def replay_without_labels(clusters, descriptions):
    events, vectors = clusters.generate(2_000)
    by_text = dict(zip((event.text for event in events), vectors, strict=True))
    by_text |= {f"about {index}": row for index, row in enumerate(descriptions)}
    by_text[""] = vectors[0]
    settings = Settings(
        classes=tuple(range(clusters.class_count)),
        guidance={str(index): f"about {index}" for index in range(clusters.class_count)},
        features="embeddings",
    )
    replay = Replay(settings, Plan(0), lambda _: lambda texts: np.array([*map(by_text.get, texts)]))
    predictions = [p for step in replay.run([events]) for p in step.scored.build_predictions()]
    assert replay.ledger.request_count == 0
    return [p.label == e.label for p, e in zip(predictions, events, strict=True) if not p.abstain]


@pytest.mark.parametrize("class_count", [2, 20])
def test_a_model_of_descriptions_answers_only_where_they_separate_the_classes(class_count):
    clusters = Clusters(class_count)
    answers = replay_without_labels(clusters, clusters.centers)
    assert len(answers) > 1_200
    assert np.mean(answers) > 0.9
    assert not replay_without_labels(clusters, clusters.centers[[0] * class_count])
    assert len(replay_without_labels(clusters, clusters.draw_directions(class_count))) < 200
