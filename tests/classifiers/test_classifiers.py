"""The contract of every classifier, through River's interface."""

import copy
import inspect
import pickle
import subprocess
import sys

import msgspec
import numpy as np
import pandas as pd
import pytest
from river import checks, evaluate, feature_extraction, metrics, preprocessing

import stream_alp
from stream_alp.classifiers import CLASSIFIERS, create_classifier
from stream_alp.errors import BadRecord, InvalidSettingsError
from stream_alp.learners.registry import LEARNERS, create_learner
from stream_alp.settings import Settings
from tests.learners.support import create_batch, generate_related_tasks, teach_rows

for_each_classifier = pytest.mark.parametrize(
    "classifier_type", CLASSIFIERS.values(), ids=CLASSIFIERS
)


def generate_messages(count, seed=0):
    """Yield (x, y, task), where "invoice" is spam for one task alone."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        task, word = str(rng.choice(["a", "b", "c"])), rng.choice(["prize", "lunch", "invoice"])
        spam = bool(word == "prize" or (word == "invoice" and task == "c"))
        yield {"text": f"{word} w{rng.integers(30)}"}, spam, task


def run_stream(model, stream):
    results = []
    for x, y, task in stream:
        results.append((model.predict_proba_one(x, task=task), model.query_one(x, task=task)))
        if results[-1][1][1]:
            model.learn_one(x, y, task=task)
    return results


def create_trained(classifier_type, count=300, **parameters):
    model = classifier_type(seed=0, **parameters)
    for x, y, task in generate_messages(count):
        model.learn_one(x, y, task=task)
    return model


def test_every_learner_has_a_lazily_imported_classifier():
    assert CLASSIFIERS.keys() == LEARNERS.keys()
    assert {getattr(stream_alp, name) for name in stream_alp.__all__} == set(CLASSIFIERS.values())
    code = "import stream_alp, sys; assert not {'river', 'numba'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "name", [x if x == "mixture" else pytest.param(x, marks=pytest.mark.slow) for x in CLASSIFIERS]
)
def test_river_checks_pass_with_none_skipped(name):
    classifier_type = CLASSIFIERS[name]
    assert not classifier_type()._unit_test_skips()
    checks.check_estimator(classifier_type())


@pytest.mark.parametrize("name", sorted(LEARNERS.keys() - {"mixture"}))
def test_parameters_match_learner_options_and_defaults(name):
    options = msgspec.structs.asdict(create_learner(Settings(learner=name)).options)
    defaults = {n: p.default for n, p in inspect.signature(CLASSIFIERS[name]).parameters.items()}
    assert options == {n: defaults[n] for n in defaults.keys() - {"classes", "seed", "teachers"}}


@for_each_classifier
def test_saved_model_continues_identically_and_prediction_has_no_effect(classifier_type):
    model = classifier_type(seed=0)
    run_stream(model, generate_messages(200))
    saved = pickle.dumps(model)
    for x, _, task in generate_messages(20, seed=2):
        model.predict_one(x, task=task)
        model.predict_proba_one(x, task="unknown")
        model.predict_many(pd.DataFrame([x]), task=task)
    copies = pickle.loads(saved), copy.deepcopy(model)
    expected = run_stream(model, generate_messages(200, seed=1))
    assert any(should_query for _, (_, should_query) in expected)
    for restored in copies:
        assert run_stream(restored, generate_messages(200, seed=1)) == expected


@for_each_classifier
def test_query_returns_the_prediction(classifier_type):
    model = create_trained(classifier_type, 20)
    for x, _, task in generate_messages(100, seed=1):
        assert model.predict_one(x, task=task) == model.query_one(x, task=task)[0]


@for_each_classifier
def test_tasks_are_distinguished_with_delayed_and_reordered_labels(classifier_type):
    # At the default b2, the PEER learners let the other two tasks overrule the third.
    model, pending = (
        classifier_type(
            seed=0, **({"b2": 500.0} if "peer-" in classifier_type.learner_name else {})
        ),
        [],
    )
    for index, (x, y, task) in enumerate(generate_messages(3000)):
        if model.query_one(x, task=task)[1]:
            pending.append((x, y, task))
        while index % 50 == 49 and pending:
            x, y, task = pending.pop()
            model.learn_one(x, y, task=task)
    assert (
        np.mean([model.predict_one(x, task=t) == y for x, y, t in generate_messages(300, 1)]) > 0.9
    )


@for_each_classifier
@pytest.mark.parametrize("metric", [metrics.Accuracy, metrics.ROCAUC])
def test_progressive_validation_uses_only_requested_labels(classifier_type, metric):
    stream = [
        (dict(enumerate((100 + 50 * x).tolist())), y > 0, {"task": task})
        for x, task, y in generate_related_tasks(0, 1500, tasks=3, width=3)
    ]
    pipeline = preprocessing.StandardScaler() | classifier_type(seed=0)
    *_, last = evaluate.iter_progressive_val_score(stream, pipeline, metric(), delay=10, step=1500)
    assert 0 < last["Samples used"] < 1200
    assert last[metric.__name__].get() > 0.65
    assert classifier_type.__name__ in pipeline._repr_html_()


@for_each_classifier
def test_vectorizer_pipeline_batches_match_single_rows(classifier_type):
    xs, ys, tasks = zip(*generate_messages(150), strict=True)
    by_row, by_frame = (
        feature_extraction.BagOfWords(on="text") | classifier_type(seed=0) for _ in range(2)
    )
    for x, y, task in zip(xs, ys, tasks, strict=True):
        by_row.learn_one(x, y, task=task)
    by_frame.learn_many(pd.DataFrame(xs), pd.Series(ys), task=pd.Series(tasks))
    expected = [by_row.predict_proba_one(x, task=t)[True] for x, t in zip(xs, tasks, strict=True)]
    # A pipeline passes no keyword on when it predicts a batch.
    actual = by_frame[1].predict_proba_many(
        by_frame[0].transform_many(pd.DataFrame(xs)), task=tasks
    )
    assert actual[True].tolist() == pytest.approx(expected, abs=1e-4)


@for_each_classifier
def test_query_many_requests_some_rows_and_keeps_the_index(classifier_type):
    frame = pd.DataFrame(
        [x | {"task": t} for x, _, t in generate_messages(200, 1)], index=range(7, 207)
    )
    model = create_trained(classifier_type, 12)
    expected = model.predict_many(frame)
    labels, query_flags = model.query_many(frame, task=frame["task"])
    assert labels.equals(expected)
    assert query_flags.index.equals(frame.index)
    assert 0 < len(frame[query_flags]) < len(frame)


@for_each_classifier
def test_invalid_arguments_are_named_in_errors(classifier_type):
    model = create_trained(classifier_type, 10)
    with pytest.raises(TypeError, match="'tsak'"):
        model.learn_one({"a": 1}, True, tsak="a")
    with pytest.raises(BadRecord, match="'a' must be a number"):
        model.query_one({"a": [1]})
    with pytest.raises(BadRecord, match="x must be a dict, not a str"):
        model.predict_one("win a prize")
    with pytest.raises(BadRecord, match="task has 1 values for 2 rows"):
        model.predict_many(pd.DataFrame({"text": ["a", "b"]}), task=["a"])


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classifier_wraps_a_service_learner(name):
    settings = Settings(learner=name, classes=("ham", "spam"))
    learner, (xs, ys, tasks) = create_learner(settings), zip(*generate_messages(200), strict=True)
    teach_rows(learner, create_batch(xs, tasks), [1 if y else -1 for y in ys])
    model = create_classifier(settings, learner)
    assert model.predict_one({"text": "prize w1"}, task="a") == "spam"
    assert model.predict_one({"text": "lunch w1"}, task="a") == "ham"
    assert model.clone().classes == ("ham", "spam")


@pytest.mark.parametrize("name", ["mixture", "peer-sum"])
def test_model_trained_on_embeddings_uses_the_embedder(name):
    def embed_texts(texts):
        return np.float32([[text[0] == "g", text[0] != "g"] for text in texts])

    settings = Settings(learner=name, features="embeddings")
    with pytest.raises(InvalidSettingsError, match="embedder"):
        create_classifier(settings, create_learner(settings))
    model = create_classifier(settings, create_learner(settings), embed_texts)
    for index in range(60):
        model.learn_one({"text": f"g{index}"}, True)
        model.learn_one({"text": f"b{index}"}, False)
    assert [model.predict_one({"text": text}) for text in ("good", "bad")] == [True, False]
    assert model.query_one({"text": "bad"})[0] is False
    assert model.predict_proba_one({"text": "good"})[True] > 0.6
    assert model.predict_many(pd.DataFrame({"text": ["good", "bad"]})).tolist() == [True, False]
