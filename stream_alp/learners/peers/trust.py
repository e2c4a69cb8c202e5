"""Perceptrons that learn trust weights for one another.

A task's sources are itself, in column 0, then the first `peers_max` tasks. Its trust in a source
is proportional to exp(-penalty). This form does not underflow, and needs no task count in advance:
a task that has not yet appeared is penalized as a zero vector.
"""

from typing import Annotated

import numpy as np
from msgspec import Meta

from stream_alp._native.jit import jit_kernel
from stream_alp.array_types import Doubles, Integers
from stream_alp.learners.base import Arrays
from stream_alp.learners.binary import SparseBatch
from stream_alp.learners.peers.perceptrons import PerceptronOptions, Perceptrons
from stream_alp.learners.sparse import (
    ABSENT,
    WeightTable,
    compute_product,
    compute_products,
    resize_array,
)
from stream_alp.settings import Settings


class TrustOptions(PerceptronOptions, frozen=True, kw_only=True):
    """`peers_max` limits the peers that each task tracks."""

    peers_max: Annotated[int, Meta(ge=1, le=2048)] = 128


class TrustingPerceptrons(Perceptrons):
    """Perceptrons with a penalty for each task and source. `limits` are those of `Perceptrons`."""

    options: TrustOptions
    # Whether a task's own margin gets a trust weight.
    _trusts_itself = False

    def __init__(self, settings: Settings, **limits: int) -> None:
        super().__init__(settings, **limits)
        self._penalties = np.zeros((0, 1 + self._max_peer_count))

    def trust(self) -> dict[str, dict[str, float]]:
        peers = list(self._task_indices)[: self._max_peer_count]
        trust = {}
        for task, index in self._task_indices.items():
            weights = compute_trust(self._penalties, index, len(peers), self._trusts_itself)
            trust[task] = dict(zip(peers, weights[1:].tolist(), strict=True))
            trust[task].pop(task, None)
            if self._trusts_itself:
                trust[task][task] = weights.item(0)
        return trust

    def get_state(self) -> Arrays:
        # The extra row is the overflow perceptron's.
        row_count = len(self._task_indices) + 1
        penalties = resize_array(self._penalties[:row_count], row_count)
        return super().get_state() | {"penalties": penalties}

    def set_state(self, state: Arrays) -> None:
        super().set_state(state)
        self._penalties = state["penalties"].copy()

    @property
    def _max_peer_count(self) -> int:
        return self.options.peers_max

    @property
    def _peer_count(self) -> int:
        return min(len(self._task_indices), self.options.peers_max)

    def _register_task(self, task: str) -> int:
        index = super()._register_task(task)
        if index >= len(self._penalties):
            self._penalties = resize_array(self._penalties, index + index // 2 + 1)
        return index

    def _compute_source_margins(self, task_index: int, point: SparseBatch) -> Doubles:
        """Return the margin of every source, with 0 for tasks that have not yet appeared."""
        start, end = point.row_offsets
        keys, values = point.keys[start:end], point.values[start:end]
        table = self._weights.table
        return compute_source_margins(table, task_index, self.options.peers_max, keys, values)


@jit_kernel
def compute_source_margins(
    table: WeightTable, task_index: int, peer_count: int, keys: Integers, values: Doubles
) -> Doubles:
    """Return a point's margin under the task's own weights, then under each peer's."""
    margins = np.zeros(1 + peer_count)
    compute_products(table, keys, values, margins[1:])
    if 0 <= task_index < peer_count:
        margins[0] = margins[1 + task_index]
    else:
        margins[0] = compute_product(table, task_index, keys, values)
    return margins


@jit_kernel
def compute_trust(
    penalties: Doubles, task_index: int, peer_count: int, trusts_itself: bool
) -> Doubles:
    """Return a task's trust in each source. The sum is 1, or 0 if the task has no source."""
    trust = np.zeros(1 + peer_count)
    if task_index != ABSENT and task_index < len(penalties):
        for source in range(len(trust)):
            trust[source] = penalties[task_index, source]
    if not trusts_itself:
        trust[0] = np.inf
    if 0 <= task_index < peer_count:
        trust[1 + task_index] = np.inf
    min_penalty, total = np.inf, 0.0
    for penalty in trust:
        min_penalty = min(min_penalty, penalty)
    for source in range(len(trust)):
        trust[source] = np.exp(min_penalty - trust[source]) if min_penalty < np.inf else 0.0
        total += trust[source]
    for source in range(len(trust)):
        trust[source] /= max(total, 1.0)
    return trust
