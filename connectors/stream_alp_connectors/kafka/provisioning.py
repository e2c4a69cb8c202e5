"""Creates a service on Kafka: its topics, and the first entries of its journal."""

import time
from collections.abc import Callable

from stream_alp.settings import Settings
from stream_alp.state import JournalState
from stream_alp_connectors.initialization import create_initial_entries, require_same_settings
from stream_alp_connectors.kafka import journal
from stream_alp_connectors.kafka.adapters.base import REQUEST_TIMEOUT_SECONDS, Client, Producer
from stream_alp_connectors.kafka.adapters.factory import create_client
from stream_alp_connectors.kafka.config import KafkaConfig, Topics
from stream_alp_connectors.kafka.service_client import KafkaServiceClient
from stream_alp_connectors.kafka.topics import create_topics, validate_topics

# Long enough to restore a large journal, and within the maximum that brokers allow by default.
TRANSACTION_TIMEOUT_SECONDS = 600.0


def create_service(
    kafka_config: KafkaConfig,
    settings: Settings,
    partition_count: int,
    uses_default_features: bool = False,
    starts_at_end: bool = False,
) -> None:
    """See `ServiceLocation.create_service`."""
    topic = kafka_config.topics.journal
    with create_client(kafka_config) as client:
        has_topic = topic in client.describe_topics([topic])
        exists = has_topic and _read_first_entry(client, kafka_config) is not None
        checkpoint = journal.LabelCheckpoint()
        if starts_at_end and not exists:
            checkpoint = _create_end_checkpoint(client, kafka_config.topics.events)
    entries = [] if exists else create_initial_entries(settings, uses_default_features, time.time)

    def write_entries(producer: Producer) -> None:
        journal.send_entries(producer, topic, entries)
        journal.send_checkpoint(producer, topic, checkpoint)

    if not initialize_journal(kafka_config, partition_count, write_entries):
        with create_client(kafka_config) as client, KafkaServiceClient(kafka_config) as service:
            first_entry = _read_first_entry(client, kafka_config)
            require_same_settings(
                service, settings, uses_default_features, kafka_config.app, first_entry
            )


def initialize_journal(
    kafka_config: KafkaConfig, partition_count: int, write: Callable[[Producer], None]
) -> bool:
    """Create any missing topics, and call `write` inside the journal's first transaction.

    Returns False, without calling `write`, if the journal already has entries.
    """
    with create_client(kafka_config) as client:
        overrides = {role: kafka_config.get_topic_settings(role) for role in Topics._fields}
        create_topics(
            client, kafka_config.topics, partition_count, kafka_config.replication_factor, overrides
        )
        validate_topics(client, kafka_config.topics)
        # Check before fencing, to spare a running coordinator, and after, in case of a race.
        if _read_first_entry(client, kafka_config):
            return False
        with journal.create_journal_producer(
            client, kafka_config, TRANSACTION_TIMEOUT_SECONDS
        ) as producer:
            if _read_first_entry(client, kafka_config):
                return False
            producer.begin()
            write(producer)
            producer.commit(None, {})
        # Readers see a transaction shortly after its commit returns.
        topic, deadline = kafka_config.topics.journal, time.monotonic() + REQUEST_TIMEOUT_SECONDS
        end_offset = client.get_offset(topic, 0, "high_watermark")
        while (
            client.get_offset(topic, 0, "last_stable") < end_offset and time.monotonic() < deadline
        ):
            time.sleep(0.01)
    return True


def _create_end_checkpoint(client: Client, name: str) -> journal.LabelCheckpoint:
    """Return a checkpoint from which scorers skip the committed records of the topic `name`."""
    if (topic := client.describe_topics([name]).get(name)) is None:
        return journal.LabelCheckpoint()
    offsets = {x: client.get_offset(name, x, "last_stable") for x in range(topic.partition_count)}
    return journal.LabelCheckpoint(
        events_topic_id=topic.id, event_offsets=offsets, start_offsets=offsets
    )


def _read_first_entry(client: Client, kafka_config: KafkaConfig) -> bytes | None:
    with journal.JournalReader(
        client, kafka_config.topics.journal, JournalState()
    ) as journal_reader:
        return next((batch.values[0] for batch in journal_reader.read_to_end()), None)
