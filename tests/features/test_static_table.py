import copy
import pickle
import random

import numpy as np
import pytest

from stream_alp.errors import InvalidSettingsError
from stream_alp.features.static_table import StaticTable
from stream_alp.features.table_builder import Piece, build_table

TOKENS = ["un", "unhappy", "happy", "cafe", "strasse", "!", ",", "猫", "##s", "##ha", "##happi"]


def create_counting_table(tokens=TOKENS, strips_accents=True, splits_punctuation=True):
    """Its embedding is proportional to the count of each token."""
    pieces = [Piece(x.removeprefix("##"), x[:2] == "##", row) for row, x in enumerate(tokens)]
    return build_table(pieces, np.eye(len(tokens)), strips_accents, splits_punctuation)


def assert_pieces(table, text, expected, tokens=TOKENS):
    counts = np.array([expected.count(token) for token in tokens])
    assert table([text])[0] == pytest.approx(counts / max(np.linalg.norm(counts), 1), abs=1e-6)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Unhappy, happy!!", ["unhappy", ",", "happy", "!", "!"]),
        ("unhappis unhas", ["un", "##happi", "##s", "un", "##ha", "##s"]),
        ("CAFÉS cafe\N{COMBINING ACUTE ACCENT}", ["cafe", "##s", "cafe"]),
        ("Straße ｈａｐｐｙ 𝐡𝐚𝐩𝐩𝐲", ["strasse", "happy", "happy"]),
        ("hap\N{SOFT HYPHEN}py\tun\N{NO-BREAK SPACE}un", ["happy", "un", "un"]),
        ("猫猫happy😀", ["猫", "猫", "happy"]),
        ("<b>h\N{CYRILLIC SMALL LETTER A}ppy</b> h.a.p.p.y", ["happy", "happy"]),
        ('un <a href="https://cafe">happy</a>', ["un", "happy"]),
        ("unxs s", ["un", "##s", "##s"]),
        ("un" + "s" * 99 + " cafe", ["cafe"]),
        ("un " * 511 + "cafes happy", ["un"] * 511 + ["cafe"]),
        ("xyz \0 \ud83d \U0010ffff", []),
    ],
    ids=range(12),
)
def test_text_is_split_into_the_longest_known_pieces(text, expected):
    assert_pieces(create_counting_table(), text, expected)


def test_accents_and_punctuation_follow_the_tokenizer():
    tokens = ["cafe", "café", "!", "##!", "猫犬"]
    table = create_counting_table(tokens, strips_accents=False, splits_punctuation=False)
    assert_pieces(table, "Café! 猫犬", ["café", "##!", "猫犬"], tokens)


def test_a_token_is_folded_as_a_text_is():
    tokens = ["ΝΕΡΟ", "Straße"]
    assert_pieces(create_counting_table(tokens), "νερο STRASSE", tokens, tokens)


def test_a_folded_token_wins_over_its_cased_forms():
    tokens = ["Cat", "cat", "CAT", "Dog", "DOG"]
    assert_pieces(create_counting_table(tokens), "Cat dog", ["cat", "Dog"], tokens)


@pytest.mark.parametrize("dimension", [1, 63, 64, 200])
def test_embedding_is_the_normalized_sum_in_any_batch(dimension):
    rng, words = np.random.default_rng(dimension), [f"w{index}x" for index in range(50)]
    vectors = (rng.normal(size=(50, dimension)) + 1) * rng.uniform(0.01, 5, (50, 1))
    table = build_table([Piece(x, False, i) for i, x in enumerate(words)], vectors, True, True)
    documents = [rng.integers(50, size=rng.integers(1, 400)) for _ in range(40)]
    # The ligature needs normalization in Python, which splits the batch.
    texts = [" ".join(words[i] for i in rows) + " ﬃ" * (len(rows) % 3 == 0) for rows in documents]
    expected = np.array([vectors[rows].sum(axis=0) for rows in documents])
    actual = table([None, *texts, ""])
    assert (actual.dtype, actual.flags.c_contiguous) == (np.float32, True)
    assert not actual[[0, -1]].any()
    unit_rows = expected / np.linalg.norm(expected, axis=1, keepdims=True)
    assert (actual[1:-1] * unit_rows).sum(axis=1) == pytest.approx(1, abs=1e-3)
    assert np.array_equal(actual[1:-1], np.vstack([table([text]) for text in texts]))


def test_the_largest_sum_does_not_overflow():
    table = build_table([Piece("ab", False, 0)], np.array([[1.0, -1.0, 1.0, -1.0]]), True, True)
    assert table(["ab " * 5000]).tolist() == [[0.5, -0.5, 0.5, -0.5]]


def test_arbitrary_text_gives_a_unit_row_or_zeros():
    rng, table = random.Random(0), create_counting_table(splits_punctuation=False)
    parts = [*TOKENS, " ", "ß", "ﬃ", "s" * 3000, *map(chr, rng.sample(range(0x110000), 20))]
    texts = ["".join(rng.choices(parts, k=rng.randrange(30))) for _ in range(300)]
    assert set(np.linalg.norm(table(texts), axis=1).round(4)) == {0, 1}


@pytest.mark.parametrize("texts", [[], [None, ""]])
def test_a_batch_without_text_has_the_full_width(texts):
    assert np.array_equal(create_counting_table()(texts), np.zeros((len(texts), len(TOKENS))))


def test_a_copy_has_the_same_pin_and_results():
    table = create_counting_table()
    loaded = pickle.loads(pickle.dumps(table))
    assert loaded.pin == table.pin != create_counting_table(TOKENS[::-1]).pin
    assert np.array_equal(loaded(["unhappis"]), table(["unhappis"]))
    assert copy.deepcopy(table) is table


def test_damaged_data_is_rejected():
    data = create_counting_table().data
    for damaged in b"", data[:-1], data[1:], data.replace(b'"version":1', b'"version":2'):
        with pytest.raises(InvalidSettingsError, match="static table is damaged"):
            StaticTable(damaged)


@pytest.mark.parametrize(
    ("piece_count", "vectors", "message"),
    [
        (1, np.array([[np.nan, 1]]), "must be finite"),
        (1, np.zeros((1, 2)), "not all zero"),
        (0, np.ones((1, 2)), "got 0 tokens"),
        (1, np.ones((1, 5000)), "5,000 dimensions"),
        (41_000, np.ones((1, 4096)), "the limit is 167,772,160"),
    ],
)
def test_unusable_vectors_are_rejected(piece_count, vectors, message):
    pieces = [Piece(str(index), False, 0) for index in range(piece_count)]
    with pytest.raises(InvalidSettingsError, match=message):
        build_table(pieces, vectors, True, True)
