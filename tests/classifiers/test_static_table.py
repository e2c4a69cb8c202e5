import copy
import pickle

import numpy as np
import pandas as pd
import pytest

from stream_alp import PeerMixture
from stream_alp.errors import InvalidSettingsError
from stream_alp.learners.mixture import MixtureLearner
from tests.harness import generate_rows
from tests.static_models import create_table

CLASSES = ["ham", "spam"]
ROWS = generate_rows(200)
INPUTS = [{"text": row.text, "task": row.task} for row in ROWS]
INPUTS[150:154] = [
    {"size": 3},
    {"text": "𝐟𝐫𝐞𝐞 prize"},
    {"body": ROWS[0].text},
    {"text": "a " * 9999},
]


def train_classifier(**parameters):
    classifier = PeerMixture(seed=0, **parameters)
    for x, row in zip(INPUTS[:160], ROWS, strict=False):
        classifier.learn_one(x, row.label)
    return classifier


def list_probabilities(classifier):
    return [classifier.predict_proba_one(x)["spam"] for x in INPUTS[140:]]


@pytest.mark.parametrize("classes", [CLASSES, None])
def test_one_event_agrees_with_a_batch_and_uses_the_table(classes):
    table, frame = create_table(), pd.DataFrame({"text": [row.text for row in ROWS]})
    one, many, words = (PeerMixture(classes=classes, seed=0, table=x) for x in (table, table, None))
    for row in ROWS[:150]:
        one.learn_one({"text": row.text}, row.label)
    for classifier in many, words:
        classifier.learn_many(frame[:150], [row.label for row in ROWS[:150]])
    actual = [one.predict_proba_one({"text": row.text})["spam"] for row in ROWS]
    assert actual == pytest.approx(many.predict_proba_many(frame)["spam"].tolist(), abs=1e-5)
    assert actual != pytest.approx(words.predict_proba_many(frame)["spam"].tolist(), abs=1e-3)


def test_a_single_event_needs_no_batch(monkeypatch):
    classifier = train_classifier(classes=CLASSES, table=create_table())
    expected = classifier.predict_many(pd.DataFrame(INPUTS[:50])).tolist()
    monkeypatch.delattr(MixtureLearner, "predict")
    monkeypatch.setattr(classifier, "_create_batch", None)
    assert [classifier.predict_one(x) for x in INPUTS[:50]] == expected


def test_copies_and_clones_keep_the_table():
    table = create_table()
    classifier = train_classifier(classes=CLASSES, table=table, guidance={"spam": "free prize"})
    for other in pickle.loads(pickle.dumps(classifier)), copy.deepcopy(classifier):
        assert list_probabilities(other) == list_probabilities(classifier)
    clone = classifier.clone()
    assert (clone.table, clone.guidance) == (table, classifier.guidance)


def test_names_and_guidance_describe_the_classes(monkeypatch):
    table, calls = create_table(), []
    monkeypatch.setattr(MixtureLearner, "describe_classes", lambda _, rows: calls.append(rows))
    PeerMixture(classes=CLASSES, table=table, guidance={"Spam": "prize"})
    PeerMixture(classes=[False, True], table=table, guidance={True: "prize"})
    texts = ["ham", "ham", "spam", "spam prize", "", "", "", "prize"]
    assert np.array_equal(calls, table(texts).reshape(2, 2, 2, -1))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"table": "owner/name"}, "must come from load_static_table"),
        ({"guidance": {"ham": "x"}}, "needs both"),
        ({"table": None, "classes": CLASSES, "guidance": {"ham": "x"}}, "needs both"),
        ({"classes": CLASSES, "guidance": {"eggs": "x"}}, "'eggs', which is not in"),
    ],
)
def test_invalid_parameters_are_rejected(parameters, message):
    with pytest.raises(InvalidSettingsError, match=message):
        PeerMixture(**{"table": create_table()} | parameters)
