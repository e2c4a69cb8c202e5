"""Applies journal entries to a JournalState. It records decisions and makes none."""

from collections.abc import Callable, Iterable
from itertools import takewhile
from math import inf
from typing import Any

from msgspec.structs import replace

from stream_alp import journal
from stream_alp.errors import JournalError
from stream_alp.messages.records import Label
from stream_alp.state.audit_log import Audit
from stream_alp.state.class_renaming import rename_stored_labels
from stream_alp.state.clock import DAY, HOUR, create_step
from stream_alp.state.items import StoredItem, Vote
from stream_alp.state.journal_state import JournalState, JournalTime
from stream_alp.state.requests import RequestState
from stream_alp.state.training_log import TrainingExample

# Most reads and changes are of recent rows, so this many pages stay uncompressed.
RECENT_PAGE_COUNT = 16


def apply_encoded_entries(state: JournalState, values: Iterable[bytes | None]) -> None:
    """Decode and apply stored entries, skipping tombstones. Raises JournalError."""
    for value in values:
        if value is not None:
            apply_entry(state, journal.decode_entry(value))


def apply_entry(state: JournalState, entry: journal.JournalEntry) -> None:
    """Apply `entry`. Raises JournalError if it is out of order or refers to a lost entry."""
    if entry.position != state.position + 1:
        _skip_to(state, entry.position)
    _advance(state)
    state.time = entry.time
    try:
        _HANDLERS[type(entry.payload)](state, entry.payload)
    except KeyError as lost_position:
        raise JournalError(
            f"the journal has lost entry {lost_position}, which entry {entry.position} needs; "
            "restore it from a backup"
        ) from None


def _skip_to(state: JournalState, position: int) -> None:
    if state.position == 0:
        raise JournalError(
            f"the journal has lost its head: it starts at position {position}; "
            "restore it from a backup"
        )
    if position <= state.position:
        raise JournalError(f"the journal goes back from position {state.position} to {position}")
    while state.position + 1 < position:
        _advance(state)
        state.item_store.add_missing(state.position)


def _advance(state: JournalState) -> None:
    """Rows are compressed at fixed positions, so that the state is the same in every process."""
    state.position += 1
    if not state.position % state.page_span:
        recent_span = RECENT_PAGE_COUNT * state.page_span
        state.item_store.seal(state.position - recent_span)
        state.request_log.seal(state.position - recent_span)
        state.training_log.seal(recent_span)


def _create_service(state: JournalState, payload: journal.ServiceCreated) -> None:
    state.service = payload.service
    state.settings = payload.settings
    if payload.starts_retention:
        state.retention_start = JournalTime(state.position, state.time)


def _restore_service(state: JournalState, payload: journal.ServiceRestored) -> None:
    state.former_services += ((state.position, state.service),)
    state.service = payload.service


def _change_settings(state: JournalState, payload: journal.SettingsChanged) -> None:
    settings = payload.settings
    if settings.labels_per_hour > state.settings.labels_per_hour:
        state.budget_usage.resume_request_accrual(state.time)
    if list(settings.groups.items()) != list(state.settings.groups.items()):
        # Models may skip a grouping that is soon reverted, and with it the revisions under it.
        state.training_log.reset_revisions(settings.group_names, state.position)
    if settings.static_pins != state.settings.static_pins:
        state.table_store.retain(settings.static_pins)
    if payload.renaming is not None:
        rename_stored_labels(state, payload.renaming, settings)
    if settings.authoritative_teachers != state.settings.authoritative_teachers:
        state.item_store.index_overrides(settings.authoritative_teachers, state.position)
    if settings.shadow != state.settings.shadow or not settings.has_same_predictions(
        state.settings
    ):
        state.comparison_position = state.position
    if (settings.id, settings.task) != (state.settings.id, state.settings.task):
        state.erasure_log.cover_all_events()
    state.settings = settings
    state.expiry_time = None
    state.command_log.add(payload.command_id)


def _store_table_chunk(state: JournalState, payload: journal.TableChunkStored) -> None:
    state.table_store.add_chunk(payload.chunk, state.settings.static_pins)
    if payload.command_id is not None:
        state.command_log.add(payload.command_id)


def _store_item(state: JournalState, payload: journal.ItemStored) -> None:
    has_fingerprint = payload.fingerprint is not None
    item = StoredItem(
        payload.event, has_fingerprint, payload.embedding, payload.prediction, time=state.time
    )
    state.item_store.add(state.position, item, payload.fingerprint)


def _add_request(state: JournalState, payload: journal.LabelRequested) -> None:
    position, now, teacher = state.position, state.time, payload.teacher
    item = state.item_store.add_request(payload.item_id, position)
    state.request_log.add(
        RequestState(
            position,
            payload.item_id,
            teacher,
            payload.reason,
            now,
            payload.expires,
            payload.is_teacher_chosen_by_learner,
        )
    )
    state.request_count += 1
    state.budget_usage.record_request(now, item.event.task, teacher, state.settings.labels_per_hour)


def _add_audit(state: JournalState, payload: journal.AuditRecorded) -> None:
    if (item_id := payload.item_id) is not None:
        state.item_store.update(item_id, replace(state.item_store.get(item_id), audited=True))
    served = payload.predicted, payload.confidence, payload.weight
    state.audit_log.append(Audit(item_id, *served, state.time, payload.abstained, payload.shadow))
    state.budget_usage.record_audit(state.time, state.settings)


def _add_vote(state: JournalState, payload: journal.VoteRecorded) -> None:
    vote = Vote(
        payload.teacher, payload.label, state.time, payload.request_position, state.position
    )
    state.item_store.add_vote(payload.item_id, vote)
    state.change_log.append(payload.item_id)
    if state.settings.is_authoritative(payload.teacher):
        state.item_store.mark_overridden(payload.item_id, state.position)
    state.request_log.record_vote(payload.request_position, payload.teacher)
    if payload.request_position is None:
        state.submitted_example_count += 1
    else:
        state.answer_count += 1


def _expire_request(state: JournalState, payload: journal.RequestExpired) -> None:
    request = state.request_log.expire(payload.request_position)
    state.item_store.mark_pending(request.item_id, state.time)


def _resolve_label(state: JournalState, payload: journal.LabelResolved) -> None:
    item_id, label = payload.item_id, payload.label
    item = state.item_store.clear_pending(item_id)
    state.change_log.append(item_id)
    if label == item.label and not _has_withdrawn_votes(state, item):
        return
    state.labeled_count += (label is not None) - (item.label is not None)
    if payload.is_deferred:
        state.item_store.set_label(item_id, item, label, item.example_index)
        state.training_log.defer(item_id)
    else:
        _write_example(state, item_id, item, label)


def _apply_corrections(state: JournalState) -> None:
    for item_id in state.training_log.pop_deferred_ids():
        if item_id in state.item_store:
            item = state.item_store.get(item_id)
            _write_example(state, item_id, item, item.label)


def _write_example(
    state: JournalState, item_id: int, item: StoredItem, label: Label | None
) -> None:
    """Give `item` its `label`, and add, replace or withdraw its training example to match."""
    example = None
    if label is not None:
        first_request = state.find_first_request(item)
        is_audit = first_request is not None and first_request.reason == "audit"
        example = TrainingExample(item_id, state.position, label, is_audit, item.votes)
    if (index := item.example_index) is not None:
        state.training_log.update(index, example)
        state.training_log.correction_time = state.time
        if not state.item_store.is_missing(item_id):
            group = state.settings.get_group(item.event.task)
            state.training_log.mark_revised(group, state.position)
    elif example is not None:
        index = state.training_log.append(example)
    state.item_store.set_label(item_id, item, label, None if example is None else index)


def _has_withdrawn_votes(state: JournalState, item: StoredItem) -> bool:
    """Return whether the item's training example includes a vote that the item no longer has."""
    example = None if item.example_index is None else state.training_log.get(item.example_index)
    return example is not None and not set(example.votes) <= set(item.votes)


def _add_sample(state: JournalState, payload: journal.UnlabeledItemAdded) -> None:
    item_id = payload.item_id
    item = state.item_store.get(item_id)
    index = state.training_log.append(TrainingExample(item_id, state.position))
    state.item_store.update(item_id, replace(item, example_index=index))
    state.unlabeled_count += 1
    if payload.replaced_item_id is not None:
        state.training_log.add_replacement(payload.replaced_item_id, item_id)
    state.budget_usage.record_sample(state.time, state.settings)


def _count_events(state: JournalState, payload: journal.EventsCounted) -> None:
    if payload.clock_step is not None:
        _apply_clock_step(state, payload.clock_step)
    if payload.applies_corrections:
        _apply_corrections(state)
    if payload.starts_retention:
        state.retention_start = JournalTime(state.position, state.time)
    state.event_count += payload.event_count
    state.budget_usage.record_event_total(state.time, state.event_count)


def _apply_clock_step(state: JournalState, seconds: float) -> None:
    previous = state.clock_steps[-1] if state.clock_steps else None
    step = create_step(state.position, state.time, seconds, previous)
    state.budget_usage.apply_clock_step(step, previous)
    state.clock_steps += (step,)
    if seconds < 0:
        # Times in the future would keep requests open, and recent counts high, until then.
        for part in state.budget_usage, state.request_log, state.item_store, state.audit_log:
            part.clamp_times(state.time)
        state.erasure_log.clamp_times(state.time)


def _retract_votes(state: JournalState, payload: journal.VotesRetracted) -> None:
    conditions = payload.teacher, payload.since, payload.until, payload.clock_step or 0.0
    for item_id, vote in state.find_votes(*conditions):
        item = state.item_store.get(item_id)
        votes = tuple(other for other in item.votes if other != vote)
        state.item_store.update(item_id, replace(item, votes=votes))
        state.change_log.append(item_id)
    state.command_log.add(payload.command_id)


def _erase_items(state: JournalState, payload: journal.ItemsErased) -> None:
    """The result must not depend on the items' content, which compaction may have removed."""
    erased_items = {item_id: _remove_item(state, item_id) for item_id in payload.item_ids}
    if erased_items:
        state.training_log.mark_revised(payload.group, state.position)
    state.item_store.reindex(erased_items)
    state.item_store.flush()
    if any(item.request_positions for item in erased_items.values()):
        _recount_task_requests(state)
    state.erasure = JournalTime(state.position, state.time)
    if not payload.expired or any(map(_may_be_submitted_example, erased_items.values())):
        state.example_erasure = state.erasure
    if payload.expired:
        retention_seconds = (state.settings.label_retention_days or inf) * DAY
        state.audit_log.expire(erased_items, label_cutoff=state.time - retention_seconds)
        state.expiry_time = state.time
    else:
        state.audit_log.remove(erased_items)
        cutoff = state.time if payload.cutoff is None else payload.cutoff
        state.erasure_log.add(payload.digests, cutoff)
        state.command_log.add(payload.command_id)


def _remove_item(state: JournalState, item_id: int) -> StoredItem:
    item = state.item_store.remove(item_id)
    state.change_log.append(item_id)
    state.labeled_count -= item.label is not None
    if (index := item.example_index) is not None:
        state.unlabeled_count -= item.label is None
        replacement_id = state.training_log.remove(item_id, index)
        if replacement_id is not None and replacement_id in state.item_store:
            _move_example(state, replacement_id, index)
    for position in item.request_positions:
        state.request_log.remove(position)
    return item


def _move_example(state: JournalState, item_id: int, new_index: int) -> None:
    item, training_log = state.item_store.get(item_id), state.training_log
    if item.example_index is not None:
        training_log.update(new_index, training_log.get(item.example_index))
        training_log.update(item.example_index, None)
        state.item_store.update(item_id, replace(item, example_index=new_index))


def _recount_task_requests(state: JournalState) -> None:
    cutoff = state.time - HOUR
    recent = takewhile(lambda request: request.time > cutoff, state.request_log.iter_newest_first())
    state.budget_usage.reset_task_counts(
        (state.item_store.get(request.item_id).event.task, request.time)
        for request in reversed(list(recent))
    )


def _may_be_submitted_example(item: StoredItem) -> bool:
    if item.request_positions:
        return any(vote.request_position is None for vote in item.votes)
    return item.example_index is None or item.label is not None


def _reject_command(state: JournalState, payload: journal.CommandRejected) -> None:
    state.command_log.add(payload.command_id, payload.detail)


_HANDLERS: dict[type, Callable[[JournalState, Any], None]] = {
    journal.ServiceCreated: _create_service,
    journal.ServiceRestored: _restore_service,
    journal.SettingsChanged: _change_settings,
    journal.TableChunkStored: _store_table_chunk,
    journal.ItemStored: _store_item,
    journal.LabelRequested: _add_request,
    journal.AuditRecorded: _add_audit,
    journal.VoteRecorded: _add_vote,
    journal.RequestExpired: _expire_request,
    journal.LabelResolved: _resolve_label,
    journal.UnlabeledItemAdded: _add_sample,
    journal.EventsCounted: _count_events,
    journal.VotesRetracted: _retract_votes,
    journal.ItemsErased: _erase_items,
    journal.CommandRejected: _reject_command,
}
