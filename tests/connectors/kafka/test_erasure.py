"""Erased text leaves a real broker's files while the service is idle."""

from pathlib import Path

import pytest

from stream_alp.messages.commands import Configure
from stream_alp.messages.records import Event, SubmittedExample
from tests.connectors.cli.support import run_cli
from tests.connectors.kafka.support import (
    create_admin_client,
    run_test_worker,
    set_topic_config,
    write_records,
)
from tests.waiting import wait_until

pytestmark = [pytest.mark.broker, pytest.mark.slow]

SHORT_ROLL = {"segment.ms": "3000", "file.delete.delay.ms": "0"}


@pytest.fixture
def broker(private_broker):
    return private_broker


def test_erased_text_leaves_the_log_directory(service, kafka_config, client, broker):
    topics, secret, kept = (
        kafka_config.topics,
        f"xyzzy-{kafka_config.app}",
        f"plugh-{kafka_config.app}",
    )

    def find_topics_containing(text):
        directories = (Path(path).parent.name for path in broker.find_files_containing(text))
        return {name.rpartition(".")[2].rpartition("-")[0] for name in directories}

    def configure_topic(topic, config):
        set_topic_config(broker.bootstrap, client, topic, config)

    with create_admin_client(broker.bootstrap) as admin:
        admin.create_partitions({topics.labels: 2})
    wait_until(lambda: client.describe_topics([topics.labels])[topics.labels].partition_count == 2)
    example = SubmittedExample(1, "bakery", secret, label="ham")
    with run_test_worker(kafka_config, purge_check_interval_seconds=0.1) as worker:
        service.send_events([Event(1, "bakery", f"{secret} again")])
        service.send_labels([example, SubmittedExample(2, "bakery", kept, label="ham")])
        write_records(client, topics.labels, [f"{{{secret}".encode()] * 4, [b"a", b"b", b"c", b"d"])
        wait_until(lambda: service.read_state().request_count and worker.dead_letters.total() == 4)
        wait_until(lambda: service.read_state().labeled_count == 2)
        location = ("--bootstrap", kafka_config.bootstrap, "--app", kafka_config.app)
        run_cli("erase", *location, "bakery", "--id", 1, "--yes")
        all_roles = {"events", "proposals", "oracle", "labels", "dead", "journal"}
        assert find_topics_containing(secret) == all_roles

        # From here on only the limits change, from days to seconds.
        configure_topic(topics.labels, SHORT_ROLL)
        configure_topic(
            topics.journal, {"max.compaction.lag.ms": "3000", "file.delete.delay.ms": "0"}
        )
        for topic in (topics.proposals, topics.oracle, topics.dead):
            configure_topic(topic, SHORT_ROLL | {"retention.ms": "3000"})
        wait_until(lambda: find_topics_containing(secret) == {"events"}, "the text to leave")
        assert worker.dead_letters.total() == 4
        service.submit_command(Configure("still-serving", {"seed": 1}))
    assert find_topics_containing(kept) == {"journal"}
    assert service.read_state().labeled_count == 1
