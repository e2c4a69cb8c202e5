"""Parses numbers in locale-dependent and spreadsheet formats."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress

import msgspec

from stream_alp.errors import BadRecord
from stream_alp.messages.class_index import MISSING_VALUES

_MISSING_VALUES = MISSING_VALUES | {"-", "none"}
# Replaces U+2212, and deletes currency signs, percent signs and grouping apostrophes.
_SYMBOL_TABLE = str.maketrans("\u2212", "-", "$€£¥%'\u2019")
_GROUPING_SPACE = re.compile(r"(?<=\d) (?=\d{3}(?!\d))")
_ACCOUNTING_NEGATIVE = re.compile(r"^\((.*)\)$|^(.*\d)-$")
_PATTERNS_BY_MARK = {
    mark: re.compile(
        rf"[+-]?(?=\{mark}?\d)(\d*|[1-9]\d{{0,2}}(\{group}\d{{3}})+)(\{mark}\d*)?([eE][+-]?\d+)?"
    )
    for mark, group in (".,", ",.")
}
# A fast path: the sample of a wide table has a million cells, and most are this or only digits.
_UNAMBIGUOUS_DECIMAL = re.compile(r"-?(0\.[0-9]+|[0-9]+\.(?![0-9]{3}$)[0-9]+)")
_MAX_NUMBER_CHARACTERS = 100


def is_missing(cell: object) -> bool:
    """Return whether `cell` is null, NaN or a spelling of a missing value."""
    if isinstance(cell, str):
        return cell.lower() in _MISSING_VALUES
    return cell is None or cell != cell


def parse_number_candidates(cell: str) -> dict[str, float]:
    """Return the value of `cell` under each decimal mark for which it is a valid number."""
    if len(cell) > _MAX_NUMBER_CHARACTERS:
        return {}
    if _UNAMBIGUOUS_DECIMAL.fullmatch(cell):
        return {".": float(cell)}
    if cell.isascii() and cell.isdigit():
        return dict.fromkeys(_PATTERNS_BY_MARK, float(cell))
    cell = unicodedata.normalize("NFKC", cell)
    cell = _GROUPING_SPACE.sub("", cell).translate(_SYMBOL_TABLE).strip()
    cell = _ACCOUNTING_NEGATIVE.sub(r"-\1\2", cell)
    return {
        mark: float(cell.replace("," if mark == "." else ".", "").replace(",", "."))
        for mark, pattern in _PATTERNS_BY_MARK.items()
        if pattern.fullmatch(cell)
    }


def infer_decimal_mark(cells: Iterable[object]) -> str | None:
    """Return the most common mark among the unambiguous `cells`, or None if there are none."""
    parsed = (parse_number_candidates(cell) for cell in cells if isinstance(cell, str))
    marks = Counter(mark for candidates in parsed if len(candidates) == 1 for mark in candidates)
    return marks.most_common(1)[0][0] if marks else None


class NumberParser:
    """Parses with a file's decimal `mark`. If that is None, "1,234" is an error."""

    def __init__(self, mark: str | None, *, assume_point: bool) -> None:
        self._mark = mark
        self._uses_point = mark == "." or (mark is None and assume_point)

    def parse_column(self, column: str, cells: Sequence[object]) -> Sequence[object]:
        """Convert the strings in `cells` to floats or None. Raise BadRecord for any other."""
        cell_types = set(map(type, cells))
        if self._uses_point and cell_types == {str}:
            with suppress(msgspec.ValidationError):
                return msgspec.convert(cells, list[float], strict=False)
        if str not in cell_types:
            return cells
        return [self._parse_cell(column, x) if isinstance(x, str) else x for x in cells]

    def _parse_cell(self, column: str, cell: str) -> float | None:
        if self._uses_point or "." not in cell:
            try:
                return float(cell.replace(",", ".") if self._mark == "," else cell)
            except ValueError:
                pass
        if is_missing(cell):
            return None
        candidates = parse_number_candidates(cell)
        if self._mark in candidates:
            return candidates[self._mark]
        if self._mark is None and len(set(candidates.values())) == 1:
            return candidates.popitem()[1]
        if len(candidates) > 1:
            detail = f"may be {candidates['.']:g} or {candidates[',']:g}: give --decimal . or ,"
        elif candidates:
            detail = f"does not have the file's decimal mark, {self._mark!r}"
        else:
            detail = "is not a number: correct it, or --ignore the column"
        raise BadRecord("bad_number", f"{cell!r:.40} in column {column!r:.40} {detail}")
