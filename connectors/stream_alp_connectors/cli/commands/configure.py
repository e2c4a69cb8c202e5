"""The commands that change a service's settings: `configure`, `promote` and `rename-class`."""

from typing import TYPE_CHECKING, Any

import click
import msgspec

from stream_alp.errors import StreamAlpError
from stream_alp.messages.class_index import normalize_label
from stream_alp.messages.commands import ClassRenaming, Configure, Promote, RenameClasses
from stream_alp.settings import SHADOW_SETTINGS, Settings
from stream_alp_connectors.cli.config import FlagOnlyOption
from stream_alp_connectors.cli.options.commands import (
    create_command_id,
    require_confirmation,
    yes_option,
)
from stream_alp_connectors.cli.options.mapping import reject_unused_formats
from stream_alp_connectors.cli.options.service import service_options
from stream_alp_connectors.cli.options.settings import (
    SettingsChanges,
    allow_learner_option,
    parse_class,
    reject_unused_static_model,
    settings_options,
    validate_factory,
)
from stream_alp_connectors.cli.terminal import escape_control_characters, format_comparison
from stream_alp_connectors.location import ServiceLocation

if TYPE_CHECKING:
    from stream_alp_connectors.client import ServiceClient


@click.command(epilog="Example: stream-alp configure --state inbox --labels-per-hour 200")
@settings_options()
@click.option(
    "--shadow",
    cls=FlagOnlyOption,
    is_flag=True,
    help="Apply the model settings to a shadow, which is trained and compared but does not serve.",
)
@click.option("--drop-shadow", cls=FlagOnlyOption, is_flag=True, help="Remove the shadow.")
@allow_learner_option
@service_options
def configure(
    location: ServiceLocation,
    changes: SettingsChanges,
    shadow: bool,
    drop_shadow: bool,
    allowed_factories: set[str],
) -> None:
    """Change a service's settings, or show them if none is given.

    A change of learner, features or groups rebuilds the models while the old ones serve.
    """
    if shadow and drop_shadow:
        raise click.UsageError("give --shadow or --drop-shadow, not both")
    with location.open_client() as service:
        before = service.read_settings()
        values = changes.resolve(before)
        if shadow:
            values = _select_shadow_changes(before, values)
        if not (values or drop_shadow):
            click.echo(msgspec.json.format(msgspec.json.encode(before)))
            return
        reject_unused_formats(location)
        values = _prepare_model(service, before, values, allowed_factories)
        if shadow or drop_shadow:
            values = {"shadow": values} if shadow else values | {"shadow": None}
        service.submit_command(Configure(create_command_id(), values))
        _print_changes(before, service.read_state().settings, list(values))


@click.command(epilog="Example: stream-alp promote --state inbox")
@service_options
def promote(location: ServiceLocation) -> None:
    """Serve the shadow's models. The former ones become the shadow, so repeating this goes back."""
    from stream_alp.accuracy import AuditTable

    with location.open_client() as service:
        state = service.read_state()
        before, comparison = state.settings, AuditTable(state).compare_shadow()
        service.submit_command(Promote(create_command_id(), state.comparison_position))
        after = service.read_state().settings
    if comparison is not None:
        click.echo(f"Promoted the shadow: {format_comparison(comparison)}.")
    _print_changes(before, after, list(after.shadow or ()))
    click.echo("The former settings are now the shadow; `configure --drop-shadow` removes it.")


@click.command(epilog="Example: stream-alp rename-class --state inbox phishing scam spam")
@click.argument("old", nargs=-1, required=True)
@click.argument("new")
@click.option(
    "--group",
    cls=FlagOnlyOption,
    metavar="NAME",
    help="Only in this group, which then has its own classes.",
)
@yes_option
@service_options
def rename_class(
    location: ServiceLocation, old: tuple[str, ...], new: str, group: str | None, yes: bool
) -> None:
    """Rename the OLD classes to NEW, in the settings and in every stored label.

    Several classes, or a NEW one that exists, are merged. Labels that still use an OLD name are
    accepted.
    """
    from stream_alp.coordinator.settings_commands import apply_renaming

    renaming = ClassRenaming(old, parse_class(new.strip()), group)
    if not normalize_label(renaming.new):
        raise StreamAlpError("NEW must not be blank")
    with location.open_client() as service:
        before = service.read_state().settings
        if len(merged := apply_renaming(before, renaming)[1].old) > 1:
            names = ", ".join(map(escape_control_characters, merged))
            require_confirmation(f"This merges {names} permanently.", yes)
        service.submit_command(RenameClasses(create_command_id(), renaming))
        after = service.read_state().settings
    names_to_show = "classes", "group_classes", "guidance", "costs", "default_class"
    _print_changes(
        before, after, [x for x in names_to_show if getattr(before, x) != getattr(after, x)]
    )


def _select_shadow_changes(settings: Settings, values: dict[str, Any]) -> dict[str, Any]:
    """Omit other settings that have their current values, as a config file would give them."""
    changed = settings.apply_changes(values)
    values = {
        name: value
        for name, value in values.items()
        if name in SHADOW_SETTINGS or getattr(changed, name) != getattr(settings, name)
    }
    if not values:
        raise click.UsageError("--shadow needs a model setting, such as --learner or --features")
    # Before any table is uploaded.
    settings.apply_changes({"shadow": values})
    return values


def _prepare_model(
    service: "ServiceClient", before: Settings, values: dict[str, Any], allowed_factories: set[str]
) -> dict[str, Any]:
    """Validate the changes `values`, upload any table, and return them with its pin."""
    after = before.apply_changes(values)
    reject_unused_static_model(after)
    if not after.has_same_model_spec(before):
        validate_factory(after, allowed_factories)
    if after.features != "static":
        return values
    from stream_alp_connectors.table_upload import upload_table

    pin = upload_table(service, after)
    return values if pin == before.static_pin == after.static_pin else values | {"static_pin": pin}


def _print_changes(before: Settings, after: Settings, names: list[str]) -> None:
    for name in names:
        old, new = (msgspec.json.encode(getattr(x, name)).decode() for x in (before, after))
        click.echo(f"{name}: {old} -> {new}")
