import random
import re
from functools import cache
from itertools import islice
from math import log

import pytest

from stream_alp import Committee, PeerMixture, PeerSum
from stream_alp.features import split_tokens
from stream_alp.synthetic import messages
from tests.features.reference import generate_plain_text, tokenize
from tests.static_models import create_table

ROWS = list(islice(messages(seed=0), 640))
TRAINING_ROWS, TEST_ROWS = ROWS[:600], ROWS[600:]


@cache
def train_model(name):
    model = {
        "words": lambda: PeerMixture(seed=0),
        "static": lambda: PeerMixture(seed=0, table=create_table()),
        "sum": lambda: PeerSum(seed=0),
        "committee": lambda: Committee(seed=0),
    }[name]()
    for row in TRAINING_ROWS:
        model.learn_one({"text": row.text}, row.label, task=row.task)
    return model


def compute_margin(model, explanation, text, task):
    probabilities = model.predict_proba_one({"text": text}, task=task)
    return log(probabilities[explanation.label] / probabilities[explanation.alternative])


@pytest.mark.parametrize("name", ["words", "static", "sum", "committee"])
def test_contributions_add_up_to_the_margin_and_to_its_two_parts(name):
    model = train_model(name)
    for row in TEST_ROWS:
        explanation = model.explain_one({"text": row.text}, task=row.task, limit=4)
        assert explanation.label == model.predict_one({"text": row.text}, task=row.task)
        assert explanation.margin == pytest.approx(explanation.from_task + explanation.from_peers)
        parts = explanation.contributions
        assert [part.kind for part in parts] == [*["word"] * 4, "other", "baseline"]
        assert sum(part.value for part in parts) == pytest.approx(explanation.margin)
        assert sum(part.from_peers for part in parts) == pytest.approx(explanation.from_peers)
        assert {part.name for part in parts[:4]} <= set(tokenize(row.text))


@pytest.mark.parametrize("name", ["words", "static"])
def test_deleting_the_top_words_moves_the_margin_as_stated(name):
    model = train_model(name)
    for row in TEST_ROWS:
        explanation, text = model.explain_one({"text": row.text}, task=row.task), row.text
        expected = explanation.margin
        assert compute_margin(model, explanation, text, row.task) == pytest.approx(expected)
        for part in explanation.contributions[:3]:
            pattern = rf"\b{part.name}\b" if part.name.isalnum() else re.escape(part.name)
            text, expected = re.sub(pattern, " ", text, flags=re.I), expected - part.value
            actual = compute_margin(model, explanation, text, row.task)
            assert actual == pytest.approx(expected, abs=1e-4)


def test_a_task_that_disagrees_with_its_peers_has_parts_of_opposite_signs():
    model = PeerMixture(seed=0)
    for row in TRAINING_ROWS:
        model.learn_one(
            {"text": row.text}, (row.label == "spam") != (row.task == "clinic"), row.task
        )
    explanation = model.explain_one({"text": "Act now for a cash prize. Reply WIN."}, "clinic")
    assert explanation.label is False
    assert explanation.from_peers < 0 < explanation.from_task


def test_the_deciding_feature_of_a_sole_task_comes_first_and_owes_nothing_to_peers():
    rng, model = random.Random(0), PeerMixture(seed=0)
    for _ in range(200):
        x = {"noise": rng.random(), "amount": rng.gauss(0, 1), "country": rng.choice("abc")}
        model.learn_one(x, x["amount"] > 0)
    explanation = model.explain_one({"noise": 0.9, "amount": 1.5, "country": "a"})
    first = explanation.contributions[0]
    assert (explanation.label, first.kind, first.name) == (True, "feature", "amount")
    assert first.value > 0.5 * explanation.margin
    assert explanation.from_peers == 0


def test_the_deciding_word_is_found_in_a_long_disguised_text():
    rng, model = random.Random(0), PeerMixture(seed=0)
    words = [f"w{index}" for index in range(600)]
    for index in range(300):
        text = " ".join([*rng.sample(words, 5), "jackpot" * (index % 2)])
        model.learn_one({"text": text}, bool(index % 2))
    filler = [f"unseen{index}" for index in range(600)]
    text = " ".join([*filler[:400], "<b>J\u200backpot</b>", *filler[400:]])
    assert model.explain_one({"text": text}).contributions[0].name == "jackpot"


def test_an_empty_event_is_all_baseline_and_a_bad_limit_is_refused():
    model = train_model("words")
    explanation = model.explain_one({}, task="clinic")
    assert [part.value for part in explanation.contributions] == [0, explanation.margin]
    with pytest.raises(ValueError, match="limit must be from 0 to 50"):
        model.explain_one({}, limit=51)


def test_displayed_tokens_are_those_that_are_hashed():
    rng = random.Random(0)
    for _ in range(300):
        text = generate_plain_text(rng)
        assert split_tokens(text)[1::2] == tokenize(text)
