import sys
from collections import Counter
from decimal import Decimal
from types import MappingProxyType

import msgspec
import numpy as np
import pandas as pd
import pytest
from msgspec import Raw

from stream_alp.classifiers.dict_input import create_batch, parse_input
from stream_alp.decoding.validation import find_event_errors
from stream_alp.errors import BadRecord
from stream_alp.features import encode_features, featurize_events
from stream_alp.features._kernels.batch_reader import hash_dict_rows
from stream_alp.features.matrix import MAX_FEATURES_PER_EVENT
from stream_alp.messages.records import Event
from tests.features.reference import compute_row, to_row_dicts


def get_error_reasons(*raws):
    errors = find_event_errors([Event(1, "t", "x", Raw(raw)) for raw in raws])
    return {index: error.reason for index, error in errors.items()}


def featurize_dict(x):
    return to_row_dicts(create_batch([parse_input(x, "t")], None).rows)[0]


def test_flat_features_are_valid():
    assert (
        get_error_reasons(b"null", b"{}", b'{"a":1e30,"\\u00e9":null,"c":"\xc3\xa9","d":false}')
        == {}
    )
    assert find_event_errors([Event(1, text="only text")]) == {}


@pytest.mark.parametrize(
    "raw",
    [
        b"[1]",
        b"3",
        b'{"a":{}}',
        b'{"a":[1]}',
        b'{"a":"\xff"}',
        b'{"a":"\\ud800"}',
        b'{"a":1e999}',
        pytest.param(b'{"a":' + b"[" * 100_000 + b"]" * 100_000 + b"}", id="deep"),
    ],
)
def test_invalid_json_features_are_reported_by_index(raw):
    assert get_error_reasons(b'{"a":1}', raw, b"null") == {1: "bad_features"}


def test_feature_count_is_limited():
    at_limit, over_limit = (
        {str(i): 1 for i in range(MAX_FEATURES_PER_EVENT + extra)} for extra in (0, 1)
    )
    assert len(featurize_dict(at_limit)) > 0.999 * MAX_FEATURES_PER_EVENT
    assert get_error_reasons(*map(msgspec.json.encode, (at_limit, over_limit))) == {
        1: "too_many_features"
    }
    with pytest.raises(BadRecord, match="50,000"):
        featurize_dict(over_limit)


def test_text_key_is_text_and_other_keys_are_features():
    assert featurize_dict({"text": "hi"}) == compute_row("hi", None)
    assert featurize_dict({"text": "hi", "n": 2, "c": "x"}) == compute_row("hi", {"n": 2, "c": "x"})


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (np.float32(1.5), 1.5),
        (np.int8(3), 3),
        (np.int64(3), 3),
        (np.uint64(2**64 - 1), 1e18),
        (np.float16(0.25), 0.25),
        (np.float32("inf"), None),
        (np.True_, True),
        (np.False_, False),
        (np.str_("a"), "a"),
        (Decimal("0.5"), 0.5),
        (float("nan"), None),
        (np.float64("nan"), None),
        (pd.NA, None),
        (float("inf"), None),
        (-(2**63), -1e18),
        (1e300, 1e18),
        ("\ud800", "?"),
        pytest.param(10**5000, 1e18, id="huge"),
    ],
)
def test_python_value_is_coerced_as_in_json(value, expected):
    from_json = featurize_events([Event(1, features=encode_features({"x": value}))])
    assert (
        featurize_dict({"x": value})
        == to_row_dicts(from_json)[0]
        == compute_row(None, {"x": expected})
    )


def test_any_mapping_and_key_type_is_accepted():
    x = {1: 1, 2.5: 2, ("a", 1): 3, None: 4}
    assert (
        featurize_dict(MappingProxyType(x))
        == featurize_dict(x)
        == compute_row(None, {str(k): v for k, v in x.items()})
    )


@pytest.mark.parametrize(
    "name", [0, 9, 10, -7, 10**18, 10**18 + 1, -(2**63), 2**64, True, "\ud800"]
)
def test_key_is_hashed_as_its_string(name):
    assert featurize_dict({name: 1}) == compute_row(
        None, {str(name).encode(errors="replace").decode(): 1}
    )


@pytest.mark.parametrize(
    "name",
    [
        np.int8(-7),
        np.int64(3),
        np.str_("é"),
        (),
        ("a",),
        ("new", "york"),
        ("", "né", "\x7f", '"', "\\"),
        ("it's", '"\\\n', "\ud800é"),
    ],
    ids=ascii,
)
def test_river_and_numpy_keys_need_no_coercion(name):
    features = {name: np.float32(2), "n": np.int16(3), "b": np.True_}
    *_, needs_coercion = hash_dict_rows([None], [features])
    assert needs_coercion.tolist() == [False]
    assert featurize_dict(features) == compute_row(None, {str(name): 2, "n": 3, "b": True})


def test_numpy_subclass_is_coerced_in_python():
    class Code(np.int64):
        def __str__(self):
            return "code"

    assert featurize_dict({Code(3): Code(2), np.uint64(2**63): 1}) == compute_row(
        None, {"code": 2, str(2**63): 1}
    )


def test_reading_a_dict_preserves_reference_counts():
    class Amount(float):
        pass

    x = Counter({"".join(["na", "mé"]): Amount(2), 10**6: "".join(["a", "b"]), "none": None})
    objects = [x, Amount, *x, *x.values()][:-1]
    featurize_dict(x)
    before = list(map(sys.getrefcount, objects))
    for _ in range(100):
        assert featurize_dict(x) == compute_row(None, {"namé": 2, "1000000": "ab"})
    assert list(map(sys.getrefcount, objects)) == before


@pytest.mark.parametrize(
    "value", [[1], {"a": 1}, np.ones(2), b"x", 1j, object(), np.timedelta64(3, "s")]
)
def test_error_names_the_invalid_feature(value):
    with pytest.raises(BadRecord, match="feature 'odd'"):
        featurize_dict({"fine": 1, "odd": value})
