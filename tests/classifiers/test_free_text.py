import random

import pandas as pd
import pytest

from stream_alp import PeerMixture, PeerSum, SelectiveSampler
from stream_alp.classifiers import create_classifier
from stream_alp.features.free_text import is_free_text
from stream_alp.learners.registry import create_learner
from stream_alp.settings import Settings
from tests.harness import generate_rows

ROWS = [row for row in generate_rows(150) if is_free_text(row.text)]


def train_and_predict(model, events, labels):
    for event, label in zip(events, labels, strict=True):
        model.learn_one(event, label)
    return [model.predict_proba_one(event) for event in events]


@pytest.mark.parametrize("classifier_type", [PeerMixture, PeerSum, SelectiveSampler])
def test_free_text_under_another_key_is_text(classifier_type):
    labels = [row.label for row in ROWS]
    expected = train_and_predict(
        classifier_type(seed=0), [{"text": row.text, "plan": "pro"} for row in ROWS], labels
    )
    assert (
        train_and_predict(
            classifier_type(seed=0), [{"body": x.text, "plan": "pro"} for x in ROWS], labels
        )
        == expected
    )


def test_single_events_and_frames_agree_on_free_text():
    rng = random.Random(0)

    def generate_value():
        return "".join(rng.choices(rng.choice(["ab \n", "明天会", "é a"]), k=rng.randrange(16)))

    events = [{key: generate_value() for key in ("title", "text", "body")} for _ in range(200)]
    labels = [rng.random() < 0.5 for _ in events]
    expected = [
        probabilities[True]
        for probabilities in train_and_predict(PeerMixture(seed=0), events, labels)
    ]
    model, frame = PeerMixture(seed=0), pd.DataFrame(events)
    model.learn_many(frame, labels)
    assert model.predict_proba_many(frame)[True].tolist() == pytest.approx(expected)


def test_exported_model_keeps_categories_and_warns_without_text():
    model = create_classifier(Settings(), create_learner(Settings()))
    # The same words and word pairs: only as categories do they differ.
    events = [{"text": "", "plan": plan} for plan in ("a b c d", "A B C D")] * 30
    probabilities = train_and_predict(model, events, [True, False] * 30)
    assert probabilities[0][True] > 0.8 > 0.2 > probabilities[1][True]
    with pytest.warns(UserWarning, match=r"x\['body'\] as a category"):
        model.predict_one({"body": "this is a sentence"})
