"""Labels keep their type, and an invalid label is never learned as another."""

import numpy as np
import pandas as pd
import pytest

from stream_alp import PeerMixture, PeerSum
from stream_alp.errors import BadRecord, InvalidSettingsError

for_each_classifier = pytest.mark.parametrize("classifier_type", [PeerMixture, PeerSum])


def train_on_labels(model, labels):
    for _ in range(30):
        for index, label in enumerate(labels):
            model.learn_one({"text": f"word{index}"}, label)


@for_each_classifier
@pytest.mark.parametrize("labels", [("spam", "ham"), (1, 2), (1, 0), (-1, 1), (True, False)])
@pytest.mark.parametrize("is_fixed", [False, True])
def test_labels_are_returned_with_their_original_type(classifier_type, labels, is_fixed):
    model = classifier_type(classes=labels if is_fixed else None, seed=0)
    train_on_labels(model, labels)
    predicted = [model.predict_one({"text": f"word{index}"}) for index in range(2)]
    assert list(map(repr, predicted)) == list(map(repr, labels))
    assert model.predict_proba_one({}).keys() == set(labels)
    assert model.predict_many(pd.DataFrame({"text": ["word0", "word1"]})).tolist() == predicted


@for_each_classifier
def test_single_known_class_is_always_predicted(classifier_type):
    model = classifier_type(seed=0)
    model.learn_one({"text": "a"}, "spam")
    assert model.predict_proba_one({"text": "b"}) == {"spam": 1.0}
    assert model.query_one({"text": "b"}) == ("spam", True)
    assert model.predict_proba_many(pd.DataFrame({"text": ["b"]})).to_dict("list") == {"spam": [1]}


@for_each_classifier
@pytest.mark.parametrize(
    ("known", "invalid"),
    [
        ((True,), "False"),
        ((True, False), 2),
        ((True, False), -1),
        ((1, 2), True),
        ((1,), "1"),
        (("spam",), True),
        (("spam",), 0),
        ((), None),
        ((), 0.5),
        ((), float("nan")),
        (("spam",), ["spam"]),
    ],
)
def test_label_of_the_wrong_type_is_rejected(classifier_type, known, invalid):
    model = classifier_type(seed=0)
    train_on_labels(model, known)
    before = model.predict_proba_one({"text": "word0"})
    with pytest.raises(BadRecord, match="label"):
        model.learn_one({"text": "word0"}, invalid)
    with pytest.raises(BadRecord, match="label"):
        model.learn_many(pd.DataFrame({"text": ["word0"] * 2}), [(*known, "new")[0], invalid])
    assert model.predict_proba_one({"text": "word0"}) == before


@for_each_classifier
@pytest.mark.parametrize("true_value", [1, 1.0, np.True_, np.int8(1)])
def test_values_equal_to_true_are_true(classifier_type, true_value):
    model = classifier_type(seed=0)
    train_on_labels(model, (False, true_value))
    assert model.predict_one({"text": "word1"}) is True


def test_class_can_be_added_unless_classes_are_fixed_or_binary():
    model = PeerMixture(seed=0)
    train_on_labels(model, ("bad", "good"))
    for label in ["fair", "odd"] * 15:
        model.learn_one({"text": label}, label)
    texts = {"word0": "bad", "word1": "good", "fair": "fair", "odd": "odd"}
    assert {text: model.predict_one({"text": text}) for text in texts} == texts

    with pytest.raises(BadRecord, match="'fair' is not one of"):
        train_on_labels(PeerMixture(classes=("bad", "good")), ("fair",))
    with pytest.raises(BadRecord, match="supports 2 classes"):
        train_on_labels(PeerSum(), ("bad", "good", "fair"))
    with pytest.raises(InvalidSettingsError, match="exactly 2 classes"):
        PeerSum(classes=("bad", "good", "fair"))
    with pytest.raises(InvalidSettingsError, match="distinct"):
        PeerMixture(classes=("bad", "bad"))


def test_rejected_event_adds_no_class():
    model = PeerMixture(seed=0)
    for label in "ab":
        model.learn_one({"text": label}, label)
    with pytest.raises(BadRecord, match="not a list"):
        model.learn_one({"sizes": [1]}, "c")
    assert model.predict_proba_one({"text": "a"}).keys() == {"a", "b"}
