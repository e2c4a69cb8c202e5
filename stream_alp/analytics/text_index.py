"""Case-insensitive substring search over numbered texts."""

import re
from array import array
from collections.abc import Iterable, Sequence

import numpy as np

from stream_alp._native.jit import jit_inline, jit_no_alloc
from stream_alp.array_types import Bytes, Flags, Integers
from stream_alp.features import normalize_text

_TERM = re.compile(r'"([^"]+)"|([^\s"]+)')


def normalize_for_search(text: str) -> str:
    """Return `text` without differences of case, Unicode form and whitespace."""
    text = text.lower() if text.isascii() else normalize_text(text).casefold()
    return " ".join(text.replace("\0", " ").split())


def parse_terms(query: str) -> list[str]:
    """Return the distinct normalized words and "quoted phrases" of `query`."""
    terms = (normalize_for_search(phrase or word) for phrase, word in _TERM.findall(query))
    return list(filter(None, dict.fromkeys(terms)))


class TextIndex:
    """Holds one normalized text for each row in a single UTF-8 buffer, and scans them."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._offsets = array("q", [0])

    def append(self, text: str) -> None:
        self._buffer += _encode(normalize_for_search(text))
        self._offsets.append(len(self._buffer))

    def clear_rows(self, rows: Iterable[int]) -> None:
        """Overwrite the texts of `rows` with zeros, which no term contains."""
        for row in rows:
            start, end = self._offsets[row : row + 2]
            self._buffer[start:end] = bytes(end - start)

    def filter_rows(self, candidates: Flags, terms: Sequence[str]) -> Flags:
        """Return which of `candidates`, a flag for each row, contain every one of `terms`."""
        buffer, offsets = np.frombuffer(self._buffer, np.uint8), np.array(self._offsets)
        matches = candidates.copy()
        # A long term is usually rare, and leaves few rows for the others.
        for term in sorted(map(_encode, terms), key=len, reverse=True):
            _clear_mismatches(buffer, offsets, np.frombuffer(term, np.uint8), matches)
        return matches


def load_search_kernel() -> None:
    """Compile or load the kernel, so that the first search need not."""
    TextIndex().filter_rows(np.zeros(0, np.bool_), ["term"])


@jit_no_alloc
def _clear_mismatches(buffer: Bytes, offsets: Integers, term: Bytes, matches: Flags) -> None:
    for row in range(len(offsets) - 1):
        if matches[row]:
            matches[row] = _contains_term(buffer[offsets[row] : offsets[row + 1]], term)


@jit_inline
def _contains_term(text: Bytes, term: Bytes) -> bool:
    last = len(term) - 1
    ends, first_byte, last_byte = text[last:], term[0], term[last]
    for start in range(len(ends)):
        # Two bytes rarely both match, so this branch is predictable.
        if (text[start] == first_byte) & (ends[start] == last_byte):
            index = 1
            while index < last and text[start + index] == term[index]:
                index += 1
            if index >= last:
                return True
    return False


def _encode(text: str) -> bytes:
    return text.encode(errors="replace")
