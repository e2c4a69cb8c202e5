import json
import random

import pytest
from msgspec import Raw
from msgspec.structs import replace

from stream_alp import limits
from stream_alp.decoding.json_decoder import create_dead_letter, decode_events
from stream_alp.decoding.label_decoder import decode_label
from stream_alp.decoding.validation import find_event_errors, validate_and_featurize
from stream_alp.errors import BadRecord
from stream_alp.features import featurize_events
from stream_alp.messages.records import Answer, Event, SubmittedExample, encode
from tests.features.reference import to_row_dicts
from tests.harness import EngineHarness

VALID_EVENT = (
    b'{"id": "a", "task": "t", "text": "hello", "features": {"n": 1.5, "c": "x"}, "more": [1]}'
)
INVALID_EVENTS = {
    "tombstone": (None, "tombstone"),
    "empty": (b"", "malformed"),
    "broken JSON": (b'{"id": "a", "text": ', "malformed"),
    "broken UTF-8": (b'{"id": "a", "text": "\xff\xfe"}', "malformed"),
    "NaN": (b'{"id": "a", "features": {"x": NaN}}', "malformed"),
    "not an object": (b"[1]", "invalid"),
    "no id": (b'{"text": "x"}', "invalid"),
    "no content": (b'{"id": "a"}', "invalid"),
    "wrong type": (b'{"id": "a", "text": 5}', "invalid"),
    "nested feature": (b'{"id": "a", "features": {"x": {"y": 1}}}', "bad_features"),
    "deep nesting": (b'{"id": "a", "text": "", "x": ' + b"[" * 200_000 + b"}", "malformed"),
    "oversized": (b'{"id": "a", "text": "' + b"x" * limits.MAX_RECORD_BYTES + b'"}', "too_large"),
    "long task": (b'{"id": "a", "text": "", "task": "' + b"x" * 600 + b'"}', "too_large"),
}


@pytest.mark.parametrize("name", INVALID_EVENTS)
def test_invalid_event_is_rejected_without_affecting_its_batch(name):
    value, reason = INVALID_EVENTS[name]
    batch, errors = decode_events([VALID_EVENT, value, VALID_EVENT], lambda _: b"key")
    assert [event.id for event in batch.events] == ["a", "a"]
    assert to_row_dicts(batch.rows) == to_row_dicts(featurize_events(batch.events))
    assert {index: error.reason for index, error in errors.items()} == {1: reason}
    assert len(encode(create_dead_letter(errors[1], value, "events", 0, 7))) < 16_000


def test_key_is_the_default_task_and_integers_are_valid_names():
    values = [b'{"id": 1, "text": ""}', b'{"id": 2, "task": 42, "text": "x"}', VALID_EVENT]
    (events, *_), errors = decode_events(values, lambda _: "clé".encode())
    assert ([(e.id, e.task) for e in events], errors) == ([(1, "clé"), (2, "42"), ("a", "t")], {})
    assert decode_events(values[:1], lambda _: None)[1][0].reason == "invalid"
    assert decode_events(values, lambda _: None)[0].tasks == ["42", "t"]
    assert decode_events(values[:1], lambda _: b"\xff")[1][0].reason == "malformed"


def test_label_records_decode_to_answers_or_examples():
    assert decode_label(b'{"request": "r-1", "label": 1.0, "teacher": 7}', None) == Answer(
        "r-1", "1.0", teacher="7"
    )
    assert decode_label(b'{"text": "x", "label": false}', b"t") == SubmittedExample(
        "", "t", "x", label=False
    )
    with pytest.raises(BadRecord, match="request"):
        decode_label(b'{"text": "x"}', b"t")


def mutate(value, rng):
    fragments = [
        b"1e999",
        b"-1e38",
        b"9" * 30,
        b"null",
        b"{",
        b'"',
        b"\\",
        b"\xff",
        b"\n",
        b"\\u0000",
    ]
    for _ in range(rng.randint(1, 2)):
        index = rng.randrange(len(value))
        value = value[:index] + rng.choice(fragments) + value[index + rng.randint(0, 3) :]
    return value


def test_fuzzed_records_that_decode_pass_through_the_engine():
    rng, harness = random.Random(0), EngineHarness(labels_per_hour=10**6)
    example = VALID_EVENT.replace(b'"more"', b'"label": "ham", "more"')
    for _ in range(30):
        batch, _ = decode_events([mutate(VALID_EVENT, rng) for _ in range(100)], lambda _: b"key")
        harness.now += 1
        scored = harness.engine.predictor.predict(batch)
        proposals = harness.engine.proposer.propose(scored, harness.now)
        assert all(0.5 <= p.probability <= 1 for p in scored.build_predictions())
        requests = list(map(harness.state.build_request, harness.step(proposals).request_positions))
        labels = [Answer(json.loads(encode(r))["request"], "spam") for r in requests]
        for _ in range(50):
            try:
                labels.append(decode_label(mutate(example, rng), b"key"))
            except BadRecord:
                continue
        harness.step(labels=labels)
    assert harness.state.labeled_count > 100
    assert harness.replay_journal().state == harness.state


@pytest.mark.parametrize("features", [b"null", b'{"a": 1}'])
def test_non_string_text_or_task_is_rejected(features):
    fields = [("t", "fine"), ("t", float("nan")), (7, "fine"), ("t", b"bytes")]
    events = [Event(1, task, text, Raw(features)) for task, text in fields]
    assert validate_and_featurize(events)[1].keys() == find_event_errors(events).keys() == {1, 2, 3}


@pytest.mark.parametrize(
    "changes",
    [
        {"id": "x" * (limits.MAX_NAME_CHARACTERS + 1)},
        {"task": ["unhashable"]},
        {"text": "\0" * (limits.MAX_RECORD_BYTES // 6)},
    ],
    ids=["long id", "unhashable task", "text that is oversized when escaped"],
)
def test_batch_screening_finds_one_invalid_event(changes):
    valid = Event(1, "t", "hello")
    batch, errors = validate_and_featurize([valid, replace(valid, **changes), valid])
    assert (list(batch.events), list(errors)) == ([valid, valid], [1])
