import compileall
import tempfile
from pathlib import Path
from pkgutil import resolve_name

import click

import stream_alp
import stream_alp_connectors
from benchmarks.pages import data_argument, record_section
from benchmarks.speed.measure import STREAMS, BenchmarkContext

PAGE = "speed.md"
PARTS = {
    "python": "in_process:measure_python_api",
    "replay": "commands:measure_replay",
    "kafka": "on_kafka:measure_throughput",
    "clients": "on_kafka:measure_clients",
    "mapped": "mapped:measure_mapped_throughput",
    "workers": "on_kafka:measure_worker_scaling",
    "latency": "latency:measure_latency",
    "tasks": "scale:measure_task_scaling",
    "memory": "scale:measure_memory",
    "journal": "scale:measure_journal_scaling",
    "static": "static:measure_static_features",
    "serve": "serve:measure_serving",
    "classes": "scale:measure_class_scaling",
    "start": "commands:measure_startup",
    "rest": "commands:measure_other_jobs",
    "jobs": "jobs:measure_jobs",
    "kafka-jobs": "jobs:measure_kafka_jobs",
}


@click.command()
@data_argument
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--size", default=1.0, help="Multiplies the numbers of events.")
@click.option("--stream", "streams", multiple=True, default=STREAMS, type=click.Choice(STREAMS))
@click.option("--write", is_flag=True, help=f"Also replace the parts' tables in {PAGE}.")
def main(data, parts, size, streams, write):
    """Time the PARTS, or all of them, on the streams in DATA, and print Markdown tables."""
    # pip has done this for the other libraries, but does not for an editable install.
    for package in (stream_alp, stream_alp_connectors):
        compileall.compile_dir(package.__path__[0], quiet=1)
    options = f" --size {size:g}" * (size != 1)
    options += "".join(f" --stream {name}" for name in streams if streams != STREAMS)
    for part in parts or PARTS:
        print(f"\n## {part}\n", flush=True)
        command = f"python -m benchmarks.speed DATA {part}{options} --write"
        with (
            tempfile.TemporaryDirectory(prefix="stream-alp-speed-") as temporary_directory,
            record_section(PAGE, part if write else None, command),
        ):
            benchmark = BenchmarkContext(data, Path(temporary_directory), size, streams)
            resolve_name(f"benchmarks.speed.{PARTS[part]}")(benchmark)


if __name__ == "__main__":
    main()
