"""Selects the client library."""

from importlib.util import find_spec

from stream_alp.errors import MissingExtraError
from stream_alp_connectors.kafka.adapters.base import Client
from stream_alp_connectors.kafka.config import KafkaConfig


def create_client(kafka_config: KafkaConfig, client_id: str = "stream-alp") -> Client:
    """Connect with the configured library. Raises MissingExtraError if it is not installed."""
    has_confluent = find_spec("confluent_kafka") is not None
    if kafka_config.client == "confluent-kafka" and not has_confluent:
        raise MissingExtraError("--client confluent-kafka", "fast")
    if has_confluent and kafka_config.client != "kafka-python":
        from stream_alp_connectors.kafka.adapters.confluent import ConfluentClient

        return ConfluentClient(kafka_config, client_id)
    from stream_alp_connectors.kafka.adapters.kafka_python import KafkaPythonClient

    return KafkaPythonClient(kafka_config, client_id)
