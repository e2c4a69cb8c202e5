"""The options that locate a service on Kafka."""

import functools
from collections.abc import Callable
from typing import Any

import click

from stream_alp_connectors.cli.options.unused import reject_options
from stream_alp_connectors.kafka.config import (
    CLIENTS,
    SASL_MECHANISMS,
    SECURITY_PROTOCOLS,
    KafkaConfig,
    Topics,
)


def _parse_pairs(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in text for text in texts):
        raise click.BadParameter("expected NAME=VALUE")
    return dict(text.split("=", 1) for text in texts)


_FILE = click.Path(exists=True, dir_okay=False)
# Each flag, by the KafkaConfig field that it sets.
_OPTIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "bootstrap": ("bootstrap", {"metavar": "HOST:PORT", "help": "Kafka brokers, comma-separated."}),
    "app": ("app", {"metavar": "NAME", "help": "The service's name on Kafka."}),
    "topic_names": (
        "topic",
        {
            "metavar": "ROLE=NAME",
            "multiple": True,
            "callback": _parse_pairs,
            "help": f"Use this topic instead of APP.ROLE. Roles: {', '.join(Topics._fields)}.",
        },
    ),
    "client": (
        "client",
        {"type": click.Choice(CLIENTS), "help": "auto uses confluent-kafka if it is installed."},
    ),
    "security_protocol": (
        "security-protocol",
        {"type": click.Choice(SECURITY_PROTOCOLS), "help": "[default: PLAINTEXT]"},
    ),
    "sasl_mechanism": (
        "sasl-mechanism",
        {"type": click.Choice(SASL_MECHANISMS), "help": "[default: PLAIN]"},
    ),
    "sasl_username": ("sasl-username", {"help": "The SASL user."}),
    "sasl_password": ("sasl-password", {"help": "Safer as STREAM_ALP_SASL_PASSWORD."}),
    "sasl_token_provider": (
        "sasl-token-provider",
        {"metavar": "MODULE:FUNCTION", "help": "The function that returns OAUTHBEARER tokens."},
    ),
    "sasl_token_arguments": (
        "sasl-token-argument",
        {"multiple": True, "help": "An argument of that function, such as an AWS region."},
    ),
    "tls_ca": ("tls-ca", {"type": _FILE, "help": "The PEM certificate of the brokers' CA."}),
    "tls_certificate": ("tls-certificate", {"type": _FILE, "help": "A PEM client certificate."}),
    "tls_key": ("tls-key", {"type": _FILE, "help": "The client certificate's PEM key."}),
    "tls_key_password": ("tls-key-password", {"help": "Safer as STREAM_ALP_TLS_KEY_PASSWORD."}),
    "client_settings": (
        "client-setting",
        {
            "metavar": "NAME=VALUE",
            "multiple": True,
            "callback": _parse_pairs,
            "help": "Any other setting of the Kafka client, such as session.timeout.ms=10000.",
        },
    ),
}

partitions_option = click.option(
    "--partitions",
    type=click.IntRange(1, 10_000),
    default=6,
    show_default=True,
    help="For new events, predictions and oracle topics. It limits the number of workers.",
)

# The KafkaConfig fields that only `new_topic_options` sets.
_NEW_TOPIC_FIELDS = ("replication_factor", "topic_settings")


def new_topic_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options for new topics, which an inner `kafka_options` collects."""
    click.option(
        "--topic-setting",
        "topic_settings",
        metavar="[ROLE:]NAME=VALUE",
        multiple=True,
        callback=_parse_pairs,
        help="A setting of new topics, or of one role's. An empty VALUE leaves it to the broker.",
    )(command)
    click.option(
        "--replication-factor",
        type=click.IntRange(1, 100),
        help="For new topics.  [default: 3, or the size of a smaller cluster]",
    )(command)
    return command


def _reject_unused_options(kafka_config: KafkaConfig | None) -> None:
    if kafka_config is None:
        names = [flag.replace("-", "_") for flag, _ in _OPTIONS.values()]
        reject_options(
            [*names, *_NEW_TOPIC_FIELDS, "partitions", "start"],
            "there is no --bootstrap, so Kafka is not used",
        )
        return
    if not kafka_config.uses_sasl:
        reject_options(["sasl_mechanism"], "--security-protocol does not use SASL")
    if kafka_config.sasl_token_provider is None:
        reject_options(["sasl_token_argument"], "there is no --sasl-token-provider")
    if kafka_config.tls_certificate is None:
        reject_options(["tls_key", "tls_key_password"], "there is no --tls-certificate")


def kafka_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options, and pass them to `command` as `kafka_config`: None without --bootstrap."""

    @functools.wraps(command)
    def with_kafka_config(**options: Any) -> Any:
        values = {name: options.pop(flag.replace("-", "_")) for name, (flag, _) in _OPTIONS.items()}
        values |= {name: options.pop(name, None) for name in _NEW_TOPIC_FIELDS}
        fields = {name: value for name, value in values.items() if value}
        if ("bootstrap" in fields) != ("app" in fields):
            raise click.UsageError("--bootstrap and --app go together")
        kafka_config = KafkaConfig(**fields) if "bootstrap" in fields else None
        _reject_unused_options(kafka_config)
        return command(kafka_config=kafka_config, **options)

    for flag, attributes in reversed(_OPTIONS.values()):
        click.option(f"--{flag}", **attributes)(with_kafka_config)
    return with_kafka_config
