"""Both adapters satisfy the client interface on a real broker."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest
from kafka.admin import MemberToRemove
from kafka.partitioner import murmur2

from stream_alp.errors import StreamAlpError
from stream_alp_connectors.kafka.adapters import base
from stream_alp_connectors.kafka.adapters.base import FatalKafkaError, NewTopic, TransientKafkaError
from stream_alp_connectors.kafka.adapters.confluent import to_topic_partitions
from stream_alp_connectors.kafka.adapters.factory import create_client
from stream_alp_connectors.kafka.config import KafkaConfig
from tests.connectors.kafka.support import (
    CLIENTS,
    create_admin_client,
    poll_records,
    read_records,
    read_values,
    send_offsets_without_commit,
    single_client,
    write_records,
)
from tests.waiting import wait_until

pytestmark = pytest.mark.broker


def create_values(count):
    return [b"%d" % index for index in range(count)]


@pytest.fixture
def create_topic(client, app):
    def create(role, partition_count=1, **config):
        name = f"{app}.{role}"
        client.create_topics([NewTopic(name, partition_count, 1, config)])
        wait_until(lambda: client.describe_topics([name]))
        return name

    return create


def test_records_keep_their_bytes_and_offsets(client, create_topic):
    topic = create_topic("t")
    keys, values = [b"k", None, b"gone", b"empty"], [b"\xff\x00", b"keyless", None, b""]
    write_records(client, topic, values, keys)
    assert read_records(client, topic) == [
        (0, *record) for record in zip(keys, values, strict=True)
    ]
    with client.create_reader(topic, {0: 1}) as consumer:
        batch = wait_until(lambda: (polled := consumer.poll(1, 0.1)).values and polled)
        assert (batch.values, batch.get_origin(0), batch.offsets) == ([b"keyless"], (0, 1), {0: 2})
        assert consumer.get_lag() == 2


def test_records_keep_headers_and_timestamps_and_are_found_by_time(client, create_topic):
    topic = create_topic("t")
    start_ms = int(time.time() * 1000) - 60_000
    headers, timestamps = [[("a", b"1"), ("a", b"\xff")], None], [start_ms, start_ms + 10]
    with client.create_producer() as producer:
        producer.send(topic, [b"k", None], create_values(2), headers, timestamps)
        producer.send(topic, [None], [b"now"], [[("null", None)]])
        producer.flush()
    with client.create_reader(topic, {0: 0}) as consumer:
        batch = consumer.poll(3, 60)
    assert [batch.get_headers(index) or None for index in (0, 1)] == headers
    assert [batch.get_timestamp(index) for index in (0, 1)] == timestamps
    assert batch.get_timestamp(2) >= start_ms + 60_000
    times = [0, start_ms, start_ms + 1, start_ms + 11, start_ms + 10**9]
    assert [client.find_offset_by_time(topic, 0, ms) for ms in times] == [0, 0, 1, 2, None]


def test_reader_can_be_assigned_again(client, create_topic, app):
    topic = create_topic("t")
    write_records(client, topic, create_values(50))
    with client.create_transactional_producer(app, 60) as producer:
        producer.begin()
        producer.send(topic, [None], [b"50"])
        producer.commit(None, {})
    with client.create_reader(topic, {}, is_random_access=True) as consumer:
        for offset in 40, 3, 3, 50, 0, 20:
            consumer.assign({0: offset})
            assert consumer.get_position(0) in (None, offset)
            batch = consumer.poll(1, 60)
            assert batch.values == [b"%d" % offset]
            assert batch.get_columns() == batch._replace(read_columns=None).get_columns()
        consumer.assign({})
        assert not consumer.poll(1, 0.05).values
        for _ in range(2):
            consumer.assign({0: 51})
            wait_until(lambda: not consumer.poll(1, 0.01).values and consumer.get_position(0) == 52)


def test_keys_are_partitioned_as_by_the_java_client(client, create_topic):
    topic = create_topic("t", 12)
    write_records(client, topic, create_values(200), create_values(200))
    partitions = {key: partition for partition, key, _ in read_records(client, topic)}
    assert partitions == {key: (murmur2(key) & 0x7FFFFFFF) % 12 for key in create_values(200)}


def test_successor_aborts_and_fences_its_predecessor(client, create_topic, app):
    topic = create_topic("t")
    with client.create_transactional_producer(app, 60) as old:
        old.begin()
        old.send(topic, [None], [b"aborted"])
        old.flush()
        assert [
            client.get_offset(topic, 0, kind) for kind in ("last_stable", "high_watermark")
        ] == [0, 1]
        with client.create_transactional_producer(app, 60) as new:
            with pytest.raises(TransientKafkaError):  # noqa: PT012
                old.send(topic, [None], [b"zombie"])
                old.commit(None, {})
            new.begin()
            new.send(topic, [None], [b"kept"])
            new.commit(None, {})
    assert read_values(client, topic) == [b"kept"]


def test_offsets_commit_with_the_transaction_or_not_at_all(client, create_topic, app):
    source, sink = create_topic("in"), create_topic("out")
    write_records(client, source, create_values(6))
    with (
        client.subscribe(source, app) as consumer,
        client.create_transactional_producer(app, 60) as producer,
    ):
        for commits in (True, False):
            values, offsets = poll_records(consumer, 2)
            producer.begin()
            producer.send(sink, values, values)
            producer.commit(consumer, {source: offsets}) if commits else producer.flush()
    with client.create_transactional_producer(app, 60), client.subscribe(source, app) as consumer:
        assert poll_records(consumer, 4)[0] == create_values(6)[2:]
    assert read_values(client, sink) == create_values(2)


@pytest.mark.parametrize("heartbeat_count", [0, 4])
def test_evicted_member_cannot_commit(client, kafka_config, create_topic, app, heartbeat_count):
    source, sink = create_topic("in"), create_topic("out")
    write_records(client, source, create_values(1))
    with (
        client.subscribe(source, app) as consumer,
        client.create_transactional_producer(app, 60) as producer,
        create_admin_client(kafka_config.bootstrap) as admin,
    ):
        values, offsets = poll_records(consumer, 1)
        (member,) = admin.describe_groups([app])[app]["members"]
        admin.remove_group_members(app, [MemberToRemove(member_id=member["member_id"])])
        # After a failed heartbeat, the library resets its group metadata.
        time.sleep(heartbeat_count * base.HEARTBEAT_INTERVAL_SECONDS)
        producer.begin()
        producer.send(sink, values, values)
        with pytest.raises(TransientKafkaError):
            producer.commit(consumer, {source: offsets})


def test_rebalance_returns_to_the_committed_offsets(client, create_topic, app):
    topic = create_topic("t", 2)
    write_records(client, topic, create_values(40), create_values(40))

    reread = set()

    def read_assignment(consumer):
        def finished():
            values = consumer.poll(100, 0.05).values
            if len(consumer.partitions) == 1:
                reread.update(values)
            return len(reread) >= 40 - 6

        wait_until(finished)

    with client.subscribe(topic, app) as first:
        poll_records(first, 40)
        first.commit({0: 3, 1: 3})
        with client.subscribe(topic, app) as second, ThreadPoolExecutor() as pool:
            list(pool.map(read_assignment, (first, second)))
    stored = read_records(client, topic)
    values_by_partition = [
        [value for partition, _, value in stored if partition == index] for index in (0, 1)
    ]
    assert reread == {*values_by_partition[0][3:], *values_by_partition[1][3:]}


def test_rebalance_that_starts_and_ends_inside_one_poll_loses_nothing(client, create_topic, app):
    topic = create_topic("t", 2)
    write_records(client, topic, create_values(40), create_values(40))

    def wait_for_one_partition(consumer):
        # A member that stopped polling would block the other's join.
        wait_until(lambda: consumer.poll(100, 0.05) and (shared.is_set() or is_shared()))
        shared.set()

    def is_shared():
        return len(survivor.partitions) == len(leaver.partitions) == 1

    shared = threading.Event()
    with client.subscribe(topic, app) as survivor:
        with client.subscribe(topic, app) as leaver, ThreadPoolExecutor() as pool:
            list(pool.map(wait_for_one_partition, (survivor, leaver)))
        values = []

        def has_all():
            batch = survivor.poll(100, 3)
            if len(survivor.partitions) == 2:
                values.extend(batch.values)
            return len(values) >= 40

        wait_until(has_all, "every record", 30)
    assert sorted(values) == sorted(create_values(40))


# kafka-python waits for the offsets inside `poll`, and so takes no part in a rebalance.
@single_client
def test_unstable_offsets_are_awaited_through_rebalances(client, kafka_config, create_topic, app):
    topic = create_topic("t")
    write_records(client, topic, create_values(10))
    # With a long backoff, an offset fetch outlasts a rebalance.
    slow_config = replace(kafka_config, client_settings={"retry.backoff.ms": "500"})
    with (
        client.create_transactional_producer(app, 60) as producer,
        create_client(slow_config) as slow_client,
        create_admin_client(kafka_config.bootstrap) as admin,
    ):
        with client.subscribe(topic, app) as first:
            poll_records(first, 10)
            first.commit({0: 4})
            producer.begin()
            send_offsets_without_commit(producer, first, {0: 7})
        with slow_client.subscribe(topic, app) as second:

            def wait_for_assignment(index):
                def is_assigned():
                    assert second.poll(10, 0.05).values == []
                    return second.assignment_count >= index

                wait_until(is_assigned)

            wait_for_assignment(1)
            for index in (2, 3):
                (member,) = admin.describe_groups([app])[app]["members"]
                admin.remove_group_members(app, [MemberToRemove(member_id=member["member_id"])])
                wait_for_assignment(index)
            assert second.poll(10, 1).values == []
            assert second.get_lag() is None
            producer.commit(None, {})
            assert poll_records(second, 3)[0] == create_values(10)[7:]


def test_records_from_a_read_that_spans_a_rebalance_are_never_used(kafka_config, create_topic, app):
    topic = create_topic("t", 2)
    confluent_config = replace(kafka_config, client="confluent-kafka")
    with (
        create_client(confluent_config, "test") as client,
        client.subscribe(topic, app) as consumer,
    ):
        write_records(client, topic, create_values(40), create_values(40))
        library = consumer.native

        def slow_read(limit, _):
            """It lasts from before the member joins until every record has arrived."""
            return library.consume(min(limit, 40), 30)

        consumer.native = SimpleNamespace(consume=slow_read, close=library.close)
        consumer.native.consumer_group_metadata = library.consumer_group_metadata
        consumer.native.assign = lambda _: library.assign(to_topic_partitions(topic, {0: 0, 1: 0}))
        with pytest.raises(TransientKafkaError, match="rebalanced during a read"):
            consumer.poll(100, 1)


def test_added_partitions_are_assigned(kafka_config, create_topic, app):
    topic = create_topic("t")
    ages = ["metadata.max.age.ms"]
    ages += ["topic.metadata.refresh.interval.ms"] * (kafka_config.client == "confluent-kafka")
    frequent_metadata = replace(kafka_config, client_settings=dict.fromkeys(ages, "500"))
    with create_client(frequent_metadata) as client, client.subscribe(topic, app) as consumer:
        wait_until(lambda: consumer.poll(1, 0) and consumer.partitions)
        if kafka_config.client == "kafka-python":
            # On a busy machine, a join can complete between two polls.
            poll = consumer.native.poll
            consumer.native.poll = lambda *both: (poll(*both), time.sleep(0.2))[0]
        with create_admin_client(kafka_config.bootstrap) as admin:
            admin.create_partitions({topic: 2})
        wait_until(lambda: consumer.poll(1, 0) and consumer.partitions == {0, 1})


def test_join_times_out(client, create_topic, app):
    def poll_with_short_join_timeout(consumer):
        consumer.join_timeout_seconds = 0.2
        poll_records(consumer, 1)

    topic = create_topic("t")
    with client.subscribe(topic, app) as first, client.subscribe(topic, f"{app}-") as stable_member:
        wait_until(lambda: first.poll(1, 0.05) and first.partitions)
        wait_until(lambda: stable_member.poll(1, 0.05) and stable_member.partitions)
        # The group waits for the first member, which is not polling.
        with (
            client.subscribe(topic, app) as second,
            pytest.raises(TransientKafkaError, match="no assignment"),
        ):
            poll_with_short_join_timeout(second)
        stable_member.join_timeout_seconds = 0
        assert stable_member.poll(1, 0).values == []


def test_hanging_call_times_out():
    release = threading.Event()
    with pytest.raises(TransientKafkaError, match="a commit timed out"):
        base.call_with_timeout("a commit", release.wait, 0.05)
    release.set()


def test_rejected_record_fails_the_flush(client, create_topic):
    topic = create_topic("t", **{"max.message.bytes": "1000"})
    with pytest.raises(FatalKafkaError, match=r"(?i)too ?large"):
        write_records(client, topic, [b"x" * 2000])


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_compressed_records_can_be_read(client, create_topic, codec):
    topic = create_topic("t", **{"compression.type": codec})
    write_records(client, topic, create_values(50))
    assert read_values(client, topic) == create_values(50)


def test_topics_are_described_and_trimmed(client, kafka_config, create_topic):
    topic = create_topic("t", 2, **{"retention.ms": "123456789"})
    descriptions = client.describe_topics([topic, f"{topic}.absent"])
    assert [(name, item.partition_count) for name, item in descriptions.items()] == [(topic, 2)]
    for library in CLIENTS:
        with create_client(replace(kafka_config, client=library)) as other:
            assert other.describe_topics([topic]) == descriptions
    assert client.get_topic_config(topic)["retention.ms"] == "123456789"
    assert client.get_topic_config(topic)["cleanup.policy"] == "delete"
    client.create_topics([NewTopic(topic, 1, 1, {})])
    assert client.describe_topics([topic]) == descriptions
    assert client.get_broker_config()["transaction.state.log.replication.factor"] == "1"

    short = create_topic("short")
    write_records(client, short, create_values(5))
    client.delete_records(short, {0: 3})
    assert [client.get_offset(short, 0, kind) for kind in ("log_start", "high_watermark")] == [3, 5]
    assert read_values(client, short) == create_values(5)[3:]


def test_other_settings_pass_through(kafka_config, create_topic, app):
    topic = create_topic("t")
    short_session = replace(kafka_config, client_settings={"session.timeout.ms": "1500"})
    with create_client(short_session) as client, client.subscribe(topic, app) as consumer:  # noqa: SIM117
        with pytest.raises(FatalKafkaError, match=r"(?i)session ?timeout"):
            poll_records(consumer, 1)
    with pytest.raises(StreamAlpError, match=r"no\.such"):
        create_client(replace(kafka_config, client_settings={"no.such": "1"}))


@pytest.mark.parametrize("library", CLIENTS)
def test_unreachable_broker_raises_a_one_line_error(library, closed_port, capfd):
    threads = set(threading.enumerate())
    with pytest.raises(
        TransientKafkaError, match=r"^cannot connect to Kafka at 127.*(?i:refused).*$"
    ):
        create_client(
            KafkaConfig(
                f"127.0.0.1:{closed_port}", "app", client=library, connect_timeout_seconds=2
            )
        )
    assert capfd.readouterr().err == ""
    # A worker retries for as long as an outage lasts.
    wait_until(lambda: set(threading.enumerate()) <= threads, "the client's threads to end")
