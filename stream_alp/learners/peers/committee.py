"""Active Multitask Learning with Committees: tasks vote on every event and share their labels."""

import math

import numpy as np

from stream_alp._native.jit import jit_kernel
from stream_alp.array_types import ClassIndices, Doubles, Flags, Integers
from stream_alp.features.batch import Batch
from stream_alp.learners.base import Scores
from stream_alp.learners.binary import SparseBatch
from stream_alp.learners.peers.perceptrons import sample_queries
from stream_alp.learners.peers.trust import (
    TrustingPerceptrons,
    TrustOptions,
    compute_source_margins,
    compute_trust,
)
from stream_alp.learners.sparse import WeightTable
from stream_alp.settings import Positive


class CommitteeOptions(TrustOptions, frozen=True):
    """The options of `committee`; docs/papers.md defines them."""

    b: Positive = 1.0
    c: Positive = math.log(30)
    share: bool = True


class CommitteeLearner(TrustingPerceptrons):
    """Predicts by a trust-weighted vote, and queries with probability b / (b + |vote|)."""

    options_type = CommitteeOptions
    options: CommitteeOptions
    _trusts_itself = True

    def compute_margins(self, batch: Batch) -> Doubles:
        return self._compute_votes(*self._encode_batch(batch))[0]

    def score(self, batch: Batch, rng: np.random.Generator) -> Scores:
        votes, own_votes = self._compute_votes(*self._encode_batch(batch))
        priority = sample_queries(votes, self.options.b, rng.random(len(votes)))
        from_peers = np.abs(votes - own_votes) > np.abs(own_votes)
        needs_sample = np.zeros(len(votes), np.bool_)
        return Scores(*self._classify_margins(votes), from_peers, priority, needs_sample)

    def _classify_margins(self, margins: Doubles) -> tuple[ClassIndices, Doubles]:
        # This algorithm assigns a margin of 0 to class 0.
        labels, confidence = super()._classify_margins(-margins)
        return 1 - labels, confidence

    def _compute_votes(
        self, task_indices: Integers, points: SparseBatch
    ) -> tuple[Doubles, Doubles]:
        sources = self._weights.table, self._penalties, self._peer_count
        return _compute_votes(*sources, task_indices, *points)

    def _learn_label(self, task_index: int, point: SparseBatch, sign: float) -> float:
        vote: float = self._compute_votes(np.array([task_index]), point)[0].item()
        margins = self._compute_source_margins(task_index, point)
        if (vote > 0) != (sign > 0):
            self._weights.add_point(task_index, point, sign)
        receives_label = _update_penalties(
            self._penalties[task_index], margins, task_index, self._peer_count, sign, self.options.c
        )
        if self.options.share:
            for peer in np.flatnonzero(receives_label).tolist():
                self._weights.add_point(peer, point, sign)
        return vote


@jit_kernel
def _compute_votes(
    table: WeightTable,
    penalties: Doubles,
    peer_count: int,
    task_indices: Integers,
    offsets: Integers,
    keys: Integers,
    values: Doubles,
) -> tuple[Doubles, Doubles]:
    """Return each event's vote, and its own task's contribution to that vote."""
    votes, own_votes = np.zeros(len(task_indices)), np.zeros(len(task_indices))
    for row, task_index in enumerate(task_indices):
        point = keys[offsets[row] : offsets[row + 1]], values[offsets[row] : offsets[row + 1]]
        margins = compute_source_margins(table, task_index, peer_count, *point)
        trust = compute_trust(penalties, task_index, peer_count, True)
        # A committee's weights sum to its member count.
        member_count = peer_count if 0 <= task_index < peer_count else peer_count + 1
        own_votes[row] = member_count * trust[0] * margins[0]
        for source in range(1 + peer_count):
            votes[row] += member_count * trust[source] * margins[source]
    return votes, own_votes


@jit_kernel
def _update_penalties(
    penalties: Doubles, margins: Doubles, task_index: int, peer_count: int, sign: float, c: float
) -> Flags:
    """Penalize one task's sources. Flag the mistaken peers that it trusts as much as itself."""
    losses, total = np.empty(len(margins)), 0.0
    for source in range(len(margins)):
        losses[source] = min(max(1 - sign * margins[source], 0.0), 2.0)
        if source <= peer_count and source != 1 + task_index:
            total += losses[source]
    for source in range(len(margins)):
        penalties[source] += c * losses[source] / (total if total > 0 else 1.0)
    receives_label = np.zeros(peer_count, np.bool_)
    for peer in range(peer_count):
        is_mistaken = (margins[1 + peer] > 0) != (sign > 0)
        is_trusted = penalties[1 + peer] <= penalties[0]
        receives_label[peer] = is_mistaken and is_trusted and peer != task_index
    return receives_label
