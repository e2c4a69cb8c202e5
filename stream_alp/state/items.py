"""Stored items and their votes, with indexes and counts."""

from collections.abc import Collection, Container, Iterator, Mapping
from copy import copy
from itertools import takewhile
from types import MappingProxyType
from typing import Self

from msgspec import field
from msgspec.structs import replace

from stream_alp.messages.fingerprints import compute_fingerprint
from stream_alp.messages.records import (
    CORRECTION_TEACHER,
    Embedding,
    Event,
    EventId,
    Label,
    ModelPrediction,
)
from stream_alp.state.base import Part, Row, add_count
from stream_alp.state.hash_index import HashIndex
from stream_alp.state.paged_dict import PagedDict


class Vote(Row, frozen=True):
    """A teacher's label for an item, or a skip if `label` is None."""

    teacher: str | None
    label: Label | None
    time: float
    # None for a submitted example.
    request_position: int | None
    position: int = 0


class StoredItem(Row, frozen=True):
    """An event in the journal. Its id is the position of the entry that stored it."""

    event: Event
    # False for a sample, which is never looked up by its content.
    has_fingerprint: bool = False
    embedding: Embedding | None = None
    prediction: ModelPrediction | None = None
    request_positions: tuple[int, ...] = ()
    votes: tuple[Vote, ...] = ()
    label: Label | None = None
    # Its index in the training log.
    example_index: int | None = None
    # Whether a served prediction is scored against its label.
    audited: bool = False
    time: float = 0.0
    # The position of its first vote by a named teacher, or 0.
    voted_position: int = 0

    @property
    def fingerprint(self) -> str | None:
        """It is recomputed, because a stored hash would be a fifth of a compressed page."""
        return compute_fingerprint(self.event) if self.has_fingerprint else None

    @property
    def is_answered(self) -> bool:
        """Whether it has a vote that is not a skip."""
        votes = self.votes
        # The first vote nearly always decides, and is much faster to test.
        return bool(votes) and (
            votes[0].label is not None or any(x.label is not None for x in votes)
        )

    def find_override(self, authoritative_teachers: Container[str | None]) -> Vote | None:
        """Return the vote that overrides the others, if there is one."""
        votes = [
            vote
            for vote in self.votes
            if vote.teacher in authoritative_teachers and vote.label is not None
        ]
        return max(votes, key=rank_override) if votes else None


def rank_override(vote: Vote) -> tuple[bool, int]:
    """A correction overrides an authoritative teacher, and a later vote an earlier one."""
    return vote.teacher == CORRECTION_TEACHER, vote.position


_PLACEHOLDER = StoredItem(Event(id=""))


class _Items(PagedDict[StoredItem]):
    row_type = StoredItem


class _ItemIds(PagedDict[int]):
    row_type = int


class ItemStore(Part):
    """The stored items by id, in journal order."""

    _items: _Items = field(default_factory=_Items)
    # The items that a named teacher has voted on, by `voted_position`.
    _voted_ids: _ItemIds = field(default_factory=_ItemIds)
    # By fingerprint, and by `_format_key`.
    _index: HashIndex = field(default_factory=HashIndex)
    # For each item that awaits aggregation, the time of its first vote or expiry since the last.
    _pending_times: dict[int, float] = field(default_factory=dict)
    # For each item that an authoritative teacher has voted on, the position of the latest such
    # vote, in ascending order. The vote may have been withdrawn since.
    _override_positions: dict[int, int] = field(default_factory=dict)
    # Positions that the journal skipped. A later `ItemsErased` must account for each.
    _missing_ids: set[int] = field(default_factory=set)
    # These spare reports and expiry a scan: by task, by named teacher, and by page.
    _label_counts: dict[str, int] = field(default_factory=dict)
    _vote_counts: dict[str, int] = field(default_factory=dict)
    _skip_counts: dict[str, int] = field(default_factory=dict)
    _unanswered_counts: dict[int, int] = field(default_factory=dict)
    # The items that have more than one vote.
    overlap_count: int = 0
    # Whether any item's votes have ever differed.
    has_conflicting_votes: bool = False

    @classmethod
    def create(cls, page_span: int) -> Self:
        return cls(_Items(_span=page_span), _ItemIds(_span=page_span))

    def __len__(self) -> int:
        return len(self._items)

    def __contains__(self, item_id: int | None) -> bool:
        return item_id in self._items

    def get(self, item_id: int) -> StoredItem:
        """Return the item. Raises KeyError if it was erased or never stored."""
        return self._items[item_id]

    def iter_items(self) -> Iterator[StoredItem]:
        return (item for _, item in self._items.iter_items())

    def iter_with_ids(self) -> Iterator[tuple[int, StoredItem]]:
        return self._items.iter_items()

    def search(self, name: str | None) -> Iterator[tuple[int, StoredItem]]:
        """Yield at least the items that have the task or teacher `name`. None yields all."""
        return self._items.iter_items() if name is None else self._items.search(name)

    def iter_unanswered(self) -> Iterator[tuple[int, StoredItem]]:
        """Yield each item that has no vote but skips, with its id, in journal order."""
        pages = map(self._items.read_page, sorted(self._unanswered_counts))
        return (pair for page in pages for pair in page.items() if not pair[1].is_answered)

    def copy_items(self) -> PagedDict[StoredItem]:
        """Return the items by id, which later entries do not change."""
        return copy(self._items)

    def find_latest_id(self, fingerprint: str) -> int | None:
        """Return the id of the latest item with this content, whatever its event id."""
        candidates = self._index.iter_candidates(fingerprint)
        return next((i for i in candidates if self._items[i].fingerprint == fingerprint), None)

    def find_id(self, fingerprint: str, event: Event) -> int | None:
        """Return the id of the latest item that has both this content and `event.id`."""
        find, event_id = self._index.iter_candidates, str(event.id)
        # Either key can have many items. The shorter list holds every match.
        for pair in zip(find(fingerprint), find(_format_key(event.task, event_id)), strict=False):
            for item_id in pair:
                item = self._items[item_id]
                if str(item.event.id) == event_id and item.fingerprint == fingerprint:
                    return item_id
        return None

    def iter_event_items(self, task: str, event_id: str) -> Iterator[tuple[int, StoredItem]]:
        """Yield each item with this task and event id, with its id, newest first."""
        for item_id in self._index.iter_candidates(_format_key(task, event_id)):
            item = self._items[item_id]
            if (item.event.task, str(item.event.id)) == (task, event_id):
                yield item_id, item

    @property
    def label_counts(self) -> Mapping[str, int]:
        """The labeled items of each task that has one."""
        return MappingProxyType(self._label_counts)

    @property
    def vote_counts(self) -> Mapping[str, int]:
        """Each named teacher's current labels."""
        return MappingProxyType(self._vote_counts)

    @property
    def skip_counts(self) -> Mapping[str, int]:
        return MappingProxyType(self._skip_counts)

    @property
    def pending_count(self) -> int:
        return len(self._pending_times)

    def is_pending(self, item_id: int) -> bool:
        return item_id in self._pending_times

    def list_pending(self) -> list[tuple[int, float]]:
        """Return the id of each item that awaits aggregation, and the time since which it has."""
        return list(self._pending_times.items())

    @property
    def voted_count(self) -> int:
        return len(self._voted_ids)

    def iter_voted_newest_first(self) -> Iterator[tuple[int, StoredItem]]:
        """Yield each item that a named teacher has voted on, with its id."""
        return ((item_id, self._items[item_id]) for _, item_id in self._voted_ids.iter_reversed())

    def list_overridden_ids(self, after_position: int) -> list[int]:
        """Return the items that an authoritative teacher has voted on since `after_position`."""
        newest_first = reversed(self._override_positions.items())
        return [i for i, _ in takewhile(lambda pair: pair[1] > after_position, newest_first)]

    @property
    def missing_ids(self) -> frozenset[int]:
        """The positions that compaction removed, and whose erasure is not yet applied."""
        return frozenset(self._missing_ids)

    def is_missing(self, item_id: int) -> bool:
        return item_id in self._missing_ids

    # Mutators

    def add(self, item_id: int, item: StoredItem, fingerprint: str | None) -> None:
        """`item` has no vote or label."""
        self._items.add(item_id, item)
        add_count(self._unanswered_counts, self._items.get_page_number(item_id), 1)
        self._index.add(_format_key(item.event.task, item.event.id), item_id)
        if fingerprint is not None:
            self._index.add(fingerprint, item_id)

    def add_missing(self, item_id: int) -> None:
        self._missing_ids.add(item_id)
        self._items.add(item_id, _PLACEHOLDER)
        add_count(self._unanswered_counts, self._items.get_page_number(item_id), 1)

    def update(self, item_id: int, item: StoredItem) -> None:
        self._count_change(item_id, self._items[item_id], item)
        self._items.update(item_id, item)

    def set_label(
        self, item_id: int, item: StoredItem, label: Label | None, index: int | None
    ) -> None:
        """`item` is the stored item, and `index` its new index in the training log."""
        if change := (label is not None) - (item.label is not None):
            add_count(self._label_counts, item.event.task, change)
        self._items.update(item_id, replace(item, label=label, example_index=index))

    def add_request(self, item_id: int, request_position: int) -> StoredItem:
        item = self._items[item_id]
        positions = (*item.request_positions, request_position)
        self._items.update(item_id, replace(item, request_positions=positions))
        self._pending_times.pop(item_id, None)
        return item

    def add_vote(self, item_id: int, vote: Vote) -> None:
        """Add `vote` in place of any earlier vote by the same teacher."""
        item = self._items[item_id]
        votes: tuple[Vote, ...] = (vote,)
        if item.votes:
            others = [other for other in item.votes if other.teacher != vote.teacher]
            self.has_conflicting_votes |= any(other.label != vote.label for other in others)
            votes = (*others, vote)
        if not (position := item.voted_position) and vote.teacher is not None:
            self._voted_ids.add(position := vote.position, item_id)
        new_item = replace(item, votes=votes, voted_position=position)
        self._count_votes(item_id, item, new_item)
        self._items.update(item_id, new_item)
        self._pending_times.setdefault(item_id, vote.time)

    def mark_overridden(self, item_id: int, position: int) -> None:
        self._override_positions.pop(item_id, None)
        self._override_positions[item_id] = position

    def index_overrides(self, authoritative_teachers: Container[str | None], position: int) -> None:
        """Start again, with every existing override at the journal `position`."""
        items = self.iter_with_ids()
        self._override_positions = {
            item_id: position
            for item_id, item in items
            if item.find_override(authoritative_teachers)
        }

    def mark_pending(self, item_id: int, time: float) -> None:
        self._pending_times.setdefault(item_id, time)

    def clear_pending(self, item_id: int) -> StoredItem:
        self._pending_times.pop(item_id, None)
        return self._items[item_id]

    def remove(self, item_id: int) -> StoredItem:
        """Remove and return the item. Call `reindex` after the last removal."""
        item = self._items[item_id]
        self._count_change(item_id, item, _PLACEHOLDER)
        add_count(self._unanswered_counts, self._items.get_page_number(item_id), -1)
        self._items.remove(item_id)
        self._missing_ids.discard(item_id)
        self._pending_times.pop(item_id, None)
        self._override_positions.pop(item_id, None)
        if item.voted_position:
            self._voted_ids.remove(item.voted_position)
        return item

    def reindex(self, removed_ids: Collection[int]) -> None:
        self._index.remove(removed_ids)
        # The order must not depend on the removed tasks, which a compacted journal does not name.
        self._label_counts = dict(sorted(self._label_counts.items()))

    def seal(self, end_position: int) -> None:
        """Compress the items before `end_position`. Call it once for each page span."""
        self._items.seal(end_position)
        self._voted_ids.seal(end_position)
        self._index.seal()

    def flush(self) -> None:
        self._items.flush()

    def clamp_times(self, now: float) -> None:
        self._pending_times = {
            item_id: min(time, now) for item_id, time in self._pending_times.items()
        }

    def _count_change(self, item_id: int, old: StoredItem, new: StoredItem) -> None:
        if change := (new.label is not None) - (old.label is not None):
            add_count(self._label_counts, old.event.task, change)
        if new.votes is not old.votes:
            self._count_votes(item_id, old, new)

    def _count_votes(self, item_id: int, old: StoredItem, new: StoredItem) -> None:
        self.overlap_count += (len(new.votes) > 1) - (len(old.votes) > 1)
        unanswered_change = 0
        for votes, change in (new.votes, 1), (old.votes, -1):
            is_answered = False
            for vote in votes:
                is_answered |= vote.label is not None
                if vote.teacher is not None:
                    counts = self._skip_counts if vote.label is None else self._vote_counts
                    add_count(counts, vote.teacher, change)
            unanswered_change -= change * is_answered
        if unanswered_change:
            page_number = self._items.get_page_number(item_id)
            add_count(self._unanswered_counts, page_number, unanswered_change)


def _format_key(task: str, event_id: EventId) -> str:
    return f"{task}\0{event_id}"
