"""One perceptron for each task."""

import math
from typing import ClassVar

import msgspec
import numpy as np
from msgspec import Struct

from stream_alp._native.jit import jit_kernel
from stream_alp.array_types import ClassIndices, Doubles, Integers
from stream_alp.features.batch import Batch
from stream_alp.learners.base import UNLABELED, Arrays, TrainingBatch
from stream_alp.learners.binary import BinaryLearner, SparseBatch, create_sparse_batch
from stream_alp.learners.options import read_options, require_two_classes
from stream_alp.learners.sparse import ABSENT, SparseVectors, WeightTable, compute_product
from stream_alp.settings import Settings

MAX_TASKS = 20_000
MAX_WEIGHTS = 1 << 23
_MIN_SLOPE, _MAX_SLOPE = 0.01, 50.0


class PerceptronOptions(Struct, frozen=True, kw_only=True):
    """With `normalise`, each event is scaled to unit length."""

    normalise: bool = True


class Perceptrons(BinaryLearner):
    """Mistake-driven perceptrons, indexed in the order of each task's first training example.

    Tasks beyond `max_tasks` share one overflow perceptron. Beyond `max_weights` entries, known
    features are still updated and new ones are ignored. Raises InvalidSettingsError for invalid
    options, or for more than two classes.
    """

    options_type: ClassVar[type[PerceptronOptions]]

    def __init__(
        self, settings: Settings, max_tasks: int = MAX_TASKS, max_weights: int = MAX_WEIGHTS
    ) -> None:
        self.options = read_options(settings, self.options_type)
        require_two_classes(settings)
        self._seed, self._max_tasks = settings.seed, max_tasks
        self._task_indices: dict[str, int] = {}
        self._weights = SparseVectors(max_weights, self._max_peer_count)
        # A logistic link from margins to probabilities. No decision depends on it.
        self._slope, self._curvature = 2.0, 0.1

    def predict(self, batch: Batch) -> tuple[ClassIndices, Doubles]:
        return self._classify_margins(self.compute_margins(batch))

    def compute_margins(self, batch: Batch) -> Doubles:
        """Return the margin whose sign is each event's prediction."""
        task_indices, points = self._encode_batch(batch)
        return _compute_own_margins(self._weights.table, task_indices, *points)

    def learn(self, examples: TrainingBatch) -> None:
        points = create_sparse_batch(examples.batch.rows, self.options.normalise)
        for row, label in enumerate(examples.labels.tolist()):
            task, point = examples.batch.tasks[row], points.get_row(row)
            if label == UNLABELED:
                self._learn_unlabeled(task, point)
            else:
                margin = self._learn_label(self._register_task(task), point, 2.0 * label - 1.0)
                self._update_link(margin, label)

    def get_state(self) -> Arrays:
        return self._weights.get_state() | {
            "tasks": np.frombuffer(msgspec.json.encode(list(self._task_indices)), np.uint8),
            "link": np.array([self._slope, self._curvature]),
        }

    def set_state(self, state: Arrays) -> None:
        self._weights.set_state(state)
        tasks = msgspec.json.decode(state["tasks"].tobytes())
        self._task_indices = {task: index for index, task in enumerate(tasks)}
        self._slope, self._curvature = state["link"].tolist()

    @property
    def _max_peer_count(self) -> int:
        return 0

    def _learn_label(self, task_index: int, point: SparseBatch, sign: float) -> float:
        """Train on one label, and return the margin of `point` before the update."""
        margins = _compute_own_margins(self._weights.table, np.array([task_index]), *point)
        margin: float = margins.item()
        if self._needs_update(margin, sign):
            self._weights.add_point(task_index, point, sign)
        return margin

    def _needs_update(self, margin: float, sign: float) -> bool:
        return (margin >= 0) != (sign > 0)

    def _learn_unlabeled(self, task: str, point: SparseBatch) -> None:
        """Train on an unlabeled example. Only a task with peers can."""

    def _encode_batch(self, batch: Batch) -> tuple[Integers, SparseBatch]:
        """Return the task index and the point of each event."""
        default = ABSENT if len(self._task_indices) < self._max_tasks else self._max_tasks
        indices = np.array(
            [self._task_indices.get(task, default) for task in batch.tasks], np.int64
        )
        return indices, create_sparse_batch(batch.rows, self.options.normalise)

    def _register_task(self, task: str) -> int:
        if len(self._task_indices) < self._max_tasks:
            return self._task_indices.setdefault(task, len(self._task_indices))
        return self._task_indices.get(task, self._max_tasks)

    def _classify_margins(self, margins: Doubles) -> tuple[ClassIndices, Doubles]:
        return _apply_link(margins, self._slope)

    def _update_link(self, margin: float, label: int) -> None:
        """Take one online Newton step on the log loss."""
        probability = 0.5 + 0.5 * math.tanh(0.5 * self._slope * margin)
        self._curvature += probability * (1 - probability) * margin**2
        slope = self._slope + (label - probability) * margin / self._curvature
        self._slope = min(max(slope, _MIN_SLOPE), _MAX_SLOPE)


@jit_kernel
def _compute_own_margins(
    table: WeightTable, task_indices: Integers, offsets: Integers, keys: Integers, values: Doubles
) -> Doubles:
    margins = np.empty(len(task_indices))
    for row, task_index in enumerate(task_indices):
        start, end = offsets[row], offsets[row + 1]
        margins[row] = compute_product(table, task_index, keys[start:end], values[start:end])
    return margins


@jit_kernel
def _apply_link(margins: Doubles, slope: float) -> tuple[ClassIndices, Doubles]:
    labels, confidence = np.empty(len(margins), np.int32), np.empty(len(margins))
    for row, margin in enumerate(margins):
        labels[row], confidence[row] = margin >= 0, 1 / (1 + np.exp(-slope * abs(margin)))
    return labels, confidence


@jit_kernel
def sample_queries(margins: Doubles, b: float, uniform_draws: Doubles) -> Doubles:
    """Return the priority b / (b + |margin|) where it exceeds `uniform_draws`, and 0 elsewhere."""
    priority = np.zeros(len(margins))
    for row, margin in enumerate(margins):
        probability = b / (b + abs(margin))
        if uniform_draws[row] < probability:
            priority[row] = probability
    return priority
