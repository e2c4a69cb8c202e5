"""The `serve` command."""

import logging
import sys
from contextlib import ExitStack
from pathlib import Path

import click

from stream_alp_connectors.cli.options.listener import listener_options
from stream_alp_connectors.cli.options.service import service_options
from stream_alp_connectors.cli.options.settings import allow_learner_option
from stream_alp_connectors.cli.options.unused import reject_options
from stream_alp_connectors.cli.terminal import install_stop_handler, require_web_extra
from stream_alp_connectors.http.scoring.config import ServeConfig
from stream_alp_connectors.location import ServiceLocation
from stream_alp_connectors.worker.config import WorkerConfig

log = logging.getLogger(__name__)

# Requests wait for a whole training step, and for a background thread to release the GIL.
_EXAMPLES_PER_STEP = 32
_SWITCH_INTERVAL_SECONDS = 0.001


@click.command(epilog="Example: stream-alp serve --state inbox --port 8078")
@listener_options(default_port=8078)
@click.option(
    "--tokens",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help='A TOML file with a line such as web = "TOKEN" for each client.',
)
@click.option(
    "--max-body-bytes",
    type=click.IntRange(min=1),
    default=ServeConfig.max_body_bytes,
    show_default=True,
    help="A larger request gets 413.",
)
@click.option(
    "--max-queue",
    type=click.IntRange(min=1),
    default=ServeConfig.max_queued_requests,
    show_default=True,
    help="The requests that may wait for each endpoint. More get 503.",
)
@click.option(
    "--metrics-port",
    type=click.IntRange(0, 65535),
    help="Also serve /metrics on this port, with no token.",
)
@click.option("--metrics-host", default="127.0.0.1", show_default=True, help="Its bind address.")
@click.option(
    "--snapshots",
    type=click.Path(file_okay=False, path_type=Path),
    help="Kafka: a directory for snapshots, which shorten start-up.",
)
@allow_learner_option
@service_options
def serve(
    location: ServiceLocation,
    host: str,
    port: int,
    tokens: Path | None,
    max_body_bytes: int,
    max_queue: int,
    metrics_port: int | None,
    metrics_host: str,
    snapshots: Path | None,
    allowed_factories: set[str],
) -> None:
    """Predict and take feedback over HTTP. It prints its URL once it is ready.

    On Kafka, labels are requested and learned only while a worker runs too.
    """
    if location.reads_input:
        reject_options(["snapshots"], "an embedded service has its snapshot in --state")
    if metrics_port is None:
        reject_options(["metrics_host"], "there is no --metrics-port")
    require_web_extra("httptools", "starlette", "uvicorn")
    from stream_alp_connectors.http.auth import Authenticator, read_tokens
    from stream_alp_connectors.http.scoring.server import run_server
    from stream_alp_connectors.http.server import format_url, open_listener
    from stream_alp_connectors.metrics import serve_metrics
    from stream_alp_connectors.worker.context import WorkerContext

    authenticator = Authenticator(read_tokens(tokens) if tokens else None)
    config = ServeConfig(max_body_bytes=max_body_bytes, max_queued_requests=max_queue)
    worker_config = WorkerConfig(
        allowed_factories=allowed_factories, examples_per_step=_EXAMPLES_PER_STEP
    )
    sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
    with ExitStack() as stack:
        listener = stack.enter_context(open_listener(host, port, authenticator))
        url = format_url(listener)
        context = WorkerContext(worker_config, install_stop_handler())
        if metrics_port is not None:
            metrics_port = stack.enter_context(serve_metrics(context, metrics_host, metrics_port))
            log.info("metrics at http://%s:%d/metrics", metrics_host, metrics_port)
        run_server(
            location, listener, authenticator, config, context, snapshots, lambda: click.echo(url)
        )
