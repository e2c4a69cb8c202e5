"""Selects frequent content for another request, so that one wrong answer cannot decide it.

Uncertainty sampling never revisits content that the model is confidently wrong about, and audits
may be off. So one event is sampled for each request that the budget accrues, and content that keeps
recurring in that sample is rechecked. A stream without repeats causes no request.
"""

from collections import Counter, OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from math import ceil, inf

import numpy as np

from stream_alp.accuracy.audit_sampling import merge_audit_strata
from stream_alp.budget import PROPOSAL_TTL_TOKENS, Budget
from stream_alp.messages.fingerprints import Signature, compute_signature
from stream_alp.messages.proposals import AuditProposal, QueryProposal
from stream_alp.messages.records import Event, Label
from stream_alp.state import JournalState, StoredItem

# Content is frequent once it is sampled this often while among the most recently sampled contents.
MIN_SAMPLE_COUNT = 3
MAX_TRACKED_CONTENTS = 100
# Confirmed content gets one request for this many samples, unless audits give it as many.
MAX_SAMPLES_PER_REQUEST = 10
# The served label is confirmed when it leads every other by this many answers.
CONFIRMING_LEAD = 2
# Answers to older requests confirm nothing.
MAX_INDEXED_REQUESTS = 1_000

# A sharing group's name and a signature: tasks that share a model share its mistakes.
ContentKey = tuple[str, Signature]


class Recheck(QueryProposal):
    """A proposal by the coordinator, for content that may already have a request."""


@dataclass
class _SampleCounts:
    total: int = 0
    since_request: int = 0
    # The content's newest item when `since_request` was last reset.
    newest_item_id: int = 0
    # A recheck was proposed, and no request has followed yet.
    is_proposed: bool = False


class RecheckSelector:
    """Holds only hashes and counts. Losing them delays a recheck by a few samples."""

    def __init__(self, state: JournalState, budget: Budget, rng: np.random.Generator) -> None:
        self._state = state
        self._budget = budget
        self._rng = rng
        self._sample_tokens = inf
        self._last_time = state.time
        self._counts: OrderedDict[ContentKey, _SampleCounts] = OrderedDict()
        # Both hold the recently requested items, oldest first.
        self._keys_by_item_id: OrderedDict[int, ContentKey] = OrderedDict()
        self._item_ids_by_key: dict[ContentKey, list[int]] = {}
        self._indexed_position = 0

    def propose(
        self, proposals: Sequence[AuditProposal], now: float, wall_time: float
    ) -> list[Recheck]:
        """Sample this step's audit `proposals`. Rechecks have the time `wall_time`."""
        accrued = self._budget.get_request_rate(self._state) * max(now - self._last_time, 0.0)
        max_tokens = self._budget.get_available_tokens(self._state, now) + PROPOSAL_TTL_TOKENS
        self._sample_tokens, self._last_time = min(self._sample_tokens + accrued, max_tokens), now
        if not (sample_count := min(int(self._sample_tokens), len(proposals))):
            return []
        self._sample_tokens -= sample_count
        # They have no prediction, since the model learned it from the answers being checked.
        return [
            Recheck(proposal.event, wall_time, priority=inf)
            for proposal in merge_audit_strata(proposals, sample_count, self._rng)
            if self._record_sample(proposal)
        ]

    def _record_sample(self, proposal: AuditProposal) -> bool:
        """Count `proposal`, and return whether its content is due a request."""
        key = self._compute_key(proposal.event)
        counts = self._counts[key] = self._counts.pop(key, _SampleCounts())
        if len(self._counts) > MAX_TRACKED_CONTENTS:
            self._counts.popitem(last=False)
        counts.total += 1
        if counts.total < MIN_SAMPLE_COUNT:
            return False
        item_ids = self._find_item_ids(key)
        if item_ids and item_ids[-1] != counts.newest_item_id:
            counts.newest_item_id, counts.since_request, counts.is_proposed = item_ids[-1], 0, False
        counts.since_request += 1
        if not self._is_due(counts, list(map(self._state.item_store.get, item_ids)), proposal):
            return False
        counts.since_request, counts.is_proposed = 0, True
        return True

    def _is_due(
        self, counts: _SampleCounts, items: Sequence[StoredItem], proposal: AuditProposal
    ) -> bool:
        # Answers that stay mixed would never confirm a label, so the interval grows with them.
        interval = MAX_SAMPLES_PER_REQUEST if counts.is_proposed else ceil(len(items) / 2)
        if interval < MAX_SAMPLES_PER_REQUEST and self._needs_confirmation(items, proposal):
            return counts.since_request >= interval
        is_audited_enough = self._state.settings.audit * MAX_SAMPLES_PER_REQUEST >= 1
        return not is_audited_enough and counts.since_request >= MAX_SAMPLES_PER_REQUEST

    def _needs_confirmation(self, items: Sequence[StoredItem], proposal: AuditProposal) -> bool:
        """Return whether `items` neither confirm the served label nor have an open request."""
        if any(map(self._state.has_open_request, items)):
            return False
        own_items = [item for item in items if item.event.task == proposal.event.task]
        own_lead = _compute_lead(own_items, proposal.predicted)
        return (
            own_lead < 0
            or max(own_lead, _compute_lead(items, proposal.predicted)) < CONFIRMING_LEAD
        )

    def _find_item_ids(self, key: ContentKey) -> list[int]:
        """Return the recently requested items with this content, oldest first."""
        state = self._state
        requests = islice(state.request_log.iter_newest_first(), MAX_INDEXED_REQUESTS)
        unindexed = takewhile(lambda request: request.position > self._indexed_position, requests)
        for request in reversed(list(unindexed)):
            if request.item_id not in self._keys_by_item_id:
                self._index_item(request.item_id)
        self._indexed_position = state.position
        item_ids = self._item_ids_by_key.get(key, ())
        return [item_id for item_id in item_ids if item_id in state.item_store]

    def _index_item(self, item_id: int) -> None:
        key = self._compute_key(self._state.item_store.get(item_id).event)
        self._keys_by_item_id[item_id] = key
        self._item_ids_by_key.setdefault(key, []).append(item_id)
        if len(self._keys_by_item_id) > MAX_INDEXED_REQUESTS:
            _, oldest_key = self._keys_by_item_id.popitem(last=False)
            del self._item_ids_by_key[oldest_key][0]
            if not self._item_ids_by_key[oldest_key]:
                del self._item_ids_by_key[oldest_key]

    def _compute_key(self, event: Event) -> ContentKey:
        return self._state.settings.get_group(event.task), compute_signature(event)


def _compute_lead(items: Sequence[StoredItem], label: Label) -> int:
    """Return the number of `items` that have `label`, less the number with the next label."""
    counts = Counter(item.label for item in items if item.label is not None)
    return counts.pop(label, 0) - max(counts.values(), default=0)
