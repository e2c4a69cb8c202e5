"""The `run` command."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from stream_alp_connectors.cli.options.files import file_options
from stream_alp_connectors.cli.options.mapping import registry_options
from stream_alp_connectors.cli.options.service import service_options
from stream_alp_connectors.cli.options.settings import allow_learner_option
from stream_alp_connectors.cli.options.unused import reject_options
from stream_alp_connectors.cli.terminal import install_stop_handler
from stream_alp_connectors.location import ServiceLocation
from stream_alp_connectors.serialization.config import RegistryOptions
from stream_alp_connectors.worker.config import WorkerConfig, WorkerOptions

if TYPE_CHECKING:
    from stream_alp_connectors.files import Columns


@click.command(
    epilog="Example: stream-alp run --bootstrap localhost:19092 --app inbox --metrics-port 9464"
)
@click.argument("file", required=False)
@click.option("--metrics-port", type=click.IntRange(0, 65535), help="0 selects a free port.")
@click.option("--metrics-host", default="127.0.0.1", show_default=True, help="The bind address.")
@click.option("--follow", is_flag=True, help="Embedded: keep running after the input ends.")
@click.option("--worker-name", help="Kafka: a name that is stable across restarts.")
@click.option(
    "--snapshots",
    type=click.Path(file_okay=False, path_type=Path),
    help="Kafka: a directory for snapshots, which shorten start-up.",
)
@click.option(
    "--commit-interval",
    type=click.FloatRange(0.001, 5),
    default=WorkerConfig.commit_interval_seconds,
    show_default=True,
    help="Kafka: the maximum seconds between transactions.",
)
@allow_learner_option
@registry_options
@file_options
@service_options
def run(
    location: ServiceLocation,
    file: str | None,
    columns: "Columns",
    metrics_port: int | None,
    metrics_host: str,
    follow: bool,
    worker_name: str | None,
    snapshots: Path | None,
    commit_interval: float,
    allowed_factories: set[str],
    registry: RegistryOptions,
) -> None:
    """Run a worker.

    Embedded, it reads events from FILE or standard input, and those that `send` has queued. It
    writes predictions to standard output, and stops when its input ends.
    """
    if location.reads_input:
        names = [f"schema_registry_{name}" for name in ("url", "auth", "ca")]
        reject_options(
            ["worker_name", "snapshots", "commit_interval", *names], "it is for Kafka workers"
        )
        # A terminal is not an event source, so there the worker only waits for `send`.
        file = file or (None if sys.stdin.isatty() else "-")
    elif file is not None:
        raise click.UsageError("on Kafka a worker reads the events topic; use `stream-alp send`")
    else:
        reject_options(["follow"], "a Kafka worker always runs until it is stopped")
    if file is None:
        names = [name for name in click.get_current_context().params if name.startswith("file_")]
        reject_options(
            names,
            "this worker reads no file; give file options to `stream-alp send`, "
            "and a topic's mapping to `stream-alp configure`",
        )
    if metrics_port is None:
        reject_options(["metrics_host"], "there is no --metrics-port")
    options = WorkerOptions(
        metrics_address=None if metrics_port is None else (metrics_host, metrics_port),
        worker_name=worker_name,
        snapshot_directory=snapshots,
        source=file,
        columns=columns,
        follow=follow,
    )
    config = WorkerConfig(
        commit_interval_seconds=commit_interval,
        allowed_factories=allowed_factories,
        registry_options=registry,
    )
    location.run_worker(options, install_stop_handler(), config)
