"""Fuzzes the featurizer with corrupted bytes.

Run it with bounds checks and an empty cache, because cached kernels are not recompiled:
NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(mktemp -d) python -m tests.features.fuzz 1000000
"""

import json
import random
import sys

import msgspec
import numpy as np

from stream_alp.decoding.validation import find_event_errors
from stream_alp.features import featurize_events, rows_of_dicts
from stream_alp.features._kernels.json_reader import read_json
from stream_alp.messages.records import Event
from tests.features.reference import (
    encode_with_random_format,
    generate_features,
    generate_text,
    to_row_dicts,
)

FRAGMENTS = [
    *(bytes([byte]) for byte in b'"\\{}[],:-+.e0nu \0\xff\xf0\xe2\xc3\x80'),
    *(b"\\u", b"\\ud83d", b"\\ud83d\\u", b"1e999", b"9" * 400, b',"":0' * 50, b"!" * 99, b"null"),
    *(b" t h e r e 1 " * 3, b"<b>&lt;", b"&#38"),
]


def corrupt_bytes(rng, data):
    for _ in range(rng.randrange(4)):
        offset = rng.randint(0, len(data))
        suffix = rng.choice([data[offset:], data[offset:], data[offset + 1 :], b""])
        data = data[:offset] + rng.choice(FRAGMENTS) + suffix
    return data


def require_bounds_checks():
    unterminated = np.frombuffer(b"{    ", np.uint8)
    try:
        read_json(unterminated, np.zeros(9, np.uint32), np.zeros(9, np.float32))
    except IndexError:
        return
    raise SystemExit("bounds are not being checked")


def assert_agrees_with_msgspec(data):
    try:
        raw = msgspec.json.decode(data, type=msgspec.Raw)
    except ValueError:
        return
    try:
        features = msgspec.json.decode(raw)
    except ValueError:
        is_valid = False
    else:
        values = features.values() if isinstance(features, dict) else [[]]
        is_valid = features is None or not any(isinstance(value, list | dict) for value in values)
    has_duplicate_names = (
        is_valid and features and len(json.loads(data, object_pairs_hook=list)) > len(features)
    )
    assert has_duplicate_names or is_valid == (not find_event_errors([Event(1, "t", "x", raw)])), (
        data
    )


def run_fuzzer(iteration_count):
    rng = random.Random(0)
    for _ in range(iteration_count):
        documents = [
            corrupt_bytes(rng, encode_with_random_format(rng, generate_features(rng)))
            for _ in range(2)
        ]
        text = corrupt_bytes(rng, generate_text(rng).encode()).decode(errors="surrogateescape")
        texts = [text, None, text[::-1]][: rng.randrange(4)]
        rows = featurize_events([Event(1, "t", item, rng.choice(documents)) for item in texts])
        to_row_dicts(rows)
        assert np.isfinite(rows.values).all(), documents
        assert_agrees_with_msgspec(documents[0])
        to_row_dicts(rows_of_dicts((), (generate_features(rng), generate_features(rng))))


if __name__ == "__main__":
    require_bounds_checks()
    run_fuzzer(int(sys.argv[1]))
