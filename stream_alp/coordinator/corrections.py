"""Limits how often corrected labels rebuild the models of a large service."""

from stream_alp import journal
from stream_alp.coordinator.journal_writer import JournalWriter
from stream_alp.messages.records import Label
from stream_alp.state import JournalState

# A rebuild takes time in proportion to the examples. Rebuilds for corrections are this many
# seconds apart for each example, so that they take a small fraction of a core.
INTERVAL_SECONDS_PER_EXAMPLE = 0.0003
# Under this interval, corrections are applied at once.
MIN_INTERVAL_SECONDS = 3.0


def get_correction_interval(state: JournalState) -> float:
    """Return the maximum seconds before a corrected label starts a rebuild."""
    seconds = INTERVAL_SECONDS_PER_EXAMPLE * len(state.training_log)
    return seconds if seconds >= MIN_INTERVAL_SECONDS else 0.0


def write_label(writer: JournalWriter, item_id: int, label: Label | None) -> None:
    """Resolve an item's label. In a large service, a change of a learned one is deferred."""
    state = writer.state
    is_correction = label is not None and state.item_store.get(item_id).label is not None
    is_deferred = is_correction and get_correction_interval(state) > 0
    writer.write(journal.LabelResolved(item_id, label, is_deferred))


def apply_due_corrections(writer: JournalWriter, force: bool) -> None:
    """Let the models have the deferred labels, if a rebuild is due or with `force`."""
    if writer.state.training_log.deferred_count and (force or _is_due(writer)):
        writer.write(journal.EventsCounted(0, applies_corrections=True))


def _is_due(writer: JournalWriter) -> bool:
    time = writer.state.training_log.correction_time
    return time is None or not 0 <= writer.now - time < get_correction_interval(writer.state)
