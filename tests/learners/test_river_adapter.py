"""River classifiers and user-defined ones as learners."""

import numpy as np
import pytest
from river import base, feature_extraction, linear_model, naive_bayes, preprocessing

from stream_alp.errors import InvalidSettingsError
from stream_alp.learners.registry import create_learner
from stream_alp.messages.records import DatasetRow
from stream_alp.replay import Plan, Replay
from stream_alp.settings import Settings
from tests.learners.support import create_batch, create_test_learner, teach_rows

FACTORY_PREFIX = f"river:{__name__}:"


def create_raw_text_model():
    return feature_extraction.TFIDF() | naive_bayes.BernoulliNB()


def create_text_field_model():
    return feature_extraction.BagOfWords(on="text") | naive_bayes.MultinomialNB()


def create_hashing_model():
    return preprocessing.FeatureHasher(n_features=64) | linear_model.LogisticRegression()


def create_scaling_model():
    return preprocessing.StandardScaler() | linear_model.LogisticRegression()


class FailingClassifier(base.Classifier):
    """Repeats each task's last label. It has no probabilities, and raises on one word."""

    def __init__(self):
        self.last_labels = {}

    def learn_one(self, x, y, task=None):
        self.predict_one(x)
        self.last_labels[task] = y

    def predict_one(self, x, task=None):
        if "secret" in x["text"]:
            raise RuntimeError(x["text"])
        return self.last_labels.get(task)


def generate_reviews(count, classes):
    rng = np.random.default_rng(0)
    for index in range(count):
        label = str(rng.choice(classes))
        yield DatasetRow(index, "a", f"it was {label} w{rng.integers(20)}", label=label)


@pytest.mark.parametrize(
    ("name", "classes"),
    [
        ("river:river.naive_bayes:MultinomialNB", ("bad", "fair", "good")),
        ("river:river.linear_model:SoftmaxRegression", ("bad", "fair", "good")),
        ("river:river.neighbors:KNNClassifier", ("bad", "good")),
        (FACTORY_PREFIX + "create_raw_text_model", ("bad", "good")),
        (FACTORY_PREFIX + "create_text_field_model", ("bad", "good")),
    ],
)
def test_untrained_model_queries_and_learns_within_the_budget(name, classes, caplog):
    replay = Replay(Settings(learner=name, classes=classes, audit=0), Plan(budget=0.1))
    list(replay.run([list(generate_reviews(500, classes))]))
    assert 40 <= replay.ledger.request_count <= 60
    assert replay.accuracy > 0.75
    assert not caplog.records


def test_model_with_one_known_class_keeps_querying():
    learner = create_test_learner("river:river.tree:HoeffdingTreeClassifier")
    batch = create_batch([{"a": 1}] * 9)
    teach_rows(learner, batch, [1] * 9)
    assert (learner.score(batch, np.random.default_rng(0)).priority > 0.9).all()


def test_event_that_makes_the_model_raise_is_skipped(caplog):
    learner = create_test_learner(FACTORY_PREFIX + "FailingClassifier")
    batch = create_batch([{"text": "a"}, {"text": "secret"}, {"text": "b"}], ["x", "x", "y"])
    teach_rows(learner, batch, [1, -1, -1])
    scores = learner.score(batch, np.random.default_rng(0))
    assert (scores.labels.tolist(), scores.confidence.tolist()) == ([1, 0, 0], [1, 0.5, 1])
    assert "RuntimeError" in caplog.text
    assert "secret" not in caplog.text


def test_huge_and_missing_numbers_do_not_corrupt_a_scaler():
    learner = create_test_learner(FACTORY_PREFIX + "create_scaling_model")
    teach_rows(learner, create_batch([{"a": 1e308, "b": None}, {"a": -1e308, "c": "red"}]), [1, -1])
    clean = create_batch([{"a": 1, "b": 1}, {"a": 1, "b": -1}] * 50)
    teach_rows(learner, clean, [1, -1] * 50)
    assert learner.score(clean, np.random.default_rng(0)).labels.tolist() == [1, 0] * 50


def test_unseeded_model_is_identical_on_every_worker():
    batch, confidences = create_batch([{"text": f"w{n} w{n + 1}"} for n in range(200)]), []
    for _ in range(2):
        learner = create_test_learner(FACTORY_PREFIX + "create_hashing_model")
        teach_rows(learner, batch, [1, 1, -1, 1] * 50)
        confidences.append(learner.score(batch, np.random.default_rng(0)).confidence.tolist())
    assert confidences[0] == confidences[1]


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("river:river.tree", {}, "must have the form"),
        ("river:no_such_module:model", {}, "ModuleNotFoundError"),
        ("river:river.linear_model:LinearRegression", {}, "not a River classifier"),
        ("river:river.linear_model:LogisticRegression", {"classes": (1, 2, 3)}, "got 3"),
        ("river:river.naive_bayes:MultinomialNB", {"learner_options": {"alfa": 1}}, "alfa"),
        ("river:river.naive_bayes:MultinomialNB", {"learner_options": {"input": "x"}}, "input"),
    ],
)
def test_invalid_factory_or_options_are_rejected_at_creation(name, changes, cause):
    with pytest.raises(InvalidSettingsError, match=cause):
        create_learner(Settings(learner=name, **changes))
