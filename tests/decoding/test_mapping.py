import json
import random
import struct
from decimal import Decimal

import pytest

from stream_alp.decoding.base import Records, SchemaReader
from stream_alp.decoding.json_decoder import decode_events
from stream_alp.decoding.json_parsing import ANY_DECODER
from stream_alp.decoding.label_decoder import decode_label
from stream_alp.decoding.mapped_decoder import MappedDecoder
from stream_alp.errors import InvalidSettingsError
from stream_alp.features import featurize_events
from stream_alp.messages.records import encode
from stream_alp.settings import Settings
from tests.features.reference import to_row_dicts

FRAME = b"\0\0\0\0\x07"
REGISTRY = {"value_format": "avro", "schema_registry_url": "http://127.0.0.1"}


def decode(values, key=None, headers=None, is_http=False, get_reader=None, **mapping):
    """Return each record's event as a dict, or its error as `REASON: DETAIL`."""
    values = [x if x is None or type(x) is bytes else json.dumps(x).encode() for x in values]
    records = Records(values, lambda index: (3, 100 + index), lambda _: key, lambda _: headers)
    settings = Settings().apply_changes(mapping)
    if settings.has_mapping:
        batch, errors = MappedDecoder(settings, get_reader, is_http).decode_events(records)
    else:
        batch, errors = decode_events(values, records.get_key)
    assert to_row_dicts(batch.rows) == to_row_dicts(featurize_events(batch.events))
    assert len(batch.events) + len(errors) == len(values)
    events = (json.loads(encode(event)) for event in batch.events)
    return [
        f"{errors[i].reason}: {errors[i]}" if i in errors else next(events)
        for i in range(len(values))
    ]


def decode_one(value, *arguments, **options):
    return decode([value], *arguments, **options)[0]


@pytest.mark.parametrize(
    ("source", "value", "expected"),
    [
        ("a.b", {"a": {"b": "x"}}, "x"),
        (r"a\.b", {"a.b": "x", "a": {"b": "y"}}, "x"),
        (".key", {"key": "x"}, "x"),
        ("a.1.b", {"a": [{"b": "y"}, {"b": "x"}]}, "x"),
        ("a.1", {"a": {"1": "x"}}, "x"),
        ("a.b", {"a": [{"b": "x"}, {}, {"b": ["y", "z"]}]}, "x\ny\nz"),
        ("a.b", {"a": '{"b": "x"}'}, "x"),
        ('größe "1"', {'größe "1"': 5}, "5"),
        ("text.body", {"text": {"body": "x"}}, "x"),
    ],
)
def test_text_is_read_from_its_path(source, value, expected):
    assert decode_one(value, text=[source]) == {"id": "3-100", "task": "default", "text": expected}


@pytest.mark.parametrize(
    ("use", "value", "expected"),
    [
        (["a", "b.c", "d"], {"a": 0, "b": {"c": False}, "d": None}, {"a": 0, "b.c": False}),
        (["a"], {"a": ["x", None, "y"]}, {"a=x": True, "a=y": True}),
        (["a"], {"a": []}, {}),
        (["a"], {"a": [1.5, 2]}, {"a.0": 1.5, "a.1": 2}),
        (["a"], {"a": {"n": 1, "o": {"t": ["x"]}}}, {"n": 1, "o.t=x": True}),
        (["a", "b"], {"a": {"n": 1}, "b": {"n": 2}}, {"n": 1, "b.n": 2}),
        (["a", "b"], {"b": {"n": 2}}, {"b.n": 2}),
        (["a"], {"a": 1, "features": {"n": 2}}, {"n": 2, "a": 1}),
        (["features.a"], {"features": {"a": 1, "leak": 2}}, {"features.a": 1}),
        (["a", "header:h", "key"], {"a": 1}, {"a": 1, "header:h": "last", "key": "k"}),
    ],
)
def test_features_are_flattened(use, value, expected):
    assert (
        decode_one(value, b"k", [("h", b"first"), ("h", b"last")], use=use)["features"] == expected
    )


def test_invalid_records_name_their_cause_and_do_not_affect_the_batch():
    valid = {"n": 1, "t": 7, "d": {"body": "x"}}
    invalid = {
        "no id at `n`": valid | {"n": None},
        "no task at `t`": valid | {"t": ""},
        "the task at `t` is an object with the fields ['name']": valid | {"t": {"name": "a"}},
        "no text or features at `d.body`": valid | {"d": None},
        "tombstone": None,
        "malformed": b'{"n": 1',
        "too_large": valid | {"d": {"body": "x" * 600_000}},
        "bad_features": valid | {"features": json.loads('{"a":' * 40 + "1" + "}" * 40)},
        "invalid": [valid["d"]],
    }
    values = [value for other in invalid.values() for value in (other, valid)]
    results = decode(values, id="n", task="t", text=["d.body"])
    assert results[1::2] == [{"id": 1, "task": "7", "text": "x"}] * len(invalid)
    for expected, result in zip(invalid, results[::2], strict=True):
        assert expected in result


@pytest.mark.parametrize("mapping", [{}, {"text": ["text"]}], ids=["native", "mapped"])
def test_lists_large_unused_fields_and_split_emoji_are_accepted(mapping):
    event = {"id": 1, "task": "t", "text": "hi"}
    values = [
        event | {"features": {"tags": ["a", "b"], "n": 1}},
        event | {"attachment": "x" * 600_000},
        event | {"text": "\\ud83d 😀 \ud83d", "features": {"name": "\ud83d"}},
    ]
    assert decode([event] * 20 + values, **mapping)[20:] == decode(values, **mapping)
    assert decode(values, **mapping) == [
        event | {"features": {"tags=a": True, "tags=b": True, "n": 1}},
        event,
        event | {"text": "\\ud83d 😀 ?", "features": {"name": "?"}},
    ]


def test_submitted_example_may_have_a_list_of_strings():
    example = decode_label(b'{"task": "t", "features": {"a": ["x"]}, "label": 1}', None)
    assert bytes(example.features) == b'{"a=x":true}'


KEYS = {
    "JSON string": (b'"acme"', "json", "acme"),
    "JSON record": (b'{"tenant": "acme"}', "json", "acme"),
    "Connect envelope": (b'{"schema": {}, "payload": {"id": 12}}', "json", "12"),
    "JSON Schema": (FRAME + b'"acme"', "json", "acme"),
    "int": (struct.pack(">i", 65), "integer", "65"),
    "negative int": (struct.pack(">i", -200), "integer", "-200"),
    "long": (struct.pack(">q", 2**40), "integer", str(2**40)),
}


@pytest.mark.parametrize("mapping", [{}, {"task": "key"}], ids=["native", "mapped"])
@pytest.mark.parametrize("name", KEYS)
def test_encoded_key_is_rejected_until_its_format_is_set(name, mapping):
    (key, key_format, expected), value = KEYS[name], {"id": 1, "text": "x"}
    assert f"--key-format {key_format}" in decode_one(value, key, **mapping)
    assert decode_one(value, key, key_format=key_format, **mapping)["task"] == expected


def test_key_is_read_only_where_a_source_names_it():
    value, key = {"id": 1, "tenant": "acme", "text": "x"}, b'{"a": "b", "c": 5}'
    assert decode_one(value, b"\xff", task="tenant")["task"] == "acme"
    assert decode_one(value, b"unrelated", text=["text"])["task"] == "default"
    assert "no task at `other`" in decode_one(value, b"unrelated", task="other")
    assert decode_one(value, key, id="key.c", task="key.a") == {"id": 5, "task": "b", "text": "x"}
    assert "fields ['a', 'c']" in decode_one(value, key, task="key", key_format="json")
    assert decode_one(value, key, key_format="string")["task"] == key.decode()
    assert decode_one(value | {"task": "t"}, b"\xff", key_format="integer")["task"] == "t"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"data": {"body": "x"}}, ["nested", "--text", "data.body"]),
        ({"specversion": "1.0", "id": "1", "data": {"body": "x"}}, ["CloudEvents", "data.body"]),
        ({"schema": {}, "payload": {"body": "x"}}, ["Kafka Connect", "payload.body"]),
        ({"after": {"body": "x"}, "op": "c"}, ["Debezium", "after.body"]),
        (
            {"schema": {}, "payload": {"after": {"a": 1}, "op": "c"}},
            ["Debezium", "payload.after.a"],
        ),
        ({"before": {"body": "x"}, "after": None, "op": "d"}, ["tombstone: ", "deletion"]),
        (FRAME + b"\x04hi", ["schema id 7", "set --value-format avro", "--schema-registry-url"]),
        (FRAME + b"\0\x0a\x02hi", ["set --value-format protobuf"]),
        (FRAME + b'{"id": 1}', ["JSON Schema", "set --value-format json"]),
        (b"Obj\x01\x04", ["Avro container"]),
        (b"\x08\x01\x12\x02hi", ["binary", "framing"]),
    ],
)
def test_dead_letter_names_the_apparent_format_and_its_option(value, expected):
    result = decode_one(value)
    assert [text for text in expected if text not in result] == []


def test_dead_letter_of_a_deserialized_record_lists_its_paths():
    values = [FRAME + encode({"after": x, "op": "u"}) for x in ({"body": "x"}, None)]
    update, deletion = decode(values, get_reader=lambda *_: SchemaReader(json.loads), **REGISTRY)
    assert update.endswith("paths such as after.body")
    assert deletion.startswith("tombstone: ")


def test_large_batch_keeps_each_record_with_its_origin_key_and_headers():
    values = [None if index % 300 == 0 else b'{"text": "x"}' for index in range(1000)]
    records = Records(values, lambda i: (0, i), lambda i: b"%d" % i, lambda i: [("h", b"%d" % i)])
    decoder = MappedDecoder(Settings(task="key", text=("header:h",)), None)
    batch, errors = decoder.decode_events(records)
    assert sorted(errors) == [0, 300, 600, 900]
    assert to_row_dicts(batch.rows) == to_row_dicts(featurize_events(batch.events))
    expected = [(f"0-{i}", str(i), str(i)) for i in range(1000) if i not in errors]
    assert [(event.id, event.task, event.text) for event in batch.events] == expected


@pytest.mark.parametrize("mapping", [{"use": ["a", "b"]}, REGISTRY], ids=str)
def test_batch_may_be_empty(mapping):
    assert decode([], **mapping) == []


def test_byte_order_mark_is_ignored():
    event = {"id": 1, "task": "t", "text": "x"}
    value = json.dumps(event).encode("utf-8-sig")
    assert decode_one(value) == decode_one(value, task="task") == event


def test_framed_and_plain_json_can_share_a_topic():
    value, expected = b'{"id": 1, "body": "x"}', {"id": 1, "task": "default", "text": "x"}
    assert decode([FRAME + value, None, value], text=["body"])[::2] == [expected] * 2
    assert decode([value, FRAME + value], text=["body"]) == [expected] * 2


@pytest.mark.parametrize(
    "mapping",
    [{"text": ["body"]}, {"id": "key"}, {"task": "header:t"}, {"use": ["a"]}, REGISTRY],
    ids=str,
)
def test_event_from_send_is_unchanged_under_any_mapping(mapping):
    event = {"id": 1, "task": "t", "text": "x", "features": {"n": 1}}
    assert decode_one(event, b"t", **mapping) == event


def test_http_body_is_json_and_has_no_key():
    mapping = REGISTRY | {"id": "header:ce_id", "task": "key", "text": ["body"]}
    values = [{"body": "x", "task": "t"}, {"body": "x"}]
    event, error = decode(values, None, [("Ce-Id", b"e1")], is_http=True, **mapping)
    assert event == {"id": "e1", "task": "t", "text": "x"}
    assert "no task at `task`" in error


def test_binary_and_decimal_values_become_json_scalars():
    document = {"id": Decimal(10**20 + 1), "task": b"\xff\x00", "a": {"price": Decimal("1.5")}}
    event = decode_one(
        FRAME, get_reader=lambda *_: SchemaReader(lambda _: document), use=["a"], **REGISTRY
    )
    assert event == {"id": str(10**20 + 1), "task": "ff00", "features": {"price": 1.5}}


@pytest.mark.parametrize(
    ("mapping", "expected"),
    [
        ({"task": "a..b"}, "empty name"),
        ({"text": ["header:"]}, "empty name"),
        ({"task": "key.a", "key_format": "integer"}, "needs a key with fields"),
        ({"key_format": "avro"}, "--schema-registry-url"),
        ({"schema_registry_url": "http://user:secret@127.0.0.1"}, "--schema-registry-auth"),
    ],
)
def test_invalid_mapping_is_rejected(mapping, expected):
    with pytest.raises(InvalidSettingsError, match=expected):
        Settings().apply_changes(mapping)


VALUES = ["", 0, 1.5, 2.0, True, None, ["p"], [1], [{"a": "r"}], {}, {"n": None}, {"n": {"m": 1}}]


def generate_document(rng, depth=0):
    """Return about {"a": "x", "b": {"a": "x", "b": "x"}, "c": {"a": "x", "b": "x"}}."""
    if depth and rng.random() < 0.25:
        return rng.choice(VALUES)
    if depth > 1:
        return rng.choice("xyz")
    depths = {"a": 2, "b": 2} if depth else {"a": 2, "b": 1, "c": 1}
    if not depth and rng.random() < 0.2:
        depths[rng.choice(["id", "task", "text", "features"])] = rng.randint(1, 2)
    return {name: generate_document(rng, x) for name, x in depths.items() if rng.random() < 0.9}


@pytest.mark.parametrize("seed", range(40))
def test_event_depends_on_neither_its_batch_nor_its_format(seed):
    """Batches of JSON take the generated decoder and the fast paths; other formats take neither."""
    rng = random.Random(seed)
    leaves = ["a", "b.a", "b.b", *rng.choice([[], ["c.a"]])]
    mapping = {
        "id": rng.choice([None, *leaves]),
        "task": rng.choice([None, None, *leaves]),
        "text": rng.sample(leaves, rng.randint(0, 2)),
        "use": rng.choice([["c"], rng.sample([*leaves, "c", "b.a.0"], rng.randint(1, 3))]),
    }
    documents = [generate_document(rng) for _ in range(60)]

    def normalize(result):
        if isinstance(result, str):
            return result.partition(":")[0]
        return encode(result | {"id": str(result["id"]).partition("-")[0]})

    expected = [normalize(decode_one(document, **mapping)) for document in documents]
    assert any(isinstance(result, bytes) for result in expected)
    assert list(map(normalize, decode(documents, **mapping))) == expected
    framed = [FRAME + encode(document) for document in documents]
    results = decode(framed, get_reader=lambda *_: SchemaReader(json.loads), **mapping, **REGISTRY)
    assert list(map(normalize, results)) == expected


@pytest.mark.parametrize("seed", range(5))
def test_feature_paths_give_the_same_event_as_a_full_parser_for_any_bytes(seed):
    rng, values = random.Random(seed), []
    tokens = [b'"', b"\\", b"{", b"}", b"[", b",", b":", b"\0", b" ", b"n", b'"a":1,', b""]
    for _ in range(400):
        document = {"x": rng.choice([['}"\\', {"a": []}], -1.5e-9])} | generate_document(rng)
        value = json.dumps(document, indent=rng.choice([None, 1])).encode()
        value = value.replace(b'"b"', rng.choice([b'"b"', b'"b"', b'"\\u0062"']), 1)
        start = rng.randrange(len(value))
        edited = value[:start] + rng.choice(tokens) + value[start + rng.choice([0, 1, 999]) :]
        values.append(rng.choice([value, edited]))
    mapping = {"use": rng.sample(["a", "b.a", "b.b", "c.a", "x"], rng.randint(2, 4))}

    def list_events(results):
        return [None if isinstance(result, str) else result for result in results]

    actual = list_events(decode(values, **mapping))
    reader = SchemaReader(ANY_DECODER.decode)
    framed = [FRAME + value for value in values]
    assert actual == list_events(
        decode(framed, get_reader=lambda *_: reader, **mapping, **REGISTRY)
    )
    assert 50 < actual.count(None) < 350


@pytest.mark.parametrize("use", [("a",), ("a.x", "a.y")])
def test_feature_bytes_do_not_depend_on_the_other_records_of_a_batch(use):
    value, decoder = b'{"a":{"x":1.50,"y":1E3}}', MappedDecoder(Settings(use=use), None)
    others = [None, b'{"a":{"x":["p"]}}', b'{"text":"t"}', b'{"features":{"z":1}}']
    alone, mixed = (
        decoder.decode_events(Records(values, lambda index: (0, index)))[0].events[0]
        for values in ([value], [value, *others])
    )
    assert alone == mixed
