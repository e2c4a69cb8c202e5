"""Which `river:MODULE:FACTORY` learners a process may import.

Settings come from the journal, and write access to it must not allow arbitrary imports.
"""

import re
import sys
from collections.abc import Container

from stream_alp.errors import InvalidSettingsError

RIVER_PREFIX = "river:"


def parse_factory(learner: str) -> str | None:
    """Return the `MODULE:FACTORY` of a River learner, without importing it; else None.

    Raises InvalidSettingsError if `learner` is malformed or names a standard library module.
    """
    if not learner.startswith(RIVER_PREFIX):
        return None
    factory = learner.removeprefix(RIVER_PREFIX)
    if not re.fullmatch(r"[\w.]+:[\w.]+", factory):
        raise InvalidSettingsError(f"{learner!r} must have the form river:MODULE:FACTORY")
    if (package := re.split("[.:]", factory)[0]) in sys.stdlib_module_names:
        raise InvalidSettingsError(
            f"{learner} is not a River classifier: {package} is in the standard library"
        )
    return factory


def require_allowed_factory(learner: str, allowed_factories: Container[str]) -> None:
    """Raise InvalidSettingsError if `learner` names a factory outside `allowed_factories`."""
    factory = parse_factory(learner)
    if factory is not None and factory not in allowed_factories:
        raise InvalidSettingsError(
            f"this process may not import {learner}; run it with --allow-learner {factory}"
        )
