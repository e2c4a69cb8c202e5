"""Classifies columns, and selects the feature columns that do not leak the label."""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise

from stream_alp.features.free_text import is_free_text
from stream_alp_connectors.files.mapping.names import format_names, split_words
from stream_alp_connectors.files.mapping.number_parsing import is_missing, parse_number_candidates
from stream_alp_connectors.files.mapping.options import DEFAULT_NAMES

log = logging.getLogger(__name__)

Cells = Sequence[object]
# The first rows of a file, by column name.
Sample = Mapping[str, Cells]

_MAX_CATEGORIES = 50
_MIN_ROWS_PER_VALUE = 5
_MIN_ROWS_FOR_CONSTANT = 100
_METADATA_NAME = re.compile(
    r"|.*\bid|index( level \d+)?|row|unnamed \d+|time|timestamp|date|split|teacher"
)
_LABEL_WORDS = {*DEFAULT_NAMES["label"], "truth", "gold", "predicted", "prediction"} - {"class"}
_SCORE_WORDS = {"score", "rating", "prob", "proba", "probability", "confidence"}


def is_numeric(column: Cells) -> bool:
    """Return whether at least half of the non-missing cells are numbers."""
    present = [cell for cell in column if not is_missing(cell)]
    return 2 * sum(_parse_number(cell) is not None for cell in present) >= len(present)


def is_text_column(column: Cells, *, may_repeat: bool = False) -> bool:
    """Return whether `column` is mostly free text, which must vary unless it `may_repeat`."""
    texts = [cell for cell in column if isinstance(cell, str) and cell]
    distinct = set(texts)
    is_varied = may_repeat or len(distinct) > min(len(texts) / 2, _MAX_CATEGORIES)
    return is_varied and 2 * sum(map(is_free_text, distinct)) > len(distinct)


def is_metadata_column(name: str, column: Cells) -> bool:
    """Return whether the column is an id, a time or a row counter."""
    if _METADATA_NAME.fullmatch(" ".join(split_words(name))):
        return True
    increments = (a is not None and b == a + 1 for a, b in pairwise(map(_parse_number, column)))
    return len(column) > 2 * _MIN_ROWS_PER_VALUE and all(increments)


def select_features(sample: Sample, label_name: str, labels: Cells) -> list[str]:
    """Return the numeric and categorical columns of `sample`, and log those that are excluded."""
    excluded: dict[str, list[str]] = defaultdict(list)
    gaps = {}
    for name, column in sample.items():
        words, is_number = set(split_words(name)), is_numeric(column)
        if _LABEL_WORDS & words or words.issuperset(split_words(label_name)):
            excluded["named after the label"].append(name)
        elif is_metadata_column(name, column):
            excluded["identifiers or times"].append(name)
        elif not is_number and not _is_categorical(column):
            excluded["neither numbers nor categories"].append(name)
        elif not is_number and len(column) >= _MIN_ROWS_FOR_CONSTANT and len(set(column)) == 1:
            excluded["constant"].append(name)
        elif _leaks_label(column, labels):
            excluded["label leakage"].append(name)
        else:
            gaps[name] = _compute_class_gap(column, labels)
    # A gap in every column means an easy problem. A gap in only some suggests leakage.
    for name, gap in gaps.items():
        is_score = gap > 0 and not _SCORE_WORDS.isdisjoint(split_words(name))
        if is_score or (gap > 0.05 and min(gaps.values()) <= 0):
            excluded["label leakage"].append(name)
        elif gap > 0:
            log.warning("Column %r alone splits the labels: --ignore it if it leaks them.", name)
    for reason, names in excluded.items():
        log.warning("Columns excluded (%s): %s. --use overrides this.", reason, format_names(names))
    return [name for name in gaps if name not in excluded["label leakage"]]


def _parse_number(cell: object) -> float | None:
    if isinstance(cell, str):
        return next(iter(parse_number_candidates(cell).values()), None)
    try:
        return None if isinstance(cell, bool) or cell != cell else float(cell)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return None


def _is_categorical(column: Cells) -> bool:
    is_scalar = not any(isinstance(cell, list | dict | bytes) for cell in column)
    return is_scalar and len(set(column)) <= _MAX_CATEGORIES and not is_text_column(column)


def _leaks_label(column: Cells, labels: Cells) -> bool:
    """Return whether the cell's value, or whether it is missing, determines the label."""
    for values in (map(str, column), map(is_missing, column)):
        pairs = [pair for pair in zip(values, labels, strict=True) if pair[1] is not None]
        value_count = len({value for value, _ in pairs})
        has_support = value_count <= min(_MAX_CATEGORIES, len(pairs) / _MIN_ROWS_PER_VALUE)
        if has_support and len(set(pairs)) == value_count and len({x for _, x in pairs}) > 1:
            return True
    return False


def _compute_class_gap(column: Cells, labels: Cells) -> float:
    """Return the smallest gap between two classes' ranges, as a fraction of the whole range."""
    values_by_label = defaultdict(list)
    for value, label in zip(map(_parse_number, column), labels, strict=True):
        if value is not None and label is not None:
            values_by_label[label].append(value)
    ranges = sorted((min(x), max(x)) for x in values_by_label.values() if len(x) >= 10)
    if len(ranges) < 2 or ranges[-1][1] == ranges[0][0]:
        return 0
    return min(b[0] - a[1] for a, b in pairwise(ranges)) / (ranges[-1][1] - ranges[0][0])
