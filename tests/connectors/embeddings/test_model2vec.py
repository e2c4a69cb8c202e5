"""The converted table agrees with the mean of the vectors of the model's own tokens."""

import numpy as np
import pytest
from tokenizers import Tokenizer

from stream_alp.errors import InvalidSettingsError
from stream_alp_connectors import load_static_table
from tests.static_models import create_wordpiece_tokenizer, write_model, write_model_files

TEXTS = ["cat", "cats a cat", "a cat, a café", "as"]
WORDPIECE = create_wordpiece_tokenizer(["a", "e", "cat", "cafe", ",", "##s"])
UNIGRAM_TOKENS = ["<unk>", "▁a", "▁e", "▁cat", "▁café", "▁cafe", "▁", "a", ",", "s", "é", "à"]
UNIGRAM = {
    "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"},
    "model": {"type": "Unigram", "unk_id": 0, "vocab": [[x, -1.0] for x in UNIGRAM_TOKENS]},
}
MERGES = [["Ġ", "a"], ["Ġ", "c"], ["Ġc", "a"], ["Ġca", "t"], ["Ã", "©"], ["Ġca", "f"]]
MERGES += [["Ġcaf", "Ã©"]]
BYTES = [chr(code) for code in (*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x144))]
BYTE_LEVEL_BPE = {
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": True, "trim_offsets": True},
    "model": {
        "type": "BPE",
        "vocab": {x: index for index, x in enumerate([*BYTES, *map("".join, MERGES)])},
        "merges": MERGES,
    },
}


def generate_vectors(row_count, dtype=np.float32):
    return np.random.default_rng(0).uniform(-127, 127, (row_count, 32)).astype(dtype)


def assert_same_pooling(directory, token_vectors):
    tokenizer = Tokenizer.from_file(directory / "tokenizer.json").compile()
    for text, actual in zip(TEXTS, load_static_table(directory)(TEXTS), strict=True):
        expected = token_vectors[list(tokenizer.encode(text).ids)].mean(axis=0, dtype=float)
        assert actual @ expected / np.linalg.norm(expected) > 0.999, text


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, np.int8])
@pytest.mark.parametrize(
    "tokenizer", [WORDPIECE, UNIGRAM, BYTE_LEVEL_BPE], ids=lambda x: x["model"]["type"]
)
def test_each_vocabulary_and_number_type(tmp_path, tokenizer, dtype):
    vectors = generate_vectors(len(tokenizer["model"]["vocab"]), dtype)
    assert_same_pooling(write_model_files(tmp_path, tokenizer, embeddings=vectors), vectors)


def test_token_weights_and_mapping(tmp_path):
    vectors, mapping = generate_vectors(3), np.array([0, 1, 2, 0, 1, 2, 1])
    weights = np.array([1, 0.1, 1, 3, -2, 0.01, 1], np.float32)
    write_model_files(tmp_path, WORDPIECE, embeddings=vectors, mapping=mapping, weights=weights)
    assert_same_pooling(tmp_path, vectors[mapping] * weights[:, None])


def test_the_layout_of_sentence_transformers(tmp_path):
    vectors, directory = generate_vectors(7), tmp_path / "0_StaticEmbedding"
    write_model_files(directory, WORDPIECE, **{"embedding.weight": vectors})
    assert_same_pooling(directory, vectors)
    assert load_static_table(tmp_path).pin == load_static_table(directory).pin


def test_the_pin_depends_on_the_content_alone(tmp_path):
    seeds_by_name = {"a": 0, "b": 0, "c": 1}
    pins = [load_static_table(write_model(tmp_path / k, v)).pin for k, v in seeds_by_name.items()]
    assert pins[0] == pins[1] != pins[2]


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"other": generate_vectors(7)}, "no matrix named 'embeddings'"),
        ({"embeddings": generate_vectors(3)}, "more tokens than its tensors have rows"),
        ({"embeddings": generate_vectors(7) * np.inf}, "must be finite"),
    ],
)
def test_invalid_tensors_are_rejected(tmp_path, tensors, message):
    with pytest.raises(InvalidSettingsError, match=f"not a usable model2vec model: .*{message}"):
        load_static_table(write_model_files(tmp_path, WORDPIECE, **tensors))


@pytest.mark.parametrize("name", ["tokenizer.json", "model.safetensors"])
def test_a_damaged_or_missing_file_is_rejected(tmp_path, name):
    (write_model(tmp_path) / name).write_text("junk")
    with pytest.raises(InvalidSettingsError, match="not a usable model2vec model"):
        load_static_table(tmp_path)
    (tmp_path / name).unlink()
    with pytest.raises(InvalidSettingsError, match=r"tokenizer\.json and model\.safetensors"):
        load_static_table(tmp_path)
