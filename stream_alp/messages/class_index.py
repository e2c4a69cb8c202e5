"""Label normalization, and the mapping from labels to class indices."""

import re
from collections.abc import Iterable, Mapping, Sequence
from difflib import SequenceMatcher
from itertools import product
from unicodedata import normalize

from stream_alp import limits
from stream_alp.errors import BadRecord, InvalidSettingsError
from stream_alp.messages.records import Label

_TRUE = frozenset({"true", "yes", "y", "1"})
_FALSE = frozenset({"false", "no", "n", "0", "-1"})
# What databases, pandas, R and spreadsheets write for no value. "none" is a common class.
MISSING_VALUES = frozenset(
    {"", "?", "na", "n/a", "<na>", "nan", "null", "\\n"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
_MAX_TYPO_COUNT, _MAX_TYPO_LABELS = 3, 20
_INTEGER = re.compile(r"\+?(-?\d+)(?:[.,]00?)?")


def normalize_label(label: Label | float) -> str:
    """Return `label` as NFKC text, without its case, padding and number format."""
    # Normalization takes quadratic time, and no class name is this long.
    text = (
        normalize("NFKC", str(label)[: 2 * limits.MAX_NAME_CHARACTERS])
        .strip()
        .casefold()
        .replace("\N{MINUS SIGN}", "-")
    )
    match = _INTEGER.fullmatch(text)
    return match[1] if match else text


class ClassIndex:
    """Maps a label to its index in `labels`, ignoring what `normalize_label` removes.

    `aliases` maps other names to classes. Raises InvalidSettingsError if `labels` is not a valid
    list of classes.
    """

    def __init__(self, labels: Sequence[Label], aliases: Mapping[str, Label] | None = None) -> None:
        self.labels = tuple(labels)
        self._indices = {normalize_label(label): index for index, label in enumerate(labels)}
        # Most labels are spelled as their class is, and need no normalization.
        self._exact_indices = {str(label): index for index, label in enumerate(labels)}
        if not 2 <= len(labels) <= limits.MAX_CLASSES:
            raise InvalidSettingsError(
                f"there must be 2 to {limits.MAX_CLASSES:,} classes, not {len(labels)}"
            )
        if len(self._indices) < len(labels) or "" in self._indices:
            raise InvalidSettingsError(f"classes must be distinct and not blank: {list(labels)}")
        if any(len(str(label)) > limits.MAX_NAME_CHARACTERS for label in labels):
            raise InvalidSettingsError(
                f"a class name is over {limits.MAX_NAME_CHARACTERS} characters"
            )
        size = sum(len(str(label).encode(errors="replace")) for label in labels)
        if size > limits.MAX_CLASS_NAME_BYTES:
            raise InvalidSettingsError(
                f"the class names take {size:,} bytes; the limit is {limits.MAX_CLASS_NAME_BYTES:,}"
            )
        if _is_boolean_pair(self._indices):
            for name, index in list(self._indices.items()):
                self._indices |= dict.fromkeys(_TRUE if name in _TRUE else _FALSE, index)
        for alias, label in (aliases or {}).items():
            if (target_index := self.get_index(label)) is not None:
                self._indices.setdefault(normalize_label(alias), target_index)

    def get_index(self, label: Label | float) -> int | None:
        """Return the index of the class that `label` denotes, or None."""
        index = self._exact_indices.get(str(label))
        return self._indices.get(normalize_label(label)) if index is None else index

    def find_label(self, label: Label) -> Label | None:
        """Return the class that `label` denotes, or None."""
        index = self.get_index(label)
        return None if index is None else self.labels[index]


class LabelValidator:
    """Validates the labels of one file, against `classes` if they are known."""

    def __init__(self, classes: Sequence[Label] | None) -> None:
        self._classes = ClassIndex(classes) if classes else None
        self._accepted: set[Label | None] = set()
        self._zeros = {"0"}.intersection(map(normalize_label, classes or ()))

    def validate(self, labels: set[Label | None]) -> None:
        """Raise BadRecord if any of `labels` is missing, or is not a class."""
        classes, zeros = self._classes, set(self._zeros)
        for label in labels - self._accepted:
            if label is None:
                raise BadRecord("no_label", "this row has no label")
            if classes is not None and classes.get_index(label) is not None:
                # Either may denote the negative class. If both occur, one is neutral or unlabeled.
                zeros |= {normalize_label(label)} & {"0", "-1"}
                if len(zeros) < 2 or classes.get_index(0) != classes.get_index(-1):
                    continue
            elif normalize_label(label) in MISSING_VALUES:
                detail = (
                    f"this row has no label: {label!r} is a missing value unless it is in --classes"
                )
                raise BadRecord("no_label", detail)
            elif classes is None:
                continue
            detail = f"the label {label!r:.80} is not among the classes {list(classes.labels)}"
            reason = "; 0 and -1 cannot be one class" if len(zeros) == 2 else ""
            raise BadRecord("unknown_class", detail + reason)
        self._accepted |= labels
        self._zeros = zeros


def deduplicate_labels(labels: Iterable[Label]) -> tuple[Label, ...]:
    """Return one label for each normalized name, sorted by that name."""
    labels_by_name: dict[str, Label] = {}
    for label in sorted(set(labels), key=str):
        labels_by_name[normalize_label(label)] = label.strip() if isinstance(label, str) else label
    return tuple(labels_by_name[name] for name in sorted(labels_by_name))


def infer_classes(labels: Iterable[Label]) -> tuple[Label, ...]:
    """Return the classes in `labels`, or `(False, True)` if all of them are Boolean words."""
    classes = deduplicate_labels(labels)
    names = set(map(normalize_label, classes))
    is_boolean = names <= _TRUE | _FALSE and not {"0", "-1"} <= names
    return (False, True) if is_boolean else classes


def find_probable_typo(counts: Mapping[Label, int]) -> tuple[Label, Label] | None:
    """Return a rare label and a frequent label with a similar name, if `counts` has both."""
    rare_labels = [label for label, count in counts.items() if count <= _MAX_TYPO_COUNT]
    common_labels = [label for label, count in counts.items() if count >= _MAX_TYPO_COUNT * 5]
    # Where many classes are rare, rarity does not suggest a typo.
    if len(rare_labels) > _MAX_TYPO_LABELS:
        return None
    for rare, common in product(rare_labels, common_labels):
        names = normalize_label(rare), normalize_label(common)
        # Names that differ in a number, such as tier1 and tier2, are distinct classes.
        is_numbered = re.findall(r"\d+", names[0]) != re.findall(r"\d+", names[1])
        if not is_numbered and SequenceMatcher(None, *names).ratio() >= 0.75:
            return rare, common
    return None


def _is_boolean_pair(names: Iterable[str]) -> bool:
    return sorted((name in _TRUE) - (name in _FALSE) for name in names) == [-1, 1]
