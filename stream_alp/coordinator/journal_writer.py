"""Applies and buffers the entries of one coordinator step."""

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass, field

from stream_alp import journal
from stream_alp.errors import BadRecord, InvalidSettingsError
from stream_alp.features.embedding import LoadEmbedder, embed_for_journal, pin_embedding_model
from stream_alp.messages.records import Embedding, Event
from stream_alp.settings import Settings
from stream_alp.state import JournalState, apply_entry

EMBEDDER_RETRY_INTERVAL_SECONDS = 300.0


@dataclass
class StepResult:
    """One step's output, which must commit atomically with the step's inputs."""

    entries: list[journal.JournalEntry] = field(default_factory=list)
    # Journal positions to delete, after the entries are written.
    tombstones: list[int] = field(default_factory=list)
    # The new requests. `JournalState.build_request` returns the record for each.
    request_positions: list[int] = field(default_factory=list)
    # Labels to write as dead letters, by their index in the step's input.
    rejected_labels: dict[int, BadRecord] = field(default_factory=dict)
    outcome_counts: Counter[str] = field(default_factory=Counter)
    reason_counts: Counter[str] = field(default_factory=Counter)
    # Seconds from the request to its first reply, for each request that this step closed.
    answer_latencies: list[float] = field(default_factory=list)


class JournalWriter:
    """Applies each entry to `state` at once, so that the step's next decision sees it."""

    def __init__(
        self,
        state: JournalState,
        load_embedder: LoadEmbedder,
        allowed_factories: Container[str] | None = None,
    ) -> None:
        self.state = state
        self.load_embedder = load_embedder
        self.allowed_factories = allowed_factories
        self.now = state.time
        self.result = StepResult()
        # The settings whose embedder last failed to load, and when.
        self._embedder_failure: tuple[Settings | None, float] = None, 0.0

    def write(self, payload: journal.EntryPayload) -> int:
        """Append an entry with the time `now`, and return its position."""
        entry = journal.create_entry(self.state.position + 1, self.now, payload)
        apply_entry(self.state, entry)
        self.result.entries.append(entry)
        return entry.position

    def embed_events(self, events: Sequence[Event]) -> Sequence[Embedding | None]:
        """Return each event's embedding, or None if the settings use none or the embedder fails.

        An item that is stored without its embedding is embedded later, by the trainer.
        """
        failed_settings, failed_time = self._embedder_failure
        is_backing_off = abs(self.now - failed_time) < EMBEDDER_RETRY_INTERVAL_SECONDS
        if events and not (failed_settings is self.state.settings and is_backing_off):
            try:
                self._pin_embedding_model()
                return embed_for_journal(events, self.state.settings, self.load_embedder)
            except InvalidSettingsError:
                self._embedder_failure = self.state.settings, self.now
        return [None] * len(events)

    def _pin_embedding_model(self) -> None:
        """A service from release 0.1.0 has no pin until its coordinator first embeds."""
        settings = pin_embedding_model(self.state.settings, self.load_embedder)
        if settings.embedding_pin != self.state.settings.embedding_pin:
            self.write(journal.SettingsChanged(f"pin-{self.state.position}", settings))
