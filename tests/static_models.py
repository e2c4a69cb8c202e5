"""Small model2vec models with random vectors, for tests that need no pretrained knowledge."""

import json
import re
from functools import cache
from string import ascii_lowercase

import numpy as np
from safetensors.numpy import save_file

from stream_alp.features.table_builder import Piece, build_table
from tests.harness import generate_rows

BERT_NORMALIZER = {
    "type": "BertNormalizer",
    "clean_text": True,
    "handle_chinese_chars": True,
    "strip_accents": None,
    "lowercase": True,
}


@cache
def list_words():
    """Return the words of the generated messages, and the names of their classes."""
    text = " ".join(row.text for row in generate_rows(300)).lower()
    return sorted({"ham", "spam", *ascii_lowercase, *re.findall("[a-z]+", text)})


def create_table(seed=0, dimension=16):
    words = list_words()
    vectors = np.random.default_rng(seed).normal(size=(len(words), dimension))
    pieces = [Piece(word, False, row) for row, word in enumerate(words)]
    return build_table(pieces, vectors, strips_accents=True, splits_punctuation=True)


def create_wordpiece_tokenizer(tokens):
    model = {
        "type": "WordPiece",
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
        "vocab": {token: index for index, token in enumerate(["[UNK]", *tokens])},
    }
    pre_tokenizer = {"type": "BertPreTokenizer"}
    return {"normalizer": BERT_NORMALIZER, "pre_tokenizer": pre_tokenizer, "model": model}


def write_model_files(directory, tokenizer, **tensors):
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "tokenizer.json").write_text(json.dumps({"version": "1.0"} | tokenizer))
    save_file(tensors, directory / "model.safetensors")
    return directory


def write_model(directory, seed=0, filler_count=0):
    """Write a WordPiece model. Each 4,000 of `filler_count` add a chunk to its table."""
    tokens = [*list_words(), *(f"filler{index}" for index in range(filler_count))]
    vectors = np.random.default_rng(seed).normal(size=(len(tokens) + 1, 16)).astype(np.float32)
    return write_model_files(directory, create_wordpiece_tokenizer(tokens), embeddings=vectors)
