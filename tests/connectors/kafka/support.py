"""Utilities for the Kafka tests."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice

import kafka
import pytest

from stream_alp.journal import decode_entry
from stream_alp.messages.records import Event, SubmittedExample
from stream_alp.synthetic import messages
from stream_alp_connectors.kafka.adapters import confluent, kafka_python
from stream_alp_connectors.kafka.worker import run_worker
from stream_alp_connectors.worker.config import WorkerConfig, WorkerOptions
from stream_alp_connectors.worker.context import WorkerContext
from tests.connectors.metrics.support import read_samples
from tests.waiting import DEFAULT_TIMEOUT_SECONDS, wait_until

CLIENTS = ("kafka-python", "confluent-kafka")
# For logic above the client interface, which a second library would not test any further.
single_client = pytest.mark.parametrize("kafka_config", ["confluent-kafka"], indirect=True)
TEST_CONFIG = WorkerConfig(
    commit_interval_seconds=0.05,
    coordinator_step_interval_seconds=0.05,
    retry_interval_seconds=0.05,
    freezes_heap=False,
)


def poll_records(consumer, count):
    """Poll until `count` values have arrived, and return them with the next offsets."""
    values, offsets = [], {}

    def poll_remaining():
        batch = consumer.poll(count - len(values), 0.05)
        values.extend(batch.values)
        offsets.update(batch.offsets)
        return len(values) == count

    wait_until(poll_remaining, f"{count} records of {consumer.topic}")
    return values, offsets


def read_records(client, topic):
    """Return every committed (partition, key, value), after open transactions have ended."""
    records, end_offsets = [], {}
    for partition in range(client.describe_topics([topic])[topic].partition_count):
        end_offset = client.get_offset(topic, partition, "high_watermark")
        if end_offset > client.get_offset(topic, partition, "log_start"):
            end_offsets[partition] = end_offset
    if not end_offsets:
        return records
    with client.create_reader(topic, dict.fromkeys(end_offsets, 0)) as consumer:

        def poll_to_end():
            batch = consumer.poll(100_000, 0.05)
            for index, record in enumerate(zip(batch.keys, batch.values, strict=True)):
                records.append((batch.get_origin(index)[0], *record))
            # A reader has no position in a partition whose records were deleted meanwhile.
            return all(
                (consumer.get_position(p) or client.get_offset(topic, p, "log_start")) >= end
                for p, end in end_offsets.items()
            )

        wait_until(poll_to_end, f"the end of {topic}")
    return records


def read_values(client, topic):
    return [value for _, _, value in read_records(client, topic)]


def write_records(client, topic, values, keys=None):
    with client.create_producer() as producer:
        producer.send(topic, keys or [None] * len(values), values)
        producer.flush()


def send_offsets_without_commit(producer, member, offsets):
    """Do the first half of a commit, which the client interface never does alone."""
    is_confluent = isinstance(member, confluent.ConfluentConsumer)
    convert = confluent.to_topic_partitions if is_confluent else kafka_python.to_offset_map
    native_offsets = convert(member.topic, offsets)
    producer.native.send_offsets_to_transaction(native_offsets, member.group_metadata)


def create_admin_client(bootstrap):
    """Return a client for what an operator does with Kafka's own tools."""
    return kafka.KafkaAdminClient(bootstrap_servers=bootstrap.split(","))


def set_topic_config(bootstrap, client, topic, config):
    with create_admin_client(bootstrap) as admin:
        admin.alter_configs([kafka.admin.ConfigResource("topic", topic, config)])
    wait_until(lambda: config.items() <= client.get_topic_config(topic).items())


def decode_values(client, topic):
    return [json.loads(value) for value in read_values(client, topic)]


def read_payloads(client, topic, payload_type):
    stored = [value for _, key, value in read_records(client, topic) if value and key.isdigit()]
    return [
        entry.payload
        for entry in map(decode_entry, stored)
        if isinstance(entry.payload, payload_type)
    ]


def generate_events(count, seed=0):
    """Return generated events without their labels, and the label of each id."""
    rows = list(islice(messages(seed), count))
    return [Event(row.id, row.task, row.text) for row in rows], {row.id: row.label for row in rows}


def generate_examples(count, seed=0):
    return [
        SubmittedExample(row.id, row.task, row.text, label=row.label)
        for row in islice(messages(seed), count)
    ]


class WorkerHandle:
    """The observable state of a worker in this process. Its metrics are Counters by label value."""

    def __init__(self, context):
        self.context = context

    is_coordinator = property(lambda self: self.context.health.is_coordinator)
    replica = property(lambda self: self.context.metrics.replica)
    predictions = property(lambda self: read_samples(self.context, "predictions_total"))
    labels = property(lambda self: read_samples(self.context, "labels_total"))
    dead_letters = property(lambda self: read_samples(self.context, "dead_letters_total"))

    def get_blocked_seconds(self, role):
        registry = self.context.metrics.registry
        return registry.get_sample_value("stream_alp_blocked_seconds", {"topic": role})


@contextmanager
def run_test_worker(kafka_config, worker_name=None, snapshot_directory=None, **config_changes):
    """Run a worker on a thread, yield its handle once it has started, and raise its errors."""
    options = WorkerOptions(worker_name=worker_name, snapshot_directory=snapshot_directory)
    context = WorkerContext(replace(TEST_CONFIG, **config_changes))
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(run_worker, kafka_config, options, context)
        try:
            # The first start on a machine compiles the kernels.
            wait_until(
                lambda: context.health.is_started or future.done(),
                "the worker to start",
                3 * DEFAULT_TIMEOUT_SECONDS,
            )
            if future.done():
                future.result()
            yield WorkerHandle(context)
        finally:
            context.stop.set()
            future.result()
