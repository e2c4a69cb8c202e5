"""Generated streams, and functions that train a learner on them."""

from pkgutil import resolve_name

import numpy as np

from stream_alp.classifiers.dict_input import parse_input
from stream_alp.features import encode_features
from stream_alp.features.batch import Batch
from stream_alp.learners.base import UNLABELED, TrainingBatch
from stream_alp.learners.registry import LEARNERS, create_learner
from stream_alp.messages.records import Event
from stream_alp.settings import Settings, Teacher


def create_test_learner(name, teachers=(), limits=None, **options):
    """Return the learner `name`, with `limits` as keyword arguments of its constructor."""
    teachers = dict.fromkeys(teachers, Teacher())
    settings = Settings(learner=name, learner_options=options, teachers=teachers)
    return resolve_name(LEARNERS[name])(settings, **limits) if limits else create_learner(settings)


def create_batch(xs, tasks=None):
    """Return a batch of `xs`, which are vectors or dicts."""
    dicts = [x if isinstance(x, dict) else dict(enumerate(x.tolist())) for x in xs]
    tasks = [0] * len(xs) if tasks is None else tasks
    inputs = map(parse_input, dicts, tasks)
    return Batch.from_events(
        [Event("", task, text, encode_features(features)) for task, text, features in inputs]
    )


def teach_rows(learner, batch, signs, votes=None):
    """Train on `batch`. A sign of 0 marks an unlabeled example."""
    labels = np.array([int(sign > 0) if sign else UNLABELED for sign in signs], np.int32)
    learner.learn(
        TrainingBatch(batch, labels, np.zeros(len(labels), bool), votes or [{}] * len(labels))
    )


def quantize(vectors):
    """Round `vectors` so that JSON and float32 represent them exactly."""
    return np.trunc(vectors * 1024) / 1024


def generate_related_tasks(seed, count=600, tasks=5, width=6):
    """Yield (x, task, sign) for tasks with similar weights, except the last, which is negated."""
    rng = np.random.default_rng(seed)
    true_weights = rng.normal(size=width) + 0.3 * rng.normal(size=(tasks, width))
    true_weights[-1] *= -1
    for t in range(count):
        # Tasks first appear in index order.
        task = t // 10 if t % 10 == 0 and t < 10 * tasks else rng.integers(min(t // 10 + 1, tasks))
        x = quantize(rng.normal(size=width))
        yield x, int(task), 1 if true_weights[task] @ x + 0.2 * rng.normal() > 0 else -1


def sample_unit_vectors(rng, count, width):
    xs = rng.normal(size=(count, width))
    return quantize(xs / np.linalg.norm(xs, axis=1, keepdims=True))


def normalize_point(x):
    x = np.append(1.0, x)
    return x / np.linalg.norm(x)


def has_same_state(first, second):
    return first.keys() == second.keys() and all(np.array_equal(first[k], second[k]) for k in first)
