"""The `backup` and `restore` commands, for a journal on Kafka."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from stream_alp_connectors.cli.options.kafka import (
    kafka_options,
    new_topic_options,
    partitions_option,
)
from stream_alp_connectors.kafka.config import KafkaConfig

if TYPE_CHECKING:
    from stream_alp.state import JournalState


def _describe_journal(state: "JournalState") -> str:
    return f"{state.labeled_count:,} labels, to journal position {state.position}"


def _require_kafka(kafka_config: KafkaConfig | None) -> KafkaConfig:
    if kafka_config is None:
        raise click.UsageError("name a service on Kafka with --bootstrap and --app")
    return kafka_config


@click.command(epilog="Example: stream-alp backup inbox.gz --bootstrap kafka:9092 --app inbox")
@click.argument("file", type=click.Path(dir_okay=False, writable=True, path_type=Path))
@kafka_options
def backup(file: Path, kafka_config: KafkaConfig | None) -> None:
    """Copy a Kafka service's journal to FILE, while its workers run.

    The journal holds the settings and every label, and so every model.
    """
    from stream_alp_connectors.kafka.backup import write_backup

    state = write_backup(_require_kafka(kafka_config), file)
    click.echo(f"Wrote {_describe_journal(state)}, to {file}")


@click.command(epilog="Example: stream-alp restore inbox.gz --bootstrap kafka:9092 --app inbox")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@partitions_option
@new_topic_options
@kafka_options
def restore(file: Path, partitions: int, kafka_config: KafkaConfig | None) -> None:
    """Create a Kafka service from a backup, in place of `init`.

    Its journal topic must be empty or missing. Other topics are created if they are missing.
    """
    from stream_alp_connectors.kafka.backup import restore_backup

    state = restore_backup(_require_kafka(kafka_config), file, partitions)
    click.echo(f"Restored {_describe_journal(state)}")
