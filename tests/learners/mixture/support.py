"""Generated streams, and helpers that train and evaluate a learner."""

from hashlib import sha256

import numpy as np

from stream_alp.features import encode_features
from stream_alp.features.batch import Batch
from stream_alp.learners.base import TrainingBatch
from stream_alp.learners.mixture import MixtureLearner
from stream_alp.messages.records import NO_FEATURES, DatasetRow, Event
from stream_alp.replay import Plan, Replay
from stream_alp.settings import Settings


def create_row(index, task, label, text=None, features=None):
    features = NO_FEATURES if features is None else encode_features(features)
    return DatasetRow(index, f"t{task}", text, features, label=int(label))


def generate_texts(count, seed=0, tasks=6, shares=(0.5, 0.5), prefix="w"):
    """Twelve words an event, about five of them from the class's own hundred."""
    rng = np.random.default_rng([seed, count])
    labels = rng.choice(len(shares), count, p=shares)
    words = np.where(
        rng.random((count, 12)) < 0.4,
        1000 + 100 * labels[:, None] + rng.integers(0, 100, (count, 12)),
        rng.integers(0, 300, (count, 12)),
    )
    return [
        create_row(index, rng.integers(tasks), label, " ".join(f"{prefix}{word}" for word in row))
        for index, (label, row) in enumerate(zip(labels, words.tolist(), strict=True))
    ]


def relabel_rows(events, label_of):
    return [
        DatasetRow(event.id, event.task, event.text, event.features, label=int(label_of(event)))
        for event in events
    ]


def create_batch(events, vectors=None):
    unlabeled = [Event(event.id, event.task, event.text, event.features) for event in events]
    return Batch.from_events(unlabeled, vectors)


def get_labels(events):
    return np.array([event.label for event in events], np.int32)


def create_examples(events, vectors=None):
    count, batch = len(events), create_batch(events, vectors)
    return TrainingBatch(batch, get_labels(events), np.zeros(count, bool), [{}] * count)


def teach_rows(learner, events, vectors=None):
    learner.learn(create_examples(events, vectors))
    return learner


def create_mixture(classes=2, **settings):
    return MixtureLearner(Settings(classes=tuple(range(classes)), **settings))


def measure_accuracy(learner, events, vectors=None):
    return np.mean(learner.predict(create_batch(events, vectors)) == get_labels(events))


def hash_state(learner):
    arrays = sorted(learner.get_state().items())
    return sha256(b"".join(f"{n}{a.shape}".encode() + a.tobytes() for n, a in arrays)).hexdigest()


class ReplayRun:
    """A stream replayed through the engine."""

    def __init__(self, events, budget=0.05, classes=2, audit=0, **settings):
        settings = Settings(classes=tuple(range(classes)), audit=audit, **settings)
        self.replay = Replay(settings, Plan(budget))
        steps = list(self.replay.run([events]))
        self.predicted = np.concatenate([step.scored.scores.labels for step in steps])
        self.confidence = np.concatenate([step.scored.scores.confidence for step in steps])
        self.true_labels = get_labels(events)
        self.is_right = self.predicted == self.true_labels
        self.learner = self.replay.engine.models.serving.learner("default")
