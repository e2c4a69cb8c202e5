"""Three workers under load on a real broker, fault after fault, and then an audit of every topic.

    python -m benchmarks.chaos --faults 100 --cluster --write chaos

Workers run at their default settings. Each kill and pause is timed to land inside an open
transaction, and a killed worker stays down until its partitions are served again. SIGTERM ends a
run early, with its audit.
"""

import random
import signal
import statistics
import sys
import tempfile
import threading
import time
from bisect import bisect_left
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count, islice
from operator import methodcaller
from pathlib import Path

import click
import msgspec
from kafka.errors import KafkaError

from benchmarks.pages import print_header, print_row, record_section, write_option
from stream_alp import journal
from stream_alp.messages.commands import Configure, Erase
from stream_alp.messages.records import Answer, Event, Feedback, SubmittedExample, encode
from stream_alp.settings import Settings
from stream_alp.state import JournalState
from stream_alp.state.budget_usage import compute_burst_size
from stream_alp.state.clock import HOUR
from stream_alp.synthetic import CLASSES, messages
from stream_alp_connectors.kafka.adapters.base import TransientKafkaError
from stream_alp_connectors.kafka.adapters.factory import create_client
from stream_alp_connectors.kafka.config import KafkaConfig
from stream_alp_connectors.kafka.journal import JournalReader
from stream_alp_connectors.kafka.provisioning import create_service
from stream_alp_connectors.kafka.service_client import KafkaServiceClient
from tests.broker import Broker
from tests.broker.cluster import BrokerCluster
from tests.connectors.kafka.cluster import WorkerCluster
from tests.connectors.kafka.support import (
    CLIENTS,
    create_admin_client,
    decode_values,
    read_payloads,
    read_records,
    set_topic_config,
    write_records,
)
from tests.waiting import wait_until

SETTINGS = Settings(
    classes=CLASSES, labels_per_hour=7200, samples_per_hour=2000, feedback_window_seconds=HOUR
)
PREDICTIONS_PER_FEEDBACK = 20
TICK_SECONDS = 0.1
PARTITION_COUNT = 6


@dataclass
class ChaosReport:
    fault_counts: Counter = field(default_factory=Counter)
    in_transaction_count: int = 0
    resume_seconds: list = field(default_factory=list)
    record_counts: dict = field(default_factory=dict)


class Traffic:
    """Sends events, every kind of label and invalid records. `sent` holds the acknowledged ones."""

    def __init__(self, client, topics, events_per_second, sends_feedback=True):
        self.sent = {topics.events: [], topics.labels: []}
        self.predicted = set()
        self.stop = threading.Event()
        self._client, self._topics = client, topics
        self._per_tick = round(events_per_second * TICK_SECONDS)
        self._stream = messages(tenants=200)
        self._requests = []
        # The id of each event that gets feedback, by its reference.
        self.ids_by_ref = {}
        self._feedback = []
        self._sends_feedback = sends_feedback

    def send(self):
        topics = self._topics
        with self._client.create_producer() as producer:
            for tick in count():
                if self.stop.wait(TICK_SECONDS):
                    return
                rows = list(islice(self._stream, self._per_tick))
                events = [(row.task, Event(row.id, row.task, row.text)) for row in rows]
                labels = [(key, Answer(key, CLASSES[0])) for key in _drain(self._requests)]
                # The coordinator would ignore a label that it read twice, but not a corrected one.
                labels += [
                    ("", SubmittedExample(f"x{tick}", "taught", rows[0].text, label=x))
                    for x in CLASSES
                ]
                labels += [("", feedback) for feedback in _drain(self._feedback)]
                invalid_records = [("invalid", [tick])] if tick % 5 == 0 else []
                records_by_topic = {
                    topics.events: events + invalid_records,
                    topics.labels: labels + invalid_records,
                }
                for topic, records in records_by_topic.items():
                    keys = [key.encode() for key, _ in records]
                    producer.send(topic, keys, [encode(record) for _, record in records])
                wait_until(lambda: _try_flush(producer), "the broker to take the traffic")
                for topic, records in records_by_topic.items():
                    self.sent[topic] += [record for _, record in records]

    def consume_topic(self, topic, on_records):
        """Read committed records, as a user would."""
        offsets = {}
        while not self.stop.is_set():
            with suppress(TransientKafkaError):
                partitions = range(self._client.describe_topics([topic])[topic].partition_count)
                with self._client.create_reader(
                    topic, dict.fromkeys(partitions, 0) | offsets
                ) as consumer:
                    while not self.stop.is_set():
                        batch = consumer.poll(10_000, 0.05)
                        on_records(map(msgspec.json.decode, batch.values))
                        offsets.update(batch.offsets)

    @contextmanager
    def run(self):
        """Send and consume on background threads, and raise their errors on exit."""

        def record_predictions(predictions):
            for prediction in predictions:
                if prediction["id"] not in self.predicted:
                    self.predicted.add(prediction["id"])
                    if self._sends_feedback and len(self.predicted) % PREDICTIONS_PER_FEEDBACK == 0:
                        self._queue_feedback(prediction)

        def record_requests(requests):
            self._requests.extend(request["request"] for request in requests)

        with ThreadPoolExecutor() as executor:
            futures = [
                executor.submit(self.send),
                executor.submit(self.consume_topic, self._topics.predictions, record_predictions),
                executor.submit(self.consume_topic, self._topics.oracle, record_requests),
            ]
            try:
                yield
            finally:
                self.stop.set()
                for future in futures:
                    future.result()

    def _queue_feedback(self, prediction):
        """Queue a label and its correction: by reference and by id, in turn."""
        self.ids_by_ref[prediction["event_ref"]] = prediction["id"]
        names = ("event_ref",) if len(self.ids_by_ref) % 2 else ("id", "task")
        event = {name: prediction[name] for name in names}
        self._feedback += [Feedback(**event, label=label, teacher="user") for label in CLASSES]

    def wait_for_predictions(self):
        """Wait until enough new events to reach every partition have been predicted."""
        sent = self.sent[self._topics.events]
        start = len(sent) + self._per_tick + 1
        wait_until(lambda: len(sent) >= start + 100, "more traffic")
        ids = {event.id for event in sent[start : start + 100] if isinstance(event, Event)}
        wait_until(lambda: ids <= self.predicted, "predictions to resume")


def _drain(items):
    return [items.pop(0) for _ in range(len(items))]


def _try_flush(producer):
    try:
        producer.flush()
    except TransientKafkaError:
        return False
    return True


class FaultInjector:
    def __init__(self, broker, cluster, client, traffic, rng):
        self.broker, self.cluster, self.client, self.traffic = broker, cluster, client, traffic
        self.kafka_config, self.topics = cluster.kafka_config, cluster.kafka_config.topics
        self.rng, self.report, self._sequence = rng, ChaosReport(), count()

    def kill_scorer(self):
        name = self.rng.choice(sorted(self.cluster.workers.keys() - {self._wait_for_coordinator()}))
        self._kill_and_replace(name, f"scorer.{name}")

    def kill_coordinator(self):
        self._kill_and_replace(self._wait_for_coordinator(), "clerk")

    def pause_coordinator(self):
        """It resumes as a zombie, after a successor has written to the journal."""
        name = self._wait_for_coordinator()
        self._suspend(name, "clerk")
        wait_until(lambda: self.cluster.find_coordinator() not in (None, name), "a new coordinator")
        self._wait_for_journal_writes(self._wait_for_journal_end())
        self.cluster.workers[name].send_signal(signal.SIGCONT)

    def restart_broker(self):
        self.broker.restart(self.rng)

    def scale(self):
        self.cluster.start()
        self.traffic.wait_for_predictions()
        self.cluster.terminate(self.rng.choice(sorted(self.cluster.workers)))

    def add_partition(self):
        total = (
            self.client.describe_topics([self.topics.events])[self.topics.events].partition_count
            + 1
        )
        # An older client may still address the controller through a broker that was stopped.
        with create_admin_client(self.kafka_config.bootstrap) as admin:
            admin.create_partitions({self.topics.events: total})
        wait_until(lambda: sum(map(len, self.cluster.get_assignments("scorers").values())) == total)

    def compact_journal(self):
        """Erase a task, have the broker compact the journal, and start a worker on the result."""
        topic, secret = self.topics.journal, f"secret-{next(self._sequence)}"
        start_offset = self._wait_for_journal_end()
        with KafkaServiceClient(self.kafka_config) as service:
            service.send_labels(
                [SubmittedExample(n, secret, secret, label=CLASSES[1]) for n in range(5)]
            )
        contains_secret = partial(self._journal_contains, secret, start_offset)
        wait_until(contains_secret)
        # Not through the service, which would also delete the labels that the audit reads.
        write_records(
            self.client,
            self.topics.proposals,
            [encode(Erase(f"erase-{next(self._sequence)}", secret))],
        )
        original_config = {
            name: self.client.get_topic_config(topic)[name] for name in FAST_COMPACTION
        }
        set_topic_config(self.kafka_config.bootstrap, self.client, topic, FAST_COMPACTION)
        wait_until(lambda: time.sleep(0.25) or not contains_secret(), "compaction")
        set_topic_config(self.kafka_config.bootstrap, self.client, topic, original_config)
        self.cluster.terminate(self._wait_for_coordinator())
        self.cluster.start()

    def kill_in_transaction(self, name, role):
        self._suspend(name, role)
        self.cluster.kill(name)

    def wait_for_recovery(self):
        self.cluster.wait_for_stable_groups()
        start_offset = self._wait_for_journal_end()
        self.traffic.wait_for_predictions()
        self._wait_for_journal_writes(start_offset)

    def _wait_for_coordinator(self):
        return wait_until(self.cluster.find_coordinator, "a coordinator")

    def _get_journal_end(self):
        with suppress(TransientKafkaError):
            return self.client.get_offset(self.topics.journal, 0, "last_stable")
        return 0

    def _wait_for_journal_end(self):
        return wait_until(self._get_journal_end, "the journal's end offset")

    def _wait_for_journal_writes(self, start_offset):
        wait_until(lambda: self._get_journal_end() > start_offset + 50, "the coordinator to write")

    def _journal_contains(self, text, start_offset):
        values, end_offset = [], self._wait_for_journal_end()
        with self.client.create_reader(self.topics.journal, {0: start_offset}) as reader:

            def poll_to_end():
                values.extend(reader.poll(100_000, 0.05).values)
                return (reader.get_position(0) or start_offset) >= end_offset

            wait_until(poll_to_end, "the journal's end")
        return any(text.encode() in value for value in values if value)

    def _suspend(self, name, role):
        """Send SIGSTOP, inside a transaction of `role` if one is observed within 10 s."""
        process, transaction = self.cluster.workers[name], self.kafka_config.qualify_name(role)

        def is_open():
            with suppress(KafkaError):
                descriptions = self.cluster.admin.describe_transactions([transaction])
                return descriptions[transaction].state == "Ongoing"
            return False

        deadline = time.monotonic() + 10
        while time.monotonic() < deadline:
            if is_open():
                process.send_signal(signal.SIGSTOP)
                time.sleep(0.05)
                if is_open():
                    self.report.in_transaction_count += 1
                    return
                process.send_signal(signal.SIGCONT)
        process.send_signal(signal.SIGSTOP)

    def _kill_and_replace(self, name, role):
        self.kill_in_transaction(name, role)
        killed_at = time.monotonic()
        self.traffic.wait_for_predictions()
        self.report.resume_seconds.append(time.monotonic() - killed_at)
        self.cluster.start()


FAULTS = (
    "kill_scorer",
    "kill_coordinator",
    "pause_coordinator",
    "restart_broker",
    "scale",
    "add_partition",
    "compact_journal",
)
FAST_COMPACTION = {"segment.ms": "1000", "min.cleanable.dirty.ratio": "0.0"}


def audit_topics(client, kafka_config, traffic, report):
    """Compare what was acknowledged with what was committed. Raises AssertionError."""
    topics = kafka_config.topics
    events, labels = traffic.sent[topics.events], traffic.sent[topics.labels]
    ids = Counter(event.id for event in events if isinstance(event, Event))
    wait_until(lambda: ids.keys() <= {x["id"] for x in decode_values(client, topics.predictions)})
    with KafkaServiceClient(kafka_config) as service:
        # A command waits for earlier answers and examples, but not for feedback.
        wait_until(lambda: not _read_checkpoint(client, topics, service).feedback_offsets)
        service.submit_command(Configure("last", {"labels_per_hour": 0}))
        state = service.read_state()
    invalid_records = Counter(
        (topic, encode(record).decode())
        for topic, records in traffic.sent.items()
        for record in records
        if isinstance(record, list)
    )
    wait_until(
        lambda: len(read_records(client, topics.dead)) >= len(invalid_records),
        "the last dead letters",
    )
    _require_equal(
        "predictions", Counter(x["id"] for x in decode_values(client, topics.predictions)), ids
    )
    dead_letters = decode_values(client, topics.dead)
    _require_equal(
        "dead letters", Counter((x["topic"], x["prefix"]) for x in dead_letters), invalid_records
    )

    votes = [
        x
        for x in read_payloads(client, topics.journal, journal.VoteRecorded)
        if x.item_id in state.item_store
    ]
    answers = Counter(label.request for label in labels if isinstance(label, Answer))
    _require_equal(
        "answers",
        Counter(state.format_request_id(x.request_position) for x in votes if x.request_position),
        answers,
    )
    examples = Counter((x.id, x.label) for x in labels if isinstance(x, SubmittedExample))
    feedback = Counter(
        (traffic.ids_by_ref.get(x.event_ref, x.id), x.label)
        for x in labels
        if isinstance(x, Feedback)
    )
    for description, teacher, expected in (
        ("examples", None, examples),
        ("feedback", "user", feedback),
    ):
        actual = Counter(
            (state.item_store.get(x.item_id).event.id, x.label)
            for x in votes
            if not x.request_position and x.teacher == teacher
        )
        _require_equal(description, actual, expected)
    final_labels = {
        vote.label for x in state.item_store.iter_items() for vote in x.votes if vote.teacher
    }
    assert final_labels <= {CLASSES[-1]}, "feedback overtook its correction"
    trained = Counter(
        x.item_id for _, x, _ in state.iter_training_examples() if x.label is not None
    )
    _require_equal("training examples", trained, Counter({vote.item_id for vote in votes}))

    requests = decode_values(client, topics.oracle)
    granted = Counter(
        state.format_request_id(x.position) for x in state.request_log.iter_requests()
    )
    _require_equal("requests", Counter(request["request"] for request in requests), granted)
    check_budget(sorted(request["expires"] - SETTINGS.request_seconds for request in requests))

    report.record_counts = {
        "events": len(ids),
        "requests": len(requests),
        "answers": len(answers),
        "examples": len(examples),
        "feedback": len(feedback),
        "dead letters": len(dead_letters),
    }


def _read_checkpoint(client, topics, service):
    """Return a checkpoint that covers every label sent so far."""
    service.submit_command(Configure(f"barrier-{time.time()}", {}))
    with JournalReader(client, topics.journal, JournalState()) as reader:
        list(reader.read_to_end())
    return reader.checkpoint


def check_budget(times):
    """Check the cap on every sliding hour, and the rate, which is all that a short run tests."""
    cap, slack = SETTINGS.labels_per_hour, 0.0
    for index, request_time in enumerate(times):
        assert index - bisect_left(times, request_time - HOUR + 1e-3) < cap, (
            "an hour is over budget"
        )
        earned = (request_time - times[index - 1]) * cap / HOUR if index else 0
        slack = max(0.0, slack - earned) + 1
        assert slack <= compute_burst_size(cap) + 1.01, "requests exceeded the budget's rate"


def _require_equal(description, actual, expected):
    lost, extra = expected - actual, actual - expected
    assert not lost, f"{lost.total()} {description} lost, such as {next(iter(lost))}"
    assert not extra, f"{extra.total()} {description} duplicated, such as {next(iter(extra))}"


def run_chaos(
    broker, libraries, faults, seed=0, events_per_second=300, on_fault=lambda index, name: True
):
    """Start the broker, and run rounds that each hold every kind of fault in a random order.

    Each of `libraries` has its own service, and gets a report. A fault is mostly a wait for a
    timeout, so they all have it at once. `on_fault` is called before each fault, and can end the
    run early by returning False.
    """
    rng = random.Random(seed)
    rounds = (fault for _ in count() for fault in rng.sample(FAULTS, len(FAULTS)))
    with broker, ExitStack() as resources, ThreadPoolExecutor() as pool:
        injectors = [
            resources.enter_context(_open_injector(broker, x, events_per_second, rng.random()))
            for x in libraries
        ]

        def run_each(function):
            futures = [pool.submit(function, injector) for injector in injectors]
            for future in futures:
                future.result()

        run_each(lambda injector: injector.cluster.start(3))
        with ExitStack() as traffic:
            for injector in injectors:
                traffic.enter_context(injector.traffic.run())
            run_each(FaultInjector.wait_for_recovery)
            for index, fault in enumerate(islice(rounds, faults), 1):
                if not on_fault(index, fault):
                    break
                if fault == "restart_broker":
                    injectors[0].restart_broker()
                else:
                    run_each(methodcaller(fault))
                run_each(FaultInjector.wait_for_recovery)
                for injector in injectors:
                    injector.report.fault_counts[fault] += 1
        run_each(_audit_and_stop)
    return [injector.report for injector in injectors]


@contextmanager
def _open_injector(broker, library, events_per_second, seed):
    kafka_config = KafkaConfig(broker.bootstrap, f"chaos-{library}", client=library)
    create_service(kafka_config, SETTINGS, PARTITION_COUNT)
    with (
        tempfile.TemporaryDirectory() as directory,
        create_client(replace(kafka_config, client="confluent-kafka")) as client,
        WorkerCluster(kafka_config, Path(directory)) as cluster,
    ):
        traffic = Traffic(client, kafka_config.topics, events_per_second)
        yield FaultInjector(broker, cluster, client, traffic, random.Random(seed))


def _audit_and_stop(injector):
    audit_topics(injector.client, injector.kafka_config, injector.traffic, injector.report)
    assert injector.report.record_counts["feedback"], "the traffic had no feedback"
    for name in list(injector.cluster.workers):
        injector.cluster.terminate(name)


def print_reports(libraries, reports):
    """A report exists only if its audit passed."""
    print_header(
        *("Client", "Faults", "Kills and pauses", "Inside a transaction", "Broker restarts"),
        *("Events", "Labels", "Lost, duplicated or over budget"),
        "From a kill to predictions: median, maximum, s",
    )
    for library, report in zip(libraries, reports, strict=True):
        faults, records, seconds = report.fault_counts, report.record_counts, report.resume_seconds
        counts = (
            faults.total(),
            faults["kill_scorer"] + faults["kill_coordinator"] + faults["pause_coordinator"],
            report.in_transaction_count,
            faults["restart_broker"],
            records["events"],
            records["answers"] + records["examples"] + records["feedback"],
        )
        resume = f"{statistics.median(seconds):.1f}, {max(seconds):.1f}" if seconds else ""
        print_row(library, *(f"{x:,}" for x in counts), "none", resume)


@click.command(help=__doc__)
@click.option("--faults", default=100)
@click.option("--client", "libraries", multiple=True, default=CLIENTS, type=click.Choice(CLIENTS))
@click.option("--cluster", is_flag=True, help="Three brokers, and not one.")
@click.option("--seed", default=0)
@click.option("--events-per-second", default=300)
@write_option
def main(faults, libraries, cluster, seed, events_per_second, section):
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())

    def print_fault(index, fault):
        print(f"{time.strftime('%X')} {index:3} {fault}", file=sys.stderr)
        return not stop.is_set()

    # One client at a time, since six workers that replay a long journal saturate two cores.
    reports = []
    for library in libraries:
        broker = BrokerCluster() if cluster else Broker()
        reports += run_chaos(broker, [library], faults, seed, events_per_second, print_fault)
        print(reports[-1], file=sys.stderr)
    with record_section("../kafka.md", section):
        print_reports(libraries, reports)


if __name__ == "__main__":
    main()
