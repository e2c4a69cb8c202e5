"""Dispatches commands, and executes those that upload, retract and erase."""

from stream_alp import journal
from stream_alp.coordinator.erasure import erase_items
from stream_alp.coordinator.journal_writer import JournalWriter
from stream_alp.coordinator.settings_commands import change_settings, promote_shadow, rename_classes
from stream_alp.errors import StreamAlpError
from stream_alp.messages.commands import (
    Command,
    Configure,
    EraseEvents,
    Promote,
    RenameClasses,
    Retract,
    UploadTableChunk,
    get_erasure,
)
from stream_alp.teachers.aggregation import LabelAggregator

# The usual upper bound of a command's latency, from its sender to the coordinator.
MAX_COMMAND_DELAY_SECONDS = 60.0
MAX_ERROR_CHARACTERS = 1000


def execute_command(writer: JournalWriter, aggregator: LabelAggregator, command: Command) -> None:
    """Write the command's entries, or `CommandRejected`. A repeated command id is ignored."""
    if command.command_id in writer.state.command_log:
        return
    try:
        if isinstance(command, Configure):
            _configure(writer, aggregator, command)
        elif isinstance(command, Promote):
            promote_shadow(writer, command)
        elif isinstance(command, RenameClasses):
            rename_classes(writer, command)
        elif isinstance(command, UploadTableChunk):
            _store_table_chunk(writer, command)
        elif isinstance(command, Retract):
            _retract_votes(writer, aggregator, command)
        elif erasure := get_erasure(command):
            _erase_events(writer, erasure)
    except StreamAlpError as error:
        writer.write(journal.CommandRejected(command.command_id, str(error)[:MAX_ERROR_CHARACTERS]))


def _configure(writer: JournalWriter, aggregator: LabelAggregator, command: Configure) -> None:
    """A teacher who becomes authoritative, or stops being so, does for earlier votes too."""
    state = writer.state
    previous_teachers = state.settings.authoritative_teachers
    change_settings(writer, command)
    if changed_teachers := previous_teachers ^ state.settings.authoritative_teachers:
        for item_id, item in state.copy().item_store.iter_with_ids():
            is_affected = item.label is not None and item.find_override(changed_teachers)
            if is_affected and (label := aggregator.aggregate_without_label(item_id)) != item.label:
                writer.write(journal.LabelResolved(item_id, label))


def _store_table_chunk(writer: JournalWriter, command: UploadTableChunk) -> None:
    if not writer.state.table_store.is_next_chunk(command.chunk):
        raise StreamAlpError("another upload has started; repeat the command when it has ended")
    writer.write(journal.TableChunkStored(command.chunk, command.command_id))


def _retract_votes(writer: JournalWriter, aggregator: LabelAggregator, command: Retract) -> None:
    state = writer.state
    conditions = command.teacher, command.since, command.until
    if conditions == (None, None, None):
        raise StreamAlpError("a retraction needs a `teacher`, `since` or `until`")
    step = _detect_sender_step(writer, command.sent_time)
    item_ids = dict.fromkeys(item_id for item_id, _ in state.find_votes(*conditions, step or 0.0))
    writer.write(journal.VotesRetracted(command.command_id, *conditions, step))
    for item_id in item_ids:
        # The current label may come from the retracted votes, so it gets no preference.
        writer.write(journal.LabelResolved(item_id, aggregator.aggregate_without_label(item_id)))


def _detect_sender_step(writer: JournalWriter, sent_time: float | None) -> float | None:
    """Return the step to the sender's clock, if it shows that the writer's is still wrong."""
    if sent_time is None or not writer.state.clock_steps:
        return None
    step, previous_step = sent_time - writer.now, writer.state.clock_steps[-1].seconds
    # A negative step that does not cancel the previous one is the command's latency.
    if abs(step + previous_step) < MAX_COMMAND_DELAY_SECONDS < abs(step):
        return -previous_step
    return step if step > 0 else None


def _erase_events(writer: JournalWriter, command: EraseEvents) -> None:
    if command.task is None and (command.before is None or command.ids is not None):
        raise StreamAlpError("an erasure needs a `task`, or else `before` and no `ids`")
    erase_items(writer, writer.state.find_items_to_erase(command), command)
