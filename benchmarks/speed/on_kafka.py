"""Workers on a real broker, against Quix Streams and hand-written loops."""

import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from statistics import median_low

import psutil

from benchmarks.pages import print_header, print_row
from benchmarks.speed.commands import BASELINE_COMMAND
from benchmarks.speed.measure import (
    EVENTS_PER_LABEL,
    LONG_STREAMS,
    STREAM_ALP,
    TRAINING_LABEL_COUNT,
    Cost,
    encode_unlabeled,
    format_speedup,
    select_median_round,
)
from stream_alp.messages.records import encode
from stream_alp.settings import Settings
from stream_alp_connectors.kafka.adapters.base import Client
from stream_alp_connectors.kafka.adapters.factory import create_client
from stream_alp_connectors.kafka.config import KafkaConfig
from stream_alp_connectors.kafka.provisioning import create_service
from tests.broker import Broker

PARTITION_COUNT = 4
ROUND_COUNT = 3
WARM_UP_EVENT_COUNT = 20_000
_OPTIONS = ["run", "--bootstrap", "{bootstrap}", "--app", "{app}", "--client"]
WORKER_COMMAND = [*STREAM_ALP, *_OPTIONS, "confluent-kafka"]
KAFKA_PYTHON_WORKER_COMMAND = [*STREAM_ALP, *_OPTIONS, "kafka-python"]


def build_baseline_command(program, model):
    return [*BASELINE_COMMAND, program, "{bootstrap}", "{app}", model]


@dataclass
class Program:
    commands: list[list[str]]
    # A slower program gets fewer events.
    size_factor: float = 1.0
    encode_event: Callable = encode_unlabeled
    # Only our worker reads them.
    settings: dict = field(default_factory=dict)
    encode_label: Callable = encode


VOWPAL_PROGRAM = Program([build_baseline_command("run_confluent_loop", "vowpal")], 0.4)
BARE_PROGRAM = Program([build_baseline_command("run_confluent_loop", "none")], 0.5)


@dataclass
class Service:
    connection: KafkaConfig
    client: Client
    processes: list[psutil.Popen]
    encode_event: Callable
    encode_label: Callable

    def measure(self, events, labels=None):
        """Return the cost of a backlog, which one transaction makes visible all at once."""
        labels = events[::EVENTS_PER_LABEL] if labels is None else labels
        topics, expected_count = self.connection.topics, self.count_predictions() + len(events)
        with self.client.create_transactional_producer(
            self.connection.qualify_name("bench"), 600
        ) as producer:
            producer.begin()
            keys = [event.task.encode() for event in events]
            producer.send(topics.events, keys, list(map(self.encode_event, events)))
            producer.send(topics.labels, [None] * len(labels), list(map(self.encode_label, labels)))
            producer.flush()
            cpu, start = self.get_cpu_seconds(), time.perf_counter()
            producer.commit(None, {})
        while self.count_predictions() < expected_count:
            if any(process.poll() is not None for process in self.processes):
                raise RuntimeError("a benchmarked process exited")
            time.sleep(0.03)
        wall = time.perf_counter() - start
        return Cost(self.wait_for_idle_cpu() - cpu, wall)

    def count_predictions(self):
        topic = self.connection.topics.predictions
        return sum(
            self.client.get_offset(topic, partition, "last_stable")
            for partition in range(PARTITION_COUNT)
        )

    def get_cpu_seconds(self):
        return sum(sum(process.cpu_times()[:2]) for process in self.processes)

    def wait_for_idle_cpu(self):
        """Return the CPU seconds once training, which may outlast the predictions, has ended."""
        while True:
            before = self.get_cpu_seconds()
            time.sleep(0.25)
            if self.get_cpu_seconds() - before < 0.035 * len(self.processes):
                return before


class BenchmarkBroker(Broker):
    _apps = count()

    @contextmanager
    def run_service(
        self, commands, training, warm_up, encoders=(encode_unlabeled, encode), **settings
    ):
        """Run `commands` on new topics, and yield them trained and warmed up."""
        connection = KafkaConfig(self.bootstrap, f"speed{next(self._apps)}")
        create_service(connection, Settings(**settings), PARTITION_COUNT)
        names = {"bootstrap": self.bootstrap, "app": connection.app}
        processes = [
            psutil.Popen(
                [word.format(**names) for word in command],
                stderr=subprocess.DEVNULL,
            )
            for command in commands
        ]
        try:
            with create_client(connection, "bench") as client:
                service = Service(connection, client, processes, *encoders)
                service.measure(warm_up, training)
                yield service
                # Gigabytes of events would otherwise push later runs out of the page cache.
                for topic in (connection.topics.events, connection.topics.predictions):
                    ends = {
                        partition: client.get_offset(topic, partition, "last_stable")
                        for partition in range(PARTITION_COUNT)
                    }
                    client.delete_records(topic, ends)
        finally:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
                process.wait()

    def compare_programs(self, programs, events):
        """Return each program's median cost of an event, by name."""
        costs = self.measure_rounds(programs, events)
        return {name: median_low(rounds) for name, rounds in costs.items()}

    def measure_rounds(self, programs, events):
        """Return each program's cost of an event in each round, by name.

        They take turns on the same events, so that a change in the host's speed affects all alike.
        """
        warm_up, size = events[:WARM_UP_EVENT_COUNT], len(events[WARM_UP_EVENT_COUNT:])
        costs = {name: [] for name in programs}
        with ExitStack() as stack:
            services = {
                name: stack.enter_context(
                    self.run_service(
                        program.commands,
                        warm_up[:TRAINING_LABEL_COUNT],
                        warm_up[: round(len(warm_up) * program.size_factor)],
                        (program.encode_event, program.encode_label),
                        **program.settings,
                    )
                )
                for name, program in programs.items()
            }
            for index in range(ROUND_COUNT):
                start = WARM_UP_EVENT_COUNT + index * size // ROUND_COUNT
                for name, program in programs.items():
                    event_count = round(size // ROUND_COUNT * program.size_factor)
                    cost = services[name].measure(events[start : start + event_count])
                    costs[name].append(Cost(cost.cpu / event_count, cost.wall / event_count))
        return costs


def generate_backlogs(benchmark, stream):
    """Return the events of `compare_programs`."""
    event_count = benchmark.scale_count(80_000 if stream in LONG_STREAMS else 200_000)
    return benchmark.generate_events(stream, WARM_UP_EVENT_COUNT + ROUND_COUNT * event_count)


def measure_throughput(benchmark):
    programs = {
        "Ours": Program([WORKER_COMMAND]),
        "VW loop": VOWPAL_PROGRAM,
        "Bare loop": BARE_PROGRAM,
    }
    print_header("Stream", *(f"{name}, µs" for name in programs), "VW / ours", "VW / bare")
    with BenchmarkBroker() as broker:
        for stream in benchmark.streams:
            rounds = broker.measure_rounds(programs, generate_backlogs(benchmark, stream))
            ours, vowpal, bare = costs = select_median_round(zip(*rounds.values(), strict=True))
            cells = [cost.format_per_event(1) for cost in costs]
            print_row(stream, *cells, format_speedup(vowpal, ours), format_speedup(vowpal, bare))


def measure_clients(benchmark):
    programs = {
        "Ours, confluent-kafka": Program([WORKER_COMMAND]),
        "Quix Streams and River": Program([build_baseline_command("run_quix", "river")], 0.15),
        "Ours, kafka-python": Program([KAFKA_PYTHON_WORKER_COMMAND], 0.2),
        "kafka-python and River": Program(
            [build_baseline_command("run_python_loop", "river")], 0.15
        ),
    }
    with BenchmarkBroker() as broker:
        print_costs(broker.compare_programs(programs, generate_backlogs(benchmark, "airline")))


def measure_worker_scaling(benchmark):
    programs = {f"{x} of ours": Program([WORKER_COMMAND] * x) for x in (1, 2, 4)}
    with BenchmarkBroker() as broker:
        print_costs(broker.compare_programs(programs, generate_backlogs(benchmark, "generated")))


def print_costs(costs):
    print_header("Worker", "µs an event", "Of the first")
    first = next(iter(costs.values()))
    for name, cost in costs.items():
        print_row(name, cost.format_per_event(1), format_speedup(cost, first))
