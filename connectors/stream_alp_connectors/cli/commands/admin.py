"""The administrative commands: `init`, `retract` and `erase`."""

import time
from collections import Counter
from datetime import datetime

import click

from stream_alp.errors import StreamAlpError, format_suggestion
from stream_alp.messages.commands import Erase, EraseEvents, Retract
from stream_alp.messages.records import Event
from stream_alp.settings import Settings
from stream_alp_connectors.cli.config import FlagOnlyOption
from stream_alp_connectors.cli.options.commands import (
    create_command_id,
    require_confirmation,
    yes_option,
)
from stream_alp_connectors.cli.options.kafka import new_topic_options, partitions_option
from stream_alp_connectors.cli.options.mapping import reject_unused_formats
from stream_alp_connectors.cli.options.service import service_options
from stream_alp_connectors.cli.options.settings import (
    SettingsChanges,
    allow_learner_option,
    settings_options,
    validate_factory,
)
from stream_alp_connectors.cli.terminal import escape_control_characters, format_values
from stream_alp_connectors.location import ServiceLocation

_EXTERNAL_COPIES = (
    "input files, saved predictions, exports, backups, and tools of teachers such as Label Studio"
)


@click.command(epilog="Example: stream-alp init --state inbox --classes ham,spam")
@settings_options()
@allow_learner_option
@partitions_option
@new_topic_options
@click.option(
    "--start",
    type=click.Choice(["earliest", "latest"]),
    default="earliest",
    show_default=True,
    help="Where a new service starts in an existing events topic.",
)
@click.option(
    "--if-missing",
    is_flag=True,
    help="If the service exists, keep its settings and succeed, whatever settings are given.",
)
@service_options
def init(
    location: ServiceLocation,
    changes: SettingsChanges,
    partitions: int,
    start: str,
    if_missing: bool,
    allowed_factories: set[str],
) -> None:
    """Create a service's topics or state directory, and record its settings.

    It is safe to repeat at every deployment, and never changes the settings of a service.
    """
    from stream_alp_connectors.initialization import SettingsConflictError, find_differences

    settings, uses_default_features = changes.create_settings()
    validate_factory(settings, allowed_factories)
    reject_unused_formats(location)
    try:
        location.create_service(settings, partitions, uses_default_features, start == "latest")
    except SettingsConflictError:
        if not if_missing:
            raise
    with location.open_client() as service:
        stored = service.read_settings()
    given_names = changes.resolve(Settings()).keys()
    if names := find_differences(settings, stored, uses_default_features) & given_names:
        click.echo(
            f"The service keeps its own {', '.join(sorted(names))}; see `stream-alp configure`.",
            err=True,
        )
    if "classes" not in given_names and stored.classes == Settings().classes:
        click.echo("For other classes: `stream-alp configure --classes ham,spam`.", err=True)
    classes = ", ".join(map(escape_control_characters, stored.classes))
    budget = f"at most {stored.labels_per_hour} labels an hour"
    click.echo(f"{location} is ready: {classes}; {budget}.")


def _parse_time(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    try:
        return None if text is None else datetime.fromisoformat(text).timestamp()
    except ValueError:
        raise click.BadParameter(
            "expected a time such as 2027-01-31 or 2027-01-31T09:00+01:00"
        ) from None


@click.command(epilog="Example: stream-alp retract --state inbox --teacher ana --since 2027-01-31")
@click.option("--teacher", help="Only this teacher's labels.")
@click.option(
    "--since", callback=_parse_time, help="From this time on; local unless it has a zone."
)
@click.option("--until", callback=_parse_time, help="Up to this time.")
@yes_option
@service_options
def retract(
    location: ServiceLocation,
    teacher: str | None,
    since: float | None,
    until: float | None,
    yes: bool,
) -> None:
    """Withdraw a teacher's labels, or a period's. The models are rebuilt without them."""
    if (teacher, since, until) == (None, None, None):
        raise click.UsageError("give --teacher, --since or --until")
    with location.open_client() as service:
        state = service.read_state()
        clock_step = time.time() - state.time
        item_ids = [item_id for item_id, _ in state.find_votes(teacher, since, until, clock_step)]
        if not item_ids:
            raise StreamAlpError("no label matches; `stream-alp status` lists the teachers")
        tasks = {state.item_store.get(item_id).event.task for item_id in item_ids}
        require_confirmation(
            f"This withdraws {len(item_ids):,} labels from {len(tasks):,} tasks.", yes
        )
        service.submit_command(Retract(create_command_id(), teacher, since, until, time.time()))
    click.echo(f"Withdrew {len(item_ids):,} labels.")


@click.command(epilog="Example: stream-alp erase --state inbox acme --id 4711")
@click.argument("task", required=False)
@click.option(
    "--id",
    "event_ids",
    cls=FlagOnlyOption,
    metavar="ID",
    multiple=True,
    help="Only the events of TASK with this id. Repeat it for more.",
)
@click.option(
    "--before",
    cls=FlagOnlyOption,
    metavar="TIME",
    callback=_parse_time,
    help="Only events stored before this time; local unless it has a zone.",
)
@yes_option
@service_options
def erase(
    location: ServiceLocation,
    task: str | None,
    event_ids: tuple[str, ...],
    before: float | None,
    yes: bool,
) -> None:
    """Remove stored events, their labels and their influence on the models.

    Name a TASK, single events of it, or a time. It is safe to repeat.
    """
    if task is None and (event_ids or before is None):
        raise click.UsageError("--id needs a TASK" if event_ids else "give a TASK or --before")
    command_id = create_command_id()
    erasure = EraseEvents(command_id, task, frozenset(event_ids) or None, before)
    with location.open_client() as service:
        state = service.read_state()
        items = list(map(state.item_store.get, state.find_items_to_erase(erasure)))
        event_count = len(items) + service.count_queued(erasure)
        label_count = sum(item.label is not None for item in items)
        if not event_count:
            tasks = {item.event.task for item in state.item_store.iter_items()}
            hint = "" if task is None or task in tasks else format_suggestion(task, tasks)
            click.echo(f"No stored event matches{escape_control_characters(hint) or '.'}", err=True)
        if event_ids:
            queued = [
                x for x in service.read_queued_events() if erasure.matches(x.task, x.id, None)
            ]
            _warn_about_shared_ids([*(item.event for item in items), *queued])
        require_confirmation(
            f"This erases {event_count:,} events and {label_count:,} labels permanently.", yes
        )
        # Workers of release 0.1.0 support only `Erase`.
        is_whole_task = not event_ids and before is None
        service.submit_command(Erase(command_id, task) if task and is_whole_task else erasure)
        remaining = service.describe_remaining_copies()
    of_task = "" if task is None else f" of {escape_control_characters(task)}"
    click.echo(f"Erased {event_count:,} events{of_task}. Copies may remain in:")
    for description in (*remaining, _EXTERNAL_COPIES):
        click.echo(f"  {description}")


def _warn_about_shared_ids(events: list[Event]) -> None:
    counts = Counter(str(event.id) for event in events)
    if shared := [f"{key} ({count:,} events)" for key, count in counts.items() if count > 1]:
        click.echo(
            f"Several events share id {format_values(shared)}. In a file without ids, the id is "
            "the row number, so these may come from different files.",
            err=True,
        )
