"""The class lists of a service: the shared one, and those of groups that have their own."""

from collections.abc import Mapping, Sequence

from stream_alp.errors import InvalidSettingsError
from stream_alp.messages.class_index import ClassIndex
from stream_alp.messages.records import Label

# The name of the `classes` setting's list. Every other list has the name of its group.
SHARED_LIST = "*"
# Of all lists together, which one journal entry holds.
MAX_TOTAL_CLASSES = 20_000


class ClassCatalog:
    """`aliases` maps a list's name to its former class names, each with its current class.

    Raises InvalidSettingsError if a list is invalid.
    """

    def __init__(
        self, lists: Mapping[str, Sequence[Label]], aliases: Mapping[str, Mapping[str, Label]]
    ) -> None:
        self.indices: dict[str, ClassIndex] = {}
        for name, labels in lists.items():
            try:
                self.indices[name] = ClassIndex(labels, aliases.get(name))
            except InvalidSettingsError as error:
                prefix = "" if name == SHARED_LIST else f"group_classes.{name}: "
                raise InvalidSettingsError(f"{prefix}{error}") from None
        # The type is part of the key, because True equals 1.
        codes: dict[tuple[type, Label], int] = {}
        self._codes = {
            name: tuple(codes.setdefault((type(label), label), len(codes)) for label in labels)
            for name, labels in lists.items()
        }
        self.labels = tuple(label for _, label in codes)
        if len(codes) > MAX_TOTAL_CLASSES:
            raise InvalidSettingsError(
                f"the groups have {len(codes):,} classes; the limit is {MAX_TOTAL_CLASSES:,}"
            )

    def get_list_name(self, group: str) -> str:
        return group if group in self.indices else SHARED_LIST

    def get_index(self, group: str) -> ClassIndex:
        """Return the classes of `group`."""
        return self.indices[self.get_list_name(group)]

    def get_codes(self, group: str) -> tuple[int, ...]:
        """Return the index in `labels` of each class of `group`."""
        return self._codes[self.get_list_name(group)]

    def find_code(self, label: Label | None, group: str) -> int | None:
        """Return the index in `labels` of the class of `group` that `label` denotes, or None."""
        index = None if label is None else self.get_index(group).get_index(label)
        return None if index is None else self.get_codes(group)[index]

    def find_label(self, label: Label) -> Label | None:
        """Return the class that `label` denotes in the first list that has one."""
        matches = (classes.find_label(label) for classes in self.indices.values())
        return next((match for match in matches if match is not None), None)
