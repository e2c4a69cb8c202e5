"""The CPU time of each job through each interface, in services of three sizes.

Commands run in this process, so their times exclude the interpreter's start-up.
"""

import gc
import json
import os
import shlex
import shutil
import subprocess
import time
from collections import defaultdict
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from functools import partial
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import urlsplit

import psutil
from msgspec.structs import replace

from benchmarks.pages import print_header, print_row
from benchmarks.speed.measure import STREAM_ALP
from benchmarks.speed.on_kafka import PARTITION_COUNT, WORKER_COMMAND, BenchmarkBroker
from stream_alp import PeerMixture
from stream_alp.messages.proposals import QueryProposal
from stream_alp.messages.records import Event, encode, encode_lines
from stream_alp_connectors import connect, load_model, load_static_table
from stream_alp_connectors.cli import create_command_group
from tests.waiting import wait_until

# The first size only loads the kernels.
SIZES = (300, 1_000, 10_000, 100_000)
TASK_COUNT = 20
TOKEN = "benchmark-token-0123456789"
WINDOW = "configure --feedback-window-seconds 3600"
SHADOW = "configure --shadow --features words"
# For each job, the commands that prepare a copy of the service, and last the one that is timed.
COMMANDS = {
    "Score N events": ["run events.jsonl"],
    "The same with passthrough fields": ["configure --passthrough id,text", "run events.jsonl"],
    "The same with costs": ["configure --set costs.false.true=50", "run events.jsonl"],
    "The same with N overrides": [
        "configure --set teachers.ana.authoritative=true",
        "run events.jsonl",
    ],
    "The same, training a shadow": [SHADOW, "run events.jsonl"],
    "`promote`, and start a worker": [SHADOW, "run one.jsonl", "promote; run one.jsonl"],
    "`rename-class`, and start a worker": ["rename-class true good; run one.jsonl"],
    "`correct` one event": ["correct shop-0 --id 0 --label false"],
    "`teach` one row": ["teach one.jsonl"],
    "Feedback by reference, N/10": ["answer by_ref.jsonl"],
    "Feedback by id, N/10": [WINDOW, "answer by_id.jsonl"],
    "`llm-teacher`, N/100 requests": ["llm-teacher --base-url {url} --model m --until-idle 0"],
    "`explain` 100 events": ["explain hundred.jsonl"],
    "`status --all-tasks`": ["status --all-tasks"],
    "`export --all` as JSON Lines": ["export --all"],
    "`export` as CSV": ["export --labels labels.csv"],
    "`export --model`": ["export --model ../model.zip"],
    "`erase --id`": ["erase shop-0 --id 0 --yes"],
}
KAFKA_SETTINGS = {
    "features": "static",
    "passthrough": ("id", "text"),
    "costs": {"false": {"true": 50}},
    "feedback_window_seconds": 3600,
}


class JobTimer:
    """Holds the rows of one size, N: as many labels, and as many other events."""

    def __init__(self, benchmark, size, results):
        self.size, self._results = size, results
        rows = benchmark.generate_events("crowd_polarity", 2 * size)
        rows = [replace(row, task=f"shop-{row.id % TASK_COUNT}") for row in rows]
        self.labeled, self.events = rows[:size], rows[size:]
        self.intents = benchmark.generate_events("banking77", size // 10)

    @contextmanager
    def time_job(self, interface, name, process=None):
        """Count the CPU time of `process`, or else of this one."""
        get_seconds = (lambda: sum(process.cpu_times()[:2])) if process else time.process_time
        start = get_seconds()
        yield
        self._results[interface, name].append(get_seconds() - start)

    def create_feedback(self, predictions):
        """Return the records for every tenth event, by reference and by id."""
        fields = {"by_ref": ["event_ref"], "by_id": ["id", "task"]}
        return {
            name: [{x: row[x] for x in fields[name]} | {"label": True} for row in rows]
            for name, rows in zip(fields, [predictions[::10], predictions[5::10]], strict=True)
        }


class _StubEndpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.wfile.write(b'HTTP/1.0 200 OK\r\n\r\n{"choices": [{"message": {"content": "true"}}]}')


def run_commands(commands, location="--state state", output_path=os.devnull):
    with open(output_path, "w") as output, redirect_stdout(output), redirect_stderr(output):
        for command in commands.split("; "):
            create_command_group().main(shlex.split(f"{command} {location}"), standalone_mode=False)


@contextmanager
def copy_service():
    shutil.copytree("service", "copy")
    with chdir("copy"):
        yield
    shutil.rmtree("copy")


def create_service(timer):
    """Create `service`, with N labels, N retained events, open requests and a snapshot."""
    Path("service").mkdir()
    with chdir("service"):
        files = {"labeled": timer.labeled, "events": timer.events, "one": timer.events[:1]}
        for name, rows in (files | {"hundred": timer.events[:100]}).items():
            Path(f"{name}.jsonl").write_bytes(encode_lines(rows))
        with timer.time_job("Command", "`init` with the table, and `teach` N"):
            run_commands(
                "init --features static --labels-per-hour 0; teach labeled.jsonl --teacher ana"
            )
        with timer.time_job("Command", "Train on N labels, and score N events"):
            run_commands("run events.jsonl", output_path="predictions.jsonl")
        lines = Path("predictions.jsonl").read_bytes().splitlines()
        for name, records in timer.create_feedback(list(map(json.loads, lines))).items():
            Path(f"{name}.jsonl").write_bytes(encode_lines(records))
        run_commands("configure --labels-per-hour 10000 --audit 0")
        with connect(state="state") as service:
            events = [Event(x.id, x.task, x.text) for x in timer.events[::100]]
            service.send_proposals([QueryProposal(x, time.time(), 1.0) for x in events])


def time_commands(timer):
    with ThreadingHTTPServer(("127.0.0.1", 0), _StubEndpoint) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        for name, (*setup, command) in COMMANDS.items():
            with copy_service():
                for setup_command in setup:
                    run_commands(setup_command)
                with timer.time_job("Command", name):
                    run_commands(command.format(url=f"http://127.0.0.1:{server.server_port}"))
        server.shutdown()
    Path("intents.jsonl").write_bytes(encode_lines(timer.intents))
    with timer.time_job("Command", "`replay` N/10 events of 77 described classes"):
        run_commands("replay intents.jsonl --features static", location="")


def time_python(timer):
    texts = [{"text": row.text, "task": row.task} for row in timer.events[:100]]
    with timer.time_job("Python", "`load_model`"):
        model = load_model("model.zip")
    with timer.time_job("Python", "`explain_one` 100 times"):
        list(map(model.explain_one, texts))
    classes = sorted({row.label for row in timer.intents})
    with timer.time_job("Python", "`query_one` N/10 events of 77 described classes"):
        model = PeerMixture(classes=classes, table=load_static_table(), seed=0)
        for row in timer.intents:
            if model.query_one({"text": row.text})[1]:
                model.learn_one({"text": row.text}, row.label)


@contextmanager
def start_server(timer, command, tokens):
    """Yield a function that times a job on the server, and one that posts JSON to it."""
    Path("tokens.toml").write_text(tokens)
    arguments = [*STREAM_ALP, command, *shlex.split("--state state --port 0 --tokens tokens.toml")]
    with psutil.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:

        def post(path, body):
            while True:
                headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
                connection.request("POST", path, encode(body), headers)
                response = connection.getresponse()
                result = json.load(response)
                if response.status != 503:
                    assert response.status == 200, result
                    return result
                time.sleep(0.1)

        try:
            time_job = partial(timer.time_job, f"`{command}`", process=process)
            with time_job("Start, with the interpreter"):
                connection = HTTPConnection(urlsplit(process.stdout.readline().decode()).netloc)
            yield time_job, post
        finally:
            process.kill()


def time_serve(timer):
    events = [Event(f"new-{x.id}", x.task, x.text) for x in timer.events]
    run_commands(f"{WINDOW} --passthrough id,text --set costs.false.true=50")
    with start_server(timer, "serve", f'web = "{TOKEN}"') as (time_job, post):
        post("/v1/predict", events[0])
        with time_job("Score N events in lists of 100, with passthrough and costs"):
            batches = (post("/v1/predict", events[x : x + 100]) for x in range(0, len(events), 100))
            feedback = timer.create_feedback([x for batch in batches for x in batch])
        with time_job("Explain 100 events"):
            for event in events[:100]:
                post("/v1/explain", event)
        for name, records in zip(["reference", "id"], feedback.values(), strict=True):
            with time_job(f"Feedback by {name}, 30 requests"):
                for record in records[:30]:
                    post("/v1/feedback", record)


def time_console(timer):
    with start_server(timer, "label", f'[owners]\nolga = "{TOKEN}"') as (time_job, post):
        with time_job("The first search"):
            item = post("/api/owner/labels", {})["items"][0]
        post("/api/overview", {})
        with time_job("Ten more searches"):
            for row in timer.labeled[:10]:
                post("/api/owner/labels", {"conditions": {"text": row.text[:20]}})
        with time_job("The first review results"):
            progress = post("/api/owner/review-progress", {"starts_assessment": True})
            while progress["is_running"] and progress["unassessed_count"] == timer.size:
                progress = post("/api/owner/review-progress", {})
        with time_job("The rest of the review"):
            wait_until(lambda: not post("/api/owner/review-progress", {})["is_running"], "it", 600)
        for action in "correct", "erase":
            with time_job(f"{action.title()} one event"):
                post(f"/api/owner/{action}", {"item_id": item["item_id"], "label": "true"})


def time_kafka(timer, broker):
    events, warm_up = timer.events, timer.labeled[:100]
    with broker.run_service([WORKER_COMMAND], timer.labeled, warm_up, **KAFKA_SETTINGS) as service:
        config, [worker] = service.connection, service.processes
        with connect(bootstrap=config.bootstrap, app=config.app) as client:

            def wait_for_labels(count):
                wait_until(lambda: client.read_state().labeled_count == count, "the labels", 600)
                service.wait_for_idle_cpu()

            wait_for_labels(label_count := timer.size)
            with timer.time_job("Kafka worker", "Score N, with passthrough and costs", worker):
                service.measure(events, [])
            offsets, values = dict.fromkeys(range(PARTITION_COUNT), 0), []
            with service.client.create_reader(config.topics.predictions, offsets) as reader:
                while len(values) < len(events) + len(warm_up):
                    values += reader.poll(10_000, 0.1).values
            predictions = [x for x in map(json.loads, values) if x["id"] >= timer.size]
            feedback = timer.create_feedback(predictions).values()
            for name, records in zip(["reference", "id"], feedback, strict=True):
                with timer.time_job("Kafka worker", f"Feedback by {name}, N/10", worker):
                    service.measure([], records)
                    wait_for_labels(label_count := label_count + len(records))
        for command in "preview", "status", "correct shop-0 --id 0 --label false":
            with timer.time_job("Kafka command", f"`{command.split()[0]}`"):
                run_commands(command, f"--bootstrap {config.bootstrap} --app {config.app}")


def measure_jobs(benchmark):
    def time_all(timer):
        create_service(timer)
        time_commands(timer)
        time_python(timer)
        for time_server in time_serve, time_console:
            with copy_service():
                time_server(timer)
        shutil.rmtree("service")

    _print_table(benchmark, time_all)


def measure_kafka_jobs(benchmark):
    with BenchmarkBroker() as broker:
        _print_table(benchmark, partial(time_kafka, broker=broker))


def _print_table(benchmark, time_jobs):
    # As the command's `main` does.
    gc.set_threshold(200_000)
    sizes = [max(benchmark.scale_count(size), SIZES[0]) for size in SIZES]
    results = defaultdict(list)
    for size in sizes:
        timer = JobTimer(benchmark, size, results)
        gc.freeze()
        with chdir(benchmark.temporary_directory):
            time_jobs(timer)
    print_header("Interface", "Job", *(f"N = {size:,}" for size in sizes[1:]))
    for job, seconds in results.items():
        print_row(*job, *(f"{x:.2f}" for x in seconds[1:]))
