"""The Kafka client interface that the kafka-python and confluent-kafka adapters implement.

Calls raise TransientKafkaError or FatalKafkaError, never a library's own exceptions.
"""

import logging
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, wait
from threading import Thread
from typing import Any, Literal, NamedTuple

from stream_alp.decoding.base import Headers, Records
from stream_alp.errors import StreamAlpError, TransientError
from stream_alp.limits import MAX_RECORD_BYTES
from stream_alp.messages.records import encode
from stream_alp_connectors.closeable import Closeable

REQUEST_TIMEOUT_SECONDS = 30.0
COMMIT_TIMEOUT_SECONDS = 10.0
CLOSE_TIMEOUT_SECONDS = 5.0
SESSION_TIMEOUT_SECONDS = 6.0  # The minimum that a broker allows by default.
MAX_POLL_INTERVAL_SECONDS = 45.0  # Also how long a stalled member can delay a rebalance.
HEARTBEAT_INTERVAL_SECONDS = 0.5
METADATA_INTERVAL_SECONDS = 10.0
RETRY_BACKOFF_SECONDS = 0.01  # A transaction often begins while the broker completes the last.
MAX_RECONNECT_BACKOFF_SECONDS = 1.0
MAX_THROTTLED_FLUSH_MS = 270_000
# A broker returns nothing for a fetch that would exceed the quota of its 10-second window. So one
# as large as the window never succeeds, while other consumers use any of the same quota.
THROTTLED_FETCH_BYTES = 128 * 1024
RANDOM_ACCESS_WAIT_SECONDS = 0.01
RANDOM_ACCESS_FETCH_BYTES = 256 * 1024
# Encoding an event's numbers again can more than double its size.
MAX_MESSAGE_BYTES = 4 * MAX_RECORD_BYTES

Offsets = Mapping[int, int]
"""For each partition, the next offset to read."""

OffsetKind = Literal["log_start", "last_stable", "high_watermark"]


class TransientKafkaError(TransientError):
    """A failure that a retry may resolve. Discard the consumer or producer that raised it."""


class FatalKafkaError(StreamAlpError):
    """A failure that no retry resolves, such as a wrong password or a missing ACL."""


class TopicRejectedError(FatalKafkaError):
    """The cluster, or its policy, rejects the settings of a new topic."""


class ReplicationFactorError(TopicRejectedError):
    """The cluster has too few brokers for the replication factor of a new topic."""


class UnsupportedBrokerError(FatalKafkaError):
    """The cluster lacks topic ids, by which a recreated topic is told from the original."""

    def __init__(self) -> None:
        super().__init__(
            "this cluster reports no topic ids: stream-alp needs Apache Kafka 2.8 or later, "
            "with inter.broker.protocol.version 2.8 or later"
        )


TOPIC_ALREADY_EXISTS = 36
# INVALID_REPLICATION_FACTOR, INVALID_CONFIG, INVALID_REQUEST and POLICY_VIOLATION.
_TOPIC_ERRORS = {38: ReplicationFactorError} | dict.fromkeys((40, 42, 44), TopicRejectedError)


class RecordColumns(NamedTuple):
    """The metadata of all records of a batch."""

    partitions: list[int]
    offsets: list[int]
    timestamps: list[int]
    headers: list[Headers | None]


class RecordBatch(NamedTuple):
    """Records of one topic. `get_origin` maps a record's index to its partition and offset.

    Timestamps are Unix milliseconds, and are not positive for a record that has none.
    """

    keys: list[bytes | None]
    values: list[bytes | None]
    offsets: Offsets
    get_origin: Callable[[int], tuple[int, int]]
    get_headers: Callable[[int], Headers | None] = lambda _: None
    get_timestamp: Callable[[int], int] = lambda _: -1
    # A faster equivalent of the three functions above, if the adapter has one.
    read_columns: Callable[[], RecordColumns] | None = None

    def get_columns(self) -> RecordColumns:
        if self.read_columns is not None:
            return self.read_columns()
        indices = range(len(self.values))
        origins = list(map(self.get_origin, indices))
        return RecordColumns(
            [partition for partition, _ in origins],
            [offset for _, offset in origins],
            list(map(self.get_timestamp, indices)),
            list(map(self.get_headers, indices)),
        )

    def to_records(self) -> Records:
        return Records(self.values, self.get_origin, self.keys.__getitem__, self.get_headers)


class Topic(NamedTuple):
    """An existing topic. `id` changes when a topic is deleted and recreated."""

    id: str
    partition_count: int


class NewTopic(NamedTuple):
    """A topic to create."""

    name: str
    partition_count: int
    replication_factor: int
    config: Mapping[str, str]


class Consumer(Closeable):
    """Reads the committed records of one topic, and commits offsets only on request.

    In a group, each rebalance rewinds it to the group's committed offsets, and no batch spans a
    rebalance. So a batch can be committed until the next poll, unless the group has evicted this
    member, in which case the commit fails.
    """

    join_timeout_seconds = 25.0

    def __init__(self, topic: str) -> None:
        self.topic = topic
        self.partitions: frozenset[int] = frozenset()
        # Counts empty assignments too.
        self.assignment_count = 0
        self.joining_since: float | None = None
        self.group_metadata: Any = None
        # Returns start offsets for partitions that have no group offset. The default is log start.
        self.recover_offsets: Callable[[Sequence[int]], Offsets] = lambda _: {}

    def on_partitions_revoked(self) -> None:
        self.partitions = frozenset()
        self.joining_since = self.joining_since or time.monotonic()

    def on_partitions_assigned(self, partitions: Iterable[int], group_metadata: object) -> None:
        """Keep `group_metadata` for commits, in place of the library's latest value.

        That value is blank after the group evicts a member, and brokers do not check a blank one.
        """
        self.group_metadata = group_metadata
        self.partitions, self.joining_since = frozenset(partitions), None
        self.assignment_count += 1

    def check_join_timeout(self) -> None:
        """Raise if a join is overdue: after a broker restart, one can hang without an error."""
        timeout_seconds = self.join_timeout_seconds
        if self.joining_since and time.monotonic() > self.joining_since + timeout_seconds:
            raise TransientKafkaError(f"no assignment of {self.topic} in {timeout_seconds:.0f} s")

    @abstractmethod
    def assign(self, offsets: Offsets) -> None:
        """Make a reader read only from `offsets`, and discard what it has prefetched."""

    @abstractmethod
    def poll(self, max_records: int, timeout_seconds: float) -> RecordBatch:
        """Collect records until there are `max_records` or `timeout_seconds` have passed."""

    @abstractmethod
    def get_position(self, partition: int) -> int | None:
        """Return the next offset to read. It moves past transaction markers and aborted records."""

    @abstractmethod
    def get_lag(self) -> int | None:
        """Return the number of offsets that were unread at the latest fetch.

        Returns None while waiting for an assignment, or for offsets in an open transaction.
        """

    @abstractmethod
    def commit(self, offsets: Offsets) -> None:
        """Commit `offsets` outside any transaction."""


class ThrottleTracker:
    """The delays that brokers have imposed on one client, to enforce a quota."""

    def __init__(self, transaction_timeout_ms: int | str | None = None) -> None:
        # A transaction has been aborted by then, so a longer wait would be in vain.
        self._max_extension_seconds = int(transaction_timeout_ms or MAX_THROTTLED_FLUSH_MS) / 1000
        self._total_seconds = self._max_seconds = 0.0

    def record(self, seconds: float) -> None:
        self._total_seconds += seconds
        self._max_seconds = max(self._max_seconds, seconds)

    def take_max_seconds(self) -> float:
        seconds, self._max_seconds = self._max_seconds, 0.0
        return seconds

    def start_extension(self) -> Callable[[], float]:
        """Return a function for the delays from now on, which a timeout should not count."""
        start = self._total_seconds - self._max_seconds  # The last one may still be in effect.
        return lambda: min(self._total_seconds - start, self._max_extension_seconds)


class Producer(Closeable):
    """An idempotent producer that partitions keyed records by murmur2, as the Java client does."""

    def take_throttle_seconds(self) -> float:
        """Return the longest delay that a broker quota has imposed since the last call."""
        return 0.0

    def send_json(
        self, topic: str, records: Sequence[object], keys: Sequence[bytes] | None = None
    ) -> None:
        """Encode `records` as JSON and send them."""
        self.send(topic, keys or [None] * len(records), list(map(encode, records)))

    @abstractmethod
    def send(
        self,
        topic: str,
        keys: Sequence[bytes | None],
        values: Sequence[bytes | None],
        headers: Sequence[Headers | None] | None = None,
        timestamps: Sequence[int] | None = None,
    ) -> None:
        """Buffer one record for each key and value. `timestamps` are positive Unix milliseconds."""

    @abstractmethod
    def flush(self) -> None:
        """Block until every sent record is durable, and raise if any has failed."""

    @abstractmethod
    def begin(self) -> None:
        """Begin a transaction."""

    @abstractmethod
    def commit(self, member: Consumer | None, offsets: Mapping[str, Offsets]) -> None:
        """Commit the transaction, with `offsets` by topic for the group of `member`.

        After an error the outcome is unknown, until a new producer with the same id resolves it.
        """


class Client(Closeable):
    """A connection to a cluster. Constructing one verifies the address and the credentials."""

    @abstractmethod
    def subscribe(
        self, topic: str, group: str, max_poll_interval_seconds: float = MAX_POLL_INTERVAL_SECONDS
    ) -> Consumer:
        """Return a member of `group`."""

    @abstractmethod
    def create_reader(
        self, topic: str, offsets: Offsets, is_random_access: bool = False
    ) -> Consumer:
        """Return a consumer outside any group. It resets a deleted offset to the log start.

        With `is_random_access`, it prefetches little and polls the broker every 10 ms while it has
        an assignment, so that `assign` takes effect quickly.
        """

    @abstractmethod
    def create_producer(self) -> Producer: ...

    @abstractmethod
    def create_transactional_producer(
        self, transactional_id: str, timeout_seconds: float
    ) -> Producer:
        """Fence any earlier producer with `transactional_id`, and resolve its open transaction."""

    @abstractmethod
    def count_brokers(self) -> int:
        """Return the number of brokers that are up."""

    def get_broker_config(self) -> dict[str, str]:
        """Return the configuration of one broker, or nothing if this user may not read it."""
        return {}

    @abstractmethod
    def describe_topics(self, topics: Sequence[str]) -> dict[str, Topic]:
        """Return those of `topics` that exist, by name. Raises UnsupportedBrokerError."""

    @abstractmethod
    def get_topic_config(self, topic: str) -> dict[str, str]:
        """Return the topic's configuration, including the broker's defaults."""

    @abstractmethod
    def create_topics(self, topics: Sequence[NewTopic], validate_only: bool = False) -> None:
        """Create those of `topics` that do not exist. Raises TopicRejectedError."""

    @abstractmethod
    def get_offset(self, topic: str, partition: int, kind: OffsetKind) -> int: ...

    @abstractmethod
    def find_offset_by_time(self, topic: str, partition: int, timestamp_ms: int) -> int | None:
        """Return the first offset whose timestamp is at least `timestamp_ms`, if there is one."""

    @abstractmethod
    def delete_records(self, topic: str, offsets: Offsets) -> None:
        """Delete the records before `offsets`."""


class ClientLog(logging.Handler):
    """Demotes a library's warnings to this package's debug level, and keeps the latest ones.

    The library's own debug output stays off, because it contains passwords and record values.
    """

    def __init__(self, logger_name: str) -> None:
        super().__init__()
        self.recent_lines: deque[str] = deque(maxlen=100)
        self.logger = logging.getLogger(logger_name)
        self.logger.setLevel(logging.WARNING)
        self.logger.propagate = False
        self.logger.addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        self.recent_lines.append(line := record.getMessage())
        logging.getLogger(__name__).debug("%s: %s", self.logger.name, line)


def call_with_timeout(
    action: str,
    function: Callable[[], None],
    timeout_seconds: float,
    get_extension_seconds: Callable[[], float] = lambda: 0.0,
) -> None:
    """Call `function` on a daemon thread, which is abandoned after the timeout and its extension.

    kafka-python takes no timeout for a commit, and can exceed others. librdkafka takes none for
    closing, and ignores a commit's while it looks for the group coordinator
    (https://github.com/confluentinc/librdkafka/issues/5456).
    """
    future: Future[None] = Future()

    def run() -> None:
        try:
            function()
            future.set_result(None)
        except Exception as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    waited_seconds = 0.0
    while (total_seconds := timeout_seconds + get_extension_seconds()) > waited_seconds:
        if wait([future], total_seconds - waited_seconds).done:
            return future.result()
        waited_seconds = total_seconds
    raise TransientKafkaError(f"{action} timed out after {waited_seconds:.0f} s")


def wait_for_flush(try_flush: Callable[[float], bool], throttles: ThrottleTracker) -> None:
    """Call `try_flush` with a timeout until it returns True. A quota extends the deadline."""
    deadline = time.monotonic() + REQUEST_TIMEOUT_SECONDS
    get_extension_seconds = throttles.start_extension()
    while not try_flush(1.0):
        if time.monotonic() > deadline + get_extension_seconds():
            raise TransientKafkaError(
                f"cannot write: no broker responded in {REQUEST_TIMEOUT_SECONDS:.0f} s"
            )


def raise_for_topic_error(topic: str, error_code: int, message: str) -> None:
    """Raise TopicRejectedError if `error_code` of a CreateTopics response is a rejection."""
    if error_type := _TOPIC_ERRORS.get(error_code):
        raise error_type(f"cannot create {topic}: {message}")


def to_milliseconds(seconds: float) -> int:
    """Return `seconds` as a whole number of milliseconds."""
    return round(seconds * 1000)
