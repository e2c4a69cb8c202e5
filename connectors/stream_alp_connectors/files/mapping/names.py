"""Looks up, compares and formats the names of columns, tasks and categories."""

import logging
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from stream_alp.errors import format_suggestion
from stream_alp.messages.class_index import normalize_label
from stream_alp_connectors.files.errors import InvalidFileError

log = logging.getLogger(__name__)

_MAX_TRACKED_NAMES = 10_000


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """Return the column name `name` in the form in which names are compared."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def split_words(name: str) -> list[str]:
    """Return the lower-case words of a snake_case, camelCase or spaced `name`."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def find_column(name: str, header: Iterable[str]) -> str | None:
    """Look up `name`, ignoring case. Raise InvalidFileError if it is ambiguous."""
    matches = [column for column in header if normalize_name(column) == normalize_name(name)]
    if matches.count(name) == 1:
        return name
    if len(matches) > 1:
        raise InvalidFileError(f"{len(matches)} columns are called {name!r}: rename all but one")
    return matches[0] if matches else None


def require_column(name: str, header: list[str]) -> str:
    """Like `find_column`, but also raise InvalidFileError if there is no match."""
    if (column := find_column(name, header)) is None:
        hint = format_suggestion(name, header, f"there are {format_names(header)}")
        raise InvalidFileError(f"no column is called {name!r}{hint}")
    return column


def format_names(names: list[str], max_count: int = 12) -> str:
    """Return up to `max_count` of `names`, quoted, for a message."""
    text = ", ".join(f"{name!r:.42}" for name in names[:max_count])
    return text if len(names) <= max_count else f"{text} and {len(names) - max_count} more"


class NameVariantDetector:
    """Warns once about two spellings of a name. They stay distinct, as they do in live events."""

    def __init__(self, description: str) -> None:
        self._description = description
        self._first_spellings: dict[str, str] = {}
        self._seen: set[str] = set()
        self._is_done = False

    def observe(self, names: Iterable[object]) -> None:
        if self._is_done or len(self._seen) >= _MAX_TRACKED_NAMES:
            return
        for name in sorted({name for name in names if type(name) is str} - self._seen):
            self._seen.add(name)
            first = self._first_spellings.setdefault(normalize_label(name).rstrip("."), name)
            if first != name:
                message = "%.80r and %.80r count as two %s. If they are one, use one spelling."
                log.warning(message, first, name, self._description)
                self._is_done = True
                return
