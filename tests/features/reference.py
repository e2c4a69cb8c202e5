"""A pure Python reference for the featurizer, and generators of random input."""

import json
import unicodedata
from itertools import pairwise

import numpy as np

from stream_alp.features._kernels.characters import (
    CHARACTER_CLASSES,
    INVISIBLE,
    LETTER,
    MARK,
    SEPARATOR,
)
from stream_alp.features.matrix import BIGRAM, CATEGORY, NUMBER, UNIGRAM

MULTIPLIER = 0x9E3779B97F4A7C15
MODULUS = 2**64
ALPHABET = "aab BZ09 ,.!?$'\"\\/\n\t\0é\u0301ßİЖж日本語かなก้า한😀👍🏽\u200d\u00a0Ａ\U0010fffd"
ALPHABET += "ำनक\u094d\u093c"


def tokenize(text):
    """Return the tokens of a text that has no disguise."""
    tokens, previous_class = [], SEPARATOR
    for character in unicodedata.normalize("NFKC", text).casefold():
        character_class = CHARACTER_CLASSES[min(ord(character), len(CHARACTER_CLASSES) - 1)]
        if character_class == INVISIBLE or (
            character_class == MARK and previous_class == SEPARATOR
        ):
            continue
        if character_class == MARK or character_class == previous_class == LETTER:
            tokens[-1] += character
        elif character_class != SEPARATOR:
            tokens.append(character)
        previous_class = previous_class if character_class == MARK else character_class
    return tokens


def compute_row(text, features):
    """Return the expected row, as a dict from hash to value."""
    states = [_hash_string(token) for token in tokenize(text or "")]
    row = {_finalize_hash(state, UNIGRAM): 1 for state in states}
    row |= {_finalize_hash(_mix_bits(a) + b, BIGRAM): 1 for a, b in pairwise(states)}
    for name, value in (features or {}).items():
        if isinstance(value, bool | str):
            category = _hash_string(value if isinstance(value, str) else json.dumps(value))
            row[_finalize_hash(_mix_bits(_hash_string(name)) + category, CATEGORY)] = 1
        elif value is not None:
            row[_finalize_hash(_hash_string(name), NUMBER)] = np.float32(
                min(max(value, -1e18), 1e18)
            )
    return row


def to_row_dicts(rows):
    spans = [slice(*span) for span in pairwise(rows.row_offsets)]
    dicts = [
        dict(zip(rows.hashes[span].tolist(), rows.values[span], strict=True)) for span in spans
    ]
    assert sum(map(len, dicts)) == len(rows.hashes), "a hash is repeated within a row"
    return dicts


def generate_text(rng, max_length=40):
    return "".join(rng.choices(ALPHABET, k=rng.randrange(max_length)))


def generate_plain_text(rng):
    """Return a text with too few marks to count as decorated."""
    text = generate_text(rng)
    return text if sum(map(text.count, "\u0301\u0e33\u0e49")) < 2 else generate_plain_text(rng)


def generate_features(rng):
    def generate_value():
        number = rng.uniform(-9, 9) * 10.0 ** rng.randint(-30, 30)
        integer = rng.randint(-(10 ** rng.randrange(25)), 10 ** rng.randrange(25))
        return rng.choice([None, True, False, 0, number, integer, generate_text(rng, 5)])

    return {generate_text(rng, 6): generate_value() for _ in range(rng.randrange(12))}


def encode_with_random_format(rng, features):
    spacing = rng.choice(
        [{}, {"indent": 1}, {"separators": (",", ":")}, {"separators": (" ,", " : ")}]
    )
    return json.dumps(features, ensure_ascii=rng.random() < 0.5, **spacing).encode()


def _hash_string(string):
    state = 0
    for character in string:
        state = (state + ord(character) + 1) * MULTIPLIER % MODULUS
    return state


def _mix_bits(state):
    for _ in range(2):
        state = (state ^ state >> 32) * MULTIPLIER % MODULUS
    return state


def _finalize_hash(state, kind):
    return _mix_bits(state % MODULUS) >> 32 & ~3 | kind
