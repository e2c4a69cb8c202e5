"""The confluent-kafka adapter."""

import importlib
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import repeat
from operator import itemgetter
from typing import Any

import confluent_kafka as confluent
from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from stream_alp.decoding.base import Headers
from stream_alp.errors import InvalidSettingsError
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

# Its type hints hide most of its public names.
admin: Any = importlib.import_module("confluent_kafka.admin")

LIBRARY_LOG = base.ClientLog("confluent_kafka")
POLL_INTERVAL_SECONDS = 0.01
OFFSET_FETCH_TIMEOUT_SECONDS = 1.0
STALE_TOKEN_LIFETIME_SECONDS = 2.0
MIN_TOKEN_PROVIDER_VERSION = 0x020D0000
FATAL_ERRORS = {
    KafkaError._INVALID_ARG,
    KafkaError._UNSUPPORTED_FEATURE,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.INVALID_CONFIG,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.INVALID_TRANSACTION_TIMEOUT,
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
}
LEADER_CHANGE_ERRORS = {
    KafkaError.FENCED_LEADER_EPOCH,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError.UNKNOWN_LEADER_EPOCH,
}
CONSUMER_SETTINGS = {
    "auto.offset.reset": "earliest",
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "isolation.level": "read_committed",
    "partition.assignment.strategy": "range",
    "session.timeout.ms": to_milliseconds(base.SESSION_TIMEOUT_SECONDS),
    "heartbeat.interval.ms": to_milliseconds(base.HEARTBEAT_INTERVAL_SECONDS),
    # At the default, a backlog is fetched in bursts with idle seconds between them.
    "fetch.queue.backoff.ms": 5,
}
RANDOM_ACCESS_SETTINGS = {
    "fetch.wait.max.ms": to_milliseconds(base.RANDOM_ACCESS_WAIT_SECONDS),
    "max.partition.fetch.bytes": base.RANDOM_ACCESS_FETCH_BYTES,
    "queued.max.messages.kbytes": 1024,
}
PRODUCER_SETTINGS = {
    "enable.idempotence": True,
    "partitioner": "murmur2_random",
    "message.max.bytes": base.MAX_MESSAGE_BYTES,
    # Callers limit the records that they send between flushes.
    "queue.buffering.max.messages": 0,
    "queue.buffering.max.kbytes": 2**31 - 1,
}


@contextmanager
def translate_errors(action: str) -> Iterator[None]:
    """Convert the library's exceptions to FatalKafkaError or TransientKafkaError."""
    try:
        yield
    except KafkaException as exception:
        error = exception.args[0]
        error_type = FatalKafkaError if error.code() in FATAL_ERRORS else TransientKafkaError
        raise error_type(f"cannot {action}: {error.str()}") from None
    except TimeoutError:
        raise TransientKafkaError(f"cannot {action}: timed out") from None


def wait_for_error_code(reply: Any) -> int:
    """Wait for the future of an admin request, and return its error code."""
    error = reply.exception(REQUEST_TIMEOUT_SECONDS)
    return int(error.args[0].code() if error else KafkaError.NO_ERROR)


def to_topic_partitions(topic: str, offsets: Offsets) -> list[TopicPartition]:
    """Return `offsets` of `topic` in the library's form."""
    return [TopicPartition(topic, partition, offset) for partition, offset in offsets.items()]


def read_columns(messages: list[Any]) -> base.RecordColumns:
    """Return the metadata of `messages`."""
    getters: tuple[Any, ...] = Message.partition, Message.offset, Message.timestamp, Message.headers
    partitions, offsets, timestamps, headers = (map(getter, messages) for getter in getters)
    return base.RecordColumns(
        list(partitions), list(offsets), list(map(itemgetter(1), timestamps)), list(headers)
    )


def supply_token(tokens: TokenCache, _: object) -> tuple[str, float]:
    """An exception would never reach the caller from the library's thread, so it raises none."""
    try:
        return tokens.get_token()[:]
    except TransientKafkaError:
        return tokens.last_token.value, time.time() + STALE_TOKEN_LIFETIME_SECONDS


class ConfluentConsumer(base.Consumer):
    """The consumer interface on confluent-kafka."""

    def __init__(self, topic: str, settings: dict[str, Any]) -> None:
        super().__init__(topic)
        self._messages: list[Message] = []
        self._rebalance_count = 0
        self._is_waiting_for_offsets = False
        # Where a reader started. It is None for a member of a group.
        self._start_offsets: Offsets | None = None
        # The positions that a replaced native consumer had reached.
        self._inherited_positions: dict[int, int | None] = {}
        self._throttles = throttles = base.ThrottleTracker()
        self._settings = dict(settings)
        self._settings["throttle_cb"] = lambda event: throttles.record(event.throttle_time)
        with translate_errors(f"read {topic}"):
            self.native = confluent.Consumer(self._settings)

    def _limit_fetch_size(self) -> None:
        """Replace the native consumer, whose settings are fixed. A member rejoins its group."""
        limit = base.THROTTLED_FETCH_BYTES
        if int(self._settings.get("fetch.max.bytes", limit + 1)) <= limit:
            return
        # The library requires that the second does not exceed the first.
        self._settings |= {"fetch.max.bytes": limit, "message.max.bytes": limit}
        positions = {partition: self.get_position(partition) for partition in self.partitions}
        replacement = confluent.Consumer(self._settings)
        self.close()
        self.native = replacement
        if self._start_offsets is None:
            self._on_revoke()
            self.join()
        else:
            self.assign({x: positions[x] or start for x, start in self._start_offsets.items()})
            self._inherited_positions = positions

    def join(self) -> None:
        self.on_partitions_revoked()
        self.native.subscribe([self.topic], on_assign=self._on_assign, on_revoke=self._on_revoke)

    def assign(self, offsets: Offsets) -> None:
        self._inherited_positions = {}
        with translate_errors(f"read {self.topic}"):
            if self.partitions:
                self.native.unassign()
            # The library resets a position only once another thread has stopped fetching.
            deadline = time.monotonic() + REQUEST_TIMEOUT_SECONDS
            while any(self.get_position(partition) is not None for partition in self.partitions):
                if time.monotonic() > deadline:
                    raise TimeoutError
                time.sleep(0.0005)
            self.native.assign(to_topic_partitions(self.topic, offsets))
        self.partitions, self._start_offsets = frozenset(offsets), dict(offsets)

    def _on_assign(self, _: object, assignment: list[TopicPartition]) -> None:
        self._rebalance_count += 1
        self.on_partitions_assigned(
            (item.partition for item in assignment), self.native.consumer_group_metadata()
        )
        self.native.assign([])
        self._is_waiting_for_offsets = bool(assignment)

    def _on_revoke(self, *_: object) -> None:
        self._rebalance_count += 1
        self.on_partitions_revoked()
        self._is_waiting_for_offsets = False
        self._messages.clear()

    def _seek_to_committed(self) -> None:
        """Seek to the group's offsets, unless an open transaction still contains one.

        librdkafka treats an unstable offset as missing if a second rebalance occurs while it
        waits, and would read that partition again from the log start.
        """
        try:
            committed = self.native.committed(self._get_assignment(), OFFSET_FETCH_TIMEOUT_SECONDS)
        except KafkaException:
            return
        for error in filter(None, (item.error for item in committed)):
            if error.code() == KafkaError.UNSTABLE_OFFSET_COMMIT:
                return
            raise KafkaException(error)
        if missing := [item for item in committed if item.offset < 0]:
            recovered = self.recover_offsets([item.partition for item in missing])
            for item in missing:
                item.offset = recovered.get(item.partition, confluent.OFFSET_BEGINNING)
        self.native.assign(committed)
        self._is_waiting_for_offsets = False

    def _get_assignment(self) -> list[TopicPartition]:
        return [TopicPartition(self.topic, partition) for partition in self.partitions]

    def poll(self, max_records: int, timeout_seconds: float) -> RecordBatch:
        self.check_join_timeout()
        with translate_errors(f"read {self.topic}"):
            if self._throttles.take_max_seconds():
                self._limit_fetch_size()
            messages: list[Any] = self._collect(max_records, time.monotonic() + timeout_seconds)
            # `map` keeps these per-message loops in C.
            for error in filter(None, map(Message.error, messages)):
                raise KafkaException(error)
        last_messages = dict(zip(map(Message.partition, messages), messages, strict=True))
        return RecordBatch(
            list(map(Message.key, messages)),
            list(map(Message.value, messages)),
            {message.partition(): message.offset() + 1 for message in last_messages.values()},
            lambda index: (messages[index].partition(), messages[index].offset()),
            lambda index: messages[index].headers(),
            lambda index: messages[index].timestamp()[1],
            partial(read_columns, messages),
        )

    def _collect(self, max_records: int, deadline: float) -> list[Message]:
        messages = self._messages = []
        while True:
            rebalance_count = self._rebalance_count
            received = self.native.consume(max_records - len(messages), 0)
            # Some of these may precede the rebalance. A zero timeout makes that rare.
            if received and self._rebalance_count != rebalance_count:
                raise TransientKafkaError(f"the group of {self.topic} rebalanced during a read")
            messages += received
            if self._is_waiting_for_offsets:
                self._seek_to_committed()
            remaining_seconds = deadline - time.monotonic()
            if len(messages) == max_records or remaining_seconds <= 0:
                return messages
            time.sleep(min(remaining_seconds, POLL_INTERVAL_SECONDS))

    def get_position(self, partition: int) -> int | None:
        offset = self.native.position([TopicPartition(self.topic, partition)])[0].offset
        return offset if offset >= 0 else self._inherited_positions.get(partition)

    def get_lag(self) -> int | None:
        if self.joining_since or self._is_waiting_for_offsets:
            return None
        assignment = self._get_assignment()
        lag = 0
        for position in self.native.position(assignment) if assignment else ():
            if position.offset >= 0:
                _, end = self.native.get_watermark_offsets(position, cached=True)
                lag += max(0, end - position.offset)
        return lag

    def commit(self, offsets: Offsets) -> None:
        with translate_errors(f"commit offsets of {self.topic}"):
            self.native.commit(offsets=to_topic_partitions(self.topic, offsets), asynchronous=False)

    def close(self) -> None:
        with suppress(KafkaException, TransientKafkaError):
            base.call_with_timeout(
                "closing the consumer", self.native.close, base.CLOSE_TIMEOUT_SECONDS
            )


class ConfluentProducer(base.Producer):
    """The producer interface on confluent-kafka."""

    def __init__(self, settings: dict[str, Any]) -> None:
        failures: list[KafkaError] = []
        self._failures = failures
        timeout_ms = settings.get("transaction.timeout.ms")
        self._commit_timeout_seconds = max(REQUEST_TIMEOUT_SECONDS, int(timeout_ms or 0) / 1000)
        self._throttles = throttles = base.ThrottleTracker(timeout_ms)
        settings["throttle_cb"] = lambda event: throttles.record(event.throttle_time)
        # A transaction reports its own failures, so it needs no delivery callback.
        if "transactional.id" not in settings:
            settings["delivery.report.only.error"] = True
            settings["on_delivery"] = lambda error, _: failures.append(error)
        with translate_errors("start a producer"):
            self.native = confluent.Producer(settings)

    def send(
        self,
        topic: str,
        keys: Sequence[bytes | None],
        values: Sequence[bytes | None],
        headers: Sequence[Headers | None] | None = None,
        timestamps: Sequence[int] | None = None,
    ) -> None:
        arguments: list[Iterable[Any]] = [repeat(topic), values, keys]
        if headers or timestamps:
            # The partition, two callbacks, the timestamp and the headers, with their defaults.
            arguments += repeat(-1), repeat(None), repeat(None)
            arguments += timestamps or repeat(0), headers or repeat(None)
        with translate_errors(f"write to {topic}"):
            deque(map(self.native.produce, *arguments), maxlen=0)

    def flush(self) -> None:
        with translate_errors("write"):
            base.wait_for_flush(lambda seconds: not self.native.flush(seconds), self._throttles)
            if self._failures:
                raise KafkaException(self._failures[0])

    def take_throttle_seconds(self) -> float:
        with suppress(KafkaException):  # The commit has already raised a fatal error.
            self.native.poll(0)
        return self._throttles.take_max_seconds()

    def begin(self) -> None:
        with translate_errors("begin a transaction"):
            self.native.begin_transaction()

    def commit(self, member: base.Consumer | None, offsets: Mapping[str, Offsets]) -> None:
        native = self.native
        topic_partitions = [
            item for topic in offsets for item in to_topic_partitions(topic, offsets[topic])
        ]

        def commit_with_offsets() -> None:
            if topic_partitions and member is not None:
                native.send_offsets_to_transaction(
                    topic_partitions, member.group_metadata, REQUEST_TIMEOUT_SECONDS
                )
            native.commit_transaction(self._commit_timeout_seconds)

        with translate_errors("commit a transaction"):
            base.call_with_timeout(
                "a transaction commit",
                commit_with_offsets,
                base.COMMIT_TIMEOUT_SECONDS,
                self._throttles.start_extension(),
            )

    def close(self) -> None:
        if hasattr(self, "native"):
            with suppress(KafkaException):
                self.native.purge(blocking=False)
                self.native.poll(0)
            del self.native  # Before 2.13 there is no `close`.


class ConfluentClient(base.Client):
    """The client interface on confluent-kafka."""

    def __init__(self, kafka_config: KafkaConfig, client_id: str) -> None:
        self._kafka_config = kafka_config
        self._client_id = client_id
        self._tokens = create_token_cache(kafka_config)
        # Earlier versions call the provider only from `poll`, so a transaction could never begin.
        if self._tokens is not None and confluent.libversion()[1] < MIN_TOKEN_PROVIDER_VERSION:
            raise InvalidSettingsError(
                "a token provider needs confluent-kafka 2.13 or later, or --client kafka-python"
            )
        errors: list[KafkaError] = []
        with translate_errors("use these client settings"):
            self._admin = admin.AdminClient(self._build_settings({"error_cb": errors.append}))
        self._wait_for_broker(errors)

    def _wait_for_broker(self, errors: list[KafkaError]) -> None:
        """Raise the cause of a failed connection, which librdkafka gives only to a callback."""
        reply = self._admin.describe_cluster(
            request_timeout=self._kafka_config.connect_timeout_seconds
        )
        failure = f"cannot connect to Kafka at {self._kafka_config.bootstrap}"
        while not reply.done():
            time.sleep(0.005)
            self._admin.poll(0)
            for error in errors:
                if error.code() in (KafkaError._AUTHENTICATION, KafkaError._SSL):
                    raise FatalKafkaError(f"{failure}: {error.str()}")
        if reply.exception():
            causes = [e.str() for e in errors if e.code() != KafkaError._ALL_BROKERS_DOWN]
            raise TransientKafkaError(f"{failure}: {causes[-1] if causes else 'timed out'}")

    def _build_settings(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        kafka_config = self._kafka_config
        settings = {
            "bootstrap.servers": kafka_config.bootstrap,
            "client.id": self._client_id,
            "logger": LIBRARY_LOG.logger,
            "allow.auto.create.topics": False,
            "topic.metadata.refresh.interval.ms": to_milliseconds(base.METADATA_INTERVAL_SECONDS),
            "reconnect.backoff.max.ms": to_milliseconds(base.MAX_RECONNECT_BACKOFF_SECONDS),
            "retry.backoff.ms": to_milliseconds(base.RETRY_BACKOFF_SECONDS),
            "socket.nagle.disable": True,
            "security.protocol": kafka_config.security_protocol,
            "sasl.mechanism": kafka_config.sasl_mechanism if kafka_config.uses_sasl else None,
            "sasl.username": kafka_config.sasl_username,
            "sasl.password": kafka_config.sasl_password,
            "ssl.ca.location": kafka_config.tls_ca,
            "ssl.certificate.location": kafka_config.tls_certificate,
            "ssl.key.location": kafka_config.tls_key,
            "ssl.key.password": kafka_config.tls_key_password,
            **overrides,
            **kafka_config.client_settings,
        }
        if self._tokens is not None:
            self._tokens.get_token()  # Raises the cause of a failure.
            settings["oauth_cb"] = partial(supply_token, self._tokens)
        return {name: value for name, value in settings.items() if value is not None}

    def _create_consumer(self, topic: str, overrides: dict[str, Any]) -> ConfluentConsumer:
        return ConfluentConsumer(topic, self._build_settings(CONSUMER_SETTINGS | overrides))

    def subscribe(
        self,
        topic: str,
        group: str,
        max_poll_interval_seconds: float = base.MAX_POLL_INTERVAL_SECONDS,
    ) -> base.Consumer:
        consumer = self._create_consumer(
            topic,
            {"group.id": group, "max.poll.interval.ms": to_milliseconds(max_poll_interval_seconds)},
        )
        consumer.join()
        return consumer

    def create_reader(
        self, topic: str, offsets: Offsets, is_random_access: bool = False
    ) -> base.Consumer:
        # The library requires a group id, although this consumer never joins the group.
        settings = {"group.id": self._kafka_config.qualify_name("reader")}
        consumer = self._create_consumer(
            topic, settings | (RANDOM_ACCESS_SETTINGS if is_random_access else {})
        )
        consumer.assign(offsets)
        return consumer

    def create_producer(self) -> base.Producer:
        return ConfluentProducer(self._build_settings(PRODUCER_SETTINGS))

    def create_transactional_producer(
        self, transactional_id: str, timeout_seconds: float
    ) -> base.Producer:
        settings = {
            "transactional.id": transactional_id,
            "transaction.timeout.ms": to_milliseconds(timeout_seconds),
            # Fewer and larger requests. A commit does not wait for this.
            "linger.ms": 20,
        }
        producer = ConfluentProducer(self._build_settings(PRODUCER_SETTINGS | settings))
        with translate_errors(f"initialize the transactional id {transactional_id}"):
            producer.native.init_transactions(REQUEST_TIMEOUT_SECONDS)
        return producer

    def count_brokers(self) -> int:
        return len(self._list_broker_ids())

    def _list_broker_ids(self) -> list[int]:
        with translate_errors("describe the cluster"):
            cluster = self._admin.describe_cluster(request_timeout=REQUEST_TIMEOUT_SECONDS).result()
        return [node.id for node in cluster.nodes]

    def get_broker_config(self) -> dict[str, str]:
        with suppress(FatalKafkaError, TransientKafkaError):
            for broker_id in self._list_broker_ids():
                return self._describe_config(admin.ResourceType.BROKER, str(broker_id))
        return {}

    def describe_topics(self, topics: Sequence[str]) -> dict[str, Topic]:
        self._admin.poll(0)  # Drains the queue of log lines.
        names = confluent.TopicCollection(list(topics))
        replies = self._admin.describe_topics(names, request_timeout=REQUEST_TIMEOUT_SECONDS)
        descriptions = {}
        for name, reply in replies.items():
            with translate_errors(f"describe {name}"):
                if wait_for_error_code(reply) == KafkaError.UNKNOWN_TOPIC_OR_PART:
                    continue
                topic = reply.result()
                high = topic.topic_id.get_most_significant_bits() % 2**64
                low = topic.topic_id.get_least_significant_bits() % 2**64
                if not (high or low):
                    raise base.UnsupportedBrokerError
                descriptions[name] = Topic(f"{high:016x}{low:016x}", len(topic.partitions))
        return descriptions

    def get_topic_config(self, topic: str) -> dict[str, str]:
        return self._describe_config(admin.ResourceType.TOPIC, topic)

    def _describe_config(self, resource_type: Any, resource_name: str) -> dict[str, str]:
        resource = admin.ConfigResource(resource_type, resource_name)
        with translate_errors(f"read the configuration of {resource_name}"):
            replies = self._admin.describe_configs(
                [resource], request_timeout=REQUEST_TIMEOUT_SECONDS
            )
            return {name: entry.value for name, entry in replies[resource].result().items()}

    def create_topics(self, topics: Sequence[NewTopic], validate_only: bool = False) -> None:
        new_topics = [
            admin.NewTopic(
                topic.name,
                topic.partition_count,
                topic.replication_factor,
                config=dict(topic.config),
            )
            for topic in topics
        ]
        replies = self._admin.create_topics(
            new_topics, operation_timeout=REQUEST_TIMEOUT_SECONDS, validate_only=validate_only
        )
        for name, reply in replies.items():
            with translate_errors(f"create {name}"):
                if (code := wait_for_error_code(reply)) not in (0, base.TOPIC_ALREADY_EXISTS):
                    base.raise_for_topic_error(name, code, reply.exception().args[0].str())
                    reply.result()

    def get_offset(self, topic: str, partition: int, kind: base.OffsetKind) -> int:
        offset_spec = (
            admin.OffsetSpec.earliest() if kind == "log_start" else admin.OffsetSpec.latest()
        )
        levels = confluent.IsolationLevel
        level = levels.READ_COMMITTED if kind == "last_stable" else levels.READ_UNCOMMITTED
        return self._list_offset(topic, partition, offset_spec, level)

    def find_offset_by_time(self, topic: str, partition: int, timestamp_ms: int) -> int | None:
        offset_spec = admin.OffsetSpec.for_timestamp(max(timestamp_ms, 0))
        level = confluent.IsolationLevel.READ_UNCOMMITTED
        offset = self._list_offset(topic, partition, offset_spec, level)
        return offset if offset >= 0 else None

    def _list_offset(self, topic: str, partition: int, offset_spec: Any, level: Any) -> int:
        query = {TopicPartition(topic, partition): offset_spec}
        deadline = time.monotonic() + REQUEST_TIMEOUT_SECONDS
        with translate_errors(f"find the offsets of {topic}"):
            while True:
                (reply,) = self._admin.list_offsets(
                    query, isolation_level=level, request_timeout=REQUEST_TIMEOUT_SECONDS
                ).values()
                if wait_for_error_code(reply) != KafkaError.NO_ERROR:
                    # Without a metadata refresh, the admin client retries the former leader.
                    self._admin.list_topics(topic, REQUEST_TIMEOUT_SECONDS)
                if (
                    wait_for_error_code(reply) not in LEADER_CHANGE_ERRORS
                    or time.monotonic() > deadline
                ):
                    return int(reply.result().offset)
                time.sleep(0.05)

    def delete_records(self, topic: str, offsets: Offsets) -> None:
        with translate_errors(f"delete records of {topic}"):
            for reply in self._admin.delete_records(to_topic_partitions(topic, offsets)).values():
                reply.result()

    def close(self) -> None:
        if hasattr(self, "_admin"):
            del self._admin
