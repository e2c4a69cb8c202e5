"""How time and memory grow with tasks, classes, events and the journal."""

import subprocess
import threading
import time
from collections import deque
from itertools import islice

import psutil
from msgspec.structs import replace

from benchmarks.pages import print_header, print_row
from benchmarks.speed.measure import (
    MEGABYTE,
    STREAM_ALP,
    encode_unlabeled,
    format_speedup,
    time_cli,
)
from benchmarks.speed.on_kafka import WORKER_COMMAND, BenchmarkBroker
from benchmarks.streams import load_stream
from stream_alp.messages.records import encode_lines


def measure_task_scaling(benchmark):
    events = benchmark.generate_events("airline", benchmark.scale_count(1_000_000))
    label_count = benchmark.scale_count(100_000)
    print_header("Tasks", "Labels", "Worker, µs an event", "Worker's memory, MB")
    with BenchmarkBroker() as broker:
        for task_count in (10, 100_000):
            # A prime stride spreads each task's events through the stream.
            retasked = [replace(e, task=f"t{i * 7919 % task_count}") for i, e in enumerate(events)]
            with broker.run_service(
                [WORKER_COMMAND], retasked[:label_count], retasked[:20_000]
            ) as service:
                cost = service.measure(retasked[label_count:])
                memory = service.processes[0].memory_info().rss / MEGABYTE
            print_row(
                f"{task_count:,}",
                f"{label_count:,}",
                cost.format_per_event(len(events) - label_count),
                f"{memory:.0f}",
            )


def measure_class_scaling(benchmark):
    """Time `replay` with its defaults. The memory is sampled in a run that is not timed."""
    print_header("Stream", "Events", "`replay`, s", "Of airline's", "Peak memory, MB")
    path, costs = benchmark.temporary_directory / "events.jsonl", {}
    for stream in ("airline", "banking77", "classes10", "classes100", "classes1000"):
        events = load_stream(benchmark.data_directory, stream, seed=0)
        events = events[: benchmark.scale_count(len(events))]
        path.write_bytes(encode_lines(events))
        costs[stream] = time_cli("replay", path, repeats=2)
        memory = _measure_peak_memory([*STREAM_ALP, "replay", str(path)])
        ratio = format_speedup(costs[stream], costs["airline"])
        print_row(stream, f"{len(events):,}", costs[stream], ratio, f"{memory / MEGABYTE:.0f}")


def _measure_peak_memory(command):
    # `ru_maxrss` is no substitute: a child inherits its parent's.
    peak_bytes = 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak_bytes = max(peak_bytes, process.memory_info().rss)
            time.sleep(0.01)
    return peak_bytes


def measure_memory(benchmark):
    """Ten million events through the embedded worker, each with a new task and new words."""
    events, state = (
        benchmark.generate_events("airline", 100_000),
        ("--state", benchmark.temporary_directory / "state"),
    )
    time_cli("init", *state)
    time_cli("teach", *state, benchmark.write_file("labels.jsonl", "airline", 2_000))
    tenth = benchmark.scale_count(1_000_000)

    def write_events():
        for index in range(10 * tenth):
            event = events[index % len(events)]
            unique_event = replace(event, task=f"t{index}", text=f"{event.text} w{index}")
            worker.stdin.write(encode_unlabeled(unique_event) + b"\n")
        worker.stdin.flush()

    command = [*STREAM_ALP, "run", *map(str, state)]
    print_header("Events", "Worker's memory, MB")
    with psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
        threading.Thread(target=write_events).start()
        for done in range(1, 11):
            deque(islice(worker.stdout, tenth), maxlen=0)
            if done in (1, 5, 10):
                print_row(f"{done * tenth:,}", f"{worker.memory_info().rss / MEGABYTE:.0f}")


def measure_journal_scaling(benchmark):
    print_header("Labels", "`teach`, s", "Start from the journal, s", "Start from a snapshot, s")
    for label_count in (benchmark.scale_count(100_000), benchmark.scale_count(1_000_000)):
        state_directory = benchmark.temporary_directory / f"state{label_count}"
        time_cli("init", "--state", state_directory)
        path = benchmark.write_file("labels.jsonl", "airline", label_count)
        teach_cost = time_cli("teach", "--state", state_directory, path)
        # The first run also writes the snapshot that the second starts from.
        print_row(
            f"{label_count:,}",
            teach_cost,
            *(time_cli("run", "--state", state_directory) for _ in range(2)),
        )
