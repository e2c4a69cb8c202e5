import random

import numpy as np
import pytest

from stream_alp.errors import BadRecord
from stream_alp.messages.event_refs import (
    Storage,
    build_ref_words,
    compute_lane,
    format_refs,
    parse_ref,
)


def test_references_round_trip_in_batches_of_any_size():
    rng = random.Random(0)
    for count in range(1, 40):
        tasks = [rng.randbytes(3) for _ in range(count)]
        start, time_ms = rng.getrandbits(63) * 2, rng.getrandbits(48)
        texts = format_refs("scope", Storage.BLOCK, time_ms, tasks, range(start, start + count))
        for index, ref in enumerate(map(parse_ref, texts)):
            assert ref[:4] == (Storage.BLOCK, compute_lane(tasks[index]), time_ms, start + index)
            assert ref.has_scope("scope")
            assert not ref.has_scope("other scope")


def test_every_change_of_one_character_is_detected():
    locations, timestamps = np.array([3 << 48 | 77], np.uint64), np.array([1_800_000_000_000])
    words = build_ref_words(
        "scope", Storage.TOPIC, 1_800_000_000_500, [b"a"], locations, timestamps
    )
    text = words.astype(">u8").tobytes().hex()
    # References outlive a release.
    assert text == "014301a3185c51f4000300000000004d185c500078bf1a25"
    assert parse_ref(text).split_location() == (3, 77)
    assert [parse_ref(text).has_timestamp(1_800_000_000_000 + i) for i in (0, 1)] == [True, False]
    for index in range(2, len(text)):
        for digit in set("0123456789abcdef") - {text[index]}:
            assert not parse_ref(text[:index] + digit + text[index + 1 :]).has_scope("scope")


@pytest.mark.parametrize("text", ["", "01" * 23, "01" * 24 + "\n", "ff" * 24, "0g" * 24])
def test_other_text_is_not_a_reference(text):
    with pytest.raises(BadRecord, match="copied unchanged"):
        parse_ref(text)
