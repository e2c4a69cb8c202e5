"""Reads options from STREAM_ALP_* variables and, with lower precedence, from a TOML file."""

import os
import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import click

from stream_alp.errors import format_suggestion

# The settings that are TOML tables, and have no flag.
_TABLE_SETTINGS = ("costs", "group_classes", "groups", "guidance", "learner_options", "teachers")
_PREFIX = "STREAM_ALP_"


class FlagOnlyOption(click.Option):
    """An option with no variable or TOML key: a confirmation, or a name that others also use."""


def read_config_and_variables(group: click.Group) -> None:
    """Give each command of `group` a --config option, and each option a variable."""
    known_names = set(_TABLE_SETTINGS)
    for command in group.commands.values():
        for name, option in _get_options(command).items():
            option.envvar = _PREFIX + name.upper()
            known_names.add(name)

    def load_config(context: click.Context, _: click.Parameter, path: Path | None) -> None:
        _validate_variables(known_names)
        if path is not None:
            _set_defaults(context, _read_toml(path, known_names))

    for command in group.commands.values():
        click.option(
            "--config",
            type=click.Path(exists=True, dir_okay=False, path_type=Path),
            envvar=f"{_PREFIX}CONFIG",
            is_eager=True,
            expose_value=False,
            callback=load_config,
            help="A TOML file with any of these options.",
        )(command)


def get_config_tables() -> dict[str, Any]:
    """Return the table settings in the current command's --config file."""
    tables: dict[str, Any] = click.get_current_context().meta.get(__name__, {})
    return tables


def _get_options(command: click.Command) -> dict[str, click.Option]:
    return {
        max(option.opts, key=len).lstrip("-").replace("-", "_"): option
        for option in command.params
        if isinstance(option, click.Option) and not isinstance(option, FlagOnlyOption)
    }


def _validate_variables(known_names: set[str]) -> None:
    """Reject only probable typos, because Kubernetes sets other variables with this prefix."""
    variables = {name.upper() for name in (*known_names, "config")}
    for variable in os.environ:
        name = variable.removeprefix(_PREFIX)
        if name != variable and name not in variables:
            for match in get_close_matches(name, variables, n=1, cutoff=0.85):
                raise click.UsageError(
                    f"unknown variable {variable}; did you mean {_PREFIX}{match}?"
                )


def _read_toml(path: Path, known_names: set[str]) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise click.UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise click.UsageError(f"{path}: {error}") from None
    values = {name.lower().replace("-", "_"): value for name, value in table.items()}
    for name in values.keys() - known_names:
        raise click.UsageError(
            f"{path}: unknown setting {name!r}{format_suggestion(name, known_names)}"
        )
    return values


def _set_defaults(context: click.Context, values: dict[str, Any]) -> None:
    # `teachers` is both a table and a flag of `replay`.
    tables = {
        name: values.pop(name)
        for name in _TABLE_SETTINGS
        if not isinstance(values.get(name), bool | None)
    }
    context.meta[__name__] = tables
    context.default_map = {
        str(option.name): _format_argument(values[name], option)
        for name, option in _get_options(context.command).items()
        if name in values
    }


def _format_argument(value: Any, option: click.Option) -> str | list[str]:
    """Convert `value` to argument text, so that click rejects 2.5 for an integer option."""
    if isinstance(value, dict):
        value = [f"{name}={_format_value(item)}" for name, item in value.items()]
    texts = list(map(_format_value, value if isinstance(value, list) else [value]))
    return texts if option.multiple else ",".join(texts)


def _format_value(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
