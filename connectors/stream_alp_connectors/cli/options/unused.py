"""Rejects options that a command would otherwise accept and ignore."""

from collections.abc import Collection

import click
from click.core import ParameterSource


def reject_options(parameter_names: Collection[str], reason: str) -> None:
    """Raise a usage error if any of `parameter_names` is on the command line.

    Variables and the configuration file serve every command, so they may hold unused options.
    """
    context = click.get_current_context()
    flags = [
        max(parameter.opts, key=len)
        for parameter in context.command.params
        if parameter.name in parameter_names
        and context.get_parameter_source(parameter.name) is ParameterSource.COMMANDLINE
    ]
    if flags:
        raise click.UsageError(f"{', '.join(flags)} would have no effect: {reason}")
