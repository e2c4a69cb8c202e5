"""The commands for teachers: `oracle`, `requests` and `answer`."""

from codecs import BOM_UTF8
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, BinaryIO

import click

from stream_alp.errors import BadRecord, StreamAlpError
from stream_alp.messages.records import Label, Request, encode
from stream_alp_connectors.cli.options.files import file_options
from stream_alp_connectors.cli.options.service import service_options
from stream_alp_connectors.cli.terminal import escape_control_characters, install_stop_handler
from stream_alp_connectors.location import ServiceLocation

if TYPE_CHECKING:
    from stream_alp_connectors.files import Columns

_MAX_LISTED_ERRORS = 10

until_idle_option = click.option(
    "--until-idle",
    type=click.FloatRange(min=0),
    metavar="SECONDS",
    help="Stop after this long with no request. Otherwise it runs until it is interrupted.",
)


@click.command(epilog="Example: stream-alp oracle --state inbox messages.csv --delay 2")
@click.argument("file")
@click.option(
    "--delay",
    type=click.FloatRange(min=0),
    default=0.0,
    metavar="SECONDS",
    help="The latency of each answer.",
)
@click.option("--teacher", help="Answer in this name, and only requests that are addressed to it.")
@until_idle_option
@file_options
@service_options
def oracle(
    location: ServiceLocation,
    file: str,
    columns: "Columns",
    delay: float,
    teacher: str | None,
    until_idle: float | None,
) -> None:
    """Answer requests with the labels in FILE. An event that is not in it is skipped.

    A row matches by its content, or by an id that is not a row number.
    """
    from stream_alp_connectors.cli.commands.labeled_input import LabeledInput
    from stream_alp_connectors.teacher import answer_requests
    from stream_alp_connectors.teacher.matching import RowIndex

    skipped_count = 0
    with location.open_client() as service:
        settings = service.read_state().settings
        columns = replace(columns, read_settings=lambda: settings)
        source = LabeledInput(file, columns, "no_label", "unknown_class")
        rows = list(chain.from_iterable(source.read_rows(settings.shared_classes)))
        if not rows:
            raise StreamAlpError(f"{file} has no row with one of the service's classes")
        index = RowIndex(rows, source.has_ids)

        def find_label(request: Request) -> Label | None:
            nonlocal skipped_count
            row, name = index.find_row(request), request.teacher or teacher
            label = None
            if row is not None:
                label = row.teachers.get(name) if row.teachers and name else row.label
            if label is not None and settings.shared_classes is None:
                label = settings.get_class_index(request.task).find_label(label)
            skipped_count += label is None
            return label

        answer_count = answer_requests(
            service,
            find_label,
            teacher=teacher,
            delay_seconds=delay,
            idle_seconds=until_idle,
            stop=install_stop_handler(),
        )
    skipped = f" Skipped {skipped_count:,} that the file has no label for." if skipped_count else ""
    click.echo(f"Answered {answer_count - skipped_count:,} requests.{skipped}")


@click.command(epilog="Example: stream-alp requests --state inbox > open.jsonl")
@service_options
def requests(location: ServiceLocation) -> None:
    """Print the open requests as JSON Lines, oldest first."""
    with location.open_client() as service:
        state = service.read_state()
    for request in state.request_log.list_open():
        click.echo(encode(state.build_request(request.position)))


@click.command(epilog="Example: stream-alp answer --state inbox answers.jsonl")
@click.argument("file", type=click.File("rb"))
@service_options
def answer(location: ServiceLocation, file: BinaryIO) -> None:
    """Send answers or feedback from a JSON Lines FILE, or from - for standard input."""
    from stream_alp.decoding.label_decoder import decode_label

    labels, line_numbers = [], []
    for line_number, line in enumerate(file.read().removeprefix(BOM_UTF8).splitlines(), 1):
        try:
            if line.strip():
                labels.append(decode_label(line, key=None))
                line_numbers.append(line_number)
        except BadRecord as error:
            raise StreamAlpError(
                f"{file.name}, line {line_number}: {error}; nothing was sent"
            ) from None
    with location.open_client() as service:
        errors = service.send_labels(labels)
    for index, rejection in sorted(errors.items())[:_MAX_LISTED_ERRORS]:
        message = f"{file.name}, line {line_numbers[index]}: {rejection}"
        click.echo(escape_control_characters(message), err=True)
    suffix = f"; {len(errors):,} of them became dead letters" if errors else ""
    click.echo(f"Sent {len(labels):,} answers{suffix}.")
