"""Applies a renaming of classes to the labels that the state holds."""

from functools import lru_cache

from msgspec.structs import replace

from stream_alp.messages.class_catalog import SHARED_LIST
from stream_alp.messages.commands import ClassRenaming
from stream_alp.messages.records import Label
from stream_alp.settings import Settings
from stream_alp.state.audit_log import Audit
from stream_alp.state.items import StoredItem, Vote
from stream_alp.state.journal_state import JournalState


def rename_stored_labels(state: JournalState, renaming: ClassRenaming, settings: Settings) -> None:
    """`state` still has the settings from before `renaming`, and `settings` are those after it."""
    list_name = SHARED_LIST if renaming.group is None else renaming.group
    classes = state.settings.class_catalog.get_index(list_name)
    old_indices = set(map(classes.get_index, renaming.old))
    get_list_name = settings.class_catalog.get_list_name
    groups = {group for group in settings.group_names if get_list_name(group) == list_name}
    is_partial = len(groups) < len(settings.group_names)
    items, training_log = state.item_store, state.training_log

    @lru_cache(maxsize=None, typed=True)
    def rename(label: Label | None) -> Label | None:
        is_old = label is not None and classes.get_index(label) in old_indices
        return renaming.new if is_old else label

    def rename_votes(votes: tuple[Vote, ...]) -> tuple[Vote, ...]:
        return tuple(replace(vote, label=rename(vote.label)) for vote in votes)

    def is_affected(item: StoredItem) -> bool:
        return settings.get_group(item.event.task) in groups

    def rename_audit(audit: Audit) -> Label | None:
        is_known = audit.item_id is not None and is_affected(items.get(audit.item_id))
        return rename(audit.predicted) if is_known or not is_partial else audit.predicted

    for item_id, item in items.iter_with_ids():
        if not (item.votes or item.prediction or item.label is not None) or not is_affected(item):
            continue
        prediction = item.prediction
        prediction = prediction and replace(prediction, label=rename(prediction.label))
        label, votes = rename(item.label), rename_votes(item.votes)
        items.update(item_id, replace(item, label=label, votes=votes, prediction=prediction))
        if (index := item.example_index) is not None and (example := training_log.get(index)):
            label, votes = rename(example.label), rename_votes(example.votes)
            training_log.update(index, replace(example, label=label, votes=votes))
    items.flush()
    training_log.flush()
    state.audit_log.rename_classes(rename_audit, is_partial)
    # The comparisons that set this flag depend on content, which compaction may have removed.
    items.has_conflicting_votes = True
    for group in sorted(groups):
        training_log.mark_revised(group, state.position)
    state.renaming_position = state.position
