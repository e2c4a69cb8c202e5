"""New topics fit the cluster: its size, the brokers that are down, and its policy."""

import sys
from dataclasses import replace

import pytest

from stream_alp.errors import InvalidSettingsError, StreamAlpError
from stream_alp.settings import Settings
from stream_alp_connectors.kafka.adapters.base import (
    FatalKafkaError,
    ReplicationFactorError,
    Topic,
    TopicRejectedError,
    UnsupportedBrokerError,
)
from stream_alp_connectors.kafka.config import KafkaConfig
from stream_alp_connectors.kafka.provisioning import create_service
from stream_alp_connectors.kafka.replication import CLUSTER_SIZE_SETTING
from stream_alp_connectors.kafka.topics import create_topics
from stream_alp_connectors.kafka.worker_identity import claim_identity

TOPICS = KafkaConfig("", "app").topics
# What Amazon documents as editable on MSK Serverless.
SERVERLESS_SETTINGS = {
    "cleanup.policy",
    "compression.type",
    "max.message.bytes",
    "message.timestamp.type",
    "retention.bytes",
    "retention.ms",
}


class FakeCluster:
    """`placeable_count` includes brokers that are down under KRaft, and not under ZooKeeper."""

    def __init__(self, live_count=3, placeable_count=3, expected_count=None, allowed_settings=None):
        self.count_brokers = lambda: live_count
        config = {CLUSTER_SIZE_SETTING: str(expected_count)} if expected_count else {}
        self.get_broker_config = lambda: config
        self._placeable_count, self._allowed_settings = placeable_count, allowed_settings
        self.topics = {}

    def create_topics(self, topics, validate_only=False):
        for topic in topics:
            if topic.replication_factor > self._placeable_count:
                raise ReplicationFactorError("too few brokers")
            if topic.config.keys() - (self._allowed_settings or topic.config):
                raise TopicRejectedError("policy violation")
            if not validate_only:
                self.topics[topic.name] = topic

    def describe_topics(self, names):
        return {name: Topic("id", 1) for name in names if name in self.topics}


@pytest.mark.parametrize(
    ("counts", "given_factor", "expected"),
    [
        ((1, 1, 1), None, (1, "1")),
        ((1, 1, None), None, (1, "1")),
        ((2, 2, 2), None, (2, "1")),
        ((9, 9, 3), None, (3, "2")),
        ((2, 3, 3), None, (3, "2")),
        ((9, 9, 3), 5, (5, "2")),
        ((2, 2, 3), 2, (2, "1")),
    ],
)
def test_replication_fits_the_cluster(counts, given_factor, expected):
    create_topics(cluster := FakeCluster(*counts), TOPICS, 4, given_factor)
    chosen = [
        (x.replication_factor, x.config["min.insync.replicas"]) for x in cluster.topics.values()
    ]
    assert chosen == [expected] * len(TOPICS)


@pytest.mark.parametrize("counts", [(2, 2, 3), (1, 3, None)])
def test_maintenance_never_lowers_replication(counts):
    with pytest.raises(FatalKafkaError, match=r"of at least 3 brokers.*--replication-factor"):
        create_topics(cluster := FakeCluster(*counts), TOPICS, 4)
    assert not cluster.topics


def test_existing_service_deploys_during_maintenance(caplog):
    cluster = FakeCluster(2, 2, 3)
    cluster.topics = dict.fromkeys(set(TOPICS) - {TOPICS.served})
    create_topics(cluster, TOPICS, 4)
    assert "only `serve` needs app.served" in caplog.text


def test_optional_settings_that_a_policy_rejects_are_omitted_with_a_warning(caplog):
    create_topics(unrestricted := FakeCluster(), TOPICS, 4)
    create_topics(cluster := FakeCluster(allowed_settings=SERVERLESS_SETTINGS), TOPICS, 4)
    for name, topic in unrestricted.topics.items():
        expected = {key: x for key, x in topic.config.items() if key in SERVERLESS_SETTINGS}
        assert cluster.topics[name].config == expected
        assert all(f"rejects {key} for" in caplog.text for key in topic.config.keys() - expected)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"journal": {"segment.ms": "1000"}}, "policy violation; see --topic-setting"),
        ({"labels": {"retention.ms": "1000"}}, "labels topic needs retention.ms=-1"),
        ({"journal": {"cleanup.policy": ""}}, "journal topic needs cleanup.policy=compact"),
        ({"dead": {"min.insync.replicas": "4"}}, "exceeds the replication factor 3"),
    ],
)
def test_unusable_override_creates_nothing(overrides, message):
    cluster = FakeCluster(allowed_settings=SERVERLESS_SETTINGS)
    with pytest.raises(StreamAlpError, match=message):
        create_topics(cluster, TOPICS, 4, None, overrides)
    assert not cluster.topics


def test_setting_for_an_unknown_role_is_rejected():
    with pytest.raises(InvalidSettingsError, match="no topic has the role 'event'"):
        KafkaConfig("", "app", topic_settings={"event:retention.ms": "1"})


@pytest.mark.broker
def test_broker_applies_or_rejects_the_options(kafka_config, client):
    for changes, message in (
        ({"replication_factor": 2}, "(?i)replication factor"),
        ({"topic_settings": {"journal:segment.sm": "1"}}, r"segment\.sm"),
    ):
        with pytest.raises(TopicRejectedError, match=message):
            create_service(replace(kafka_config, **changes), Settings(), 1)
    assert not client.describe_topics(kafka_config.topics)
    settings = {"oracle:compression.type": "lz4", "compression.type": "zstd", "segment.ms": ""}
    create_service(replace(kafka_config, topic_settings=settings), Settings(), 1)
    topics = kafka_config.topics
    oracle, dead = map(client.get_topic_config, (topics.oracle, topics.dead))
    assert (oracle["compression.type"], dead["compression.type"]) == ("lz4", "zstd")
    assert dead["segment.ms"] == client.get_topic_config(topics.events)["segment.ms"]


@pytest.mark.broker
def test_broker_without_topic_ids_is_refused(broker, app):
    settings = {"api_version": "2.7"}
    kafka_config = KafkaConfig(
        broker.bootstrap, app, client="kafka-python", client_settings=settings
    )
    with pytest.raises(UnsupportedBrokerError, match=r"Kafka 2\.8 or later"):
        create_service(kafka_config, Settings(), 1)


def test_platform_without_file_locks_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "fcntl", None)
    with pytest.raises(StreamAlpError, match="needs Linux or macOS"), claim_identity("app"):
        pass
