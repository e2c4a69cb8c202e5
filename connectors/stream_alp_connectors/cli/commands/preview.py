"""The `preview` command."""

from collections.abc import Callable
from typing import Any

import click

from stream_alp.errors import StreamAlpError
from stream_alp.messages.records import encode
from stream_alp_connectors.cli.options.kafka import kafka_options
from stream_alp_connectors.cli.options.mapping import MAPPING_OPTIONS, registry_options
from stream_alp_connectors.kafka.config import KafkaConfig
from stream_alp_connectors.serialization.config import RegistryOptions


def _mapping_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for name, attributes in reversed(MAPPING_OPTIONS.items()):
        click.option(f"--{name.replace('_', '-')}", **attributes)(command)
    return command


@click.command(
    epilog="Example: stream-alp preview --bootstrap localhost:19092 --app inbox "
    "--topic events=mail --task tenant --text data.body"
)
@click.option(
    "--count",
    type=click.IntRange(1, 10_000),
    default=10,
    show_default=True,
    help="The number of records.",
)
@_mapping_options
@registry_options
@kafka_options
def preview(
    kafka_config: KafkaConfig | None, count: int, registry: RegistryOptions, **mapping: Any
) -> None:
    """Print the event or dead letter that each of the events topic's latest records would become.

    The options override the service's mapping, and the service need not exist. Nothing is written
    and no offset is committed.
    """
    if kafka_config is None:
        raise click.UsageError("give --bootstrap and --app")
    from stream_alp_connectors.kafka.preview import preview_topic

    options = mapping | {"schema_registry_url": registry.url}
    changes = {name: value for name, value in options.items() if value is not None}
    results = preview_topic(kafka_config, changes, count, registry)
    for result in results:
        click.echo(encode(result))
    event_count = sum("event" in result for result in results)
    summary = (
        f"{event_count:,} of {len(results):,} records of {kafka_config.topics.events} are valid"
    )
    if not event_count:
        raise StreamAlpError(summary)
    click.echo(f"{summary}.", err=True)
