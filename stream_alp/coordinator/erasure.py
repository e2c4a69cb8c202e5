"""Removes items from the journal: on command, and when their retention ends."""

from collections.abc import Iterator, Sequence
from itertools import chain
from math import inf, nextafter
from typing import TypeVar

from stream_alp import journal
from stream_alp.coordinator.journal_writer import JournalWriter
from stream_alp.messages.commands import EraseEvents
from stream_alp.settings import DEFAULT_GROUP, Settings
from stream_alp.state.clock import DAY, HOUR, Timeline
from stream_alp.state.erasure_log import compute_digest

T = TypeVar("T")

# Keeps an `ItemsErased` entry well under a broker's message size.
MAX_ITEMS_PER_ENTRY = 20_000
# Each expiry rebuilds models, so expiries are this far apart at least, or a day if that is less.
EXPIRY_INTERVAL_FRACTION = 1 / 30
SCANS_PER_EXPIRY_INTERVAL = 24
# A forward clock step that exceeds the label retention by this much is probably a wrong year.
SUSPICIOUS_STEP_SECONDS = 180 * DAY


def erase_items(
    writer: JournalWriter, item_ids: Sequence[int], command: EraseEvents | None = None
) -> None:
    """Write `ItemsErased` entries and tombstones. With no `command`, the items expired."""
    state = writer.state
    ids_by_group: dict[str, list[int]] = {}
    for item_id in item_ids:
        group = state.settings.get_group(state.item_store.get(item_id).event.task)
        ids_by_group.setdefault(group, []).append(item_id)
    chunks = [(group, chunk) for group, ids in ids_by_group.items() for chunk in _split(ids)]
    writer.result.tombstones += item_ids
    if command is None:
        for group, ids in chunks:
            writer.write(journal.ItemsErased("", group, ids, expired=True))
        return
    cutoff = min(writer.now, inf if command.before is None else nextafter(command.before, -inf))
    digest_chunks = _split_digests(state.original_service, command)
    for index in range(max(len(chunks), len(digest_chunks), 1)):
        group, ids = chunks[index] if index < len(chunks) else (DEFAULT_GROUP, [])
        digests = digest_chunks[index] if index < len(digest_chunks) else []
        writer.write(journal.ItemsErased(command.command_id, group, ids, False, cutoff, digests))


def _split_digests(salt: str, command: EraseEvents) -> Sequence[list[str] | None]:
    if command.task is None:
        return [None]
    ids = [None] if command.ids is None else command.ids
    return _split(sorted(compute_digest(salt, command.task, event_id) for event_id in ids))


def _split(items: list[T]) -> list[list[T]]:
    size = MAX_ITEMS_PER_ENTRY
    return [items[start : start + size] for start in range(0, len(items), size)]


def get_expiry_interval(settings: Settings) -> float:
    """Return the minimum seconds between expiries, which bounds how late an item expires."""
    days = min(settings.sample_retention_days or inf, settings.label_retention_days or inf)
    return min(days * EXPIRY_INTERVAL_FRACTION, 1.0) * DAY


class RetentionEnforcer:
    """Erases the items whose retention period has ended."""

    def __init__(self, writer: JournalWriter) -> None:
        self._writer = writer
        self._scanned_time = -inf
        self._scanned_settings: Settings | None = None

    def expire_items(self) -> bool:
        """Erase the expired items if a scan is due, and return whether there were any."""
        writer, state = self._writer, self._writer.state
        if state.retention_start is None:
            writer.write(journal.EventsCounted(0, starts_retention=True))
        interval = get_expiry_interval(state.settings)
        is_scanned = 0 <= writer.now - self._scanned_time < interval / SCANS_PER_EXPIRY_INTERVAL
        if is_scanned and state.settings is self._scanned_settings:
            return False
        if state.expiry_time is not None and 0 <= writer.now - state.expiry_time < interval:
            return False
        self._scanned_time, self._scanned_settings = writer.now, state.settings
        if item_ids := sorted(self._find_expired_items()):
            erase_items(writer, item_ids)
        return bool(item_ids)

    def _find_expired_items(self) -> Iterator[int]:
        state, timeline = self._writer.state, Timeline(self._writer.state.clock_steps)
        sample_cutoff = state.get_sample_cutoff(self._writer.now)
        label_cutoff = self._get_label_cutoff()
        candidates = chain(
            state.iter_items_before(sample_cutoff, is_unanswered=True),
            (
                x
                for x in state.iter_items_before(label_cutoff, is_unanswered=False)
                if x[1].is_answered
            ),
        )
        for item_id, item in candidates:
            if item.is_answered:
                position, time, cutoff = item.votes[-1].position, item.votes[-1].time, label_cutoff
            else:
                position, time, cutoff = item_id, item.time, sample_cutoff
            _, latest_time = timeline.get_bounds(position, time)
            if latest_time < cutoff and not state.has_open_request(item):
                yield item_id

    def _get_label_cutoff(self) -> float:
        state, now = self._writer.state, self._writer.now
        retention_seconds = (state.settings.label_retention_days or inf) * DAY
        for step in state.clock_steps[-1:]:
            # Labels cannot be collected again, so the clock gets an hour to be corrected.
            is_suspicious = step.seconds > retention_seconds + SUSPICIOUS_STEP_SECONDS
            if is_suspicious and now < step.time + HOUR:
                return -inf
        return now - retention_seconds
