"""The selective sampler. A single teacher is the special case of several."""

from collections.abc import Mapping
from itertools import compress
from math import isqrt
from typing import Annotated, ClassVar, Literal
from zlib import crc32

import numpy as np
from msgspec import Meta, Struct

from stream_alp._native.jit import jit_kernel
from stream_alp.array_types import ClassIndices, Doubles, Integers
from stream_alp.errors import InvalidSettingsError
from stream_alp.features.batch import Batch
from stream_alp.features.hashing import mix_bits
from stream_alp.learners.base import UNLABELED, Arrays, Scores, TrainingBatch
from stream_alp.learners.binary import (
    KEY_BITS,
    BinaryLearner,
    SparseBatch,
    create_scores,
    create_sparse_batch,
)
from stream_alp.learners.options import read_options, require_two_classes
from stream_alp.learners.selective.dual import DualRidge
from stream_alp.learners.selective.experts import select_teachers
from stream_alp.learners.selective.primal import PrimalRidge
from stream_alp.learners.selective.ridge import Ridge
from stream_alp.settings import Fraction, Positive, Settings

MAX_ENTRIES = 1 << 22


class SelectiveOptions(Struct, frozen=True):
    """The options of `selective-sampler`; docs/papers.md defines them."""

    threshold: Literal["practical", "theoretical"] = "practical"
    alpha: Positive = 0.1
    delta: Annotated[float, Meta(gt=0, le=1)] = 0.1
    form: Literal["primal", "kernel"] = "primal"
    gamma: Annotated[float, Meta(ge=0, le=1e12)] = 0.0
    matrix_max: Annotated[int, Meta(ge=2, le=16_384)] = 1024
    sharing: Fraction = 0.5
    normalise: bool = True


class MultiTeacherOptions(SelectiveOptions, frozen=True):
    """The options of `multi-teacher`; docs/papers.md defines them."""

    ask: Literal["competent", "all"] = "competent"
    tolerance: Annotated[float, Meta(ge=0, le=2)] = 0.3


class SelectiveLearner(BinaryLearner):
    """Queries when the margin lies within a confidence width of zero.

    `max_entries` limits the primal weights over all teachers; a feature value that the kernel form
    stores counts as four. Raises InvalidSettingsError for invalid options or over two classes.
    """

    options_type: ClassVar[type[SelectiveOptions]] = SelectiveOptions

    def __init__(self, settings: Settings, max_entries: int = MAX_ENTRIES) -> None:
        self.options = options = read_options(settings, self.options_type)
        require_two_classes(settings)
        if options.gamma and options.form != "kernel":
            raise InvalidSettingsError(f"gamma requires form='kernel', got {options.form!r}")
        self.teachers: tuple[str, ...] = ()
        self._ask_all, self._tolerance, self._label_count = True, 0.0, 0
        if isinstance(options, MultiTeacherOptions):
            self.teachers = tuple(sorted(settings.teachers))
            self._ask_all, self._tolerance = options.ask == "all", options.tolerance
        teacher_count = max(len(self.teachers), 1)
        # Teachers that are always queried together share a matrix. Otherwise they split its memory.
        matrix_count = 1 if self._ask_all else teacher_count
        matrix_size = max(isqrt(options.matrix_max**2 // matrix_count), 2)
        column_count = teacher_count // matrix_count
        self._ridges: list[Ridge] = [
            PrimalRidge(column_count, matrix_size, max_entries // teacher_count)
            if options.form == "primal"
            else DualRidge(
                column_count, matrix_size, max_entries // 4 // matrix_count, options.gamma
            )
            for _ in range(matrix_count)
        ]

    def predict(self, batch: Batch) -> tuple[ClassIndices, Doubles]:
        return self.score_at_round(batch, self.next_round)[:2]

    def score(self, batch: Batch, rng: np.random.Generator) -> Scores:
        return self.score_at_round(batch, self.next_round)

    @property
    def next_round(self) -> int:
        """The substitute for the paper's t, which counts events that are not journaled.

        The model changes only at labeled rounds, and the paper's confidence bound holds for any
        sequence. It therefore holds for the labeled rounds followed by the current event.
        """
        return self._label_count + 1

    def score_at_round(self, batch: Batch, t: int) -> Scores:
        """Return the scores of `batch` at round `t`."""
        means, priority, candidates = select_teachers(
            *self.compute_intervals(batch, t), self._tolerance
        )
        scores = create_scores(*_classify_means(means), priority)
        if not self.teachers:
            return scores
        queried: list[tuple[str, ...]] = [()] * len(means)
        for row in np.flatnonzero(priority).tolist():
            selected = compress(self.teachers, candidates[row].tolist())
            queried[row] = self.teachers if self._ask_all else tuple(selected)
        return scores._replace(teachers=queried)

    def compute_intervals(self, batch: Batch, t: int) -> tuple[Doubles, Doubles]:
        """Return each teacher's margin on each event, and its width theta at round `t`."""
        points, teacher_count = self._create_points(batch), max(len(self.teachers), 1)
        margins, squared_widths = np.empty((2, batch.rows.size, teacher_count))
        column_count = teacher_count // len(self._ridges)
        is_theoretical = self.options.threshold == "theoretical"
        base = (
            1 + 36 * (np.log(teacher_count * t) - np.log(self.options.delta))
            if is_theoretical
            else 0.0
        )
        practical = self.options.alpha * np.log1p(t)
        for start, ridge in zip(range(0, teacher_count, column_count), self._ridges, strict=True):
            margins[:, start : start + column_count], variances = ridge.predict(points)
            factor = base + 4 * ridge.information if is_theoretical else practical
            squared_widths[:, start : start + column_count] = factor * variances[:, None]
        return margins, np.sqrt(squared_widths)

    def learn(self, examples: TrainingBatch) -> None:
        points = self._create_points(examples.batch)
        for row, label in enumerate(examples.labels.tolist()):
            if label == UNLABELED:
                continue
            self._label_count += 1
            signs = self._get_teacher_signs(label, examples.votes[row]).reshape(
                len(self._ridges), -1
            )
            for index in np.flatnonzero(signs.any(axis=1)).tolist():
                self._ridges[index].learn(points.get_row(row), signs[index])

    def get_state(self) -> Arrays:
        return {"labels": np.array([self._label_count])} | {
            f"{name}_{index}": array
            for index, ridge in enumerate(self._ridges)
            for name, array in ridge.get_state().items()
        }

    def set_state(self, state: Arrays) -> None:
        self._label_count = state["labels"].item()
        names = self._ridges[0].get_state().keys()
        for index, ridge in enumerate(self._ridges):
            ridge.set_state({name: state[f"{name}_{index}"] for name in names})

    def _create_points(self, batch: Batch) -> SparseBatch:
        salts = np.array([crc32(task.encode(errors="replace")) for task in batch.tasks], np.int64)
        points = create_sparse_batch(batch.rows, self.options.normalise)
        return SparseBatch(*_split_by_task(*points, salts, self.options.sharing))

    def _get_teacher_signs(self, label: int, votes: Mapping[str, int]) -> Doubles:
        """Return each teacher's sign, or 0. If no known teacher voted, all get that of `label`."""
        signs = [2.0 * votes[name] - 1 if name in votes else 0.0 for name in self.teachers]
        return np.array(signs if any(signs) else [2.0 * label - 1] * max(len(signs), 1))


class MultiTeacherLearner(SelectiveLearner):
    """Models each teacher, and predicts the mean margin of the candidate experts."""

    options_type = MultiTeacherOptions


@jit_kernel
def _split_by_task(
    offsets: Integers, keys: Integers, values: Doubles, salts: Integers, sharing: float
) -> tuple[Integers, Integers, Doubles]:
    """Split each point into a component shared by all tasks and a task-specific component.

    Dot products within a task are unchanged, and those across tasks are multiplied by `sharing`.
    Points with a norm above the paper's bound of 1 are scaled down to it.
    """
    new_offsets = np.zeros(len(offsets), np.int64)
    new_keys, new_values = np.empty(2 * len(keys), np.int64), np.empty(2 * len(keys))
    end = 0
    for row in range(len(salts)):
        squared_norm = 0.0
        for i in range(offsets[row], offsets[row + 1]):
            squared_norm += values[i] ** 2
        # XOR keeps the keys of one point distinct.
        task_mask = 1 << KEY_BITS | int(mix_bits(np.uint64(salts[row])) >> np.uint64(64 - KEY_BITS))
        for mask, weight in ((0, sharing), (task_mask, 1 - sharing)):
            scale = np.sqrt(weight / max(squared_norm, 1.0))
            for i in range(offsets[row], offsets[row + 1] if weight > 0 else 0):
                new_keys[end], new_values[end] = keys[i] ^ mask, values[i] * scale
                end += 1
        new_offsets[row + 1] = end
    return new_offsets, new_keys, new_values


@jit_kernel
def _classify_means(means: Doubles) -> tuple[ClassIndices, Doubles]:
    """Return the labels, and their confidence under the paper's model: (1 + |margin|) / 2."""
    labels, confidence = np.empty(len(means), np.int32), np.empty(len(means))
    for row, mean in enumerate(means):
        labels[row], confidence[row] = mean >= 0, min((1 + abs(mean)) / 2, 0.999)
    return labels, confidence
