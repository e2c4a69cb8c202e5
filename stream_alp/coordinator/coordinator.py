"""LabelCoordinator: the order of the operations in one step."""

from collections.abc import Container, Sequence

from stream_alp import journal
from stream_alp.budget import Budget
from stream_alp.coordinator.command_handlers import execute_command
from stream_alp.coordinator.erasure import RetentionEnforcer
from stream_alp.coordinator.feedback import FeedbackConverter
from stream_alp.coordinator.journal_writer import JournalWriter, StepResult
from stream_alp.coordinator.label_ingestion import LabelInput, ingest_labels
from stream_alp.coordinator.request_scheduler import RequestScheduler
from stream_alp.features.embedding import LoadEmbedder, reject_embedder
from stream_alp.messages.commands import Command, get_erasure
from stream_alp.messages.fingerprints import canonicalize_event
from stream_alp.messages.proposals import (
    AuditProposal,
    EventCount,
    Proposal,
    QueryProposal,
    UnlabeledProposal,
)
from stream_alp.messages.records import Event
from stream_alp.state import JournalState
from stream_alp.state.clock import detect_step
from stream_alp.state.sample_renewal import RenewalIndex
from stream_alp.teachers.routing import GetReachableTeachers

# Event counts are written with each request, and otherwise at this interval.
EVENT_COUNT_INTERVAL_SECONDS = 60.0


class LabelCoordinator:
    """Decides the journal's entries, and applies them to `state` before they are committed.

    If the process can outlive a failed commit, pass a copy of the state and discard both after a
    failure. `get_reachable` restricts the teachers for each event, and `allowed_factories` the
    River factories that `Configure` may name; None allows all. Raises JournalError if `state` is
    empty or has lost entries.
    """

    def __init__(
        self,
        state: JournalState,
        budget: Budget,
        load_embedder: LoadEmbedder = reject_embedder,
        get_reachable: GetReachableTeachers | None = None,
        allowed_factories: Container[str] | None = None,
    ) -> None:
        state.validate_complete()
        self.state = state
        self.feedback_converter = FeedbackConverter(state)
        self._budget = budget
        self._writer = JournalWriter(state, load_embedder, allowed_factories)
        self._get_reachable = get_reachable
        self._reset_scheduler()
        self._retention = RetentionEnforcer(self._writer)
        self._renewals = RenewalIndex(state)
        self._erasure_position = state.erasure_position
        self._clock_step_count = len(state.clock_steps)
        self._unwritten_event_count = 0
        self._event_count_time = state.time

    def step(
        self,
        now: float,
        proposals: Sequence[Proposal | Command] = (),
        labels: Sequence[LabelInput] = (),
        *,
        last: bool = False,
        elapsed_seconds: float | None = None,
    ) -> StepResult:
        """Process the inputs. Call it without input too: tokens accrue and requests expire.

        `now` is in the budget's unit of time. `last` resolves every pending item and writes the
        event count. `elapsed_seconds` is the monotonic time since the journal's last entry;
        without it, a forward step of the wall clock cannot be detected.
        """
        state, writer = self.state, self._writer
        result = writer.result = StepResult()
        self._set_time(now, elapsed_seconds)
        if state.erasure_position != self._erasure_position:
            # Another process erased events, and the journal does not say which.
            self._reset_scheduler()
            proposals = [p for p in proposals if isinstance(p, EventCount | Command)]

        # Labels go first, so that a command covers those that were sent before it.
        if labels:
            ingest_labels(writer, labels, self.feedback_converter)
        self._scheduler.expire_requests()
        self._scheduler.resolve_pending_items(force=last)
        self._process_proposals(proposals)
        self._scheduler.schedule_requests(now)

        if self._budget.uses_wall_clock and self._retention.expire_items():
            self._reset_scheduler()
        self._erasure_position = state.erasure_position

        is_count_due = writer.now >= self._event_count_time + EVENT_COUNT_INTERVAL_SECONDS
        if self._unwritten_event_count and (last or result.request_positions or is_count_due):
            writer.write(journal.EventsCounted(self._unwritten_event_count))
            self._unwritten_event_count, self._event_count_time = 0, writer.now
        # An erasure may have removed requests that this step made.
        result.request_positions = [p for p in result.request_positions if p in state.request_log]
        return result

    def get_pending_events(self) -> list[Event]:
        """Return every event that may still get a request without a new proposal."""
        items = self.state.item_store
        item_ids = [item_id for item_id, _ in items.list_pending()]
        item_ids += [request.item_id for request in self.state.request_log.list_open()]
        return self._scheduler.list_proposed_events() + [items.get(i).event for i in item_ids]

    def _set_time(self, now: float, elapsed_seconds: float | None) -> None:
        state, writer = self.state, self._writer
        if step_seconds := detect_step(now - state.time, elapsed_seconds):
            writer.now = now
            writer.write(journal.EventsCounted(0, clock_step=step_seconds))
        else:
            writer.now = max(now, state.time)
        # In embedded mode, another process may have written the step.
        if any(step.seconds < 0 for step in state.clock_steps[self._clock_step_count :]):
            self._reset_scheduler()
            self._event_count_time = writer.now
        self._clock_step_count = len(state.clock_steps)

    def _reset_scheduler(self) -> None:
        """Drop the queued proposals, and all that is cached about items and times."""
        self._scheduler = RequestScheduler(self._writer, self._budget, self._get_reachable)

    def _process_proposals(self, proposals: Sequence[Proposal | Command]) -> None:
        scheduler = self._scheduler
        samples: list[UnlabeledProposal] = []
        for proposal in proposals:
            if isinstance(proposal, QueryProposal):
                scheduler.queue.add(proposal)
            elif isinstance(proposal, UnlabeledProposal):
                samples.append(proposal)
            elif isinstance(proposal, AuditProposal):
                scheduler.add_audit_proposal(proposal)
            elif isinstance(proposal, EventCount):
                self._unwritten_event_count += proposal.event_count
            else:
                execute_command(self._writer, scheduler.aggregator, proposal)
                erasure = get_erasure(proposal)
                if erasure and self.state.command_log.get_error(erasure.command_id) is None:
                    scheduler.discard_proposals(erasure)
                    samples = [
                        s for s in samples if not erasure.matches(s.event.task, s.event.id, None)
                    ]
        if samples:
            self._store_samples(samples)

    def _store_samples(self, samples: Sequence[UnlabeledProposal]) -> None:
        state, writer, budget = self.state, self._writer, self._budget
        events = [sample.event for sample in samples if not sample.is_replacement]
        events = events[: budget.get_available_samples(state, writer.now)]
        sample_count = len(events)
        quota = max(budget.get_replacement_quota(state, writer.now) - sample_count, 0)
        events += [sample.event for sample in samples if sample.is_replacement][:quota]
        replaced_ids = self._renewals.assign(events, writer.now) if budget.uses_wall_clock else {}
        indices = [i for i in range(len(events)) if i < sample_count or i in replaced_ids]
        embeddings = writer.embed_events([events[index] for index in indices])
        for index, embedding in zip(indices, embeddings, strict=True):
            payload = journal.ItemStored(canonicalize_event(events[index]), None, embedding)
            writer.write(journal.UnlabeledItemAdded(writer.write(payload), replaced_ids.get(index)))
