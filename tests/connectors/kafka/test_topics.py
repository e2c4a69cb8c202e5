"""A worker rejects topics that could lose labels, and reports the cause."""

from dataclasses import replace

import pytest

from stream_alp.errors import JournalError, StreamAlpError
from stream_alp.settings import Settings
from stream_alp_connectors.kafka.adapters.base import NewTopic
from stream_alp_connectors.kafka.provisioning import create_service
from stream_alp_connectors.kafka.service_client import KafkaServiceClient
from stream_alp_connectors.kafka.topics import InvalidTopicsError, create_topics
from tests.connectors.cli.support import run_cli
from tests.connectors.kafka.support import (
    create_admin_client,
    generate_events,
    run_test_worker,
    set_topic_config,
    single_client,
    write_records,
)
from tests.waiting import wait_until

needs_broker = pytest.mark.broker


def get_startup_error(kafka_config):
    with pytest.raises(StreamAlpError) as raised, run_test_worker(kafka_config):
        pass
    return str(raised.value)


@needs_broker
def test_service_must_exist_and_init_is_idempotent(kafka_config, client):
    assert "run `stream-alp init`" in get_startup_error(kafka_config)
    with (
        KafkaServiceClient(kafka_config) as service,
        pytest.raises(InvalidTopicsError, match="no topic"),
    ):
        service.send_events(generate_events(1)[0])
    create_topics(client, kafka_config.topics, 1)
    assert "the journal is empty" in get_startup_error(kafka_config)
    create_service(kafka_config, Settings(), 1)
    create_service(kafka_config, Settings(), 1)
    with pytest.raises(StreamAlpError, match="already exists with other settings"):
        create_service(kafka_config, Settings(seed=1), 1)
    with KafkaServiceClient(kafka_config) as service:
        assert service.read_state().position == 1


@single_client
@needs_broker
def test_every_misconfiguration_is_reported(service, kafka_config, client):
    topics, bootstrap = kafka_config.topics, kafka_config.bootstrap
    set_topic_config(bootstrap, client, topics.journal, {"cleanup.policy": "delete"})
    set_topic_config(bootstrap, client, topics.labels, {"retention.ms": "604800000"})
    client.delete_records(topics.journal, {0: 1})
    with create_admin_client(bootstrap) as admin:
        admin.create_partitions({topics.proposals: 2})
    wait_until(lambda: client.describe_topics(topics)[topics.proposals].partition_count == 2)
    assert get_startup_error(kafka_config).split("; ") == [
        f"{topics.proposals} has 2 partitions and must have 1",
        f"{topics.journal} would expire or keep erased content: set cleanup.policy=compact",
        f"{topics.journal} has lost its head: delete it and restore a backup",
        f"{topics.labels} could drop labels while no worker runs: set retention.ms=-1",
    ]


@needs_broker
@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        (b"2", b'[3, 2, 0.0, {"is": "future"}]', "has format 3 .* upgrade"),
        (b"stray", b"hello", "not a journal entry, at offset 3"),
    ],
)
@single_client
def test_unreadable_journal_stops_the_worker(service, kafka_config, client, key, value, message):
    write_records(client, kafka_config.topics.journal, [value], [key])
    with pytest.raises(JournalError, match=message), run_test_worker(kafka_config):
        pass


@needs_broker
def test_running_worker_stops_when_its_journal_is_deleted(service, kafka_config):
    worker_context = run_test_worker(kafka_config, topic_check_interval_seconds=0.1)
    with pytest.raises(InvalidTopicsError, match="journal"), worker_context as worker:  # noqa: PT012
        wait_until(lambda: worker.is_coordinator)
        with create_admin_client(kafka_config.bootstrap) as admin:
            admin.delete_topics([kafka_config.topics.journal])
        wait_until(lambda: not worker.is_coordinator)


@needs_broker
@single_client
def test_existing_topic_is_left_unchanged(kafka_config, client):
    existing_topic = f"{kafka_config.app}-mail"
    client.create_topics([NewTopic(existing_topic, 3, 1, {})])
    wait_until(lambda: client.describe_topics([existing_topic]))
    renamed = replace(kafka_config, topic_names={"events": existing_topic})
    create_service(renamed, Settings(), 2)
    descriptions = client.describe_topics([existing_topic, *kafka_config.topics])
    assert kafka_config.topics.events not in descriptions
    assert (
        descriptions[existing_topic].partition_count,
        descriptions[kafka_config.topics.predictions].partition_count,
    ) == (3, 2)


@needs_broker
@single_client
def test_erase_states_each_topics_limit(service, kafka_config, client):
    set_topic_config(
        kafka_config.bootstrap, client, kafka_config.topics.events, {"retention.ms": "-1"}
    )
    location = ("--bootstrap", kafka_config.bootstrap, "--app", kafka_config.app)
    with run_test_worker(kafka_config):
        output = run_cli("erase", *location, "bakery", "--yes").out
    lines = output.replace(f"  {kafka_config.app}.", "").splitlines()
    assert lines[1:9] == [
        "journal: text, for up to 27 h, if a worker is running then",
        "labels: text, for up to 27 h, if a worker is running then",
        "proposals: text, for up to 49 h",
        "oracle: text, for up to 8 days 1 h",
        "dead: text, for up to 8 days 1 h",
        "served: text, for up to 8 days 1 h",
        "events: text, with no time limit; set retention.ms on it",
        "predictions: ids, for up to 14 days 1 h",
    ]
    assert "snapshot" in lines[9]
    assert "backups" in lines[10]
