"""Removes erased records from the brokers' files.

A broker deletes or compacts only closed segments, and closes one only when a record arrives after
`segment.ms`. So after an erasure, the coordinator's worker writes heartbeats to the journal and
labels topics until the segments that were open have closed.
"""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count
from math import ceil, inf

from stream_alp.settings import Settings
from stream_alp.state import JournalTime
from stream_alp.state.clock import DAY, HOUR
from stream_alp.state.journal_state import DEFAULT_EVENT_RETENTION_DAYS
from stream_alp_connectors.kafka.adapters.base import (
    REQUEST_TIMEOUT_SECONDS,
    Client,
    FatalKafkaError,
    TransientKafkaError,
)
from stream_alp_connectors.kafka.config import Topics
from stream_alp_connectors.kafka.journal import JournalReader
from stream_alp_connectors.kafka.topics import find_topics
from stream_alp_connectors.worker.context import WorkerContext

log = logging.getLogger(__name__)

HEARTBEAT_KEY_PREFIX = b"stream-alp.heartbeat."
# Brokers check retention every 5 minutes by default, and unlink a deleted segment a minute later.
BROKER_DELAY_SECONDS = 600.0
# Brokers write "no limit" as -1 or as the largest integer.
MAX_FINITE_SECONDS = 36_500 * DAY

CONTENT_BY_ROLE = {
    "journal": "text",
    "labels": "text",
    "proposals": "text",
    "oracle": "text",
    "dead": "text",
    "served": "text",
    "events": "text",
    "predictions": "ids",
}


@dataclass
class Purger:
    """Sends the heartbeats, and expires the served events, while this worker is the coordinator."""

    client: Client
    topics: Topics
    journal_reader: JournalReader
    context: WorkerContext
    _expiry_time: float = -inf
    _update: dict[str, int] | None = None
    _heartbeat_times: dict[str, float] = field(default_factory=dict)

    def run(self) -> None:
        """Check for new erasures periodically, until the worker stops."""
        context, state = self.context, self.journal_reader.state
        while not context.stop.wait(context.config.purge_check_interval_seconds):
            # Expired samples were never on the labels topic, which a restore reads again.
            for role, erasure in ("labels", state.example_erasure), ("journal", state.erasure):
                purged_position = self.journal_reader.checkpoint.purged.get(role, 0)
                if context.health.is_coordinator and erasure and erasure.position > purged_position:
                    self._send_heartbeat_if_due(role, erasure)
            if context.health.is_coordinator:
                self._expire_served_events_if_due(state.event_retention_seconds)

    def take_update(self) -> dict[str, int] | None:
        """Return and clear the positions to add to `LabelCheckpoint.purged`, by topic role.

        Unless it is None, the coordinator must write a checkpoint: that is the journal's heartbeat.
        """
        if (update := self._update) is not None:
            self._update = None
        return update

    def _send_heartbeat_if_due(self, role: str, erasure: JournalTime) -> None:
        clock, config = self.context.clock, self.client.get_topic_config(getattr(self.topics, role))
        roll_seconds = _get_roll_seconds(role, config)
        interval = _get_heartbeat_interval(roll_seconds)
        if clock.monotonic() < self._heartbeat_times.get(role, -inf) + interval:
            return
        self._heartbeat_times[role] = clock.monotonic()
        is_final = clock.time() > erasure.time + roll_seconds + interval
        if role == "labels":
            try:
                self._purge_labels()
            except (FatalKafkaError, TransientKafkaError) as error:
                log.warning("erased text stays in %s for now: %s", self.topics.labels, error)
                return
        self._update = (self._update or {}) | ({role: erasure.position} if is_final else {})

    def _expire_served_events_if_due(self, retention_seconds: float) -> None:
        """The topic's own retention covers the default."""
        client, name, clock = self.client, self.topics.served, self.context.clock
        interval = min(retention_seconds / 8 or HOUR, HOUR)
        is_due = clock.monotonic() >= self._expiry_time + interval
        if not is_due or retention_seconds >= DEFAULT_EVENT_RETENTION_DAYS * DAY:
            return
        self._expiry_time, cutoff_ms = (
            clock.monotonic(),
            int((clock.time() - retention_seconds) * 1000),
        )
        try:
            for topic in client.describe_topics([name]).values():
                for partition in range(topic.partition_count):
                    end = client.get_offset(name, partition, "high_watermark")
                    offset = client.find_offset_by_time(name, partition, max(cutoff_ms, 0))
                    offset = end if offset is None else offset
                    if offset > client.get_offset(name, partition, "log_start"):
                        client.delete_records(name, {partition: offset})
        except (FatalKafkaError, TransientKafkaError) as error:
            log.warning("expired events stay in %s for now: %s", name, error)

    def _purge_labels(self) -> None:
        client, name, context = self.client, self.topics.labels, self.context
        topic_id, partition_count = find_topics(client, name)[name]
        with client.create_producer() as producer:
            producer.send(name, _find_heartbeat_keys(partition_count), [None] * partition_count)
            producer.flush()
        # A closed segment is removed only after all of its records are read and deleted.
        end_offsets = [client.get_offset(name, i, "high_watermark") for i in range(partition_count)]
        deadline = context.clock.monotonic() + REQUEST_TIMEOUT_SECONDS
        while True:
            offsets = self.journal_reader.checkpoint.get_finished_offsets(topic_id)
            if all(offsets.get(partition, 0) >= end for partition, end in enumerate(end_offsets)):
                return client.delete_records(name, offsets)
            if context.stop.wait(0.05) or context.clock.monotonic() > deadline:
                raise TransientKafkaError("the coordinator has not read the topic to its end")


def is_heartbeat_key(key: bytes | None) -> bool:
    """Return whether a record of the labels topic is a heartbeat, which is not a label."""
    return key is not None and key.startswith(HEARTBEAT_KEY_PREFIX)


def describe_retention(client: Client, topics: Topics, settings: Settings) -> Iterator[str]:
    """Yield, for each topic, how long an erased event can stay in the brokers' files."""
    for role, content in CONTENT_BY_ROLE.items():
        name = getattr(topics, role)
        if role == "predictions" and settings.passthrough:
            content = "ids and passthrough fields"
        try:
            if role == "served" and not client.describe_topics([name]):
                continue
            seconds = _get_max_retention_seconds(role, client.get_topic_config(name))
        except (FatalKafkaError, TransientKafkaError):
            yield f"{name}: {content}, for a time that this user may not read from its settings"
            continue
        if seconds == inf:
            setting = "max.compaction.lag.ms" if role == "journal" else "retention.ms"
            yield f"{name}: {content}, with no time limit; set {setting} on it"
        else:
            hours = ceil((seconds + BROKER_DELAY_SECONDS) / HOUR)
            duration = f"{hours} h" if hours <= 72 else f"{hours // 24} days {hours % 24} h"
            condition = ", if a worker is running then" if role in ("journal", "labels") else ""
            yield f"{name}: {content}, for up to {duration}{condition}"


def _get_max_retention_seconds(role: str, config: Mapping[str, str]) -> float:
    roll_seconds = _get_roll_seconds(role, config)
    purge_seconds = roll_seconds + 2 * _get_heartbeat_interval(roll_seconds)
    if role == "labels":
        return purge_seconds
    if role == "journal":
        return max(purge_seconds, _read_seconds(config, "max.compaction.lag.ms"))
    if "delete" not in config["cleanup.policy"]:
        return inf
    return roll_seconds + _read_seconds(config, "retention.ms")


def _get_roll_seconds(role: str, config: Mapping[str, str]) -> float:
    """Return the age at which a new record closes the topic's open segment."""
    lag = _read_seconds(config, "max.compaction.lag.ms") if role == "journal" else inf
    return min(_read_seconds(config, "segment.ms"), lag)


def _get_heartbeat_interval(roll_seconds: float) -> float:
    return min(roll_seconds / 8, HOUR)


def _read_seconds(config: Mapping[str, str], name: str) -> float:
    seconds = int(config.get(name) or -1) / 1000
    return seconds if 0 <= seconds < MAX_FINITE_SECONDS else inf


def _find_heartbeat_keys(partition_count: int) -> list[bytes]:
    """Return one key for each partition."""
    from stream_alp_connectors.kafka.adapters.kafka_python import hash_key

    keys: dict[int, bytes] = {}
    candidates = (HEARTBEAT_KEY_PREFIX + b"%d" % index for index in count())
    while len(keys) < partition_count:
        key = next(candidates)
        keys.setdefault(hash_key(key) % partition_count, key)
    return list(keys.values())
