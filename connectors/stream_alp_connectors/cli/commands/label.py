"""The `label` command."""

import secrets
import sys
import webbrowser
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from threading import Thread

import click

from stream_alp_connectors.cli.options.listener import listener_options
from stream_alp_connectors.cli.options.service import service_options
from stream_alp_connectors.cli.options.settings import allow_learner_option
from stream_alp_connectors.cli.terminal import install_stop_handler, require_web_extra
from stream_alp_connectors.location import EmbeddedLocation, ServiceLocation
from stream_alp_connectors.worker.config import WorkerConfig

# A request waits this long for the GIL after each NumPy call, while background work runs.
_SWITCH_INTERVAL_SECONDS = 0.001


@click.command(epilog="Example: stream-alp label --state inbox --teacher ana")
@click.option("--demo", is_flag=True, help="Label a generated stream in a temporary service.")
@click.option("--teacher", help="Answer in this name. Otherwise the page asks for one.")
@click.option(
    "--tokens",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help='A TOML file with a line such as ana = "TOKEN" for each teacher, and an [owners] table.',
)
@listener_options(default_port=8077)
@allow_learner_option
@partial(service_options, required=False)
def label(
    location: ServiceLocation | None,
    demo: bool,
    teacher: str | None,
    tokens: Path | None,
    host: str,
    port: int,
    allowed_factories: set[str],
) -> None:
    """Serve the console for labelers and owners, and print its URL."""
    if demo == (location is not None):
        raise click.UsageError("give one of --demo, --state DIR, or --bootstrap and --app")
    require_web_extra("httptools", "starlette", "uvicorn")
    from stream_alp_connectors.demo.live import run_live_demo
    from stream_alp_connectors.http.auth import Authenticator, read_tokens_with_owners
    from stream_alp_connectors.http.labeling.config import ConsoleConfig
    from stream_alp_connectors.http.labeling.console import Console
    from stream_alp_connectors.http.labeling.routes import create_app
    from stream_alp_connectors.http.server import create_server, format_url, open_listener

    if demo and not tokens:
        teacher = teacher or "you"
    # Other users of this machine can reach the port, so an owner always needs a token.
    teacher_tokens, owner_tokens = (
        read_tokens_with_owners(tokens) if tokens else (None, [secrets.token_hex(16)])
    )
    authenticator = Authenticator(teacher_tokens, teacher, owner_tokens)
    config = ConsoleConfig(worker_config=WorkerConfig(allowed_factories=allowed_factories))
    sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
    with ExitStack() as stack:
        listener = stack.enter_context(open_listener(host, port, authenticator))
        # The server handles signals while it runs, and raises them again when it has stopped.
        stop = install_stop_handler()
        get_demo_metrics = None
        if location is None:
            click.echo("Starting a stream of generated messages. Nothing is kept.", err=True)
            live_demo = stack.enter_context(run_live_demo())
            location, get_demo_metrics = (
                EmbeddedLocation(live_demo.state_directory),
                live_demo.get_metrics,
            )
        client = stack.enter_context(location.open_client())
        console = stack.enter_context(Console(location, client, config))
        server = create_server(create_app(console, authenticator, get_demo_metrics))
        if stop.is_set():
            return
        url = format_url(listener)
        click.echo(url)
        click.echo("Open that URL in a browser. Ctrl-C stops the server.", err=True)
        if tokens is None:
            url += f"#token={owner_tokens[0]}"
            click.echo(f"To search, correct and erase labels as the owner, open {url}", err=True)
        elif not owner_tokens:
            click.echo(f"Nobody can correct labels: {tokens} has no [owners] table.", err=True)
        if demo and sys.stdout.isatty():
            # `webbrowser.open` can block until the page loads, which needs the server running.
            Thread(target=webbrowser.open, args=[url], daemon=True).start()
        server.run([listener])
