"""Records come from confluent-kafka's serializers, and schemas from a real registry."""

import json
import os
import uuid
from datetime import UTC, datetime
from decimal import Decimal
from importlib.resources import files

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf import descriptor_pb2, message_factory
from grpc_tools import protoc

from stream_alp.decoding.base import Records
from stream_alp.settings import Settings
from stream_alp_connectors.kafka.adapters.factory import create_client
from stream_alp_connectors.kafka.config import KafkaConfig
from stream_alp_connectors.serialization.config import RegistryOptions
from stream_alp_connectors.worker.event_decoder import EventDecoder
from tests.broker import BrokerUnavailableError
from tests.broker.registry import SchemaRegistry
from tests.connectors.cli.support import run_cli
from tests.connectors.kafka.support import (
    CLIENTS,
    create_admin_client,
    decode_values,
    run_test_worker,
    write_records,
)
from tests.connectors.serialization.support import create_record_schema, decode, frame
from tests.waiting import wait_until

pytestmark = pytest.mark.broker

SENDER_PROTO = 'syntax = "proto3"; package mail; message Sender { string domain = 1; }'
MAIL_PROTO = """
syntax = "proto3";
package mail;
import "sender.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
message Key { string tenant = 1; }
message Batch {
  message Mail {
    enum Kind { PLAIN = 0; HTML = 1; }
    int64 message_id = 1;
    string body = 2;
    Kind kind = 3;
    repeated string tags = 4;
    map<string, double> scores = 5;
    optional int32 age = 6;
    Sender sender = 7;
    google.protobuf.Timestamp time = 8;
    google.protobuf.BoolValue is_known = 9;
  }
}
"""


@pytest.fixture(scope="module")
def registry():
    try:
        created = SchemaRegistry()
    except BrokerUnavailableError as error:
        abort = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        abort(f"needs a real schema registry: {error}")
    with created:
        yield created


@pytest.fixture(scope="module")
def registry_client(registry):
    return SchemaRegistryClient({"url": registry.url})


@pytest.fixture
def serialize(registry_client, app):
    """Return a function that registers `schema` and frames `value`."""

    def serialize(serializer_type, schema, value, part="value", topic=app):
        if serializer_type is ProtobufSerializer:
            serializer = ProtobufSerializer(schema, registry_client)
        else:
            schema = schema if isinstance(schema, Schema) else json.dumps(schema)
            serializer = serializer_type(schema_registry_client=registry_client, schema_str=schema)
        return serializer(value, SerializationContext(topic, part))

    return serialize


def compile_messages(directory, mail_proto):
    (directory / "sender.proto").write_text(SENDER_PROTO)
    (directory / "mail.proto").write_text(mail_proto)
    includes = [f"-I{directory}", f"-I{files('grpc_tools') / '_proto'}", "--include_imports"]
    assert not protoc.main(["protoc", *includes, f"-o{directory / 'out'}", "mail.proto"])
    descriptors = descriptor_pb2.FileDescriptorSet.FromString((directory / "out").read_bytes())
    messages = message_factory.GetMessages(descriptors.file)
    return messages["mail.Key"], messages["mail.Batch"].Mail


def test_avro_types_keys_and_versions(registry, serialize):
    types = {
        "id": {"type": "string", "logicalType": "uuid"},
        "body": ["null", "string"],
        "kind": {"type": "enum", "name": "Kind", "symbols": ["PLAIN", "HTML"]},
        "tags": {"type": "array", "items": "string"},
        "scores": {"type": "map", "values": "double"},
        "price": {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2},
        "time": {"type": "long", "logicalType": "timestamp-millis"},
        "sender": ["null", create_record_schema("Sender", domain="string")],
    }
    first = {"id": uuid.UUID(int=1), "body": "héllo", "kind": "HTML", "tags": ["a"]}
    first |= {"scores": {"x": 0.5}, "price": Decimal("9.90"), "sender": {"domain": "d"}}
    first["time"] = datetime.fromtimestamp(5, UTC)
    second_schema = create_record_schema("Mail", subject="string", id="long", body="string")
    values = [
        serialize(AvroSerializer, create_record_schema("Mail", **types), first),
        serialize(AvroSerializer, second_schema, {"subject": "Hi", "id": 2, "body": "there"}),
    ]
    key = serialize(AvroSerializer, create_record_schema("Key", n="int"), {"n": 7}, "key")
    mapping = {"value_format": "avro", "key_format": "avro", "task": "key"}
    use = ["kind", "tags", "scores", "price", "time", "sender.domain"]
    features = {"kind": "HTML", "tags=a": True, "scores.x": 0.5, "price": 9.9, "time": 5000}
    assert decode(values, registry.url, key, text=["subject", "body"], use=use, **mapping) == [
        {
            "id": str(first["id"]),
            "task": "7",
            "text": "héllo",
            "features": features | {"sender.domain": "d"},
        },
        {"id": 2, "task": "7", "text": "Hi\nthere"},
    ]
    string_key = serialize(AvroSerializer, {"type": "string"}, "acme", "key", "other")
    assert decode(values, registry.url, string_key, text=["body"], **mapping)[0]["task"] == "acme"

    settings = Settings(value_format="avro", schema_registry_url=registry.url)
    records = Records([*values, b"corrupt"], lambda index: (0, index))
    columns = EventDecoder(RegistryOptions()).read_sources(records, settings, ("price", "sender"))
    assert columns == [[9.9, None, None], [{"domain": "d"}, None, None]]


def test_protobuf_as_descriptors_and_as_source(registry, registry_client, serialize, tmp_path):
    key_type, mail_type = compile_messages(tmp_path, MAIL_PROTO)
    mail = mail_type(
        message_id=2**60,
        body="hello",
        tags=["a"],
        scores={"x": 0.5},
        sender={"domain": "d"},
        time={"seconds": 5},
        is_known={"value": False},
    )
    value = serialize(ProtobufSerializer, mail_type, mail)
    key = serialize(ProtobufSerializer, key_type, key_type(tenant="acme"), "key")

    # Java's serializer registers source text. This version has one more field.
    evolved = MAIL_PROTO.replace("= 9;", "= 9; string subject = 10;")
    registry_client.register_schema("sender-source", Schema(SENDER_PROTO, "PROTOBUF"))
    references = [SchemaReference("sender.proto", "sender-source", 1)]
    evolved_id = registry_client.register_schema("evolved", Schema(evolved, "PROTOBUF", references))
    evolved_value = frame(evolved_id, value[5:] + b"\x52\x02Hi")

    mapping = {"value_format": "protobuf", "key_format": "protobuf", "id": "message_id"}
    mapping |= {"task": "key.tenant", "text": ["subject", "body"]}
    use = ["kind", "tags", "scores", "age", "sender.domain", "time", "is_known"]
    features = {"kind": "PLAIN", "tags=a": True, "scores.x": 0.5, "sender.domain": "d"}
    event = {"id": 2**60, "task": "acme", "features": features | {"time": 5, "is_known": False}}
    *events, error = decode(
        [value, evolved_value, value[:-1]], registry.url, key, use=use, **mapping
    )
    assert events == [event | {"text": "hello"}, event | {"text": "Hi\nhello"}]
    assert error.startswith("malformed: the value does not match protobuf schema")


def test_json_schema_values_and_keys(registry, serialize):
    draft = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "Mail"}
    schema = draft | {"type": "object", "properties": {"body": {"type": "string"}}}
    value = serialize(JSONSerializer, schema, {"id": 1, "body": "hello"})
    key = serialize(JSONSerializer, draft | {"type": "string"}, "acme", "key")
    [event] = decode([value], None, key, task="key", key_format="json", text=["body"])
    assert event == {"id": 1, "task": "acme", "text": "hello"}
    [error] = decode([value], registry.url, value_format="avro")
    assert "set --value-format json" in error


@pytest.mark.parametrize("client_name", CLIENTS)
def test_existing_avro_topic_is_scored_once_across_an_outage(
    broker, registry, serialize, app, client_name
):
    topic = f"{app}-mail"
    with create_admin_client(broker.bootstrap) as admin:
        admin.create_topics({topic: {"num_partitions": 1, "replication_factor": 1}})

    def produce(*values):
        with create_client(KafkaConfig(broker.bootstrap, app)) as client:
            write_records(client, topic, values)

    def create_value(index, **added_types):
        schema = create_record_schema(
            "Mail", id="int", tenant="string", body="string", **added_types
        )
        return serialize(
            AvroSerializer, schema, {"id": index, "tenant": "acme", "body": "x", "n": 1}
        )

    produce(create_value(0), frame(10**6, b"\0"), create_value(1)[:-1], create_value(1))
    options = ["--bootstrap", broker.bootstrap, "--app", app, "--topic", f"events={topic}"]
    run_cli(
        *("init", *options, "--classes", "ham,spam", "--features", "words", "--task", "tenant"),
        *("--text", "body", "--value-format", "avro", "--schema-registry-url", registry.url),
    )
    assert "2 of 4 records" in run_cli("preview", *options).err
    assert "holds avro" in run_cli("send", *options, "-", check=False).err

    kafka_config = KafkaConfig(broker.bootstrap, app, {"events": topic}, client=client_name)
    registry_options = RegistryOptions(timeout_seconds=0.3, unknown_id_grace_seconds=0)
    with (
        run_test_worker(kafka_config, registry_options=registry_options) as worker,
        create_client(kafka_config) as client,
    ):
        health = worker.context.health
        wait_until(lambda: worker.predictions.total() == 2)
        cached, evolved = create_value(2), [create_value(3, n="int"), create_value(4)]
        with registry.suspend():
            produce(cached)
            wait_until(lambda: worker.predictions.total() == 3)
            produce(evolved[0])
            wait_until(lambda: health.input_error)
            produce(evolved[1])
            assert "schema registry" in health.get_readiness_problem()
            assert worker.predictions.total() == 3
        wait_until(lambda: worker.predictions.total() == 5)
        assert health.input_error is None
        predictions = decode_values(client, kafka_config.topics.predictions)
        assert [(x["id"], x["task"]) for x in predictions] == [(n, "acme") for n in range(5)]
        dead_letters = decode_values(client, kafka_config.topics.dead)
        reasons = [(letter["offset"], letter["reason"]) for letter in dead_letters]
        assert reasons == [(1, "unknown_schema"), (2, "malformed")]
