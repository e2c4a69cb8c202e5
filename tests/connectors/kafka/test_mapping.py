import json
import re
from pathlib import Path

import confluent_kafka
import pytest

from stream_alp.messages.records import encode
from stream_alp.settings import Settings
from stream_alp_connectors.files import Columns, read_events
from tests.connectors.cli.support import run_cli
from tests.connectors.kafka.support import (
    create_admin_client,
    decode_values,
    run_test_worker,
    single_client,
)
from tests.waiting import wait_until

pytestmark = pytest.mark.broker

PAGE = (Path(__file__).parents[3] / "docs" / "mapping.md").read_text("utf-8")
EXAMPLES = [
    dict(line.split(": ", 1) for line in block.splitlines())
    for block in re.findall(r"^```text\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
]


@pytest.fixture
def options(kafka_config):
    return [
        *("--bootstrap", kafka_config.bootstrap, "--app", kafka_config.app),
        *("--client", kafka_config.client),
    ]


@pytest.fixture
def producer(kafka_config, client):
    """A user's producer, whose topic of two partitions exists before the service."""
    topic = kafka_config.topics.events
    with create_admin_client(kafka_config.bootstrap) as admin:
        admin.create_topics({topic: {"num_partitions": 2, "replication_factor": 1}})
    wait_until(lambda: client.describe_topics([topic]))
    created = confluent_kafka.Producer({"bootstrap.servers": kafka_config.bootstrap})
    yield created
    created.close()


def get_headers(example):
    names = [name for name in example if name.startswith("header ")]
    return [(name.removeprefix("header "), example[name]) for name in names]


@single_client
def test_documented_envelopes_are_previewed_as_documented(kafka_config, client, options, producer):
    topic = kafka_config.topics.events
    assert "0 of 0 records" in run_cli("preview", *options, check=False).err
    for example in EXAMPLES:
        producer.produce(
            topic, example["value"], example.get("key"), 0, headers=get_headers(example)
        )
    producer.flush()
    assert len(EXAMPLES) == 5
    for index, example in enumerate(EXAMPLES):
        result = run_cli("preview", *options, *example["options"].split()).lines()[index]
        assert result == {"partition": 0, "offset": index, "event": json.loads(example["event"])}

    unmapped = run_cli("preview", *options, "--count", 1, check=False)
    assert unmapped.status == 1
    assert "Debezium" in unmapped.json()["dead_letter"]["detail"]
    assert list(client.describe_topics(kafka_config.topics)) == [topic]
    with create_admin_client(kafka_config.bootstrap) as admin:
        assert kafka_config.app not in str(admin.list_groups())


@pytest.mark.parametrize("index", [0, 1, 4])
def test_dump_of_a_documented_envelope_gives_the_same_event(index, tmp_path):
    example = EXAMPLES[index]
    sources = dict(re.findall(r"--(\w+) (\S+)", example["options"]))
    lists = {name: sources[name].split(",") for name in sources.keys() & {"text", "use"}}
    settings = Settings().apply_changes(sources | lists)
    (path := tmp_path / "dump.jsonl").write_text(example["value"])
    [[event]] = read_events(str(path), Columns(read_settings=lambda: settings), labelled=False)
    assert encode(event) == encode(json.loads(example["event"]))


def test_service_starts_at_the_end_and_follows_its_mapping(
    kafka_config, client, options, producer, tmp_path
):
    topics = kafka_config.topics

    def produce(event_id, partition):
        value = json.dumps({"data": {"body": "hello", "team": "red"}})
        producer.produce(topics.events, value, event_id, partition, headers={"tenant": "acme"})
        producer.flush()

    def wait_for_predictions(count):
        wait_until(lambda: worker.predictions.total() >= count)
        return sorted((x["id"], x["task"]) for x in decode_values(client, topics.predictions))

    init = ["init", *options, "--classes", "ham,spam", "--features", "words", "--start", "latest"]
    init += ["--id", "key", "--task", "header:tenant", "--text", "data.body"]
    produce("old-0", 0)
    produce("old-1", 1)
    run_cli(*init)
    produce("a", 0)
    run_cli(*init)
    previewed = run_cli("preview", *options, "--count", 2).lines()
    assert [result["event"]["id"] for result in previewed] == ["a", "old-1"]
    with run_test_worker(kafka_config) as worker:
        assert wait_for_predictions(1) == [("a", "acme")]
        run_cli("configure", *options, "--task", "data.team")
        wait_until(lambda: worker.replica.state.settings.task == "data.team")
    # Partition 1 has no committed offset yet.
    produce("b", 1)
    (path := tmp_path / "dump.jsonl").write_text(
        '{"id": "c", "data": {"body": "x", "team": "blue"}}'
    )
    run_cli("send", *options, path)
    with run_test_worker(kafka_config) as worker:
        assert wait_for_predictions(2) == [("a", "acme"), ("b", "red"), ("c", "blue")]
    assert decode_values(client, topics.dead) == []
