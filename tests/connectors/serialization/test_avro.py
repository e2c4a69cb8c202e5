"""The transcoder against fastavro, on random schemas, records and corruptions."""

import json
import math
import random
import struct
from io import BytesIO
from itertools import count

import fastavro
import pytest

from stream_alp.decoding.base import Records, SchemaReader
from stream_alp.decoding.mapped_decoder import MappedDecoder
from stream_alp.messages.records import encode
from stream_alp.settings import Settings
from stream_alp_connectors.serialization.avro import create_reader
from stream_alp_connectors.serialization.schema_registry import Schema
from tests.connectors.serialization.support import create_record_schema, frame

WHOLE = [()]
FLOATS = [0.0, -0.0, 3.0, -17.0, 0.1, 1e15, 1e16, 2.5e-7, math.inf, math.nan]
STRINGS = ["", "a", 'q"\\,\n\t\x00\x1f\x7f', "é漢🙂", "x" * 200]
GENERATORS = {
    "null": lambda _: None,
    "boolean": lambda rng: rng.random() < 0.5,
    "int": lambda rng: rng.choice([0, -1, 9, 10, 2**31 - 1]),
    "long": lambda rng: rng.choice([-(2**63), 2**63 - 1, rng.getrandbits(40)]),
    "float": lambda rng: rng.choice(FLOATS),
    "double": lambda rng: rng.choice([*FLOATS, *struct.unpack("d", rng.randbytes(8))]),
    "string": lambda rng: rng.choice(STRINGS),
}


def generate_type(rng, names, depth=0, excluded=None):
    """Return a schema, and a function that returns a random value of it."""
    containers = ["record", "record", "array", "map", "union", "enum"] * 2 * (depth < 3)
    kind = rng.choice([x for x in [*GENERATORS, *containers] if x not in (excluded or ())])
    if kind == "record" or not depth:
        fields = {name: generate_type(rng, names, depth + 1) for name in "abc"}
        schema = create_record_schema(next(names), **{k: x[0] for k, x in fields.items()})
        return schema, lambda: {name: generate() for name, (_, generate) in fields.items()}
    if kind in GENERATORS:
        return kind, lambda: GENERATORS[kind](rng)
    if kind == "enum":
        return {"type": kind, "name": next(names), "symbols": ["X", "Y"]}, lambda: rng.choice("XY")
    schema, generate = generate_type(rng, names, depth + 1, ("union", "null") * (kind == "union"))
    if kind == "union":
        return rng.sample(["null", schema], 2), lambda: rng.choice([None, generate()])
    if kind == "array":
        return {"type": kind, "items": schema}, lambda: [
            generate() for _ in range(rng.randrange(4))
        ]
    keys = [*STRINGS[:4], "b"]
    return {"type": kind, "values": schema}, lambda: {
        key: generate() for key in rng.sample(keys, rng.randrange(4))
    }


def generate_records(rng, schema_id=1, record_count=30):
    schema, generate = generate_type(rng, (f"n.T{index}" for index in count()))
    return open_reader(schema), [write(schema, generate(), schema_id) for _ in range(record_count)]


def open_reader(schema):
    return create_reader(Schema("avro", json.dumps(schema), {}))


def write(schema, value, schema_id=1):
    fastavro.schemaless_writer(file := BytesIO(), schema, value)
    return frame(schema_id, file.getvalue())


@pytest.mark.parametrize("seed", range(5))
def test_json_equals_that_of_fastavro_for_valid_and_corrupt_records(seed):
    rng, converted_count = random.Random(seed), 0
    for _ in range(20):
        reader, records = generate_records(rng)
        transcode = reader.create_transcoder(WHOLE)
        for record, document in zip(records, transcode(records), strict=True):
            converted_count += document is not None
            assert document in (None, encode(reader.read(record[5:])))
        corrupt = []
        for record in records:
            start = rng.randint(5, len(record))
            stop = rng.choice([start, start + 1, len(record)])
            corrupt.append(record[:start] + rng.randbytes(rng.randrange(3)) + record[stop:])
        for record, document in zip(corrupt, transcode(corrupt), strict=True):
            assert [document] == transcode([record])
            # Later stages reject invalid UTF-8.
            if document is not None and document == document.decode(errors="replace").encode():
                assert json.loads(document) == json.loads(encode(reader.read(record[5:])))
    assert converted_count > 0.9 * 20 * 30


@pytest.mark.parametrize("seed", range(5))
def test_events_equal_those_of_fastavro_in_a_batch_of_several_schemas(seed):
    rng, valid_count = random.Random(seed), 0
    for _ in range(10):
        readers, batches = zip(*(generate_records(rng, index) for index in range(3)), strict=True)
        values = [None, b"", b"{}", *(record for batch in batches for record in batch)]
        rng.shuffle(values)
        use = rng.sample(["a", "b.a", "b.b", "c.c.a"], rng.randint(1, 3))
        settings = Settings(use=tuple(use), value_format="avro", schema_registry_url="http://x")
        actual = decode_features(values, settings, readers)
        assert actual == decode_features(values, settings, [SchemaReader(x.read) for x in readers])
        valid_count += sum(map(bool, actual))
    assert valid_count > 300


def decode_features(values, settings, readers):
    """A null feature, which is what NaN becomes, is equivalent to none."""
    decoder = MappedDecoder(settings, lambda schema_id, *_: readers[schema_id])
    batch, errors = decoder.decode_events(Records(values, lambda index: (0, index)))
    features = (json.loads(bytes(event.features)) for event in batch.events)
    rows = [{} if index in errors else next(features) for index in range(len(values))]
    return [{name: x for name, x in row.items() if x is not None} for row in rows]


def test_unused_fields_of_any_type_are_skipped_and_unsupported_values_declined():
    schema = create_record_schema(
        "Node",
        data="bytes",
        digest={"type": "fixed", "name": "Digest", "size": 2},
        other="Digest",
        next=["null", "Node"],
        text="string",
    )
    leaf = {"data": b"\xff", "digest": b"ab", "other": b"cd", "next": None, "text": "x"}
    reader, records = open_reader(schema), [write(schema, leaf | {"next": x}) for x in (leaf, None)]
    assert reader.create_transcoder([("text",)])(records) == [None, b'{"text":"x"}']
    for name in ("data", "other"):
        assert reader.create_transcoder([(name,)])(records) == [None, None]


def test_array_may_have_several_blocks_with_sizes():
    transcode = open_reader({"type": "array", "items": "int"}).create_transcoder(WHOLE)
    assert transcode([frame(1, b"\x03\x04\x02\x04\x02\x06\x00")]) == [b"[1,2,3]"]


def test_work_is_bounded_for_empty_items_and_for_nested_named_types():
    schema = create_record_schema("Empty", a={"type": "array", "items": "null"})
    transcode = open_reader(schema).create_transcoder([("b",)])
    assert transcode([frame(1, b"\xfe" * 8 + b"\x01\0"), frame(1, b"\x02\0")]) == [None, b"{}"]
    schema = create_record_schema("T0")
    for depth in range(30):
        schema = create_record_schema(f"T{depth + 1}", a=schema, b=f"T{depth}")
    assert open_reader(schema).create_transcoder(WHOLE) is None
