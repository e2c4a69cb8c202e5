"""PEERsum and PEERone: an uncertain task consults its peers, then a teacher if they are too."""

from typing import NamedTuple

import numpy as np

from stream_alp._native.jit import jit_kernel
from stream_alp.array_types import Doubles, Flags, Integers
from stream_alp.features.batch import Batch
from stream_alp.features.hashing import mix_bits
from stream_alp.learners.base import Scores
from stream_alp.learners.binary import SparseBatch
from stream_alp.learners.peers.trust import (
    TrustingPerceptrons,
    TrustOptions,
    compute_source_margins,
    compute_trust,
)
from stream_alp.learners.sparse import ABSENT, WeightTable
from stream_alp.settings import Positive


class PeerOptions(TrustOptions, frozen=True):
    """The options of `peer-sum` and `peer-one`; docs/papers.md defines them."""

    b1: Positive = 1.0
    b2: Positive = 5.0
    lam: Positive = 5.0


class PeerMargins(NamedTuple):
    """Each event's margin under its own task's weights, and under its peers'."""

    own: Doubles
    peers: Doubles
    # The index of the one peer consulted, in the order of `trust()`; ABSENT for all or none.
    consulted: Integers


class PeerSumLearner(TrustingPerceptrons):
    """Consults the trust-weighted sum of the peers' margins."""

    options_type = PeerOptions
    options: PeerOptions
    _samples_one_peer = False

    def score(self, batch: Batch, rng: np.random.Generator) -> Scores:
        own, peers, _ = self.compute_peer_margins(batch)
        b1, b2, uniform_draws = self.options.b1, self.options.b2, rng.random((len(own), 2))
        margins, priority, from_peers = _apply_query_rule(own, peers, b1, b2, uniform_draws)
        return Scores(*self._classify_margins(margins), from_peers, priority, from_peers)

    def compute_peer_margins(self, batch: Batch) -> PeerMargins:
        """Return the own and the peer margin of each event of `batch`."""
        return self._consult_peers(*self._encode_batch(batch))

    def _consult_peers(self, task_indices: Integers, points: SparseBatch) -> PeerMargins:
        sources = self._weights.table, self._penalties, self._peer_count
        return PeerMargins(
            *_consult_peers(*sources, task_indices, *points, self._samples_one_peer, self._seed)
        )

    def _learn_label(self, task_index: int, point: SparseBatch, sign: float) -> float:
        margins = self._compute_source_margins(task_index, point)
        # The lower bound on `lam` keeps the penalties finite.
        lam = max(self.options.lam, 1e-100)
        self._penalties[task_index] += np.maximum(1 - sign * margins, 0) / lam
        own_margin: float = margins.item(0)
        if self._needs_update(own_margin, sign):
            self._weights.add_point(task_index, point, sign)
        return own_margin

    def _learn_unlabeled(self, task: str, point: SparseBatch) -> None:
        # Beyond `peers_max` tasks, only a teacher's label allocates weights for a new task.
        if task not in self._task_indices and len(self._task_indices) >= self._max_peer_count:
            return
        task_index = self._register_task(task)
        if margin := self._consult_peers(np.array([task_index]), point).peers.item():
            self._weights.add_point(task_index, point, 1.0 if margin > 0 else -1.0)


class PeerOneLearner(PeerSumLearner):
    """Consults one peer, sampled in proportion to trust."""

    _samples_one_peer = True


@jit_kernel
def _hash_to_uniform(seed: int, penalty: float, keys: Integers, values: Doubles) -> float:
    """Return the number in [0, 1) that selects a task's peer for an event.

    Scoring and later training must select the same peer, so it is a hash. The task's own `penalty`
    changes with its labels, so a recurring event does not always get the same peer.
    """
    state = mix_bits(mix_bits(np.uint64(seed)) + np.float64(penalty).view(np.uint64))
    # A sum does not depend on the order of the features.
    for i in range(len(keys)):
        state += mix_bits(np.uint64(keys[i] << 30) ^ np.float32(values[i]).view(np.uint32))
    return float(mix_bits(state) >> np.uint64(11)) / 2.0**53


@jit_kernel
def _consult_peers(
    table: WeightTable,
    penalties: Doubles,
    peer_count: int,
    task_indices: Integers,
    offsets: Integers,
    keys: Integers,
    values: Doubles,
    samples_one_peer: bool,
    seed: int,
) -> tuple[Doubles, Doubles, Integers]:
    own_margins, peer_margins = np.zeros(len(task_indices)), np.zeros(len(task_indices))
    consulted = np.full(len(task_indices), ABSENT)
    for row, task_index in enumerate(task_indices):
        point = keys[offsets[row] : offsets[row + 1]], values[offsets[row] : offsets[row + 1]]
        margins = compute_source_margins(table, task_index, peer_count, *point)
        trust = compute_trust(penalties, task_index, peer_count, False)
        own_margins[row] = margins[0]
        if not samples_one_peer:
            for peer in range(peer_count):
                peer_margins[row] += trust[1 + peer] * margins[1 + peer]
            continue
        penalty = penalties[task_index, 0] if 0 <= task_index < len(penalties) else 0.0
        uniform_draw = _hash_to_uniform(seed, penalty, *point)
        for peer in range(peer_count):
            if trust[1 + peer] > 0 and uniform_draw >= 0:
                peer_margins[row], consulted[row] = margins[1 + peer], peer
                uniform_draw -= trust[1 + peer]
    return own_margins, peer_margins, consulted


@jit_kernel
def _apply_query_rule(
    own: Doubles, peers: Doubles, b1: float, b2: float, uniform_draws: Doubles
) -> tuple[Doubles, Doubles, Flags]:
    """Return the margins to serve, the query priorities, and where the peers' label is used."""
    margins, priority, from_peers = own.copy(), np.zeros(len(own)), np.zeros(len(own), np.bool_)
    for row in range(len(own)):
        own_uncertainty = b1 / (b1 + abs(own[row]))
        if uniform_draws[row, 0] >= own_uncertainty:
            continue
        if uniform_draws[row, 1] < b2 / (b2 + abs(peers[row])):
            # Ties break at random. Breaking them by peer margin can select only one class, and a
            # new task that predicts that class then makes no mistake and never updates.
            priority[row] = own_uncertainty * (1 - 1e-6 * uniform_draws[row, 0])
        else:
            margins[row], from_peers[row] = peers[row], True
    return margins, priority, from_peers
