"""Times CLI commands as subprocesses."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from unittest.mock import patch
from urllib.request import Request, urlopen

import pandas as pd

from benchmarks.pages import print_header, print_row
from benchmarks.speed.measure import (
    EVENTS_PER_LABEL,
    STREAM_ALP,
    as_dict,
    format_speedup,
    time_cli,
    time_function,
    time_process,
)
from stream_alp.learners.registry import LEARNERS
from stream_alp.messages.records import encode

BASELINE_COMMAND = [sys.executable, "-m", "benchmarks.speed.peer_programs"]
LABEL_FRACTION = 1 / EVENTS_PER_LABEL


def measure_replay(benchmark):
    print_header(
        "Stream", "Events", "River script, s", "`replay`, s", "Ratio", "Only reading, s", "Ratio"
    )
    sizes = [(x, benchmark.scale_count(1_000_000)) for x in benchmark.streams]
    for stream, event_count in [("airline", 1), ("airline", 10_000), *sizes]:
        path = benchmark.write_file("events.jsonl", stream, event_count)
        mixture = _time_replay(path, repeats=3)
        baseline = time_process([*BASELINE_COMMAND, "replay_with_river", path, LABEL_FRACTION])
        read_cost = time_process([*BASELINE_COMMAND, "read_only", path], repeats=3)
        print_row(
            stream,
            f"{event_count:,}",
            baseline,
            mixture,
            format_speedup(baseline, mixture),
            read_cost,
            format_speedup(baseline, read_cost),
        )


def measure_startup(benchmark):
    path = benchmark.write_file("small.jsonl", "airline", 1_000)
    print_header("Command", "Seconds")
    print_row("`--help`", time_cli("--help", repeats=5))
    with patch.dict(os.environ, NUMBA_CACHE_DIR=str(benchmark.temporary_directory / "kernels")):
        print_row("`replay`, 1,000 events, with an empty kernel cache", time_cli("replay", path))
    print_row("`replay`, 1,000 events", time_cli("replay", path, repeats=5))
    import_command = [sys.executable, "-c", "import numba, river.linear_model"]
    print_row("Importing Numba and River's linear models", time_process(import_command, repeats=5))


def measure_other_jobs(benchmark):
    event_count = benchmark.scale_count(100_000)
    path = benchmark.write_file("events.jsonl", "airline", event_count)
    small_path = benchmark.write_file("small.jsonl", "airline", event_count // 10)
    three_class_path = benchmark.write_file("three.jsonl", "airline3", event_count)
    print_header("Job", "Size", "Seconds")
    for name in LEARNERS:
        # The first run of a learner may compile its kernels.
        cost = _time_replay(path, "--learner", name, repeats=2)
        print_row(f"`replay --learner {name}`", f"{event_count:,} events", cost)
    print_row("`replay`, three classes", f"{event_count:,} events", _time_replay(three_class_path))
    for stream in ("airline", "landmine19"):
        events = benchmark.generate_events(stream, event_count)
        table = pd.DataFrame({"task": e.task, **as_dict(e), "label": e.label} for e in events)
        table.to_csv(benchmark.temporary_directory / "table.csv", index=False)
        table.to_parquet(benchmark.temporary_directory / "table.parquet")
        for file_format in ("CSV", "Parquet"):
            cost = _time_replay(benchmark.temporary_directory / f"table.{file_format.lower()}")
            print_row(f"`replay`, {stream} as {file_format}", f"{event_count:,} events", cost)
    embedding = _time_replay(small_path, "--features", "embeddings")
    print_row("`replay --features embeddings`", f"{event_count // 10:,} events", embedding)
    report = _time_replay(path, "--report", benchmark.temporary_directory / "report.html")
    print_row("`replay --report`", f"{event_count:,} events", report)

    state = ("--state", benchmark.temporary_directory / "state")
    time_cli("init", *state, "--labels-per-hour", 10**6)
    large_path = benchmark.write_file("large.jsonl", "airline", 10 * event_count)
    print_row("`teach`", f"{event_count:,} labels", time_cli("teach", *state, path))
    print_row("Embedded `run`", f"{10 * event_count:,} events", time_cli("run", *state, large_path))
    for job in (
        "status",
        "export",
        f"export --model {benchmark.temporary_directory / 'model.zip'}",
    ):
        print_row(
            f"`{job.split(' /')[0]}`", f"{event_count:,} labels", time_cli(*job.split(), *state)
        )
    _measure_servers(state)


def _time_replay(path, *options, repeats=1):
    return time_cli("replay", path, "--budget", LABEL_FRACTION, *options, repeats=repeats)


def _measure_servers(state):
    """Time the HTTP servers on a service that has 10,000 open requests."""
    with _run_server("run", "--follow", "--metrics-port", 0, *state) as address:
        while b"stream_alp_query_rate " not in urlopen(f"{address}/metrics").read():
            time.sleep(0.2)
        scrape = time_function(lambda: urlopen(f"{address}/metrics").read(), 5)
    print_row("A `/metrics` scrape", "the same", f"({scrape.wall:.3f})")
    with _run_server("label", "--port", 0, *state) as address:

        def sync_client(**fields):
            body = encode({"teacher": "bench", "client_id": "bench"} | fields)
            request = Request(f"{address}/api/sync", body, {"Content-Type": "application/json"})
            return json.load(urlopen(request))

        response = sync_client()
        label = response["classes"][0]["name"]
        answers = iter(
            {"request_id": view["request_id"], "label": label} for view in response["new_requests"]
        )
        answer_cost = time_function(
            lambda: sync_client(answers=[next(answers)]), len(response["new_requests"])
        )
    print_row(
        "One answer on the labelling page", "10,000 open requests", f"({answer_cost.wall:.3f})"
    )


@contextmanager
def _run_server(*arguments):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([*STREAM_ALP, *map(str, arguments)], text=True, **pipes) as process:
        try:
            yield next(m[0] for line in process.stdout if (m := re.search(r"http://[\d.:]+", line)))
        finally:
            process.terminate()
