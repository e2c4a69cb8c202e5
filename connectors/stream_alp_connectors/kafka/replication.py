"""Selects the replication factor of new topics."""

import logging

from stream_alp_connectors.kafka.adapters.base import (
    Client,
    FatalKafkaError,
    NewTopic,
    ReplicationFactorError,
    TopicRejectedError,
)

log = logging.getLogger(__name__)

DEFAULT_REPLICATION_FACTOR = 3
# A cluster cannot create its transaction log on fewer brokers than this.
CLUSTER_SIZE_SETTING = "transaction.state.log.replication.factor"


def get_min_insync_replicas(replication_factor: int) -> int:
    """Return the minimum that lets one replica restart, and survives a loss where both can hold."""
    return 2 if replication_factor >= 3 else 1


def select_replication_factor(client: Client, topic: str) -> int:
    """Return 3, or the size of a smaller cluster. `topic` is the name of a missing topic.

    Raises FatalKafkaError if too many brokers are down: the factor would stay too low for good.
    """
    live_count = client.count_brokers()
    factor = DEFAULT_REPLICATION_FACTOR
    # A KRaft controller also accepts replicas on registered brokers that are down.
    while factor > live_count and not _is_accepted(client, topic, factor):
        factor -= 1
    expected_factor = factor
    if factor < DEFAULT_REPLICATION_FACTOR:
        if (value := client.get_broker_config().get(CLUSTER_SIZE_SETTING)) is not None:
            expected_factor = min(int(value), DEFAULT_REPLICATION_FACTOR)
        else:
            log.warning("new topics have replication factor %d, the number of brokers", factor)
    if factor < expected_factor or live_count < get_min_insync_replicas(factor):
        raise FatalKafkaError(
            f"only {live_count} of at least {max(factor, expected_factor)} brokers are up: "
            "start the others, or give --replication-factor"
        )
    return factor


def _is_accepted(client: Client, topic: str, replication_factor: int) -> bool:
    try:
        client.create_topics([NewTopic(topic, 1, replication_factor, {})], validate_only=True)
    except ReplicationFactorError:
        return False
    except TopicRejectedError:
        pass  # A policy is checked after the replicas are placed.
    return True
