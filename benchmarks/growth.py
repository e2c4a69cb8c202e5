"""How memory, `status`, a start and corrections grow with a service's labels and groups.

python -m benchmarks.growth DATA [labels] [groups] [kafka]
"""

import json
import random
import resource
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from itertools import count, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import psutil
from msgspec.structs import replace

from benchmarks.pages import data_argument, print_header, print_row, record_section
from benchmarks.streams import load_stream
from stream_alp import journal
from stream_alp.coordinator.corrections import get_correction_interval
from stream_alp.messages.fingerprints import canonicalize_event, compute_fingerprint
from stream_alp.messages.records import CORRECTION_TEACHER, SubmittedExample
from stream_alp_connectors.embedded import EmbeddedServiceClient
from stream_alp_connectors.kafka.adapters.factory import create_client
from stream_alp_connectors.kafka.config import KafkaConfig
from stream_alp_connectors.kafka.journal import (
    LabelCheckpoint,
    create_journal_producer,
    send_checkpoint,
    send_entries,
)
from stream_alp_connectors.kafka.service_client import KafkaServiceClient
from tests.broker import Broker

STREAM_ALP = [sys.executable, "-m", "stream_alp_connectors"]
CORRECTIONS_PER_SECOND = 10
GROUP_LABEL_COUNT = 20_000
MAX_CORRECTED_LABEL_COUNT = 1_000_000
MEGABYTE = 10**6


def generate_examples(rows, task_count=None):
    """Repeat `rows` without end. Each copy has a word and an id of its own."""
    for index in count():
        row = rows[index % len(rows)]
        task = row.task if task_count is None else f"t{index % task_count}"
        text = f"{row.text} w{index}"
        yield SubmittedExample(f"e{index}", task, text, label=row.label, teacher="archive")


def run_command(*arguments):
    """Return the command's CPU seconds."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [*STREAM_ALP, *map(str, arguments)]
    subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def generate_entries(state, examples):
    """Yield the entries that a coordinator would add for new `examples`, at a fifth of its cost."""
    position, now = state.position, time.time()
    while batch := list(islice(examples, 1_000)):
        item_ids, payloads = range(position + 1, position + 1 + 2 * len(batch), 2), []
        for item_id, example in zip(item_ids, batch, strict=True):
            event = canonicalize_event(example)
            payloads.append(journal.ItemStored(event, compute_fingerprint(event)))
            payloads.append(journal.VoteRecorded(item_id, example.label, example.teacher))
        payloads += map(journal.LabelResolved, item_ids, (example.label for example in batch))
        yield [journal.create_entry(i, now, x) for i, x in enumerate(payloads, position + 1)]
        position, now = position + len(payloads), time.time()


def store_examples(directory, examples):
    with EmbeddedServiceClient(directory) as service, service.store.begin_transaction():
        for entries in generate_entries(service.read_state(), examples):
            service.store.append(entries)


def produce_examples(kafka_config, examples):
    topic = kafka_config.topics.journal
    with (
        KafkaServiceClient(kafka_config) as service,
        create_client(kafka_config) as client,
        create_journal_producer(client, kafka_config) as producer,
    ):
        for entries in generate_entries(service.read_state(), examples):
            producer.begin()
            send_entries(producer, topic, entries)
            send_checkpoint(producer, topic, LabelCheckpoint())
            producer.commit(None, {})


def time_status(*location):
    return min(run_command("status", *location) for _ in range(2))


def read_peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0]) / MEGABYTE


def measure_worker(directory):
    """Return the CPU seconds until a worker's first prediction, and its peak megabytes at exit."""
    command = [*STREAM_ALP, "run", "--state", str(directory)]
    with psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
        worker.stdin.write(b'{"id": 1, "task": "t0", "text": "a new message"}\n')
        worker.stdin.flush()
        assert "label" in json.loads(worker.stdout.readline())
        seconds, megabytes = sum(worker.cpu_times()[:2]), read_peak_megabytes(worker)
        worker.stdin.close()
        # The exit writes the snapshot. A child's `ru_maxrss` would include this process's memory.
        with suppress(OSError, IndexError):
            while worker.poll() is None:
                megabytes = read_peak_megabytes(worker)
                time.sleep(0.01)
        return seconds, megabytes


def measure_corrections(directory, examples):
    """Return the fraction of a core over one interval between rebuilds, and the longest delay.

    The journal's clock is simulated, so that the run takes no longer than its CPU time.
    """
    with EmbeddedServiceClient(directory) as service:
        trainer, now = service.load_replica().trainer, time.time()
        trainer.catch_up()
        seconds = max(round(get_correction_interval(trainer.state)), 3)
        service.monotonic_clock, start_time, rebuild_seconds = None, time.process_time(), 0.0
        for index in range(seconds * CORRECTIONS_PER_SECOND):
            service.clock = lambda index=index: now + index / CORRECTIONS_PER_SECOND
            example = random.Random(index).choice(examples)
            service.send_labels(
                [replace(example, label=not example.label, teacher=CORRECTION_TEACHER)]
            )
            step_start_time = time.process_time()
            trainer.catch_up()
            rebuild_seconds = max(rebuild_seconds, time.process_time() - step_start_time)
        delay_seconds = get_correction_interval(trainer.state) + rebuild_seconds
        return (time.process_time() - start_time) / seconds, delay_seconds


def report_labels(rows, label_counts, directory):
    print_header(
        *("Labels", "Start from the journal, s", "Peak MB", "Start from a snapshot, s", "Peak MB"),
        *("`status`, s", "Ten corrections a second, cores", "In the model within, s"),
    )
    for label_count in label_counts or (10_000, 1_000_000, 5_000_000):
        state_directory = directory / str(label_count)
        run_command("init", "--state", state_directory)
        store_examples(state_directory, islice(generate_examples(rows), label_count))
        # The first worker writes the snapshot from which the second starts.
        starts = [measure_worker(state_directory) for _ in range(2)]
        cells = [cell for seconds, size in starts for cell in (f"{seconds:.1f}", f"{size:,.0f}")]
        cells.append(f"{time_status('--state', state_directory):.2f}")
        if label_count <= MAX_CORRECTED_LABEL_COUNT:
            step = max(label_count // 10_000, 1)
            examples = list(islice(generate_examples(rows), 0, label_count, step))
            cores, delay_seconds = measure_corrections(state_directory, examples)
            cells += f"{cores:.2f}", f"{delay_seconds:.0f}"
        else:
            cells += ["not measured"] * 2
        print_row(f"{label_count:,}", *cells)
        shutil.rmtree(state_directory)


def report_groups(rows, group_counts, directory):
    print_header("Groups", "Labels", "Start from the journal, s", "Peak MB")
    for group_count in group_counts or (1, 100, 1000):
        state_directory, config = directory / f"groups{group_count}", directory / "groups.toml"
        config.write_text("".join(f'groups.g{i} = ["t{i}"]\n' for i in range(group_count)))
        run_command("init", "--state", state_directory, "--config", config)
        examples = islice(generate_examples(rows, group_count), GROUP_LABEL_COUNT)
        store_examples(state_directory, examples)
        seconds, megabytes = measure_worker(state_directory)
        print_row(
            f"{group_count:,}", f"{GROUP_LABEL_COUNT:,}", f"{seconds:.1f}", f"{megabytes:,.0f}"
        )


def report_kafka(rows, label_counts, _):
    print_header("Labels", "`status`, s", "`status --exact`, s", "Worker's peak MB")
    with Broker() as broker:
        for label_count in label_counts or (10_000, 1_000_000):
            kafka_config = KafkaConfig(broker.bootstrap, f"growth{label_count}")
            location = "--bootstrap", broker.bootstrap, "--app", kafka_config.app
            run_command("init", *location)
            produce_examples(kafka_config, islice(generate_examples(rows), label_count))
            command = [*STREAM_ALP, "run", *location]
            with psutil.Popen(command, stderr=subprocess.PIPE) as worker:
                try:
                    next(line for line in worker.stderr if b"is the coordinator" in line)
                    seconds, megabytes = time_status(*location), read_peak_megabytes(worker)
                finally:
                    worker.terminate()
            exact_seconds = run_command("status", "--exact", *location)
            print_row(
                f"{label_count:,}", f"{seconds:.2f}", f"{exact_seconds:.2f}", f"{megabytes:,.0f}"
            )


PARTS = {"labels": report_labels, "groups": report_groups, "kafka": report_kafka}


@click.command(help=__doc__)
@data_argument
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--count", "counts", multiple=True, type=int, help="Of labels, or of groups.")
@click.option("--stream", default="airline", help="One with text and Boolean labels.")
@click.option("--write", is_flag=True, help="Also replace the parts' tables in docs/capacity.md.")
def main(data, parts, counts, stream, write):
    rows = load_stream(data, stream, seed=0)
    options = "".join(f" --count {x}" for x in counts) + f" --stream {stream}" * (
        stream != "airline"
    )
    for part in parts or PARTS:
        command = f"python -m benchmarks.growth DATA {part}{options} --write"
        with (
            TemporaryDirectory() as directory,
            record_section("../capacity.md", part if write else None, command),
        ):
            PARTS[part](rows, counts, Path(directory))


if __name__ == "__main__":
    main()
