"""The kafka-python adapter."""

import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import lru_cache, partial
from itertools import repeat
from statistics import mode
from typing import Any

import kafka
from kafka import OffsetAndMetadata, TopicPartition, errors
from kafka.admin import ConfigResource
from kafka.coordinator.assignors.range import RangePartitionAssignor
from kafka.net.sasl.oauth import AbstractTokenProvider
from kafka.partitioner import murmur2

from stream_alp.decoding.base import Headers
from stream_alp.errors import InvalidSettingsError, StreamAlpError
from stream_alp_connectors.closeable import Closeable
from stream_alp_connectors.kafka.adapters import base
from stream_alp_connectors.kafka.adapters.base import (
    REQUEST_TIMEOUT_SECONDS,
    FatalKafkaError,
    NewTopic,
    Offsets,
    RecordBatch,
    Topic,
    TransientKafkaError,
    to_milliseconds,
)
from stream_alp_connectors.kafka.adapters.token_provider import TokenCache, create_token_cache
from stream_alp_connectors.kafka.config import KafkaConfig

LIBRARY_LOG = base.ClientLog("kafka")
JOIN_POLL_SECONDS = 1.0
# Exceeds the lifetime of a dead member's open transaction, which makes its offsets unstable.
REWIND_TIMEOUT_SECONDS = 20.0
FATAL_ERRORS = (
    errors.AuthorizationError,
    errors.InvalidConfigurationError,
    errors.InvalidSessionTimeoutError,
    errors.KafkaConfigurationError,
    errors.MessageSizeTooLargeError,
    errors.SaslAuthenticationFailedError,
    errors.UnsupportedCodecError,
    errors.UnsupportedSaslMechanismError,
    errors.UnsupportedVersionError,
)
CONSUMER_SETTINGS = {
    "auto_offset_reset": "earliest",
    "enable_auto_commit": False,
    "isolation_level": "read_committed",
    "partition_assignment_strategy": [RangePartitionAssignor],
    "session_timeout_ms": to_milliseconds(base.SESSION_TIMEOUT_SECONDS),
    "heartbeat_interval_ms": to_milliseconds(base.HEARTBEAT_INTERVAL_SECONDS),
}
RANDOM_ACCESS_SETTINGS = {
    "fetch_max_wait_ms": to_milliseconds(base.RANDOM_ACCESS_WAIT_SECONDS),
    "max_partition_fetch_bytes": base.RANDOM_ACCESS_FETCH_BYTES,
}
PRODUCER_SETTINGS = {
    # As in librdkafka. A quota can hold a record in the buffer for minutes.
    "delivery_timeout_ms": 300_000,
    "enable_idempotence": True,
    "batch_size": 256 * 1024,
    "linger_ms": 1000,
    "max_request_size": base.MAX_MESSAGE_BYTES,
}
CLIENT_CLASSES = (kafka.KafkaAdminClient, kafka.KafkaConsumer, kafka.KafkaProducer)


@lru_cache(maxsize=2**14)
def hash_key(key: bytes) -> int:
    """Return the partitioning hash of `key`, which the library would compute for every record."""
    return int(murmur2(key)) & 0x7FFFFFFF


@contextmanager
def translate_errors(action: str) -> Iterator[None]:
    """Convert the library's exceptions to FatalKafkaError or TransientKafkaError."""
    try:
        yield
    except errors.KafkaError as error:
        # A failed transaction wraps its first error in a generic one.
        cause = next((arg for arg in error.args if isinstance(arg, errors.KafkaError)), error)
        error_type = FatalKafkaError if isinstance(cause, FATAL_ERRORS) else TransientKafkaError
        raise error_type(f"cannot {action}: {cause}") from None


# BEGIN private kafka-python API. Each function works around a defect of 3.0.13 and depends on its
# internals. Review this section before widening the version range in pyproject.toml.


def create_native_client(client_class: Any, settings: dict[str, Any]) -> Any:
    """Construct `client_class`, which would leak its network thread if it could not connect."""
    action = f"connect to Kafka at {','.join(settings['bootstrap_servers'])}"
    LIBRARY_LOG.recent_lines.clear()
    with translate_errors(action), ExitStack() as on_error:

        def create_network_client(**config: Any) -> Any:
            network_class = client_class.DEFAULT_CONFIG["kafka_client"]
            return on_error.enter_context(closing(network_class(**config)))

        try:
            native = client_class(**settings | {"kafka_client": create_network_client})
        except errors.KafkaTimeoutError:
            raise create_connection_error(action) from None
        on_error.pop_all()
    return native


def create_connection_error(action: str) -> StreamAlpError:
    """Return the cause of a failed connection, which the library only logs."""
    lines = (line.partition("Connection lost: ")[2] for line in LIBRARY_LOG.recent_lines.copy())
    causes = [*filter(None, lines), "timed out"]
    for cause in causes:
        if "SaslAuthenticationFailed" in cause:
            return FatalKafkaError(f"cannot {action}: {cause}")
    # The deadline aborts the last attempt, and a response is lost if a disconnect accompanies it.
    hint = ", as it does when authentication fails or the security protocol is wrong"
    cause = mode(causes).replace("socket disconnected", f"the broker disconnected{hint}")
    return TransientKafkaError(f"cannot {action}: {cause}")


def request_rejoin(consumer: Any) -> None:
    """Without this, a join that new metadata triggered never completes if a poll times out."""
    consumer._coordinator.request_rejoin()


def discard_offset_requests(consumer: Any) -> None:
    """The library reuses requests that a poll abandoned, whose responses may be stale."""
    consumer._coordinator._offset_fetch_futures.clear()


def close_without_flush(producer: Any) -> None:
    """With a zero timeout, the flush inside `close` raises before the sender thread is stopped."""
    producer.flush = lambda timeout: None
    producer.close(timeout=0)


def limit_fetch_size(consumer: Any, throttle_seconds: float) -> None:
    """The library has no method to change the size."""
    if throttle_seconds:
        config = consumer._fetcher.config
        config["fetch_max_bytes"] = min(config["fetch_max_bytes"], base.THROTTLED_FETCH_BYTES)


def observe_throttling(native: Any, record_seconds: Callable[[float], None]) -> None:
    """The library reports a throttle only in its metrics, which cost CPU for every record."""
    manager = getattr(native, "_sender", native)._client._manager
    get_connection = manager.get_connection

    def get_observed_connection(*arguments: Any, **keywords: Any) -> Any:
        connection = get_connection(*arguments, **keywords)
        if "_maybe_throttle" not in vars(connection):
            apply_throttle = connection._maybe_throttle

            def observe(response: object) -> None:
                record_seconds(getattr(response, "throttle_time_ms", 0) / 1000)
                apply_throttle(response)

            connection._maybe_throttle = observe
        return connection

    manager.get_connection = get_observed_connection


# END private kafka-python API.


@contextmanager
def close_on_error(resource: Closeable) -> Iterator[None]:
    """Close `resource` only if the block raises."""
    try:
        yield
    except BaseException:
        resource.close()
        raise


def to_offset_map(topic: str, offsets: Offsets) -> dict[TopicPartition, OffsetAndMetadata]:
    """Return `offsets` of `topic` in the library's form."""
    return {
        TopicPartition(topic, partition): OffsetAndMetadata(offset, "", -1)
        for partition, offset in offsets.items()
    }


def to_header_list(headers: Headers | None) -> list[tuple[str, bytes]] | None:
    """Return `headers` in the library's form, which has no null value."""
    return [(name, value or b"") for name, value in headers] if headers else None


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """The library's interface to `tokens`."""

    def __init__(self, tokens: TokenCache) -> None:
        self._tokens = tokens

    def token(self) -> str:
        try:
            return self._tokens.get_token().value
        except TransientKafkaError as error:
            # The library retries this, whereas a rejected token would be fatal.
            raise errors.KafkaConnectionError(str(error)) from None


class KafkaPythonConsumer(base.Consumer):
    """The consumer interface on kafka-python."""

    def __init__(self, topic: str, settings: dict[str, Any]) -> None:
        super().__init__(topic)
        self._must_rewind = False
        self.native = create_native_client(kafka.KafkaConsumer, settings)
        observe_throttling(self.native, partial(limit_fetch_size, self.native))

    def join(self) -> None:
        consumer = self

        class Listener(kafka.ConsumerRebalanceListener):  # type: ignore[misc]
            def on_partitions_revoked(self, _: object) -> None:
                consumer.on_partitions_revoked()
                request_rejoin(consumer.native)

            def on_partitions_assigned(self, assignment: set[TopicPartition]) -> None:
                consumer.on_partitions_assigned(
                    (item.partition for item in assignment), consumer.native.group_metadata()
                )
                consumer._must_rewind = True

        # A group leader assigns no partition of a topic whose metadata it has not fetched.
        with translate_errors(f"read {self.topic}"):
            self.native.beginning_offsets([TopicPartition(self.topic, 0)])
        self.on_partitions_revoked()
        self.native.subscribe([self.topic], listener=Listener())

    def assign(self, offsets: Offsets) -> None:
        self.native.assign(list(to_offset_map(self.topic, offsets)))
        for partition, offset in offsets.items():
            self.native.seek(TopicPartition(self.topic, partition), offset)
        self.partitions = frozenset(offsets)

    def poll(self, max_records: int, timeout_seconds: float) -> RecordBatch:
        self.check_join_timeout()
        with translate_errors(f"read {self.topic}"):
            # An offset fetch would queue behind a join in progress.
            if self._must_rewind and not self.joining_since:
                base.call_with_timeout("an offset fetch", self._rewind, REWIND_TIMEOUT_SECONDS)
            records = self._collect(max_records, time.monotonic() + timeout_seconds)
        return RecordBatch(
            [record.key for record in records],
            [record.value for record in records],
            {record.partition: record.offset + 1 for record in records},
            lambda index: (records[index].partition, records[index].offset),
            lambda index: records[index].headers,
            lambda index: records[index].timestamp,
        )

    def _collect(self, max_records: int, deadline: float) -> list[Any]:
        records: list[Any] = []
        while not (self.joining_since or self._must_rewind):
            wait_seconds = max(0, deadline - time.monotonic())
            if not self.partitions:  # The library would busy-wait.
                time.sleep(wait_seconds)
                wait_seconds = 0
            for fetched in self.native.poll(
                to_milliseconds(wait_seconds), max_records - len(records)
            ).values():
                records += fetched
            is_done = len(records) == max_records or time.monotonic() >= deadline
            if is_done and not (self.joining_since or self._must_rewind):
                return records
        # The library loses a join that completes between two polls, so poll until it completes.
        deadline = max(deadline, time.monotonic() + JOIN_POLL_SECONDS)
        while self.joining_since and time.monotonic() < deadline:
            self.native.poll(100, 1)
        return []

    def _rewind(self) -> None:
        """Seek to the group's offsets: the library keeps stale positions across a rebalance."""
        discard_offset_requests(self.native)
        offsets = {
            topic_partition: self.native.committed(
                topic_partition, timeout_ms=to_milliseconds(REQUEST_TIMEOUT_SECONDS)
            )
            for topic_partition in self.native.assignment()
        }
        missing = [
            topic_partition.partition
            for topic_partition, offset in offsets.items()
            if offset is None
        ]
        recovered = self.recover_offsets(missing) if missing else {}
        for topic_partition, committed in offsets.items():
            offset = recovered.get(topic_partition.partition, committed)
            if offset is None:
                self.native.seek_to_beginning(topic_partition)
            else:
                self.native.seek(topic_partition, offset)
        self._must_rewind = False

    def get_position(self, partition: int) -> int | None:
        with translate_errors(f"read {self.topic}"):
            offset: int | None = self.native.position(TopicPartition(self.topic, partition), 0)
        return offset

    def get_lag(self) -> int | None:
        if self.joining_since or self._must_rewind:
            return None
        lag = 0
        for partition in self.partitions:
            end = self.native.highwater(TopicPartition(self.topic, partition))
            if end is not None and (position := self.get_position(partition)) is not None:
                lag += max(0, end - position)
        return lag

    def commit(self, offsets: Offsets) -> None:
        with translate_errors(f"commit offsets of {self.topic}"):
            self.native.commit(
                to_offset_map(self.topic, offsets), to_milliseconds(REQUEST_TIMEOUT_SECONDS)
            )

    def close(self) -> None:
        close = partial(self.native.close, False, to_milliseconds(base.CLOSE_TIMEOUT_SECONDS))
        with suppress(errors.KafkaError, TransientKafkaError):
            base.call_with_timeout("closing the consumer", close, 2 * base.CLOSE_TIMEOUT_SECONDS)


class KafkaPythonProducer(base.Producer):
    """The producer interface on kafka-python."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._futures: list[Any] = []
        self._throttles = base.ThrottleTracker(settings.get("transaction_timeout_ms"))
        self.native = create_native_client(kafka.KafkaProducer, settings)
        observe_throttling(self.native, self._throttles.record)

    def send(
        self,
        topic: str,
        keys: Sequence[bytes | None],
        values: Sequence[bytes | None],
        headers: Sequence[Headers | None] | None = None,
        timestamps: Sequence[int] | None = None,
    ) -> None:
        if not values:
            return
        with translate_errors(f"write to {topic}"):
            send, partition_count = self.native.send, len(self.native.partitions_for(topic))
            self._futures += map(
                send,
                repeat(topic),
                values,
                keys,
                map(to_header_list, headers) if headers else repeat(None),
                [hash_key(key) % partition_count if key else None for key in keys],
                timestamps or repeat(None),
            )

    def flush(self) -> None:
        futures, self._futures = self._futures, []
        with translate_errors("write"):
            base.wait_for_flush(self._try_flush, self._throttles)
            # `flush` does not report failed records.
            for future in futures:
                if not future.succeeded():
                    future.get(REQUEST_TIMEOUT_SECONDS)

    def _try_flush(self, timeout_seconds: float) -> bool:
        with suppress(errors.KafkaTimeoutError):
            self.native.flush(timeout_seconds)
            return True
        return False

    def take_throttle_seconds(self) -> float:
        return self._throttles.take_max_seconds()

    def begin(self) -> None:
        with translate_errors("begin a transaction"):
            self.native.begin_transaction()

    def commit(self, member: base.Consumer | None, offsets: Mapping[str, Offsets]) -> None:
        topic_partitions: dict[TopicPartition, OffsetAndMetadata] = {}
        for topic in offsets:
            topic_partitions |= to_offset_map(topic, offsets[topic])

        def commit_with_offsets() -> None:
            if topic_partitions and member is not None:
                if member.group_metadata.generation_id < 0:
                    raise TransientKafkaError("the group evicted this member during its join")
                self.native.send_offsets_to_transaction(topic_partitions, member.group_metadata)
            self.native.commit_transaction()

        self.flush()
        with translate_errors("commit a transaction"):
            base.call_with_timeout(
                "a transaction commit", commit_with_offsets, base.COMMIT_TIMEOUT_SECONDS
            )

    def close(self) -> None:
        close_without_flush(self.native)


class KafkaPythonClient(base.Client):
    """The client interface on kafka-python."""

    def __init__(self, kafka_config: KafkaConfig, client_id: str) -> None:
        self._kafka_config = kafka_config
        self._client_id = client_id
        self._user_settings = dict(map(parse_setting, kafka_config.client_settings.items()))
        self._tokens = create_token_cache(kafka_config)
        if (
            kafka_config.sasl_mechanism == "OAUTHBEARER"
            and kafka_config.uses_sasl
            and not self._tokens
        ):
            raise InvalidSettingsError("OAUTHBEARER on kafka-python needs --sasl-token-provider")
        self._admin = create_native_client(
            kafka.KafkaAdminClient, self._build_settings(kafka.KafkaAdminClient, {})
        )

    def _build_settings(self, client_class: Any, overrides: Mapping[str, Any]) -> dict[str, Any]:
        kafka_config = self._kafka_config
        settings = {
            "bootstrap_servers": kafka_config.bootstrap.split(","),
            "client_id": self._client_id,
            "metrics_enabled": False,
            "allow_auto_create_topics": False,
            "bootstrap_timeout_ms": to_milliseconds(self._kafka_config.connect_timeout_seconds),
            "max_block_ms": to_milliseconds(REQUEST_TIMEOUT_SECONDS),
            "metadata_max_age_ms": to_milliseconds(base.METADATA_INTERVAL_SECONDS),
            "reconnect_backoff_max_ms": to_milliseconds(base.MAX_RECONNECT_BACKOFF_SECONDS),
            "retry_backoff_ms": to_milliseconds(base.RETRY_BACKOFF_SECONDS),
            "security_protocol": kafka_config.security_protocol,
            "sasl_mechanism": kafka_config.sasl_mechanism if kafka_config.uses_sasl else None,
            "sasl_plain_username": kafka_config.sasl_username,
            "sasl_plain_password": kafka_config.sasl_password,
            "ssl_cafile": kafka_config.tls_ca,
            "ssl_certfile": kafka_config.tls_certificate,
            "ssl_keyfile": kafka_config.tls_key,
            "ssl_password": kafka_config.tls_key_password,
            **overrides,
            **self._user_settings,
        }
        if self._tokens is not None:
            self._tokens.get_token()  # Raises the cause of a failure.
            settings["sasl_oauth_token_provider"] = TokenProvider(self._tokens)
        return {
            name: value for name, value in settings.items() if name in client_class.DEFAULT_CONFIG
        }

    def _create_consumer(self, topic: str, overrides: dict[str, Any]) -> KafkaPythonConsumer:
        settings = CONSUMER_SETTINGS | overrides
        return KafkaPythonConsumer(topic, self._build_settings(kafka.KafkaConsumer, settings))

    def subscribe(
        self,
        topic: str,
        group: str,
        max_poll_interval_seconds: float = base.MAX_POLL_INTERVAL_SECONDS,
    ) -> base.Consumer:
        consumer = self._create_consumer(
            topic,
            {"group_id": group, "max_poll_interval_ms": to_milliseconds(max_poll_interval_seconds)},
        )
        with close_on_error(consumer):
            consumer.join()
        return consumer

    def create_reader(
        self, topic: str, offsets: Offsets, is_random_access: bool = False
    ) -> base.Consumer:
        consumer = self._create_consumer(topic, RANDOM_ACCESS_SETTINGS if is_random_access else {})
        consumer.assign(offsets)
        return consumer

    def create_producer(self) -> base.Producer:
        return KafkaPythonProducer(self._build_settings(kafka.KafkaProducer, PRODUCER_SETTINGS))

    def create_transactional_producer(
        self, transactional_id: str, timeout_seconds: float
    ) -> base.Producer:
        settings = {
            "transactional_id": transactional_id,
            "transaction_timeout_ms": to_milliseconds(timeout_seconds),
        }
        producer = KafkaPythonProducer(
            self._build_settings(kafka.KafkaProducer, PRODUCER_SETTINGS | settings)
        )
        with (
            close_on_error(producer),
            translate_errors(f"initialize the transactional id {transactional_id}"),
        ):
            producer.native.init_transactions()
        return producer

    def count_brokers(self) -> int:
        return len(self._list_broker_ids())

    def _list_broker_ids(self) -> list[int]:
        with translate_errors("describe the cluster"):
            brokers = self._admin.describe_cluster()["brokers"]
        return [broker["broker_id"] for broker in brokers if not broker.get("is_fenced")]

    def get_broker_config(self) -> dict[str, str]:
        with suppress(errors.KafkaError):
            for broker_id in self._list_broker_ids():
                return self._describe_config("broker", str(broker_id))
        return {}

    def _describe_config(self, resource_type: str, resource_name: str) -> dict[str, str]:
        resources = [ConfigResource(resource_type, resource_name)]
        entries = self._admin.describe_configs(resources, config_filter="all")[resource_type]
        return {name: entry["value"] for name, entry in entries[resource_name].items()}

    def describe_topics(self, topics: Sequence[str]) -> dict[str, Topic]:
        with translate_errors("describe topics"):
            replies = self._admin.describe_topics(list(topics))
        descriptions = {}
        for reply in replies:
            if "topic_id" not in reply:
                raise base.UnsupportedBrokerError
            error = errors.for_code(reply["error_code"])
            if error is errors.NoError:
                topic_id = str(reply["topic_id"] or "").replace("-", "")
                if not topic_id.strip("0"):
                    raise base.UnsupportedBrokerError
                descriptions[reply["name"]] = Topic(topic_id, len(reply["partitions"]))
            elif error is not errors.UnknownTopicOrPartitionError:
                with translate_errors(f"describe {reply['name']}"):
                    raise error()
        return descriptions

    def get_topic_config(self, topic: str) -> dict[str, str]:
        with translate_errors(f"read the configuration of {topic}"):
            config = self._describe_config("topic", topic)
        if not config:  # The library discards the broker's error.
            raise FatalKafkaError(f"cannot read the configuration of {topic}: authorization failed")
        return config

    def create_topics(self, topics: Sequence[NewTopic], validate_only: bool = False) -> None:
        new_topics = {
            topic.name: {
                "num_partitions": topic.partition_count,
                "replication_factor": topic.replication_factor,
                "configs": topic.config,
            }
            for topic in topics
        }
        with translate_errors("create topics"):
            replies = self._admin.create_topics(
                new_topics, validate_only=validate_only, raise_errors=False
            )["topics"]
        for reply in replies:
            if (code := reply["error_code"]) not in (0, base.TOPIC_ALREADY_EXISTS):
                message = reply["error_message"] or errors.for_code(code).description
                base.raise_for_topic_error(reply["name"], code, message)
                with translate_errors(f"create {reply['name']}"):
                    raise errors.for_code(code)(message)

    def get_offset(self, topic: str, partition: int, kind: base.OffsetKind) -> int:
        offset_spec = kafka.OffsetSpec.EARLIEST if kind == "log_start" else kafka.OffsetSpec.LATEST
        levels = kafka.IsolationLevel
        level = levels.READ_COMMITTED if kind == "last_stable" else levels.READ_UNCOMMITTED
        return self._list_offset(topic, partition, offset_spec, level)

    def find_offset_by_time(self, topic: str, partition: int, timestamp_ms: int) -> int | None:
        level = kafka.IsolationLevel.READ_UNCOMMITTED
        offset = self._list_offset(topic, partition, max(timestamp_ms, 0), level)
        return offset if offset >= 0 else None

    def _list_offset(self, topic: str, partition: int, offset_spec: Any, level: Any) -> int:
        topic_partition = TopicPartition(topic, partition)
        with translate_errors(f"find the offsets of {topic}"):
            return int(
                self._admin.list_partition_offsets({topic_partition: offset_spec}, level)[
                    topic_partition
                ].offset
            )

    def delete_records(self, topic: str, offsets: Offsets) -> None:
        topic_partitions = {
            TopicPartition(topic, partition): offsets[partition] for partition in offsets
        }
        with translate_errors(f"delete records of {topic}"):
            self._admin.delete_records(topic_partitions)

    def close(self) -> None:
        self._admin.close()


def parse_setting(setting: tuple[str, str]) -> tuple[str, Any]:
    """Convert a name and value to the library's form: ("linger.ms", "5") to ("linger_ms", 5)."""
    name, text = setting[0].replace(".", "_"), setting[1]
    defaults = [cls.DEFAULT_CONFIG[name] for cls in CLIENT_CLASSES if name in cls.DEFAULT_CONFIG]
    if not defaults:
        raise InvalidSettingsError(f"kafka-python has no setting {setting[0]!r}")
    if not isinstance(defaults[0], int | float) and not name.endswith("_bytes"):
        return name, text
    try:
        return name, json.loads(text.lower())
    except ValueError:
        raise InvalidSettingsError(f"{setting[0]} takes a number, true or false") from None
