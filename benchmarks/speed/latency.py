"""Latency from an event to its prediction, and from a label to every worker's model."""

import gc
import multiprocessing
import time
from contextlib import closing
from functools import partial

import msgspec
import numpy as np
import psutil
from confluent_kafka import OFFSET_END, Consumer, Producer, TopicPartition
from msgspec.structs import replace

from benchmarks.pages import print_header, print_row
from benchmarks.speed.measure import EVENTS_PER_LABEL, TRAINING_LABEL_COUNT, encode_unlabeled
from benchmarks.speed.on_kafka import (
    PARTITION_COUNT,
    WARM_UP_EVENT_COUNT,
    WORKER_COMMAND,
    BenchmarkBroker,
)
from stream_alp.messages.commands import Erase, Retract
from stream_alp.messages.records import Prediction, SubmittedExample, encode
from stream_alp_connectors.kafka.service_client import KafkaServiceClient

DURATION_SECONDS = 12
REBUILD_SECONDS = 8
SNAPSHOT_SECONDS = 4
REMOVED_NAMES = "retracted", "erased"
LABEL_COUNT = 100_000
# A margin above half a core.
IDLE_CORE_COUNT = 0.6
TICK_INTERVAL_SECONDS = 0.005
_decode = msgspec.json.Decoder(Prediction).decode


def measure_latency(benchmark):
    """The first rows are of one worker, which has 100,000 labels whatever the size."""
    events, directory = benchmark.generate_events("airline", 200_000), benchmark.temporary_directory
    warm_up, seconds = events[:WARM_UP_EVENT_COUNT], benchmark.scale_count(DURATION_SECONDS)
    print_header("From, to", "Events a second", "Idle cores", "Median, ms", "99th percentile, ms")
    snapshotting = [*WORKER_COMMAND, "--snapshots", str(directory)]
    with BenchmarkBroker() as broker:
        with (
            broker.run_service([snapshotting], events[:LABEL_COUNT], warm_up) as service,
            KafkaServiceClient(service.connection) as client,
        ):
            client.send_labels(
                [SubmittedExample(x, x, x, label=True, teacher=x) for x in REMOVED_NAMES]
            )
            rate = _find_rate(service, events)
            measure = partial(_measure_event_latency, service, events, rate)
            _print_percentiles("Event, committed prediction", rate, measure(seconds))
            # The erasure also makes a snapshot due, within a minute of any earlier one.
            (snapshot := directory / "snapshot.zip").unlink(missing_ok=True)
            delays, _ = measure(
                REBUILD_SECONDS, partial(_start_rebuild, service.connection), snapshot.exists
            )
            rebuild_delays = delays[: round(REBUILD_SECONDS / TICK_INTERVAL_SECONDS)]
            snapshot_delays = delays[-round(SNAPSHOT_SECONDS / TICK_INTERVAL_SECONDS) :]
            _print_percentiles("The same, through a rebuild", rate, (rebuild_delays, None))
            _print_percentiles("The same, through a snapshot", rate, (snapshot_delays, None))

        zero_budget = {"labels_per_hour": 0, "samples_per_hour": 0}
        with broker.run_service(
            [WORKER_COMMAND] * 2, warm_up[:TRAINING_LABEL_COUNT], warm_up, **zero_budget
        ) as service:
            delays = _measure_label_latency(service, events, benchmark.scale_count(100))
            _print_percentiles("Label, predictions from it on two workers", 1000, (delays, None))


def _find_rate(service, events):
    """Return a rate that leaves `IDLE_CORE_COUNT` idle, and is below the worker's capacity."""
    full_rate = LABEL_COUNT / service.measure(events[LABEL_COUNT:]).wall
    rate = full_rate / 2
    # Smaller batches cost more for each event, so the CPU falls more slowly than the rate.
    while _measure_event_latency(service, events, rate, seconds=3)[1] < IDLE_CORE_COUNT:
        rate /= 2
        if rate < 1 / TICK_INTERVAL_SECONDS:
            raise RuntimeError(f"no rate leaves {IDLE_CORE_COUNT} cores idle")
    return rate


def _start_rebuild(connection):
    """It sends the commands and does not wait, because reading the journal takes a core."""
    producer = Producer({"bootstrap.servers": connection.bootstrap})
    for command in Retract("retract", teacher=REMOVED_NAMES[0]), Erase("erase", REMOVED_NAMES[1]):
        producer.produce(connection.topics.proposals, encode(command))
    producer.flush()


def _print_percentiles(name, rate, result):
    delays, idle_count = result
    milliseconds = np.percentile(delays, [50, 99]) * 1000
    idle = "" if idle_count is None else f"{idle_count:.1f}"
    print_row(name, f"{rate:,.0f}", idle, *(f"{x:.0f}" for x in milliseconds))


def _produce_load(connection, events, rate, sends_labels, stop):
    """The first event of each tick carries the time as its id, and its partition as its task."""
    producer = Producer({"bootstrap.servers": connection.bootstrap, "linger.ms": 1})
    topics, events_per_tick = connection.topics, round(rate * TICK_INTERVAL_SECONDS)
    records = [(encode_unlabeled(event), event.task) for event in events]
    gc.freeze()
    start, sent = time.time(), 0
    while not stop.is_set():
        first = sent % (len(records) - events_per_tick)
        partition = sent // events_per_tick % PARTITION_COUNT
        stamped = replace(events[first], id=str(time.time()), task=str(partition))
        producer.produce(topics.events, encode_unlabeled(stamped), partition=partition)
        for value, key in records[first + 1 : first + events_per_tick]:
            producer.produce(topics.events, value, key)
        if sends_labels:
            for event in events[first : first + events_per_tick : EVENTS_PER_LABEL]:
                producer.produce(topics.labels, encode(replace(event, id=sent)))
        producer.poll(0)
        sent += events_per_tick
        time.sleep(max(0.0, start + sent / rate - time.time()))
    producer.flush()


def _read_timestamped_predictions(service, events, rate, sends_labels):
    """Yield each timestamped prediction, while the load runs in another process."""
    connection, context = service.connection, multiprocessing.get_context("spawn")
    settings = {
        "isolation.level": "read_committed",
        "fetch.wait.max.ms": 10,
        "fetch.queue.backoff.ms": 5,
    }
    consumer = Consumer({"bootstrap.servers": connection.bootstrap, "group.id": "x"} | settings)
    topic, stop = connection.topics.predictions, context.Event()
    consumer.assign(
        [TopicPartition(topic, partition, OFFSET_END) for partition in range(PARTITION_COUNT)]
    )
    load = context.Process(
        target=_produce_load,
        args=(connection, events[:WARM_UP_EVENT_COUNT], rate, sends_labels, stop),
    )
    load.start()
    # Garbage collection of the events would pause this reader for over 100 ms in every second.
    gc.freeze()
    try:
        while True:
            for message in consumer.consume(5_000, TICK_INTERVAL_SECONDS):
                if message.value().startswith(b'{"id":"'):
                    yield _decode(message.value())
    finally:
        stop.set()
        load.join()
        consumer.close()
        service.wait_for_idle_cpu()


def _measure_event_latency(
    service, events, rate, seconds, on_start=lambda: None, until=lambda: True
):
    """Return the delays of at least `seconds`, and the mean number of idle cores."""
    delays, start_time, idle_start = [], None, None
    with closing(_read_timestamped_predictions(service, events, rate, True)) as predictions:
        for prediction in predictions:
            if start_time is None:
                start_time, idle_start = time.time(), psutil.cpu_times().idle
                on_start()
            delays.append(time.time() - float(prediction.id))
            if (elapsed_seconds := time.time() - start_time) > seconds and until():
                break
        return delays, (psutil.cpu_times().idle - idle_start) / elapsed_seconds


def _measure_label_latency(service, events, label_count):
    """Nothing else enters the journal, so a model's position advances only for this label."""
    delays, sent_at = [], None
    with KafkaServiceClient(service.connection) as client:
        for prediction in _read_timestamped_predictions(service, events, 1000, False):
            if sent_at is None:
                position, sent_at, updated_partitions = (
                    client.read_state().position,
                    time.time(),
                    set(),
                )
                client.send_labels([SubmittedExample(len(delays), "x", "x", label=True)])
            elif prediction.model > position:
                updated_partitions.add(prediction.task)
            if len(updated_partitions) == PARTITION_COUNT:
                delays.append(time.time() - sent_at)
                sent_at = None
                if len(delays) == label_count:
                    break
    return delays
