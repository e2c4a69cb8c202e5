"""Finds the events whose content an authoritative teacher has labeled."""

from collections.abc import Hashable, Sequence

import msgspec

from stream_alp.messages.records import NO_FEATURES, Event, Label
from stream_alp.state import JournalState, Vote
from stream_alp.state.items import rank_override


class OverrideIndex:
    """Holds only hashes and item ids, and reads each label from `state` when an event matches."""

    def __init__(self, state: JournalState) -> None:
        self._state = state
        self._reset()

    def find_labels(self, events: Sequence[Event], tasks: Sequence[str]) -> dict[int, Label]:
        """Return the overriding label of each event that has one, by its index."""
        self._update()
        if self._tasks.isdisjoint(tasks if self._tasks else ()):
            return {}
        labels: dict[int, Label] = {}
        overrides: dict[Hashable, Vote | None] = {}
        for index, event in enumerate(events):
            if event.task in self._tasks and hash(event.text) in self._text_hashes:
                if (content := _get_content(event)) not in overrides:
                    overrides[content] = self._find_override(content)
                if (vote := overrides[content]) is not None and vote.label is not None:
                    labels[index] = vote.label
        return labels

    def _reset(self) -> None:
        self._position = 0
        self._tasks: set[str] = set()
        self._text_hashes: set[int] = set()
        self._item_ids: dict[int, dict[int, None]] = {}

    def _update(self) -> None:
        state = self._state
        if self._position == state.position:
            return
        if state.erasure_position > self._position:
            self._reset()
        for item_id in state.item_store.list_overridden_ids(self._position):
            if not state.item_store.is_missing(item_id):
                event = state.item_store.get(item_id).event
                self._tasks.add(event.task)
                self._text_hashes.add(hash(event.text))
                self._item_ids.setdefault(hash(_get_content(event)), {})[item_id] = None
        self._position = state.position

    def _find_override(self, content: Hashable) -> Vote | None:
        state = self._state
        items = map(state.item_store.get, self._item_ids.get(hash(content), ()))
        votes = [
            vote
            for item in items
            if (vote := item.find_override(state.settings.authoritative_teachers))
            and _get_content(item.event) == content
        ]
        return max(votes, key=rank_override, default=None)


def _get_content(event: Event) -> Hashable:
    """Ignores the order, the spacing and the number format of features."""
    features = None if event.features == NO_FEATURES else msgspec.json.decode(event.features)
    return event.task, event.text, frozenset((features or {}).items())
