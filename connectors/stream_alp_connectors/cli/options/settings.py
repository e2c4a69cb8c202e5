"""The options that set a service's settings."""

import functools
import re
import tomllib
from collections.abc import Callable, Container
from types import NoneType
from typing import Any, TypeAlias, get_args

import click
import msgspec

from stream_alp.errors import format_suggestion
from stream_alp.learners.factories import RIVER_PREFIX, parse_factory
from stream_alp.messages.records import Label
from stream_alp.settings import Settings
from stream_alp_connectors.cli.config import FlagOnlyOption, get_config_tables
from stream_alp_connectors.cli.options.mapping import (
    MAPPING_OPTIONS,
    PASSTHROUGH_OPTION,
    REGISTRY_URL_OPTION,
)
from stream_alp_connectors.cli.options.unused import reject_options

Callback: TypeAlias = Callable[..., Any]


def _parse_classes(_: click.Context, __: click.Parameter, text: str | None) -> list[Label] | None:
    return None if text is None else _split_classes(text)


def _split_classes(text: str) -> list[Label]:
    return [parse_class(name.strip()) for name in text.split(",")]


def parse_class(name: str) -> Label:
    """Parse booleans and integers, so that predictions have the same JSON type."""
    try:
        return msgspec.json.decode(name, type=bool | int)
    except msgspec.DecodeError:
        return name


_COUNT = click.IntRange(min=0)
_DURATION = click.FloatRange(min=0)
_DAYS = click.FloatRange(min=0, min_open=True)
_MODEL_OPTIONS: dict[str, dict[str, Any]] = {
    "classes": {"metavar": "A,B,...", "callback": _parse_classes, "help": "The class names."},
    "default_class": {"metavar": "CLASS", "help": "The label of a prediction that abstains."},
    "min_probability": {
        "type": click.FloatRange(0, 1),
        "help": "The probability under which a prediction abstains.",
    },
    "learner": {"metavar": "NAME", "help": "The learner's name."},
    "features": {
        "type": click.Choice(["static", "words", "embeddings"]),
        "help": "The text representation.  [default: static, or words without text or the hub]",
    },
    "static_model": {"metavar": "NAME", "help": "A model2vec model's hub name or directory."},
    "embedding_model": {"metavar": "NAME", "help": "The same for --features embeddings."},
    "metric": {"type": click.Choice(["accuracy", "balanced"]), "help": "The metric to optimize."},
    "audit": {"type": click.FloatRange(0, 1), "help": "The fraction of the budget for audits."},
    "seed": {"type": _COUNT, "help": "The random seed."},
}
_LIMIT_OPTIONS: dict[str, dict[str, Any]] = {
    "labels_per_hour": {"type": _COUNT, "help": "The maximum requests in any hour."},
    "task_labels_per_hour": {"type": _COUNT, "help": "The same for each task."},
    "open_requests_max": {"type": _COUNT, "help": "The maximum open requests."},
    "request_seconds": {"type": float, "help": "How long a request stays open."},
    "samples_per_hour": {"type": _COUNT, "help": "The maximum unlabeled events stored per hour."},
    "sample_retention_days": {"type": _DAYS, "help": "How long unlabeled events are stored."},
    "label_retention_days": {"type": _DAYS, "help": "The same for labeled ones; else unlimited."},
    "feedback_window_seconds": {
        "type": _DURATION,
        "help": "How long an event can be labeled by its id and task alone.",
    },
    "event_retention_days": {
        "type": _DURATION,
        "help": "How long scored events that are in no topic are kept for feedback.  [default: 7]",
    },
}
_SERVICE_OPTIONS = {
    **_LIMIT_OPTIONS,
    **MAPPING_OPTIONS,
    "schema_registry_url": REGISTRY_URL_OPTION,
    "passthrough": PASSTHROUGH_OPTION,
}
_OPTIONAL_SETTINGS = [
    field.encode_name
    for field in msgspec.structs.fields(Settings)
    if NoneType in get_args(field.type)
]


class SettingsChanges:
    """The settings given as options: complete `values`, and --set `snippets` to merge."""

    def __init__(self, values: dict[str, Any], snippets: tuple[str, ...]) -> None:
        self._values = values
        self._snippets = snippets

    def resolve(self, settings: Settings) -> dict[str, Any]:
        """Return the new value of each given setting, with snippets merged into `settings`."""
        changes = dict(self._values)
        current = msgspec.to_builtins(settings)
        for snippet in self._snippets:
            for name, value in _parse_snippet(snippet).items():
                changes[name] = _merge_tables((current | changes).get(name), value)
        if isinstance(lists := changes.get("group_classes"), dict):
            changes["group_classes"] = {
                group: _split_classes(classes) if isinstance(classes, str) else classes
                for group, classes in lists.items()
                # An empty list returns the group to `classes`.
                if classes != []
            }
        return changes

    def create_settings(self, omitted_names: Container[str] = ()) -> tuple[Settings, bool]:
        """Return a new service's settings, and whether its features are left to the default."""
        values = {k: v for k, v in self.resolve(Settings()).items() if k not in omitted_names}
        if values.keys() & {"static_model", "static_pin"}:
            values.setdefault("features", "static")
        settings = Settings().apply_changes(values)
        reject_unused_static_model(settings)
        return settings, "features" not in values


def reject_unused_static_model(settings: Settings) -> None:
    """Raise a usage error if --static-model is on the command line, and `settings` ignore it."""
    if settings.features != "static":
        reject_options(["static_model"], "it needs --features static")


def validate_factory(settings: Settings, allowed_factories: set[str]) -> None:
    """Build a River learner to validate it, if its factory is in `allowed_factories`."""
    if (factory := parse_factory(settings.learner)) in allowed_factories:
        from stream_alp.learners.registry import create_learner

        create_learner(settings)
    elif factory is not None:
        click.echo(f"Workers need --allow-learner {factory} to build this learner.", err=True)


def _parse_snippet(snippet: str) -> dict[str, Any]:
    """Parse a line of TOML. The shell strips quotes, so an unquoted word is a string."""
    name, _, value = snippet.partition("=")
    if re.match(r"[^\W\d]", value) and value not in ("true", "false"):
        snippet = f"{name}={msgspec.json.encode(value).decode()}"
    try:
        return tomllib.loads(snippet)
    except tomllib.TOMLDecodeError as error:
        raise click.UsageError(f"--set {snippet} is not TOML: {error}") from None


def _merge_tables(old: Any, new: Any) -> Any:
    """Merge tables recursively. An empty `new` table replaces `old`."""
    if not (isinstance(old, dict) and isinstance(new, dict) and new):
        return new
    return old | {name: _merge_tables(old.get(name), value) for name, value in new.items()}


def _parse_unset(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, None]:
    names = [text.replace("-", "_") for text in texts]
    for name in set(names) - set(_OPTIONAL_SETTINGS):
        hint = format_suggestion(
            name, _OPTIONAL_SETTINGS, f"choose from {', '.join(_OPTIONAL_SETTINGS)}"
        )
        raise click.BadParameter(f"{name!r} cannot be unset{hint}")
    return dict.fromkeys(names)


def _parse_factories(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> set[str]:
    learners = (text if text.count(":") > 1 else RIVER_PREFIX + text for text in texts)
    factories = {parse_factory(learner) for learner in learners}
    if None in factories:
        raise click.BadParameter("expected MODULE:FACTORY")
    return set(filter(None, factories))


allow_learner_option = click.option(
    "--allow-learner",
    "allowed_factories",
    metavar="MODULE:FACTORY",
    multiple=True,
    callback=_parse_factories,
    help="A river: factory that this process may import. Repeat it for more.",
)


def settings_options(*, hourly: bool = True) -> Callable[[Callback], Callback]:
    """Add the options, and pass them as `changes`. `hourly` adds the limits and the mapping."""
    flags = _MODEL_OPTIONS | _SERVICE_OPTIONS if hourly else _MODEL_OPTIONS

    def decorate(command: Callback) -> Callback:
        @functools.wraps(command)
        def with_changes(snippets: tuple[str, ...], **options: Any) -> Any:
            values = {name: x for name in flags if (x := options.pop(name)) is not None}
            changes = SettingsChanges(
                get_config_tables() | values | options.pop("unset", {}), snippets
            )
            return command(changes=changes, **options)

        click.option(
            "--set",
            "snippets",
            metavar="TOML",
            multiple=True,
            help="Part of a table, such as teachers.ana.price=2 or costs.ham.spam=50.",
        )(with_changes)
        if hourly:
            click.option(
                "--unset",
                cls=FlagOnlyOption,
                metavar="NAME",
                multiple=True,
                callback=_parse_unset,
                help="Clear an optional setting. For a limit, this means unlimited.",
            )(with_changes)
        defaults = Settings()
        for name, attributes in reversed(flags.items()):
            default = getattr(defaults, name)
            is_shown = default is not None and name not in ("classes", "features")
            suffix = f"  [default: {default}]" if is_shown else ""
            with_default = attributes | {"help": attributes["help"] + suffix}
            click.option(f"--{name.replace('_', '-')}", **with_default)(with_changes)
        return with_changes

    return decorate
