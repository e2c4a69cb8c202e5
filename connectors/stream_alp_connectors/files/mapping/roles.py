"""Infers the text and label columns where no option names them."""

import logging

from stream_alp_connectors.files.errors import InvalidFileError
from stream_alp_connectors.files.mapping.feature_selection import (
    Cells,
    Sample,
    is_metadata_column,
    is_numeric,
    is_text_column,
)
from stream_alp_connectors.files.mapping.names import format_names, normalize_name, split_words
from stream_alp_connectors.files.mapping.options import DEFAULT_NAMES

log = logging.getLogger(__name__)

HEADING_NAMES = ("subject", "title")
_MIN_ROW_COUNT = 5
# A column with more distinct values is not suggested as the label.
_MAX_CANDIDATE_VALUES = 100


def select_text(sample: Sample, has_features: bool) -> list[str]:
    """Return any subject or title, then the body. Raise InvalidFileError if that is ambiguous."""
    keys = {name: normalize_name(name) for name in sample}
    suffixed = [x for x in sample if set(split_words(x)[-1:]) & set(DEFAULT_NAMES["text"])]
    exact = [x for x in sample if keys[x] == "text"]
    texts = [x for x in sample if x in exact or is_text_column(sample[x], may_repeat=x in suffixed)]
    headings = [x for x in sample if keys[x] in HEADING_NAMES and not _is_short_category(sample[x])]
    bodies = [name for name in texts if name not in headings]
    preferred = exact or [x for x in suffixed if keys[x] in DEFAULT_NAMES["text"] or x in texts]
    counts = {name: _count_filled(sample, [name]) for name in preferred or bodies}
    selected = [name for name, count in counts.items() if 2 * count >= max(counts.values())]
    if not selected:
        return [name for name in headings if name in texts]
    others = [name for name in bodies if name not in selected]
    if len(selected) > 1 or (others and selected[0] not in texts):
        choices = _format_choices([*selected, *others], headings)
        raise InvalidFileError(f"the text is ambiguous: give {choices}")
    row_count, filled_count = len(sample[selected[0]]), _count_filled(sample, headings + selected)
    is_sparse = 2 * filled_count < row_count and bool(others or not exact)
    if row_count >= _MIN_ROW_COUNT and not has_features and (is_sparse or not filled_count):
        raise InvalidFileError(
            f"column {selected[0]!r} is filled in {filled_count} of the first {row_count} rows:"
            f" give {_format_choices([*others, *selected], headings)}, or name features with --use"
        )
    if others:
        log.warning("Text in %s is not read. --text takes several columns.", format_names(others))
    return headings + selected


def validate_label(name: str, sample: Sample, has_text: bool, is_outermost: bool) -> None:
    """Raise InvalidFileError if `name` may be an input, like `Target` in stance detection."""
    if normalize_name(name) not in ("class", "target"):
        return
    is_weak = normalize_name(name) == "target" if has_text else not is_outermost
    is_uncertain = is_weak and not is_numeric(sample[name])
    others = [x for x in sample if x != name and (is_uncertain or normalize_name(x) == "target")]
    if candidates := find_label_candidates({x: sample[x] for x in others}):
        choices = format_names([*candidates, name])
        raise InvalidFileError(f"the label is ambiguous: name it with --label, one of {choices}")


def find_label_candidates(sample: Sample) -> list[str]:
    """Return the columns of `sample` that could hold the label."""
    return [
        name
        for name, column in sample.items()
        if 1 < len(set(map(str, column))) <= min(_MAX_CANDIDATE_VALUES, len(column) - 1)
        and not (is_text_column(column) or is_metadata_column(name, column))
    ]


def suggest_options(sample: Sample) -> str:
    """Return command-line options that fit a table with no header."""
    labels = sorted(find_label_candidates(sample), key=lambda name: len(set(sample[name])))
    rest = [name for name in sample if name not in labels[:1]]
    texts = [name for name in rest if not is_numeric(sample[name])]
    texts.sort(key=lambda name: -sum(len(str(cell).split()) for cell in sample[name]))
    inputs = f"--text {texts[0]}" if texts else f"--use {','.join(rest)}"
    alternatives = f" (the label may also be {', '.join(labels[1:6])})" if labels[1:] else ""
    return f"--label {labels[0]} {inputs}{alternatives}" if labels else inputs


def _format_choices(bodies: list[str], headings: list[str]) -> str:
    choices = [*bodies[:5], ",".join(headings + bodies[:5])]
    return " or ".join(f"--text {choice!r}" for choice in dict.fromkeys(choices))


def _count_filled(sample: Sample, names: list[str]) -> int:
    rows = zip(*(sample[name] for name in names), strict=True)
    return sum(any(cell not in (None, "") for cell in row) for row in rows)


def _is_short_category(column: Cells) -> bool:
    """Detect a `title` such as "Dr", or a `subject` such as the section of a newspaper."""
    values = [str(cell) for cell in column if cell]
    distinct = set(values)
    word_count = sum(len(value.split()) for value in distinct)
    return _MIN_ROW_COUNT * len(distinct) <= len(values) and word_count <= 2 * len(distinct)
