"""The `send` and `teach` commands, which submit a file's rows as events or as examples."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING

import click

from stream_alp import limits
from stream_alp.errors import BadRecord, StreamAlpError, TransientError
from stream_alp.messages.class_index import MISSING_VALUES, normalize_label
from stream_alp.messages.records import DatasetRow
from stream_alp.settings import REGISTRY_FORMATS, Settings
from stream_alp_connectors.cli.options.files import file_options
from stream_alp_connectors.cli.options.service import service_options
from stream_alp_connectors.cli.terminal import format_values, show_progress
from stream_alp_connectors.location import KafkaLocation, ServiceLocation

if TYPE_CHECKING:
    from stream_alp_connectors.client import ServiceClient
    from stream_alp_connectors.files import Columns
    from stream_alp_connectors.teacher.teaching import TeachingResult

log = logging.getLogger(__name__)


@click.command(epilog="Example: stream-alp send --state inbox messages.csv")
@click.argument("file")
@file_options
@service_options
def send(location: ServiceLocation, file: str, columns: "Columns") -> None:
    """Send the rows of FILE, or of - for standard input, as events. Labels are not sent."""
    from stream_alp.decoding.validation import validate_events
    from stream_alp_connectors.files import read_events

    sent_count = 0
    with location.open_client() as service, show_progress("Sending") as on_progress:
        read_settings = cache(lambda: _try_read_settings(service))
        columns = replace(columns, read_settings=read_settings, is_remote=not location.reads_input)
        _reject_framed_topic(location, columns)
        chunks = read_events(
            file, columns, labelled=False, validate=validate_events, on_progress=on_progress
        )
        for rows in _count_sent_rows(chunks):
            for row in rows:
                row.label = row.teachers = None
                # On Kafka, a worker reads these from the record, at their sources.
                if columns.is_remote:
                    row.fields = None
            service.send_events(rows)
            sent_count += len(rows)
    click.echo(f"Sent {sent_count:,} events.")


@click.command(epilog="Example: stream-alp teach --state inbox history.csv --teacher archive")
@click.argument("file")
@click.option("--teacher", help="Attribute the labels to this name, which `retract` accepts.")
@file_options
@service_options
def teach(location: ServiceLocation, file: str, teacher: str | None, columns: "Columns") -> None:
    """Send the rows of FILE as labeled examples. They cost no budget.

    A row that was taught before is not learned twice, so it is safe to repeat this. Without
    --teacher, a label that was edited in an export overrides that event's votes.
    """
    from stream_alp_connectors.cli.commands.labeled_input import LabeledInput
    from stream_alp_connectors.teacher.teaching import TeachingSession

    if len(teacher or "") > limits.MAX_NAME_CHARACTERS:
        raise click.UsageError(f"--teacher is limited to {limits.MAX_NAME_CHARACTERS} characters")
    with location.open_client() as service, show_progress("Teaching") as on_progress:
        settings = service.read_state().settings
        source = LabeledInput(file, replace(columns, read_settings=lambda: settings), "no_label")
        session = TeachingSession(service, teacher)
        validate = partial(_validate_examples, settings)
        chunks = source.read_rows(
            settings.shared_classes, validate=validate, on_progress=on_progress
        )
        for rows in _count_sent_rows(chunks):
            session.send_rows(rows, has_ids=source.has_ids, is_export=source.is_export)
        result = session.wait_for_result()
    _print_result(result, len(source.skipped_lines))


def _try_read_settings(service: "ServiceClient") -> Settings | None:
    """On Kafka, a sender need not have access to the journal."""
    try:
        return service.read_settings()
    except TransientError:
        raise
    except StreamAlpError as error:
        log.warning("Any field mapping of the service is not applied: %s", error)
        return None


def _reject_framed_topic(location: ServiceLocation, columns: "Columns") -> None:
    """JSON would break the other consumers of an existing Avro or Protobuf topic."""
    if isinstance(location, KafkaLocation):
        kafka_config = location.kafka_config
        if (topic := kafka_config.topics.events) != kafka_config.qualify_name("events"):
            settings = columns.read_settings()
            if settings is not None and settings.value_format in REGISTRY_FORMATS:
                raise StreamAlpError(
                    f"`send` writes JSON, and {topic} holds {settings.value_format}"
                )


def _validate_examples(settings: Settings, rows: list[DatasetRow]) -> None:
    from stream_alp.coordinator.label_ingestion import resolve_class
    from stream_alp.decoding.validation import validate_events

    validate_events(rows)
    if any(row.label is None and row.teachers for row in rows):
        raise BadRecord("invalid", "`teach` reads a row's label, and not its `teachers`")
    for row in rows if settings.shared_classes is None else ():
        if row.label is not None and normalize_label(row.label) not in MISSING_VALUES:
            resolve_class(row.label, settings, row.task)


def _print_result(result: "TeachingResult", unlabeled_count: int) -> None:
    counts = result.counts
    parts = [f"{counts[name]:,} {name}" for name in ("new", "repeated", "corrected", "outvoted")]
    if counts["queued"]:
        parts.append(f"{counts['queued']:,} queued until a worker runs")
    if unlabeled_count:
        parts.append(f"{unlabeled_count:,} without a label")
    click.echo(f"Read {counts.total() + unlabeled_count:,} rows: {', '.join(parts)}.")
    if unlabeled_count and not counts:
        raise StreamAlpError("no row has a label")
    if result.outvoted_ids:
        message = (
            f"other teachers' votes prevail for id {format_values(result.outvoted_ids)}; to"
            " override them, edit the file from `stream-alp export` and teach it without"
            " --teacher"
        )
        if len(result.outvoted_ids) == result.sent_count:
            raise StreamAlpError(f"no label changed: {message}")
        log.warning("Not every label was adopted: %s", message)


def _count_sent_rows(chunks: Iterator[list[DatasetRow]]) -> Iterator[list[DatasetRow]]:
    """Yield `chunks`, and add the count of earlier rows to the message of a read error."""
    row_count = 0
    try:
        for rows in chunks:
            yield rows
            row_count += len(rows)
    except StreamAlpError as error:
        raise StreamAlpError(f"{error} ({row_count:,} rows were sent before this)") from None
