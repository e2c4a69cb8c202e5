"""The `correct` command."""

import click

from stream_alp.errors import BadRecord, StreamAlpError
from stream_alp_connectors.cli.config import FlagOnlyOption
from stream_alp_connectors.cli.options.service import service_options
from stream_alp_connectors.cli.terminal import escape_control_characters, format_values
from stream_alp_connectors.location import ServiceLocation


@click.command(epilog="Example: stream-alp correct --state inbox acme --id 4711 --label ham")
@click.argument("task", default="")
@click.option(
    "--id",
    "event_ids",
    cls=FlagOnlyOption,
    metavar="ID",
    multiple=True,
    required=True,
    help="An event of TASK. Repeat it for more.",
)
@click.option("--label", cls=FlagOnlyOption, metavar="CLASS", required=True, help="Their class.")
@service_options
def correct(location: ServiceLocation, task: str, event_ids: tuple[str, ...], label: str) -> None:
    """Set the label of events, over their votes.

    An event must be stored, or within feedback_window_seconds. Later events of TASK with identical
    content get this label too. `retract --teacher "(correction)"` withdraws corrections.
    """
    from stream_alp_connectors.teacher.correction import correct_events

    with location.open_client() as service:
        try:
            result = correct_events(service, task, event_ids, label)
        except BadRecord as error:
            raise StreamAlpError(error.detail) from None
    name = escape_control_characters(result.label)
    click.echo(f"Labeled {result.corrected_count:,} events as {name}.")
    if result.unconfirmed_ids:
        raise StreamAlpError(
            f"id {format_values(result.unconfirmed_ids)} is not corrected yet: either no worker "
            "is running, or the event was not found and the correction is a dead letter"
        )
