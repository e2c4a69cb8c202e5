"""The options of the field mapping, and of access to a schema registry."""

import functools
from collections.abc import Callable
from typing import Any

import click

from stream_alp.settings import REGISTRY_FORMATS
from stream_alp_connectors.cli.options.files import split_names
from stream_alp_connectors.cli.options.unused import reject_options
from stream_alp_connectors.location import ServiceLocation
from stream_alp_connectors.serialization.config import RegistryOptions


def _parse_sources(
    context: click.Context, parameter: click.Parameter, values: tuple[str, ...]
) -> tuple[str, ...] | None:
    return split_names(context, parameter, values) if values else None


_SOURCES = {"metavar": "SOURCES", "multiple": True, "callback": _parse_sources}
MAPPING_OPTIONS: dict[str, dict[str, Any]] = {
    "id": {"metavar": "SOURCE", "help": "Where the id is: a dotted path, key or header:NAME."},
    "task": {"metavar": "SOURCE", "help": "Where the task is."},
    "text": _SOURCES | {"help": "Where the texts are, comma-separated."},
    "use": _SOURCES | {"help": "Where the features are, comma-separated."},
    "value_format": {
        "type": click.Choice(["json", *REGISTRY_FORMATS]),
        "help": "Kafka: the format of the events topic's values.",
    },
    "key_format": {
        "type": click.Choice(["string", "integer", "json", *REGISTRY_FORMATS]),
        "help": "Kafka: the format of its keys.",
    },
}
PASSTHROUGH_OPTION = _SOURCES | {"help": "The fields that each prediction copies from its event."}
REGISTRY_URL_OPTION: dict[str, Any] = {
    "metavar": "URL",
    "help": "Kafka: the registry of Avro or Protobuf schemas.",
}


def reject_unused_formats(location: ServiceLocation) -> None:
    """Reject the format options for an embedded service, which reads only files."""
    if location.reads_input:
        reject_options(["value_format", "key_format", "schema_registry_url"], "it is for Kafka")


def registry_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add this process's registry options, and pass them to `command` as `registry`."""

    @click.option("--schema-registry-url", **REGISTRY_URL_OPTION)
    @click.option(
        "--schema-registry-auth",
        metavar="USER:PASSWORD",
        help="Safer as STREAM_ALP_SCHEMA_REGISTRY_AUTH. It needs --schema-registry-url.",
    )
    @click.option(
        "--schema-registry-ca",
        type=click.Path(exists=True, dir_okay=False),
        help="The PEM certificate of the registry's CA.",
    )
    @functools.wraps(command)
    def with_registry(**options: Any) -> Any:
        values = {name: options.pop(f"schema_registry_{name}") for name in ("url", "auth", "ca")}
        return command(registry=RegistryOptions(**values), **options)

    return with_registry
