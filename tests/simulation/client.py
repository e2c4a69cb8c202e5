"""The worker's Kafka interface, on the simulated broker. Every call is a step that can fail."""

from functools import cache

from stream_alp_connectors.kafka.adapters import base
from stream_alp_connectors.kafka.adapters.base import (
    HEARTBEAT_INTERVAL_SECONDS,
    RecordBatch,
    Topic,
    TransientKafkaError,
)
from tests.simulation.broker import Log
from tests.simulation.scheduler import MAX_IDLE_DELAY_SECONDS

BROKER_DEFAULTS = {"retention.ms": "604800000", "retention.bytes": "-1", "segment.ms": "604800000"}


@cache
def get_role(name):
    """Return `scorer` for the transactional id app.scorer.x, and `events` for app.events."""
    return name.split(".")[1]


class Reader(base.Consumer):
    def __init__(self, broker, process, topic, offsets):
        super().__init__(topic)
        self.partitions = frozenset(offsets)
        self._broker, self._process, self._scheduler = broker, process, broker.scheduler
        self._positions = dict(offsets)

    def poll(self, max_records, timeout_seconds):
        if timeout_seconds:
            is_idle = timeout_seconds >= 0.05 and not self.get_lag()
            delay = is_idle * self._scheduler.rng.random() * MAX_IDLE_DELAY_SECONDS
            self._process.sleep(timeout_seconds + delay)
        self._process.step(f"poll {get_role(self.topic)}")
        self._update_assignment()
        # A fetch may stop anywhere, even inside a transaction.
        if self._scheduler.rng.random() < 0.25:
            max_records = min(max_records, self._scheduler.rng.randint(1, 8))
        fetched = []
        for partition, position in self._positions.items():
            log = self._broker.topics[self.topic][partition]
            records, self._positions[partition] = log.fetch(position, max_records - len(fetched))
            fetched += [(partition, record) for record in records]
        return RecordBatch(
            [record.key for _, record in fetched],
            [record.value for _, record in fetched],
            {partition: record.offset + 1 for partition, record in fetched},
            lambda index: (fetched[index][0], fetched[index][1].offset),
            get_timestamp=lambda index: fetched[index][1].timestamp,
        )

    def assign(self, offsets):
        self.partitions, self._positions = frozenset(offsets), dict(offsets)

    def _update_assignment(self):
        pass

    def get_position(self, partition):
        return self._positions.get(partition)

    def get_lag(self):
        logs = self._broker.topics[self.topic]
        return sum(
            logs[partition].last_stable - offset for partition, offset in self._positions.items()
        )

    def commit(self, offsets):
        raise NotImplementedError("a reader has no group")

    def close(self):
        pass


class Member(Reader):
    def __init__(self, broker, process, topic, group):
        super().__init__(broker, process, topic, {})
        self.group = broker.get_group(group, topic)
        self.group.track_session(self, process)
        self._generation = None

    def _update_assignment(self):
        group = self.group
        is_evicted = self not in group.members
        # A process that resumes from a pause keeps reading until its next heartbeat fails.
        if (
            self.partitions
            and self._scheduler.now < self._process.paused_until + HEARTBEAT_INTERVAL_SECONDS
        ):
            return
        if is_evicted or (group.rebalancing and not group.is_waiting_for_others(self)):
            self.partitions, self._positions = frozenset(), {}
            group.join(self)
        if not group.rebalancing and self._generation != group.generation:
            self._generation = group.generation
            self.partitions = frozenset(group.assignments[self])
            self.assignment_count += 1
        for partition in sorted(self.partitions - self._positions.keys()):
            key = self.topic, partition
            if not any(key in transaction.offsets for transaction in group.pending):
                self._positions[partition] = group.offsets.get(key, 0)

    def check_membership(self):
        if self not in self.group.members or self._generation != self.group.generation:
            self._scheduler.record("stale member rejected", self._process.name)
            raise TransientKafkaError("the group has a newer generation")

    def commit(self, offsets):
        self._process.step("commit offsets")
        self.check_membership()
        self.group.offsets |= {
            (self.topic, partition): offset for partition, offset in offsets.items()
        }

    def close(self):
        if self._process.is_alive:
            self.group.leave(self)


class TransactionalProducer(base.Producer):
    def __init__(self, broker, process, name, timeout_seconds):
        self._broker, self._process = broker, process
        self._name, self._timeout_seconds = name, timeout_seconds
        self._transaction = None
        self._step("init")
        broker.producers[name] = self
        if last := broker.transactions.get(name):
            broker.end(last, committed=False)
        self._wait_for_markers()

    def begin(self):
        self._step("begin")
        self._transaction = None

    def send(self, topic, keys, values, headers=None, timestamps=None):
        records = list(zip(keys, values, strict=True))
        # Two steps, so that a fault can fall between the records of one call.
        for step, part in ("send", records[:1]), ("send more", records[1:]):
            if part:
                self._step(f"{step} {get_role(topic)}")
                transaction = self._get_open_transaction()
                for key, value in part:
                    self._broker.append(topic, key, value, transaction)

    def flush(self):
        self._step("flush")

    def commit(self, member, offsets):
        group_offsets = {
            (topic, p): offset for topic in offsets for p, offset in offsets[topic].items()
        }
        if member is not None and group_offsets:
            self._step("send offsets")
            transaction = self._get_open_transaction()
            member.check_membership()
            transaction.group, transaction.offsets = member.group, group_offsets
            member.group.pending.append(transaction)
        try:
            self._step("commit")
        except TransientKafkaError:
            # The request may still be in flight.
            self._broker.scheduler.schedule(
                self._broker.scheduler.rng.uniform(0, 1), self._commit_late
            )
            raise
        self._broker.end(self._get_open_transaction(), committed=True)
        self._step("acknowledge")

    def close(self):
        pass

    def _commit_late(self):
        if self._transaction and self._transaction.committed is None:
            self._broker.scheduler.record("commit applied after its timeout", self._name)
            self._broker.end(self._transaction, committed=True)

    def _step(self, name):
        self._process.step(f"{get_role(self._name)} {name}")

    def _get_open_transaction(self):
        if self._transaction is None:
            self._wait_for_markers()
        if self._broker.producers[self._name] is not self:
            self._broker.scheduler.record(f"{get_role(self._name)} fenced", self._process.name)
            raise TransientKafkaError("the producer has been fenced")
        if self._transaction is None:
            self._transaction = self._broker.begin(self._name, self._timeout_seconds)
        return self._transaction

    def _wait_for_markers(self):
        transactions, producers = self._broker.transactions, self._broker.producers
        while producers[self._name] is self and not getattr(
            transactions.get(self._name), "has_markers", True
        ):
            self._process.sleep(0.05)


class Client(base.Client):
    def __init__(self, broker, process):
        self._broker, self._process = broker, process

    def subscribe(self, topic, group, max_poll_interval_seconds=None):
        return Member(self._broker, self._process, topic, group)

    def create_reader(self, topic, offsets, is_random_access=False):
        return Reader(self._broker, self._process, topic, offsets)

    def create_producer(self):
        raise NotImplementedError("a worker writes only in transactions")

    def create_transactional_producer(self, name, timeout_seconds):
        return TransactionalProducer(self._broker, self._process, name, timeout_seconds)

    def count_brokers(self):
        return 3

    def describe_topics(self, topics):
        self._process.step("describe")
        logs = self._broker.topics
        return {name: Topic(get_role(name), len(logs[name])) for name in topics if name in logs}

    def get_topic_config(self, topic):
        return BROKER_DEFAULTS | self._broker.configs[topic]

    def create_topics(self, topics, validate_only=False):
        for topic in () if validate_only else topics:
            self._broker.topics[topic.name] = [Log() for _ in range(topic.partition_count)]
            self._broker.configs[topic.name] = dict(topic.config)

    def get_offset(self, topic, partition, kind):
        self._process.step("find offset")
        return 0 if kind == "log_start" else getattr(self._broker.topics[topic][partition], kind)

    def find_offset_by_time(self, topic, partition, timestamp_ms):
        self._process.step("find offset")
        records = self._broker.topics[topic][partition].records
        return next((record.offset for record in records if record.timestamp >= timestamp_ms), None)

    def delete_records(self, topic, offsets):
        raise NotImplementedError("a worker deletes nothing")

    def close(self):
        pass
