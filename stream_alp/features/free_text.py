"""Distinguishes free text from the name of a category."""

from collections.abc import Iterable

MIN_WORD_COUNT = 4
# For scripts without spaces: the UTF-8 continuation bytes in ten Chinese characters.
MIN_CONTINUATION_BYTES = 20


def is_free_text(value: object) -> bool:
    """Return whether `value` is a string that is too long to be a category."""
    if not isinstance(value, str):
        return False
    data = value.encode(errors="replace")
    word_count = len(data.split(maxsplit=MIN_WORD_COUNT))
    return word_count >= MIN_WORD_COUNT or len(data) - len(value) >= MIN_CONTINUATION_BYTES


def has_free_text(values: Iterable[object]) -> bool:
    """Return whether `is_free_text` holds for any of `values`."""
    strings = [value for value in values if isinstance(value, str)]
    # One test of their concatenation rules out most events.
    return is_free_text("".join(strings)) and any(map(is_free_text, strings))
