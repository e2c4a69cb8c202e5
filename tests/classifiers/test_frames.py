"""A data frame is equivalent to its rows as dicts."""

import random
from collections import OrderedDict
from itertools import islice
from types import MappingProxyType

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from stream_alp import PeerMixture, SelectiveSampler
from stream_alp.classifiers.base import Classifier
from stream_alp.classifiers.frame_input import expand_to_rows
from stream_alp.synthetic import messages

ROW_COUNT = 60
rng = np.random.default_rng(0)
COLUMNS = {
    "text": [f"w{n} É{n % 3}" for n in rng.integers(9, size=ROW_COUNT)],
    "amount": rng.choice([0, 1.5, -3, np.nan, np.inf, 1e300], ROW_COUNT),
    "count": rng.integers(5, size=ROW_COUNT),
    "urgent": rng.random(ROW_COUNT) < 0.5,
    "colour": rng.choice(np.array(["red", "blue", None]), ROW_COUNT),
}
FRAMES = {
    "text": pd.DataFrame(COLUMNS)[["text"]],
    "missing text": pd.DataFrame({"text": [None, "a", "", "b c"] * (ROW_COUNT // 4)}),
    "numbers": pd.DataFrame(COLUMNS)[["amount", "count"]],
    "unnamed numbers": pd.DataFrame(rng.normal(size=(ROW_COUNT, 3))),
    "nullable numbers": pd.DataFrame({"a": pd.array([1, None, 3] * (ROW_COUNT // 3), "Int64")}),
    "everything": pd.DataFrame(COLUMNS),
    "other types": pd.DataFrame(COLUMNS).convert_dtypes().astype({"colour": "category"}),
    "no columns": pd.DataFrame(index=range(ROW_COUNT)),
}
LABELS, TASKS = rng.random(ROW_COUNT) < 0.5, rng.integers(3, size=ROW_COUNT)


@pytest.mark.parametrize("classifier_type", [PeerMixture, SelectiveSampler])
@pytest.mark.parametrize("name", FRAMES)
def test_frame_is_learned_and_predicted_as_its_rows(classifier_type, name):
    frame, by_row, by_frame = FRAMES[name], classifier_type(seed=0), classifier_type(seed=0)
    xs = frame.to_dict("records") or [{}] * ROW_COUNT
    for x, y, task in zip(xs, LABELS, TASKS, strict=True):
        by_row.learn_one(x, y, task=task)
    by_frame.learn_many(frame, LABELS, task=TASKS)
    expected = [by_row.predict_proba_one(x, task=t)[True] for x, t in zip(xs, TASKS, strict=True)]
    assert by_frame.predict_proba_many(frame, task=TASKS)[True].tolist() == pytest.approx(expected)


def test_id_task_and_label_are_not_features():
    records = pd.DataFrame(
        {
            "id": range(ROW_COUNT),
            "task": TASKS.astype(str),
            "text": COLUMNS["text"],
            "label": LABELS,
        }
    )
    with_reserved, without_reserved = PeerMixture(seed=0), PeerMixture(seed=0)
    with_reserved.learn_many(records, records["label"])
    without_reserved.learn_many(records[["text"]], LABELS, task=TASKS)
    expected = without_reserved.predict_proba_many(records[["text"]], task=TASKS)
    assert with_reserved.predict_proba_many(records).equals(expected)
    assert with_reserved.predict_proba_one(records.iloc[5].to_dict())[True] == pytest.approx(
        expected[True][5]
    )


def test_long_empty_and_arrow_frames():
    model, frame = PeerMixture(seed=0), FRAMES["everything"]
    model.learn_many(frame, LABELS, task=TASKS)
    expected = model.predict_many(frame, task=TASKS).tolist()
    assert (
        model.predict_many(pd.concat([frame] * 80), task=list(TASKS) * 80).tolist() == expected * 80
    )
    assert model.predict_many(pa.table(frame), task=pa.array(TASKS)).to_pylist() == expected
    assert model.predict_proba_many(frame[:0]).shape == (0, 2)
    assert [len(series) for series in model.query_many(frame[:0])] == [0, 0]


def test_fast_path_matches_frames_in_any_script():
    suffixes = ["", "ПРИВЕТ", "Straße", "नमस्ते", "ＦＲＥＥ…"]
    records = [
        {"text": f"{row.text} {suffixes[index % 5]}", "size": index % 7, "task": row.task}
        for index, row in enumerate(islice(messages(), 600))
    ]
    labels = [row.label for row in islice(messages(), 600)]
    by_row, by_frame = PeerMixture(seed=0), PeerMixture(seed=0)
    for record, label in zip(records, labels, strict=True):
        by_row.learn_one(record, label)
    by_frame.learn_many(pd.DataFrame(records), labels)
    expected = by_frame.predict_proba_many(pd.DataFrame(records)).to_dict("records")
    assert list(map(by_row.predict_proba_one, records)) == list(map(pytest.approx, expected))


def test_fast_path_parses_reserved_keys_as_batches_do():
    class Name(str):
        pass

    draws, model = random.Random(0), PeerMixture(seed=0)
    values = ["w1 w2", "Straße w3", "1", "", Name("2"), 1, 2.5, True, None]
    for index in range(1500):
        names = draws.sample(["text", "task", "id", "label", "Text", "a"], draws.randrange(7))
        mapping_type = draws.choice([dict, dict, OrderedDict, MappingProxyType])
        x, task = mapping_type({name: draws.choice(values) for name in names}), draws.choice(values)
        expected = Classifier.predict_proba_one(model, x, task)
        assert model.predict_proba_one(x, task) == pytest.approx(expected), (x, task)
        model.learn_one(x, index % 3 == 0, task)


def test_fast_path_matches_frames_at_its_size_limit():
    model = PeerMixture(seed=0)
    model.learn_many(FRAMES["everything"], LABELS)
    # Each of these symbols is a token, so the texts have the maximum number of features.
    texts = [
        "",
        "w1",
        *("w2 " + "!?%$"[n % 4] + "?!$" * n for n in range(5455, 5465)),
        "w3 " * 9999,
    ]
    for columns in ({"text": texts}, {"text": texts, "count": np.float32(3)}):
        frame = pd.DataFrame(columns)
        xs = [columns | {"text": text} for text in texts]
        assert [model.predict_proba_one(x)[True] for x in xs] == pytest.approx(
            model.predict_proba_many(frame)[True].tolist()
        )


@pytest.mark.parametrize("dtype", ["str", "string[pyarrow]", "string[python]", object])
def test_long_column_with_repeats_keeps_each_value(dtype):
    column = pd.Series(["a", "a\0b", "", None, "é"] * 1000, dtype=dtype)
    for values in column, pd.Index(column), column.array, column.dropna():
        assert list(map(repr, expand_to_rows(values, len(values), "y"))) == list(map(repr, values))
