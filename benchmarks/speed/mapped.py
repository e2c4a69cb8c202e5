"""Workers that read mapped JSON and Avro, against native events and Quix Streams."""

import json
import sys
from io import BytesIO

import fastavro
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from msgspec import Raw
from msgspec.structs import replace

from benchmarks.pages import print_header, print_row
from benchmarks.speed.measure import DENSE_STREAMS, as_dict, format_speedup
from benchmarks.speed.on_kafka import WORKER_COMMAND, BenchmarkBroker, Program, generate_backlogs
from stream_alp.messages.records import encode
from tests.broker.registry import SchemaRegistry

QUIX_SIZE_FACTOR = 0.15
DEBEZIUM_SOURCE = {
    "version": "3.0.0.Final",
    "connector": "postgresql",
    "name": "shop",
    "ts_ms": 1760000000000,
    "snapshot": "false",
    "db": "shop",
    "schema": "public",
    "table": "messages",
    "txId": 771,
    "lsn": 34021872,
}


def get_content(event):
    return as_dict(event) if event.text is None else event.text


def map_content(event, path):
    return {"use" if event.text is None else "text": (path,)}


def encode_nested(event):
    meta = {"messageId": event.id, "tenant": event.task}
    return encode({"meta": meta, "data": {"content": get_content(event)}})


def encode_label_with_paths(event):
    """A listed feature is named by its path, and a label must match, as feedback would."""
    features = {f"data.content.{name}": value for name, value in as_dict(event).items()}
    return encode(replace(event, features=Raw(encode(features))))


def encode_cloud_event(event):
    context = {"specversion": "1.0", "type": "com.example.message.received", "source": "/inbox/1"}
    context |= {"id": str(event.id), "subject": event.task, "time": "2025-10-09T08:53:20Z"}
    return encode(context | {"data": {"content": get_content(event)}})


def encode_debezium(event):
    row = {"id": event.id, "tenant": event.task, "content": get_content(event)}
    change = {"before": None, "after": row, "source": DEBEZIUM_SOURCE}
    return encode(change | {"op": "c", "ts_ms": 1760000000123})


# The encoder, and the paths of the id, the task and the content.
ENVELOPES = {
    "Nested JSON": (encode_nested, "meta.messageId", "meta.tenant", "data.content"),
    "CloudEvents": (encode_cloud_event, "id", "subject", "data.content"),
    "Debezium": (encode_debezium, "after.id", "after.tenant", "after.content"),
}
# The last is nested JSON in which `use` lists every feature, and applies only to dense streams.
MAPPED_NAMES = (*ENVELOPES, "A path for each feature")


def create_avro_encoder(registry_url, stream, sample):
    """Dense features are a record, and sparse ones a map."""
    content_type = "string"
    if stream in DENSE_STREAMS:
        columns = [{"name": name, "type": "double"} for name in as_dict(sample)]
        content_type = {"type": "record", "name": "Features", "fields": columns}
    elif sample.text is None:
        content_type = {"type": "map", "values": "double"}
    types = {"id": "string", "tenant": "string", "content": content_type}
    fields = [{"name": name, "type": kind} for name, kind in types.items()]
    schema = {"type": "record", "name": "Message", "fields": fields}
    registry = SchemaRegistryClient({"url": registry_url})
    schema_id = registry.register_schema(f"{stream}-value", Schema(json.dumps(schema), "AVRO"))
    frame, parsed = b"\0" + schema_id.to_bytes(4), fastavro.parse_schema(schema)

    def encode_event(event):
        record = {"id": str(event.id), "tenant": event.task, "content": get_content(event)}
        fastavro.schemaless_writer(file := BytesIO(), parsed, record)
        return frame + file.getvalue()

    return encode_event


def list_programs(registry_url, stream, sample):
    def create_program(encode_event, **settings):
        return Program([WORKER_COMMAND], encode_event=encode_event, settings=settings)

    programs = {"Native": Program([WORKER_COMMAND])}
    for name, (encode_event, id_path, task_path, content_path) in ENVELOPES.items():
        content = map_content(sample, content_path)
        programs[name] = create_program(encode_event, id=id_path, task=task_path, **content)
    if stream in DENSE_STREAMS:
        use = tuple(f"data.content.{name}" for name in as_dict(sample))
        settings = {"id": "meta.messageId", "task": "meta.tenant", "use": use}
        programs[MAPPED_NAMES[-1]] = Program(
            [WORKER_COMMAND], 1, encode_nested, settings, encode_label_with_paths
        )
    encode_avro = create_avro_encoder(registry_url, stream, sample)
    formats = {"value_format": "avro", "schema_registry_url": registry_url}
    content = map_content(sample, "content")
    quix = [sys.executable, "-m", "benchmarks.speed.mapped_peer", "{bootstrap}", "{app}"]
    return programs | {
        "Avro": create_program(encode_avro, task="tenant", **content, **formats),
        "Quix": Program([[*quix, registry_url]], QUIX_SIZE_FACTOR, encode_avro),
    }


def measure_mapped_throughput(benchmark):
    print_header("Stream", "Native, µs", *MAPPED_NAMES, "Avro, µs", "Quix, µs", "Quix / Avro")
    with BenchmarkBroker() as broker, SchemaRegistry() as registry:
        for stream in benchmark.streams:
            events = generate_backlogs(benchmark, stream)
            costs = broker.compare_programs(list_programs(registry.url, stream, events[0]), events)
            native, avro, quix = costs["Native"], costs["Avro"], costs["Quix"]
            print_row(
                stream,
                native.format_per_event(1),
                *(f"{costs[x].cpu / native.cpu:.2f}x" if x in costs else "" for x in MAPPED_NAMES),
                avro.format_per_event(1),
                quix.format_per_event(1),
                format_speedup(quix, avro),
            )
