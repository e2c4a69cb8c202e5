"""Parses and validates a learner's options."""

from typing import TypeVar

import msgspec
from msgspec import Struct

from stream_alp.errors import InvalidSettingsError, format_suggestion
from stream_alp.settings import Settings

Options = TypeVar("Options", bound=Struct)


def read_options(settings: Settings, options_type: type[Options]) -> Options:
    """Convert `settings.learner_options` to `options_type`, or raise InvalidSettingsError."""
    known_names = options_type.__struct_fields__
    for name in sorted(settings.learner_options.keys() - known_names):
        hint = format_suggestion(name, known_names, f"choose from {', '.join(known_names)}")
        raise InvalidSettingsError(f"{settings.learner} has no option {name!r}{hint}")
    try:
        return msgspec.convert(settings.learner_options, options_type, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidSettingsError(f"invalid option of {settings.learner}: {error}") from None


def require_two_classes(settings: Settings) -> None:
    """Raise InvalidSettingsError unless `settings` has exactly two classes."""
    if len(settings.classes) != 2:
        raise InvalidSettingsError(
            f"{settings.learner} supports exactly 2 classes, got {len(settings.classes)}; "
            "use the mixture learner"
        )
