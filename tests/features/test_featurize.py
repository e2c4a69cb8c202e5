import os
import random
import subprocess
import sys
import unicodedata
from itertools import product
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pytest
from msgspec import Raw

from stream_alp.decoding.validation import validate_and_featurize
from stream_alp.features import featurize_events, rows_of_dicts, select_rows
from stream_alp.features.featurizer import hash_events
from stream_alp.messages.records import Event
from tests.features import reference
from tests.features.reference import to_row_dicts


def featurize_one(text=None, features=b"null"):
    return to_row_dicts(featurize_events([Event(1, "t", text, Raw(features))]))[0]


def test_batches_match_the_reference():
    rng = random.Random(0)
    for size in [0, 1, 1, 2, 7, 2000]:
        texts = [rng.choice([None, reference.generate_plain_text(rng)]) for _ in range(size)]
        features = [rng.choice([None, reference.generate_features(rng)]) for _ in range(size)]
        events = [
            Event(1, "t", text, Raw(reference.encode_with_random_format(rng, row_features)))
            for text, row_features in zip(texts, features, strict=True)
        ]
        from_dicts = rows_of_dicts(texts, tuple(row_features or {} for row_features in features))
        for rows in (featurize_events(events), from_dicts):
            for actual, *inputs in zip(to_row_dicts(rows), texts, features, strict=True):
                assert actual == pytest.approx(reference.compute_row(*inputs), rel=2e-7, abs=0)


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("Win $500, NOW!", ["win", "$", "500", "now", "!"]),
        ("Straße—ÉTÉ «Привет»", ["strasse", "été", "привет"]),
        ("今日はiPhone。", ["今", "日", "は", "iphone"]),
        ("नमस्ते दुनिया।", ["नमस्ते", "दुनिया"]),
        ("น้ำดี", ["น้ํ", "า", "ดี"]),
        ("ok👍🏽❤️", ["ok", "👍", "❤"]),
        ("ＦＲＥＥ vi\u00adag\u200bra", ["free", "viagra"]),
    ],
)
def test_tokenization(text, tokens):
    assert reference.tokenize(text) == tokens
    assert featurize_one(text) == reference.compute_row(" ".join(tokens), None)


def test_composed_and_decomposed_text_give_equal_rows():
    assert featurize_one(unicodedata.normalize("NFD", "café 한국 が")) == featurize_one(
        "café 한국 が"
    )


def test_long_runs_are_normalized_in_chunks_without_splitting_tokens():
    assert featurize_one("ж" * 2000) == reference.compute_row("ж" * 2000, None)
    # Normalized in one call, these accents would take a minute to sort.
    assert len(featurize_one("a" + "\u0301" * 130_000 + "\u0323" * 130_000)) == 1


def test_lone_surrogate_is_tolerated():
    assert featurize_one("good \ud83d").keys() >= featurize_one("good").keys()


def test_hashes_match_stored_models():
    assert featurize_one("Hi hi", '{"é": -2.5e2, "b": true}'.encode()).keys() >= {
        1404623436,
        1689358779,
    }


def test_collision_rate_is_that_of_a_random_hash():
    tokens = [f"w{number}" for number in range(200_000)]
    hashes = rows_of_dicts(tokens, ()).hashes
    expected = len(tokens) ** 2 / 2 / 2**30
    assert len(tokens) - len(np.unique(hashes)) < 2 * expected


@pytest.mark.parametrize(
    ("number", "value"),
    [
        ("1e999", 1e18),
        ("-" + "9" * 5000, -1e18),
        ("1e-999", 0),
        ("0e999", 0),
        ("0." + "0" * 30 + "5", 5e-31),
    ],
    ids=range(5),
)
def test_extreme_numbers_stay_finite(number, value):
    assert list(featurize_one(features=b'{"x": %b}' % number.encode()).values()) == [
        np.float32(value)
    ]


def test_invalid_json_does_not_affect_adjacent_rows():
    documents = [b'{"a": 1}', b'{"a": 1, "b": [{"c": 2}], "d": 3}', b'"x"', b"", b'{"a": 1}']
    rows = to_row_dicts(featurize_events([Event(1, features=Raw(raw)) for raw in documents]))
    assert rows == [rows[0], rows[0], {}, {}, rows[0]]
    assert len(rows[0]) == 1


@pytest.mark.parametrize("document", [b'{"b": 2,\0"c": 3}', b"\0\0", None, "{}", np.zeros((5, 0))])
def test_zero_bytes_or_non_bytes_features_do_not_shift_later_rows(document):
    events = [Event(1, features=features) for features in (document, Raw(b'{"a": 1}'))]
    rows, needs_validation = hash_events(events, [None, None])
    assert to_row_dicts(rows)[1] == reference.compute_row(None, {"a": 1})
    assert needs_validation.tolist() == [True, False]


@pytest.mark.parametrize("features", ['{"a": 1}', {"a": 1}, None, 3])
def test_non_bytes_features_are_rejected(features):
    batch, errors = validate_and_featurize(
        [Event(1, "t", "fine"), Event(2, "t", "also fine", features)]
    )
    assert [event.id for event in batch.events] == [1]
    assert "JSON bytes" in errors[1].detail


@pytest.mark.parametrize("unnormalized_index", [0, 1, 150, 299])
def test_output_grows_before_and_after_a_text_that_needs_normalization(unnormalized_index):
    rng = random.Random(unnormalized_index)
    texts = ["".join(chr(rng.randrange(0x4E00, 0x9000)) for _ in range(40)) for _ in range(300)]
    # Each of these normalizes to eighteen characters.
    texts[unnormalized_index] = "\ufdfa" * 30
    assert to_row_dicts(rows_of_dicts(texts, ())) == [
        reference.compute_row(text, None) for text in texts
    ]


@pytest.mark.parametrize("size", [63, 64, 65, 128, 1000])
def test_long_dict_is_read_completely(size):
    features = {f"w{number}": number for number in range(size)}
    assert to_row_dicts(rows_of_dicts((), [features])) == [reference.compute_row(None, features)]


def test_name_needs_validation_exactly_if_it_is_invalid_utf8():
    edges = [0x41, 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF]
    tails = [bytes(tail) for size in range(4) for tail in product(edges, repeat=size)]
    names = [bytes([lead]) + tail for lead in range(0x80, 0x100) for tail in tails]
    events = [Event(1, features=Raw(b'{"%b": 1}' % name)) for name in names]
    is_invalid = [name.decode(errors="ignore").encode() != name for name in names]
    assert hash_events(events, [None] * len(events))[1].tolist() == is_invalid


@pytest.mark.parametrize(
    ("name", "needs_validation"),
    [
        (rb"\n\u00e9\ud83d\ude00", False),
        (rb"\ud83d", True),
        (rb"\ude00", True),
        (rb"\ud83d\u0041", True),
    ],
)
def test_escaped_name_needs_validation_only_with_a_lone_surrogate(name, needs_validation):
    event = Event(1, features=Raw(b'{"%b": 1}' % name))
    assert hash_events([event], [None])[1].tolist() == [needs_validation]


def test_non_dict_mapping_gives_the_same_row():
    rows = to_row_dicts(
        rows_of_dicts((), [{"a": 1, "b": "x"}, MappingProxyType({"a": 1, "b": "x"})])
    )
    assert rows == [reference.compute_row(None, {"a": 1, "b": "x"})] * 2


def test_texts_and_dicts_must_have_equal_lengths():
    with pytest.raises(ValueError, match="1 texts for 2 dicts"):
        rows_of_dicts(["a"], [{"x": 1}, {"x": 2}])


def test_select_rows_copies_rows_and_embeddings():
    events = [Event(1, "t", text) for text in ["a b", "", "c", "d e f"]]
    rows = featurize_events(events, np.eye(4, dtype=np.float32))
    for indices in ([3, 1, 0, 3], []):
        selected = select_rows(rows, indices)
        assert to_row_dicts(selected) == [to_row_dicts(rows)[index] for index in indices]
        assert selected.embeddings.argmax(axis=1).tolist() == indices


@pytest.mark.slow
def test_corrupted_bytes_cause_no_out_of_bounds_access(tmp_path):
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "tests.features.fuzz", "10000"]
    subprocess.run(command, env=environment, cwd=Path(__file__).parents[2], check=True)
