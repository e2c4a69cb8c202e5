"""The scope of references to an events topic."""

from stream_alp.state import JournalState


def format_scope(app: str, state: JournalState, topic_id: str) -> str:
    """Return a name that differs for another app or topic, and for one that was recreated."""
    return f"{app} {state.original_service} {topic_id}"
