"""The exception hierarchy, organized by the response that each error needs."""

from collections.abc import Iterable
from difflib import get_close_matches


class StreamAlpError(Exception):
    """A failure whose message tells the user the cause in one line."""


class TransientError(StreamAlpError):
    """A dependency failed temporarily: discard uncommitted work and retry."""


class BadRecord(StreamAlpError, ValueError):
    """One record is invalid: write a dead letter, count it and continue.

    `reason` is a short code, and `detail` is the message.
    """

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return self.detail


class InvalidSettingsError(StreamAlpError, ValueError):
    """The settings are invalid: reject them and keep the current ones."""


class JournalError(StreamAlpError):
    """The journal is damaged or too new: stop, and never restart with an empty model."""


class ArchiveError(StreamAlpError):
    """A snapshot or an exported model is damaged, or is from a newer release."""


class MissingExtraError(InvalidSettingsError):
    """`feature` needs the optional dependencies in `extra`."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(f"{feature} needs an extra: pip install 'stream-alp[{extra}]'")


def format_suggestion(name: str, known_names: Iterable[str], default: str = "") -> str:
    """Return an error message's suffix that suggests the closest known name, or else `default`."""
    matches = get_close_matches(name, list(known_names), n=1)
    hint = f"did you mean {matches[0]!r}?" if matches else default
    return f"; {hint}" if hint else ""
