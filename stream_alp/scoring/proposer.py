"""Turns scores and the budget into proposals for the coordinator."""

from collections.abc import Iterator
from itertools import islice
from math import ceil

import numpy as np

from stream_alp.accuracy.audit_sampling import draw_audits
from stream_alp.budget import Budget
from stream_alp.messages.proposals import (
    AuditProposal,
    EventCount,
    Proposal,
    QueryProposal,
    UnlabeledProposal,
)
from stream_alp.messages.records import ModelPrediction
from stream_alp.models import ModelRegistry
from stream_alp.scoring.candidate_selector import CandidateSelector
from stream_alp.scoring.scored_batch import ScoredBatch
from stream_alp.scoring.shadow import ShadowScorer
from stream_alp.state import JournalState
from stream_alp.state.sample_renewal import RenewalIndex

PROPOSALS_PER_REQUEST = 2
# Bounds the transaction size when the budget is far above the event rate.
MAX_PROPOSALS = 5_000


class Proposer:
    """Selects events to query, audit and sample. It has no durable state."""

    def __init__(
        self, state: JournalState, budget: Budget, rng: np.random.Generator, models: ModelRegistry
    ) -> None:
        self._shadow = ShadowScorer(state, models)
        self._state = state
        self._budget = budget
        self._rng = rng
        self._selector = CandidateSelector(state, rng)
        self._renewals = RenewalIndex(state)
        self._previous_time: float | None = None

    def propose(
        self, scored: ScoredBatch, now: float, duration: float | None = None
    ) -> list[Proposal]:
        """Return the event count and the proposals for `scored`.

        `duration` is the time that the batch covers, by default the time since the previous call.
        It and `now` are in the budget's unit: seconds in a service, and events in a replay.
        """
        if duration is None:
            duration = 0.0 if self._previous_time is None else max(0.0, now - self._previous_time)
        self._previous_time = now
        state, budget = self._state, self._budget
        journal_time, rate = max(now, state.time), budget.get_request_rate(state)
        tokens = rate * min(duration, budget.get_proposal_ttl(state))
        tokens += budget.get_available_tokens(state, journal_time)

        proposals: list[Proposal] = [EventCount(len(scored.events))]
        if rate or tokens:
            query_count = _clamp_count(PROPOSALS_PER_REQUEST * tokens)
            proposals += self._propose_queries(scored, query_count, now)
        if rate:
            # One draw for each request: the coordinator also detects frequent content from them.
            proposals += self._propose_audits(scored, _clamp_count(tokens))
        return proposals + self._propose_samples(scored, journal_time)

    def _propose_audits(self, scored: ScoredBatch, count: int) -> list[AuditProposal]:
        audits = draw_audits(
            scored.events, scored.classes, scored.scores, count, self._rng, scored.abstained
        )
        if self._state.settings.shadow is None or not self._state.settings.audit:
            return audits
        return self._shadow.add_predictions(audits, min(scored.positions))

    def _propose_queries(self, scored: ScoredBatch, count: int, now: float) -> list[Proposal]:
        events, classes, scores = scored.events, scored.classes, scored.scores
        indices = self._selector.select_candidates(events, scored.tasks, scores.priority, count)
        return [
            QueryProposal(
                events[index],
                now,
                priority,
                scores.teachers[index] if scores.teachers else None,
                ModelPrediction(classes[scores.labels[index]], float(scores.confidence[index]))
                if self._state.settings.teachers
                else None,
            )
            for index, priority in zip(indices, scores.priority[indices].tolist(), strict=True)
        ]

    def _propose_samples(self, scored: ScoredBatch, now: float) -> list[Proposal]:
        indices = scored.scores.needs_sample.nonzero()[0]
        if len(indices) > (quota := self._budget.get_available_samples(self._state, now)):
            indices = np.sort(self._rng.choice(indices, quota, replace=False))
        proposals: list[Proposal] = [UnlabeledProposal(scored.events[i]) for i in indices.tolist()]
        if (quota := self._budget.get_replacement_quota(self._state, now) - len(indices)) > 0:
            proposals += islice(self._propose_replacements(scored, now), quota)
        return proposals

    def _propose_replacements(self, scored: ScoredBatch, now: float) -> Iterator[UnlabeledProposal]:
        if not (ids_by_task := self._renewals.find_unreplaced(now)):
            return
        tasks = ids_by_task.keys() & scored.tasks
        counts = {task: count for task in tasks if (count := self._renewals.count_unreplaced(task))}
        for index in np.flatnonzero(~scored.scores.needs_sample).tolist() if counts else ():
            if counts.get(task := scored.tasks[index]):
                counts[task] -= 1
                yield UnlabeledProposal(scored.events[index], is_replacement=True)


def _clamp_count(count: float) -> int:
    return min(max(ceil(count), 1), MAX_PROPOSALS)
