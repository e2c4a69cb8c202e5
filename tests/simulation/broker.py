"""An in-memory model of Kafka: logs, transactions, fencing, consumer groups and compaction."""

from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple
from zlib import crc32

from stream_alp_connectors.kafka.adapters.base import SESSION_TIMEOUT_SECONDS


@dataclass(eq=False)
class Transaction:
    # None while it is open.
    committed: bool | None = None
    # Readers learn the outcome shortly after it is decided.
    has_markers: bool = False
    logs: list = field(default_factory=list)
    records: dict = field(default_factory=lambda: defaultdict(list))
    group: "Group | None" = None
    offsets: dict = field(default_factory=dict)
    true_time: float = 0.0


class Record(NamedTuple):
    offset: int
    key: bytes | None
    value: bytes | None
    transaction: Transaction | None
    timestamp: int = -1

    @property
    def is_committed(self):
        return self.transaction is None or self.transaction.committed


class Log:
    """One partition."""

    def __init__(self):
        self.records = []
        self.high_watermark = 0
        self.open_transactions = {}

    @property
    def last_stable(self):
        # They are in order of their first offsets.
        return next(iter(self.open_transactions.values()), self.high_watermark)

    def append(self, key, value, transaction, timestamp):
        if transaction and self not in transaction.logs:
            transaction.logs.append(self)
            self.open_transactions[transaction] = self.high_watermark
        self.records.append(
            record := Record(self.high_watermark, key, value, transaction, timestamp)
        )
        self.high_watermark += 1
        return record

    def fetch(self, offset, limit):
        """Return the committed records from `offset`, and the next offset to fetch."""
        records, last_stable = [], self.last_stable
        if offset < last_stable:
            for record in self.records[bisect_left(self.records, offset, key=_get_offset) :]:
                if record.offset >= last_stable:
                    break
                if len(records) == limit:
                    return records, record.offset
                if record.is_committed:
                    records.append(record)
        return records, max(offset, last_stable)

    def compact(self, drop_tombstones):
        """Return the committed records that a later one replaced."""
        last_stable = self.last_stable
        clean = [r for r in self.records if r.offset < last_stable and r.is_committed]
        latest = sorted({record.key: record for record in clean}.values(), key=_get_offset)
        kept = [record for record in latest if record.value is not None or not drop_tombstones]
        self.records = kept + [record for record in self.records if record.offset >= last_stable]
        latest_offsets = set(map(_get_offset, latest))
        return [record for record in clean if record.offset not in latest_offsets]


_get_offset = attrgetter("offset")


class Group:
    """A consumer group. Its eager rebalance ends when every member has rejoined or is evicted."""

    def __init__(self, broker, topic):
        self._broker, self._scheduler, self._topic = broker, broker.scheduler, topic
        self.generation = 0
        self.members = []
        self.assignments = {}
        self.rebalancing = False
        self.offsets = {}
        self.pending = []
        self._joined = []

    def rebalance(self):
        self.rebalancing = True
        self._complete_if_all_joined()

    def join(self, member):
        if member not in self.members:
            self.members.append(member)
        self._joined.append(member)
        self.rebalance()

    def is_waiting_for_others(self, member):
        return member in self._joined

    def leave(self, member):
        if member in self.members:
            self.members.remove(member)
            self._joined = [other for other in self._joined if other is not member]
            self.rebalance()

    def track_session(self, member, process):
        def expire():
            is_unresponsive = not process.is_alive or process.paused_until > self._scheduler.now
            if is_unresponsive and member in self.members:
                self._scheduler.record("member evicted", process.name)
                self.leave(member)

        process.on_unresponsive.append(
            lambda: self._scheduler.schedule(SESSION_TIMEOUT_SECONDS, expire)
        )

    def _complete_if_all_joined(self):
        if all(member in self._joined for member in self.members):
            self._scheduler.rng.shuffle(self.members)
            partitions, size = range(len(self._broker.topics[self._topic])), len(self.members)
            self.assignments = {
                member: partitions[i::size] for i, member in enumerate(self.members)
            }
            self.generation += 1
            self.rebalancing, self._joined = False, []
            self._scheduler.record("rebalance", self._topic)


class Broker:
    def __init__(self, scheduler):
        self.scheduler = scheduler
        self.topics = {}
        self.configs = {}
        self.groups = {}
        # For each transactional id, the producer that holds it and its latest transaction.
        self.producers = {}
        self.transactions = {}
        # Every transaction that committed, in order. Compaction does not affect it.
        self.history = []

    def get_group(self, name, topic):
        if name not in self.groups:
            self.groups[name] = Group(self, topic)
        return self.groups[name]

    def append(self, topic, key, value, transaction=None):
        logs, timestamp = self.topics[topic], int(self.scheduler.true_time * 1000)
        record = logs[crc32(key or b"") % len(logs)].append(key, value, transaction, timestamp)
        if transaction:
            transaction.records[topic].append(record)
        return record

    def read_committed(self, topic):
        return [r for log in self.topics[topic] for r in log.records if r.is_committed]

    def begin(self, name, timeout_seconds):
        transaction = self.transactions[name] = Transaction(true_time=self.scheduler.true_time)

        def expire():
            if transaction.committed is None:
                self.scheduler.record("transaction timed out", name)
                self.producers[name] = None
                self.end(transaction, committed=False)

        # Brokers look for expired transactions every 10 seconds.
        self.scheduler.schedule(timeout_seconds + self.scheduler.rng.uniform(0, 10), expire)
        return transaction

    def end(self, transaction, committed):
        if transaction.committed is None:
            transaction.committed = committed
            if committed:
                self.history.append(transaction)
            elif transaction.logs:
                self.scheduler.record("records aborted")
            self.scheduler.schedule(
                self.scheduler.rng.random() * 0.05, self._write_markers, transaction
            )

    def _write_markers(self, transaction):
        transaction.has_markers = True
        for log in transaction.logs:
            del log.open_transactions[transaction]
            log.high_watermark += 1
        if group := transaction.group:
            group.pending.remove(transaction)
            if transaction.committed:
                group.offsets |= transaction.offsets
