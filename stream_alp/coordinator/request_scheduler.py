"""Spends the budget, in this order: pending items, audits, rechecks and uncertain events."""

from itertools import islice

import numpy as np

from stream_alp import journal
from stream_alp.accuracy.audit_sampling import merge_audit_strata
from stream_alp.budget import Budget
from stream_alp.coordinator.corrections import apply_due_corrections, write_label
from stream_alp.coordinator.journal_writer import JournalWriter
from stream_alp.coordinator.proposal_queue import ProposalQueue
from stream_alp.coordinator.rechecks import Recheck, RecheckSelector
from stream_alp.journal import Reason
from stream_alp.messages.commands import EraseEvents
from stream_alp.messages.fingerprints import canonicalize_event, compute_fingerprint
from stream_alp.messages.proposals import AuditProposal
from stream_alp.messages.records import Event, ModelPrediction
from stream_alp.state import StoredItem
from stream_alp.state.clock import HOUR
from stream_alp.teachers.aggregation import LabelAggregator
from stream_alp.teachers.reliability import ReliabilityCache
from stream_alp.teachers.routing import GetReachableTeachers, TeacherRouter

# Bounds the items that each step examines again while they wait for an available teacher.
MAX_PENDING_ITEMS = 500
# Scanning the open requests is too slow for every step, so it runs this often in a request's TTL.
EXPIRY_SCANS_PER_TTL = 100
# The audit fraction is measured over this many of the latest requests.
AUDIT_FRACTION_WINDOW = 100


class RequestScheduler:
    """Turns proposals into requests, and votes into labels. Its own state can be discarded."""

    def __init__(
        self, writer: JournalWriter, budget: Budget, get_reachable: GetReachableTeachers | None
    ) -> None:
        self._writer = writer
        self._state = state = writer.state
        self._budget = budget
        reliability = ReliabilityCache(state)
        self.aggregator = LabelAggregator(state, reliability)
        self._router = TeacherRouter(state, reliability, self.aggregator, get_reachable)
        self._rng = np.random.default_rng([state.settings.seed, state.position])
        self._next_expiry_scan_time = 0.0
        self.queue = ProposalQueue()
        # The audit proposals that earlier steps kept for the next audit, and this step's.
        self._retained_audits: list[AuditProposal] = []
        self._new_audits: list[AuditProposal] = []
        self._rechecks = RecheckSelector(state, budget, self._rng)

    def add_audit_proposal(self, proposal: AuditProposal) -> None:
        self._new_audits.append(proposal)

    def list_proposed_events(self) -> list[Event]:
        return [proposal.event for proposal in (*self.queue, *self._retained_audits)]

    def discard_proposals(self, erasure: EraseEvents) -> None:
        self.queue.discard(lambda p: erasure.matches(p.event.task, p.event.id, p.time))
        for proposals in self._retained_audits, self._new_audits:
            proposals[:] = [
                p for p in proposals if not erasure.matches(p.event.task, p.event.id, None)
            ]

    def expire_requests(self) -> None:
        state, now = self._state, self._writer.now
        if now <= self._next_expiry_scan_time:
            return
        for request in state.request_log.list_open():
            if request.expires < now:
                self._writer.write(journal.RequestExpired(request.position))
        self._next_expiry_scan_time = now + state.settings.request_seconds / EXPIRY_SCANS_PER_TTL

    def resolve_pending_items(self, force: bool) -> None:
        """For each pending item: wait, query another teacher or, always with `force`, resolve."""
        writer, items = self._writer, self._state.item_store
        for item_id, since in items.list_pending():
            if force or not self._try_to_defer(item_id, writer.now - since):
                label = self.aggregator.aggregate_votes(items.get(item_id))
                write_label(writer, item_id, label)
        for item_id, label in self.aggregator.reaggregate_labels(force):
            write_label(writer, item_id, label)
        apply_due_corrections(writer, force)

    def schedule_requests(self, wall_time: float) -> None:
        """`wall_time` is the clock that scorers share, which the writer's may be ahead of."""
        proposals, self._new_audits = self._new_audits, []
        if self._state.settings.audit:
            self._schedule_audits(self._retained_audits + proposals)
        else:
            self._retained_audits = []
        for recheck in self._rechecks.propose(proposals, self._writer.now, wall_time):
            self.queue.add(recheck)
        self._schedule_queries(wall_time)

    def _schedule_audits(self, proposals: list[AuditProposal]) -> None:
        state, budget, now = self._state, self._budget, self._writer.now
        audit_count = min(
            budget.get_available_audits(state, now), budget.get_available_tokens(state, now)
        )
        audit_count = self._router.limit_audit_count(audit_count, now)
        self._retained_audits = merge_audit_strata(proposals, max(audit_count, 1), self._rng)
        if not audit_count or self._is_audit_fraction_exceeded():
            return
        for proposal in self._retained_audits:
            # The scorer's model may still have had the name from before a renaming.
            label = state.settings.get_class_index(proposal.event.task).find_label(
                proposal.predicted
            )
            label, confidence = proposal.predicted if label is None else label, proposal.confidence
            prediction = ModelPrediction(label, confidence) if state.settings.teachers else None
            item_id = self._request_label(proposal.event, None, prediction, "audit")
            served = label, confidence, proposal.weight, proposal.abstained
            self._writer.write(journal.AuditRecorded(item_id, *served, proposal.shadow))
        self._retained_audits = []

    def _is_audit_fraction_exceeded(self) -> bool:
        """Near `open_requests_max`, audits must not take more than their fraction of requests."""
        request_log, settings = self._state.request_log, self._state.settings
        if 2 * request_log.open_count < settings.open_requests_max:
            return False
        recent = islice(request_log.iter_newest_first(), AUDIT_FRACTION_WINDOW)
        reasons = [request.reason for request in recent]
        return reasons.count("audit") > settings.audit * len(reasons)

    def _schedule_queries(self, wall_time: float) -> None:
        state, budget, now = self._state, self._budget, self._writer.now
        ttl = budget.get_proposal_ttl(state)
        self.queue.refresh(wall_time - ttl, wall_time + ttl)
        max_request_count = state.request_count + budget.get_available_tokens(state, now)
        if state.request_count >= max_request_count:
            return
        audit_event_ids = [proposal.event.id for proposal in self._retained_audits]
        for proposal in self.queue.drain(lambda task: state.budget_usage.count_for_task(task, now)):
            # The label of an event that may become an audit must not depend on the prediction.
            prediction = None if proposal.event.id in audit_event_ids else proposal.prediction
            reason: Reason = "second_opinion" if isinstance(proposal, Recheck) else "unsure"
            self._request_label(proposal.event, proposal.teachers, prediction, reason)
            if state.request_count >= max_request_count:
                return

    def _try_to_defer(self, item_id: int, pending_seconds: float) -> bool:
        """Query another teacher if one is needed, and return whether the item awaits a vote."""
        state, router, now = self._state, self._router, self._writer.now
        item = state.item_store.get(item_id)
        if item.label is not None or not item.request_positions:
            return False
        if item.find_override(state.settings.authoritative_teachers):
            return False
        if state.has_open_request(item):
            # A submitted example does not wait for the replies to a request.
            return all(vote.request_position is not None for vote in item.votes)
        if not router.get_unqueried_teachers(item):
            return False
        quota = self._get_task_quota(item.event.task, 1.0)
        teacher = router.choose_next_teacher(item_id, now) if quota or item.is_answered else None
        if teacher is not None and quota:
            reason: Reason = "second_opinion" if item.is_answered else "rerouted"
            self._write_request(item_id, teacher, reason)
            return True
        if item.is_answered:
            return teacher is not None and pending_seconds < self._budget.get_proposal_ttl(state)
        # Every cap is hourly, so waiting for longer would free no quota.
        return pending_seconds < HOUR and state.item_store.pending_count <= MAX_PENDING_ITEMS

    def _request_label(
        self,
        event: Event,
        requested_teachers: tuple[str, ...] | None,
        prediction: ModelPrediction | None,
        reason: Reason,
    ) -> int | None:
        """Return the id of the item that will hold the label, or None if none can be requested."""
        writer = self._writer
        event = canonicalize_event(event)
        fingerprint = compute_fingerprint(event)
        if (item_id := self._find_reusable_item(event, fingerprint, reason)) is not None:
            return item_id
        # Part of a task's cap is reserved for audits, or the estimate would omit a busy task.
        cap_fraction = 1.0 if reason == "audit" else 1 - self._state.settings.audit
        if not (quota := self._get_task_quota(event.task, cap_fraction)):
            return None
        item = StoredItem(event, audited=reason == "audit")
        teachers = self._router.choose_first_teachers(item, requested_teachers, writer.now)
        if not teachers:
            return None
        [embedding] = writer.embed_events([event])
        item_id = writer.write(journal.ItemStored(event, fingerprint, embedding, prediction))
        for teacher in teachers[:quota]:
            self._write_request(item_id, teacher, reason, bool(requested_teachers))
        return item_id

    def _find_reusable_item(self, event: Event, fingerprint: str, reason: Reason) -> int | None:
        """Return the id of an item that makes a new request for `event` unnecessary."""
        state = self._state
        if reason == "unsure":
            return state.find_requested_duplicate(fingerprint)
        if reason != "audit" or (item_id := state.item_store.find_id(fingerprint, event)) is None:
            return None
        # An audit needs its own event's label: a duplicate's label may differ, or be wrong. An id
        # can recur too, so an item serves one audit at most.
        item = state.item_store.get(item_id)
        if state.settings.audit_flags and state.find_audit_label(item) is None:
            return None
        return item_id if not item.audited and state.is_voted_or_awaited(item_id) else None

    def _get_task_quota(self, task: str, cap_fraction: float) -> int:
        """Return how many requests fit the budget, and `cap_fraction` of the task's hourly cap."""
        state, now = self._state, self._writer.now
        quota = self._budget.get_remaining_quota(state, now)
        if (cap := state.settings.task_labels_per_hour) is None:
            return quota
        limit = max(round(cap * cap_fraction), min(cap, 1))
        return max(0, min(quota, limit - state.budget_usage.count_for_task(task, now)))

    def _write_request(
        self, item_id: int, teacher: str | None, reason: Reason, is_chosen_by_learner: bool = False
    ) -> None:
        writer = self._writer
        expires = writer.now + self._state.settings.request_seconds
        payload = journal.LabelRequested(item_id, reason, expires, teacher, is_chosen_by_learner)
        writer.result.request_positions.append(writer.write(payload))
        writer.result.reason_counts[reason] += 1
