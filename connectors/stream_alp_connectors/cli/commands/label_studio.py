"""The `label-studio` command."""

import click

from stream_alp_connectors.cli.options.service import service_options
from stream_alp_connectors.cli.terminal import install_stop_handler, require_web_extra
from stream_alp_connectors.location import ServiceLocation


@click.command(epilog="Example: stream-alp label-studio --state inbox --url http://localhost:8080")
@click.option("--url", required=True, help="Label Studio's URL.")
@click.option(
    "--token", required=True, help="A personal access or legacy token. Safer as STREAM_ALP_TOKEN."
)
@click.option(
    "--project",
    type=click.IntRange(min=1),
    metavar="ID",
    help="An existing project. By default the bridge creates one, and reuses it.",
)
@click.option("--teacher", help="Answer in this name, and take the requests addressed to it.")
@click.option(
    "--poll-seconds", type=click.FloatRange(0.1, 86_400), default=5.0, help="[default: 5]"
)
@click.option("--once", is_flag=True, help="Synchronize once and exit.")
@service_options
def label_studio(
    location: ServiceLocation,
    url: str,
    token: str,
    project: int | None,
    teacher: str | None,
    poll_seconds: float,
    once: bool,
) -> None:
    """Synchronize requests and answers with Label Studio, and print the project's URL."""
    require_web_extra("httpx2")
    from stream_alp_connectors.label_studio.bridge import Bridge
    from stream_alp_connectors.label_studio.client import LabelStudioClient

    with LabelStudioClient(url, token.strip()) as client, location.open_client() as service:
        bridge = Bridge(service, client, project, teacher)
        click.echo(f"{client.url}/projects/{bridge.project_id}/")
        if once:
            bridge.sync()
        else:
            bridge.run(install_stop_handler(), poll_seconds)
