"""When each classifier requests a label, and from which teachers."""

import numpy as np
import pandas as pd
import pytest

from stream_alp import MultiTeacher, PeerMixture, PeerSum, SelectiveSampler, Shampo
from stream_alp.errors import BadRecord, InvalidSettingsError
from stream_alp.learners.query_budget import create_query_budget, decide_queries


@pytest.mark.parametrize("fraction", [0, 0.02, 0.3, 1])
@pytest.mark.parametrize("shape", ["random", "equal", "rising", "falling"])
def test_query_budget_respects_its_cap_and_spends_its_fraction(fraction, shape):
    rising = np.arange(1, 5001) / 5000
    priorities = {
        "random": np.random.default_rng(0).permutation(rising),
        "equal": np.ones(5000),
        "rising": rising,
        "falling": rising[::-1],
    }[shape]
    query_flags = decide_queries(create_query_budget(fraction), priorities.astype(float))
    assert (query_flags.cumsum() <= fraction * np.arange(1, 5001) + 10).all()
    # Decreasing priorities are never among the highest, until enough tokens have accrued.
    assert query_flags.sum() >= fraction * 5000 - (
        5 / fraction if shape == "falling" and fraction else 10
    )
    if shape == "random" and 0 < fraction < 1:
        assert np.median(priorities[query_flags]) > 1 - fraction


def test_mixture_queries_when_untrained_and_respects_its_budget():
    model, query_flags = PeerMixture(budget=0.1, seed=0), []
    for index in range(1000):
        x = {"text": f"w{index % 2} v{index % 37}"}
        query_flags.append(model.query_one(x)[1])
        if query_flags[-1]:
            model.learn_one(x, index % 2 == 0)
    assert query_flags[0]
    assert 80 <= sum(query_flags) <= 110
    with pytest.raises(InvalidSettingsError, match="fraction"):
        PeerMixture(budget=5)


def test_new_task_learns_from_peers_without_a_teacher():
    model = PeerSum(b1=0.01, b2=0.01, seed=0)
    for text, label in [("prize", True), ("lunch", False)] * 5:
        model.learn_one({"text": text}, label, task="old")
    assert model.predict_one({"text": "lunch"}, task="new") is True
    assert model.query_one({"text": "lunch"}, task="new") == (True, False)
    assert model.predict_one({"text": "lunch"}, task="new") is False
    assert model.trust() == {"old": {"new": 1.0}, "new": {"old": 1.0}}


def test_shampo_queries_once_per_round():
    frame = pd.DataFrame(
        {"a": np.random.default_rng(0).normal(size=2500), "task": list("abcde") * 500}
    )
    model = Shampo(seed=0)
    model.learn_many(frame[:50], frame["a"][:50] > 0)
    assert (model.query_many(frame)[1].to_numpy().reshape(-1, 5).sum(axis=1) == 1).all()
    assert sum(model.query_one(x)[1] for x in frame.to_dict("records")) == pytest.approx(
        500, abs=60
    )


def test_sampler_width_grows_with_the_round_count():
    model, x = SelectiveSampler(alpha=0.1), {"a": 1}
    model.learn_one(x, True)
    # The margin is 1/2 and the variance 1/2, so it queries once 0.1 * ln(1 + t) reaches 1/2.
    first_query_round = next(t for t in range(2, 1000) if model.query_one(x)[1])
    assert first_query_round == np.ceil(np.exp(5) - 1)


def test_teachers_can_answer_separately_or_jointly():
    separately, jointly, by_frame = (MultiTeacher(teachers=("ann", "bob")) for _ in range(3))
    x = {"text": "prize"}
    assert separately.query_teachers_one(x) == (True, ("ann", "bob"))
    for _ in range(9):
        separately.learn_one(x, False, teacher="bob")
        separately.learn_one(x, False, teacher="ann")
        jointly.learn_one(x, {"ann": False, "bob": False})
    by_frame.learn_many(pd.DataFrame([x] * 18), [False] * 18, teacher=["ann", "bob"] * 9)
    for model in (separately, jointly, by_frame):
        assert model.predict_proba_one(x)[False] == pytest.approx(0.95)
        assert model.query_teachers_one(x) == (False, ())
    with pytest.raises(BadRecord, match="'eve' is not one of"):
        separately.learn_one(x, True, teacher="eve")
