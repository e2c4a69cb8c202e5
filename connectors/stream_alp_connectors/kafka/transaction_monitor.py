"""Detects hanging transactions, which block every reader without an error."""

from stream_alp_connectors.kafka.adapters.base import Client
from stream_alp_connectors.kafka.config import Topics
from stream_alp_connectors.worker.context import WorkerContext

OUTPUT_ROLES = ("predictions", "oracle", "dead", "proposals", "journal")


def monitor_transactions(client: Client, topics: Topics, context: WorkerContext) -> None:
    """Record the age of each output topic's oldest open transaction, until the worker stops.

    Only the coordinator's worker checks, so the brokers' load is independent of the worker count.
    """
    roles = {getattr(topics, role): role for role in OUTPUT_ROLES}
    # When each open transaction was first seen, by its topic, partition and first offset.
    seen_times: dict[tuple[str, int, int], float] = {}
    while not context.stop.wait(context.config.transaction_check_interval_seconds):
        descriptions = client.describe_topics(list(roles)) if context.health.is_coordinator else {}
        open_transactions = [
            (name, partition, offset)
            for name, topic in descriptions.items()
            for partition in range(topic.partition_count)
            if not context.stop.is_set()
            and (offset := _find_first_unstable_offset(client, name, partition)) is not None
        ]
        now = context.clock.monotonic()
        seen_times = {key: seen_times.get(key, now) for key in open_transactions}
        ages = {roles[name]: 0.0 for name in descriptions}
        for (name, _, _), seen_time in seen_times.items():
            ages[roles[name]] = max(ages[roles[name]], now - seen_time)
        context.metrics.record_open_transactions(ages)


def _find_first_unstable_offset(client: Client, topic: str, partition: int) -> int | None:
    # In this order, a transaction that begins between the two requests is not reported.
    high_watermark = client.get_offset(topic, partition, "high_watermark")
    last_stable = client.get_offset(topic, partition, "last_stable")
    return last_stable if last_stable < high_watermark else None
