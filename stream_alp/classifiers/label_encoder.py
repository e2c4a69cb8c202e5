"""Maps a classifier's labels to class indices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stream_alp.errors import BadRecord, InvalidSettingsError
from stream_alp.messages.records import Label

_BOOLEAN_CLASSES = (False, True)
_LABEL_TYPES = frozenset({bool, int, str})


class LabelEncoder:
    """Encodes the fixed `classes`, or up to `max_class_count` labels in order of appearance.

    Without `classes`, the classes are False and True until the first label. Raises
    InvalidSettingsError if `classes` has duplicates.
    """

    def __init__(self, classes: Sequence[Label] | None, max_class_count: int) -> None:
        self._max_class_count = max_class_count
        self._is_fixed = classes is not None
        self._indices: dict[Label, int] = {}
        # The label of each class index.
        self.names: list[Label] = list(_BOOLEAN_CLASSES)
        if classes is not None:
            self.names = [_coerce_label(label) for label in classes]
            self._indices = {label: index for index, label in enumerate(self.names)}
            if isinstance(classes, str) or len(self._indices) < len(self.names):
                raise InvalidSettingsError(f"classes must be distinct labels, not {classes!r}")

    def find_index(self, label: Any) -> int | None:
        """Return the class index of `label`, or None if it is new."""
        if type(label) is not type(self.names[0]):
            label = _coerce_label(label)
            # 1 == True in Python, but they are the same label only if the classes are 0 and 1.
            if isinstance(label, bool) and not self._indices.keys() <= {0, 1}:
                return None
        return self._indices.get(label)

    def encode_label(self, label: Any) -> int:
        """Return the class index of `label`, adding a class if it is new. Raises BadRecord."""
        if (index := self.find_index(label)) is not None:
            return index
        label = _coerce_label(label)
        if self._indices:
            return self._add_class(label)
        if isinstance(label, bool):
            self._indices, self._is_fixed = {False: 0, True: 1}, True
        else:
            # The papers break ties towards +1, so the label 1 gets index 1.
            self._indices, self.names = {label: int(label == 1)}, [label, label]
        return self._indices[label]

    def encode_labels(self, labels: Sequence[Any]) -> list[int]:
        """Return the class index of each label. If it raises BadRecord, no class is added."""
        saved_state = self._indices.copy(), self.names.copy(), self._is_fixed
        try:
            if len(label_types := set(map(type, labels))) == 1 and label_types < _LABEL_TYPES:
                # Each distinct label is encoded once, in order of appearance.
                indices = {label: self.encode_label(label) for label in dict.fromkeys(labels)}
                return list(map(indices.__getitem__, labels))
            return list(map(self.encode_label, labels))
        except BadRecord:
            self._indices, self.names, self._is_fixed = saved_state
            raise

    def _add_class(self, label: Label) -> int:
        message = f"label {label!r:.80} is not one of {list(self._indices)!r:.200}"
        if self._is_fixed:
            raise BadRecord("bad_label", message)
        if type(label) is not type(self.names[0]):
            raise BadRecord("bad_label", f"{message}, nor of their type")
        if len(self._indices) >= self._max_class_count:
            limit = f"this classifier supports {self._max_class_count} classes"
            raise BadRecord("bad_label", f"{message}, and {limit}")
        index = len(self._indices) if len(self._indices) > 1 else 1 - self._indices[self.names[0]]
        self._indices[label] = index
        self.names[index : index + 1] = [label]
        return index


def _coerce_label(label: Any) -> Label:
    if isinstance(label, np.generic):
        label = label.item()
    if isinstance(label, float) and label.is_integer():
        return int(label)
    if isinstance(label, bool | int | str):
        return label
    detail = f"a label must be a boolean, an integer or a string, not {label!r:.80}"
    raise BadRecord("bad_label", detail)
