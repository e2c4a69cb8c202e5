"""The options of every command that reads a file."""

import functools
from collections.abc import Callable
from typing import Any

import click


def split_names(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    """Return the names in `values`, each of which may hold several with commas."""
    return tuple(name.strip() for value in values for name in value.split(",") if name.strip())


def _collect_names(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> object:
    """Leave commas until the header is known, because a column name may contain one."""
    return values if len(values) > 1 else values[0] if values else None


def _validate_encoding(_: click.Context, __: click.Parameter, value: str) -> str:
    try:
        "a".encode(value)
    except LookupError:
        raise click.BadParameter(f"there is no text encoding called {value!r}") from None
    return value


_OPTIONS: dict[str, dict[str, Any]] = {
    "text": {
        "metavar": "COLUMNS",
        "multiple": True,
        "callback": _collect_names,
        "help": "The text columns, comma-separated.",
    },
    "label": {"metavar": "COLUMN", "help": "The label column."},
    "task": {"metavar": "COLUMN", "help": "The task column; without one, 'default'."},
    "id": {"metavar": "COLUMN", "help": "The id column; without one, the row number."},
    "use": {
        "metavar": "COLUMNS",
        "multiple": True,
        "callback": split_names,
        "help": "The feature columns, comma-separated. Inferred if there is no text.",
    },
    "ignore": {
        "metavar": "COLUMNS",
        "multiple": True,
        "callback": split_names,
        "help": "The columns to exclude, comma-separated.",
    },
    "decimal": {
        "type": click.Choice([".", ","]),
        "help": "The decimal mark, if the file's numbers are ambiguous.",
    },
    "encoding": {
        "metavar": "NAME",
        "default": "utf-8",
        "show_default": True,
        "callback": _validate_encoding,
        "help": "The file's encoding, such as cp1252 or utf-16.",
    },
    "sheet": {"metavar": "NAME", "help": "The sheet to read, if a workbook has several tables."},
    "multiline": {
        "is_flag": True,
        "help": "A quoted cell is one cell even if its lines look like rows.",
    },
}


def file_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options that describe a file, and pass them to `command` as `columns`."""

    @functools.wraps(command)
    def with_columns(**options: Any) -> Any:
        from stream_alp_connectors.files import Columns

        columns = Columns(**{name: options.pop(f"file_{name}") for name in _OPTIONS})
        return command(columns=columns, **options)

    for name, attributes in reversed(_OPTIONS.items()):
        click.option(f"--{name}", f"file_{name}", **attributes)(with_columns)
    return with_columns
