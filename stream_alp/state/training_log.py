"""Training examples in the order in which models learn them, and revisions of past ones."""

from copy import copy
from typing import Self

from msgspec import field

from stream_alp.messages.records import Label
from stream_alp.state.base import Part, Row
from stream_alp.state.items import Vote
from stream_alp.state.paged_dict import PagedDict


class TrainingExample(Row, frozen=True):
    """An item to train on, as of journal `position`. `label` is None for an unlabeled sample."""

    item_id: int
    position: int
    label: Label | None = None
    audited: bool = False
    votes: tuple[Vote, ...] = ()


class _Examples(PagedDict[TrainingExample]):
    row_type = TrainingExample


class TrainingLog(Part):
    """A list of training examples. A withdrawn one leaves None, so that indices are stable."""

    _examples: _Examples = field(default_factory=_Examples)
    _length: int = 0
    # For a sample that will soon expire, the item id of the one that will take over its index.
    _replacement_ids: dict[int, int] = field(default_factory=dict)
    # For each group, the journal position at which one of its past examples last changed.
    _revision_positions: dict[str, int] = field(default_factory=dict)
    # An ordered set of the items whose examples have yet to get their corrected labels.
    _deferred_ids: dict[int, None] = field(default_factory=dict)
    # When an example last got a corrected label.
    correction_time: float | None = None

    @classmethod
    def create(cls, page_span: int) -> Self:
        return cls(_Examples(_span=page_span))

    def __len__(self) -> int:
        return self._length

    def get(self, index: int) -> TrainingExample | None:
        return self._examples.find(index)

    def copy_examples(self) -> PagedDict[TrainingExample]:
        """Return the examples by index, which later entries do not change."""
        return copy(self._examples)

    @property
    def deferred_count(self) -> int:
        return len(self._deferred_ids)

    def find_revised_groups(self, after_position: int) -> set[str]:
        """Return the groups whose models, if trained up to `after_position`, need a rebuild."""
        revisions = self._revision_positions.items()
        return {group for group, position in revisions if position > after_position}

    def find_replacement_id(self, item_id: int) -> int | None:
        return self._replacement_ids.get(item_id)

    # Mutators

    def append(self, example: TrainingExample) -> int:
        """Add `example` and return its index."""
        self._examples.add(self._length, example)
        self._length += 1
        return self._length - 1

    def update(self, index: int, example: TrainingExample | None) -> None:
        if index not in self._examples:
            if example is not None:
                self._examples.add(index, example)
        elif example is None:
            self._examples.remove(index)
        else:
            self._examples.update(index, example)

    def defer(self, item_id: int) -> None:
        self._deferred_ids[item_id] = None

    def pop_deferred_ids(self) -> list[int]:
        item_ids, self._deferred_ids = list(self._deferred_ids), {}
        return item_ids

    def seal(self, recent_count: int) -> None:
        """Compress all but about the latest `recent_count` examples."""
        self._examples.seal(self._length - recent_count)

    def flush(self) -> None:
        self._examples.flush()

    def mark_revised(self, group: str, position: int) -> None:
        self._revision_positions[group] = position

    def reset_revisions(self, groups: list[str], position: int) -> None:
        self._revision_positions = dict.fromkeys(groups, position)

    def add_replacement(self, item_id: int, replacement_id: int) -> None:
        self._replacement_ids[item_id] = replacement_id

    def remove(self, item_id: int, index: int) -> int | None:
        """Withdraw the item's example at `index`, and return the id of its replacement, if any."""
        self.update(index, None)
        return self._replacement_ids.pop(item_id, None)
