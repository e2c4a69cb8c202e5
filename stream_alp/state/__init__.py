"""The state that results from applying the journal's entries in order."""

from stream_alp.state.audit_log import Audit
from stream_alp.state.items import StoredItem, Vote
from stream_alp.state.journal_state import JournalState, JournalTime
from stream_alp.state.reducer import apply_encoded_entries, apply_entry
from stream_alp.state.requests import RequestState
from stream_alp.state.training_log import TrainingExample

__all__ = [
    "Audit",
    "JournalState",
    "JournalTime",
    "RequestState",
    "StoredItem",
    "TrainingExample",
    "Vote",
    "apply_encoded_entries",
    "apply_entry",
]
