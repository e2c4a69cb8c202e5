"""Finds the samples that will soon expire and have no replacement yet.

Training depends on the order of examples, and new samples after all the labels do not substitute
for early ones. So a replacement is stored beforehand, and moves to the expired sample's index in
the training log. It is of the same task, so that no task gains influence on its group.
"""

from collections import deque
from collections.abc import Sequence
from math import inf

from stream_alp.messages.records import Event
from stream_alp.state.clock import DAY
from stream_alp.state.journal_state import JournalState

# Replacements are collected in this last part of a sample's retention.
RENEWAL_FRACTION = 1 / 3
SCANS_PER_RETENTION = 720


class RenewalIndex:
    """A periodic scan of `state` for expiring samples without a replacement."""

    def __init__(self, state: JournalState) -> None:
        self._state = state
        self._ids_by_task: dict[str, deque[int]] = {}
        self._scanned_time = -inf

    def find_unreplaced(self, now: float) -> dict[str, deque[int]]:
        """Return the item ids of such samples by task, oldest first."""
        state = self._state
        # The other learners train on a sample's predicted label, so no event can replace it.
        if state.settings.learner != "mixture" or state.settings.sample_retention_days is None:
            return {}
        retention_seconds = state.settings.sample_retention_days * DAY
        if not 0 <= now - self._scanned_time < retention_seconds / SCANS_PER_RETENTION:
            self._scan(state.get_sample_cutoff(now + RENEWAL_FRACTION * retention_seconds))
            self._scanned_time = now
        return self._ids_by_task

    def count_unreplaced(self, task: str) -> int:
        """Return an upper bound of the count for `task`. Call `find_unreplaced` first."""
        item_ids = self._ids_by_task.get(task, deque())
        while item_ids and not self._needs_replacement(item_ids[0]):
            item_ids.popleft()
        return len(item_ids)

    def assign(self, events: Sequence[Event], now: float) -> dict[int, int]:
        """Return, by index in `events`, the id of the sample that each event should replace."""
        ids_by_task = self.find_unreplaced(now)
        unreplaced_ids = {
            task: filter(self._needs_replacement, ids_by_task[task])
            for task in ids_by_task.keys() & (event.task for event in events)
            if self.count_unreplaced(task)
        }
        return {
            index: item_id
            for index, event in enumerate(events)
            if event.task in unreplaced_ids and (item_id := next(unreplaced_ids[event.task], None))
        }

    def _scan(self, cutoff: float) -> None:
        self._ids_by_task = {}
        for item_id, item in self._state.iter_items_before(cutoff, is_unanswered=True):
            is_sample = item.label is None and item.example_index is not None
            if is_sample and item.time < cutoff and self._needs_replacement(item_id):
                self._ids_by_task.setdefault(item.event.task, deque()).append(item_id)

    def _needs_replacement(self, item_id: int) -> bool:
        items = self._state.item_store
        return (
            item_id in items and self._state.training_log.find_replacement_id(item_id) not in items
        )
