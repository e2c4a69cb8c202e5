"""`serve` against FastAPI with a River pipeline, under wrk on loopback."""

import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple
from urllib.request import Request, urlopen

import psutil

from benchmarks.pages import print_header, print_row
from benchmarks.speed.measure import STREAM_ALP, TRAINING_LABEL_COUNT, encode_unlabeled
from benchmarks.speed.on_kafka import WORKER_COMMAND, BenchmarkBroker
from stream_alp.messages.records import SubmittedExample, encode_lines
from stream_alp.settings import Settings
from stream_alp_connectors.embedded import EmbeddedServiceClient, create_service
from tests.broker import find_free_ports
from tests.waiting import wait_until

STREAMS = ("airline", "sentiment", "landmine19")
CONNECTION_COUNT = 32
REQUEST_COUNT = 50_000
RUN_SECONDS = 5
REPEAT_COUNT = 3
PEERS = {
    "FastAPI, Pydantic, Uvicorn": ("uvicorn", "pydantic"),
    "FastAPI, msgspec, Uvicorn": ("uvicorn", "msgspec"),
    "FastAPI, msgspec, Granian": ("granian", "msgspec"),
}
_SCRIPT = Path(__file__).with_name("post_lines.lua")


class LoadResult(NamedTuple):
    rate: float
    rate_per_cpu_second: float
    p99_ms: float


class Server(NamedTuple):
    process: psutil.Popen
    url: str
    requests_path: Path

    def get_cpu_seconds(self):
        processes = [self.process, *self.process.children(recursive=True)]
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    def run_load(self, seconds, target_rate=None):
        """Without `target_rate`, each connection sends as soon as it has a response."""
        # The pauses are uniformly random, so that requests arrive independently.
        max_delay_ms = 2000 * CONNECTION_COUNT / target_rate if target_rate else 0
        command = ["wrk", "-t1", f"-c{CONNECTION_COUNT}", f"-d{seconds}s", "-s", _SCRIPT, self.url]
        cpu_start = self.get_cpu_seconds()
        output = subprocess.check_output([*command, "--", self.requests_path, str(max_delay_ms)])
        cpu_seconds = self.get_cpu_seconds() - cpu_start
        count, duration, p99, error_count = map(float, output.splitlines()[-1].split())
        if error_count:
            raise RuntimeError(f"{error_count:.0f} requests failed")
        return LoadResult(count / duration * 1e6, count / cpu_seconds, p99 / 1000)

    def is_answering(self):
        if self.process.poll() is not None:
            raise RuntimeError("a benchmarked server exited")
        with self.requests_path.open("rb") as file:
            request = Request(self.url, file.readline(), {"Content-Type": "application/json"})
        try:
            return bool(urlopen(request).read())
        except OSError:
            time.sleep(0.2)
            return False


@contextmanager
def start_server(command, requests_path):
    [port] = find_free_ports(1)
    process = psutil.Popen(
        [str(word).replace("{port}", str(port)) for word in command],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        server = Server(process, f"http://127.0.0.1:{port}/v1/predict", requests_path)
        wait_until(server.is_answering, "the server to start", 600)
        yield server
    finally:
        with suppress(psutil.NoSuchProcess):
            process.terminate()
        process.wait()


def measure_servers(servers, seconds):
    """Return each server's medians at full load, and at half of its rate.

    The servers take turns, so that a change in the host's speed affects them all alike.
    """

    def run_rounds(target_rates):
        rounds = [
            [server.run_load(seconds, target_rates.get(name)) for name, server in servers.items()]
            for _ in range(REPEAT_COUNT)
        ]
        return {
            name: LoadResult(*map(median, zip(*results, strict=True)))
            for name, *results in zip(servers, *rounds, strict=True)
        }

    for server in servers.values():
        server.run_load(1)
    full = run_rounds({})
    half = run_rounds({name: result.rate / 2 for name, result in full.items()})
    return {name: (full[name], half[name]) for name in servers}


def measure_serving(benchmark):
    seconds = benchmark.scale_count(RUN_SECONDS)
    columns = ("Requests a CPU-second", "Over the best peer", "99th percentile, ms")
    print_header("Stream", "Server", *columns, "At half load, ms")
    for stream in [stream for stream in STREAMS if stream in benchmark.streams]:
        results = _measure_stream(benchmark, stream, seconds)
        best_peer_rate = max(results[name][0].rate_per_cpu_second for name in PEERS)
        for name, (full, half) in results.items():
            print_row(
                stream,
                name,
                f"{full.rate_per_cpu_second:,.0f}",
                f"{full.rate_per_cpu_second / best_peer_rate:.1f}x",
                f"{full.p99_ms:.1f}",
                f"{half.p99_ms:.1f}",
            )


def _measure_stream(benchmark, stream, seconds):
    directory = benchmark.temporary_directory / stream
    directory.mkdir()
    events = benchmark.generate_events(stream, TRAINING_LABEL_COUNT + REQUEST_COUNT)
    training, requests_path = events[:TRAINING_LABEL_COUNT], directory / "requests.jsonl"
    requests_path.write_bytes(b"\n".join(map(encode_unlabeled, events[TRAINING_LABEL_COUNT:])))
    (directory / "labels.jsonl").write_bytes(encode_lines(training))
    serve_command = [*STREAM_ALP, "serve", "--port", "{port}"]

    create_service(directory / "state", Settings())
    with EmbeddedServiceClient(directory / "state") as service:
        service.send_labels(
            [SubmittedExample(x.id, x.task, x.text, x.features, label=x.label) for x in training]
        )
    with ExitStack() as stack:
        broker = stack.enter_context(BenchmarkBroker())
        service = stack.enter_context(broker.run_service([WORKER_COMMAND], training, training))
        kafka_options = ["--bootstrap", broker.bootstrap, "--app", service.connection.app]
        peer_command = [sys.executable, "-m", "benchmarks.speed.peer_server"]
        commands = {
            "Ours, embedded": [*serve_command, "--state", directory / "state"],
            "Ours, Kafka": [*serve_command, *kafka_options],
        } | {
            name: [*peer_command, *options, "{port}", directory / "labels.jsonl"]
            for name, options in PEERS.items()
        }
        servers = {
            name: stack.enter_context(start_server(command, requests_path))
            for name, command in commands.items()
        }
        return measure_servers(servers, seconds)
