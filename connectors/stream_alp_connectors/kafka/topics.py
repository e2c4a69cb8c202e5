"""Creates a service's topics, and validates that they support its delivery guarantees."""

import logging
import time
from collections.abc import Iterator, Mapping
from itertools import combinations

from stream_alp.errors import InvalidSettingsError, StreamAlpError
from stream_alp_connectors.kafka.adapters.base import (
    MAX_MESSAGE_BYTES,
    REQUEST_TIMEOUT_SECONDS,
    Client,
    FatalKafkaError,
    NewTopic,
    ReplicationFactorError,
    Topic,
    TopicRejectedError,
)
from stream_alp_connectors.kafka.config import Topics
from stream_alp_connectors.kafka.replication import (
    get_min_insync_replicas,
    select_replication_factor,
)

log = logging.getLogger(__name__)

DAY_MS = str(24 * 3600 * 1000)
WEEK_MS = str(7 * 24 * 3600 * 1000)
UNLIMITED_RETENTION = {"retention.ms": "-1", "retention.bytes": "-1"}
LARGE_MESSAGES = {"max.message.bytes": str(MAX_MESSAGE_BYTES)}
# Brokers delete only whole segments, so a segment's time span adds to the retention.
DAILY_SEGMENTS = {"segment.ms": DAY_MS}
WEEKLY_RETENTION = DAILY_SEGMENTS | {"retention.ms": WEEK_MS}
COMMON_SETTINGS = {"cleanup.policy": "delete", "unclean.leader.election.enable": "false"}
# The lag bounds how long erased content stays on the brokers' disks.
COMPACTION = {"cleanup.policy": "compact", "max.compaction.lag.ms": DAY_MS}
SETTINGS_BY_ROLE = {
    "oracle": LARGE_MESSAGES | WEEKLY_RETENTION,
    "labels": UNLIMITED_RETENTION | DAILY_SEGMENTS,
    "dead": WEEKLY_RETENTION,
    "proposals": LARGE_MESSAGES | DAILY_SEGMENTS | {"retention.ms": DAY_MS},
    "journal": LARGE_MESSAGES | UNLIMITED_RETENTION | COMPACTION,
    "served": LARGE_MESSAGES | WEEKLY_RETENTION | {"message.timestamp.type": "CreateTime"},
}
# With any other value, labels could be lost.
REQUIRED_SETTINGS = {
    "journal": {"cleanup.policy": "compact"},
    "labels": UNLIMITED_RETENTION | {"cleanup.policy": "delete"},
}
# Those that managed clusters reserve for themselves, and what then depends on the cluster.
OPTIONAL_SETTINGS = {
    "min.insync.replicas": "durability",
    "unclean.leader.election.enable": "durability",
    "segment.ms": "the time until erased text is deleted",
    "max.compaction.lag.ms": "the time until erased text is deleted",
    "message.timestamp.type": "the timestamps of served events",
}
PARTITIONED_ROLES = ("events", "predictions", "oracle")


class InvalidTopicsError(StreamAlpError):
    """Topics are missing, or are configured in a way that could lose labels."""


def create_topics(
    client: Client,
    topics: Topics,
    partition_count: int,
    replication_factor: int | None = None,
    overrides_by_role: Mapping[str, Mapping[str, str]] | None = None,
) -> None:
    """Create the missing topics, and leave the existing ones unchanged.

    An empty override omits the setting. A default that the cluster rejects is omitted with a
    warning, if it is optional.
    """
    overrides = overrides_by_role or {}
    _validate_overrides(overrides)
    names = topics._asdict()
    served = {"served": names.pop("served")}
    _create_missing_topics(client, names, partition_count, replication_factor, overrides)
    try:
        _create_missing_topics(client, served, partition_count, replication_factor, overrides)
    except FatalKafkaError as error:
        # A service of release 0.1.0 may lack the ACL, and must still deploy.
        log.warning("%s; only `serve` needs %s", error, topics.served)


def _create_missing_topics(
    client: Client,
    names_by_role: Mapping[str, str],
    partition_count: int,
    replication_factor: int | None,
    overrides_by_role: Mapping[str, Mapping[str, str]],
) -> None:
    existing = client.describe_topics(list(names_by_role.values()))
    missing = {role: name for role, name in names_by_role.items() if name not in existing}
    if not missing:
        return
    names = list(missing.values())
    factor = replication_factor or select_replication_factor(client, names[0])
    common = COMMON_SETTINGS | {"min.insync.replicas": str(get_min_insync_replicas(factor))}
    accepted: list[NewTopic] = []
    names_by_rejected_key: dict[str, list[str]] = {}
    # Every topic is validated first, so that a rejected override leaves nothing half created.
    for role, name in missing.items():
        overrides = overrides_by_role.get(role, {})
        config = common | SETTINGS_BY_ROLE.get(role, {}) | dict(overrides)
        config = {key: value for key, value in config.items() if value}
        _validate_min_insync_replicas(config, factor)
        topic = NewTopic(name, partition_count if role in PARTITIONED_ROLES else 1, factor, config)
        optional = [key for key in OPTIONAL_SETTINGS if key in config and key not in overrides]
        accepted.append(_find_accepted_topic(client, topic, optional))
        for key in config.keys() - accepted[-1].config.keys():
            names_by_rejected_key.setdefault(key, []).append(name)
    client.create_topics(accepted)
    for key, affected_names in sorted(names_by_rejected_key.items()):
        log.warning(
            "the cluster rejects %s for %s, so its own value determines %s",
            key,
            ", ".join(affected_names),
            OPTIONAL_SETTINGS[key],
        )
    # Brokers learn of a new topic shortly after the controller has created it.
    deadline = time.monotonic() + REQUEST_TIMEOUT_SECONDS
    while len(client.describe_topics(names)) < len(names) and time.monotonic() < deadline:
        time.sleep(0.05)


def _validate_overrides(overrides_by_role: Mapping[str, Mapping[str, str]]) -> None:
    for role, required in REQUIRED_SETTINGS.items():
        for key, value in required.items():
            if overrides_by_role.get(role, {}).get(key, value) != value:
                raise InvalidSettingsError(
                    f"the {role} topic needs {key}={value}, or labels could be lost; "
                    f"give --topic-setting ROLE:{key}=VALUE for the other roles"
                )


def _validate_min_insync_replicas(config: Mapping[str, str], replication_factor: int) -> None:
    value = config.get("min.insync.replicas", "")
    if value.isdecimal() and int(value) > replication_factor:
        raise InvalidSettingsError(
            f"min.insync.replicas={value} exceeds the replication factor {replication_factor}"
        )


def _find_accepted_topic(client: Client, topic: NewTopic, optional: list[str]) -> NewTopic:
    """Return `topic` without the fewest `optional` settings. A rejection need not name them."""
    for omitted in (x for size in range(len(optional) + 1) for x in combinations(optional, size)):
        config = {key: value for key, value in topic.config.items() if key not in omitted}
        try:
            client.create_topics([topic._replace(config=config)], validate_only=True)
        except ReplicationFactorError:
            raise
        except TopicRejectedError as error:
            rejection = str(error).rstrip(".")
        else:
            return topic._replace(config=config)
    raise TopicRejectedError(f"{rejection}; see --topic-setting and --replication-factor")


def get_worker_topics(topics: Topics) -> list[str]:
    """Return the names of the topics without which a worker cannot start."""
    return [name for name in topics if name != topics.served]


def find_topics(client: Client, *names: str) -> dict[str, Topic]:
    """Describe the topics called `names`. Raises InvalidTopicsError if any is missing."""
    descriptions = client.describe_topics(names)
    if missing := [name for name in names if name not in descriptions]:
        raise InvalidTopicsError(
            f"no topic {', '.join(missing)}: check --app, or run `stream-alp init`"
        )
    return descriptions


def validate_topics(client: Client, topics: Topics) -> dict[str, Topic]:
    """Describe a worker's topics. Raises InvalidTopicsError that lists every misconfiguration."""
    descriptions = find_topics(client, *get_worker_topics(topics))
    if problems := list(_find_problems(client, topics, descriptions)):
        raise InvalidTopicsError("; ".join(problems))
    return descriptions


def _find_problems(client: Client, topics: Topics, descriptions: dict[str, Topic]) -> Iterator[str]:
    for name in (topics.journal, topics.proposals):
        if descriptions[name].partition_count != 1:
            yield f"{name} has {descriptions[name].partition_count} partitions and must have 1"

    policy = client.get_topic_config(topics.journal)["cleanup.policy"]
    if policy != "compact":
        yield f"{topics.journal} would expire or keep erased content: set cleanup.policy=compact"

    if client.get_offset(topics.journal, 0, "log_start") > 0:
        yield f"{topics.journal} has lost its head: delete it and restore a backup"

    labels_config = client.get_topic_config(topics.labels)
    for name, value in REQUIRED_SETTINGS["labels"].items():
        if labels_config.get(name, value) != value:
            yield f"{topics.labels} could drop labels while no worker runs: set {name}={value}"
