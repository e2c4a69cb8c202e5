"""The options that locate a service, embedded or on Kafka."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from stream_alp_connectors.cli.options.kafka import kafka_options
from stream_alp_connectors.kafka.config import KafkaConfig
from stream_alp_connectors.location import EmbeddedLocation, KafkaLocation


def service_options(command: Callable[..., Any], *, required: bool = True) -> Callable[..., Any]:
    """Add the options, and pass them to `command` as `location`, or None if not `required`."""

    @functools.wraps(command)
    def with_location(state: Path | None, kafka_config: KafkaConfig | None, **options: Any) -> Any:
        if (kafka_config and state) or (required and not (kafka_config or state)):
            raise click.UsageError("name one service: --state DIR, or --bootstrap and --app")
        if kafka_config:
            return command(location=KafkaLocation(kafka_config), **options)
        return command(location=state and EmbeddedLocation(state), **options)

    return click.option(
        "--state",
        type=click.Path(file_okay=False, path_type=Path),
        help="The state directory of an embedded service.",
    )(kafka_options(with_location))
