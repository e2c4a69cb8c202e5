"""What the administrative commands share: a confirmation, and an id for each command."""

import secrets
import sys

import click

from stream_alp.errors import StreamAlpError
from stream_alp_connectors.cli.config import FlagOnlyOption

yes_option = click.option(
    "--yes", "-y", cls=FlagOnlyOption, is_flag=True, help="Skip the confirmation."
)


def require_confirmation(consequence: str, yes: bool) -> None:
    """Print `consequence`, and raise StreamAlpError unless `yes` is set or the user agrees."""
    click.echo(consequence, err=True)
    if yes:
        return
    click.echo("Continue? [y/N] ", err=True, nl=False)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise StreamAlpError("nothing was changed; answer y, or pass --yes")


def create_command_id() -> str:
    """Return a random id, by which the journal records that a command was handled."""
    return secrets.token_hex(8)
