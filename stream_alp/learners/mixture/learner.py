"""The mixture learner: runs the kernels, and does the work for which they stop."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any

import numpy as np
from msgspec import Struct

from stream_alp.array_types import ClassIndices, Doubles, Flags, Floats, Integers
from stream_alp.features import FeatureMatrix
from stream_alp.features.batch import Batch
from stream_alp.learners.base import Arrays, Learner, Scores, TrainingBatch
from stream_alp.learners.mixture import hyperparameters as hp
from stream_alp.learners.mixture.changes import (
    cancel_group_change,
    has_concept,
    split_task,
    start_group_change,
    start_vocabulary_change,
)
from stream_alp.learners.mixture.ensemble import NO_EXCLUSION, Ensemble, Models, fit_ensemble
from stream_alp.learners.mixture.eviction import evict_labels, evict_unlabeled
from stream_alp.learners.mixture.examples import reserve_capacity
from stream_alp.learners.mixture.history import NO_INDEX, create_history
from stream_alp.learners.mixture.priors import create_model
from stream_alp.learners.mixture.prototypes import find_described_classes
from stream_alp.learners.mixture.refit import train_in_steps
from stream_alp.learners.mixture.schedule import compact_unlabeled, is_transform_due, schedule_refit
from stream_alp.learners.mixture.scoring import NO_DRAWS, SKIPPED_ROW, allocate_scores, score_rows
from stream_alp.learners.mixture.serialization import decode_state, encode_state
from stream_alp.learners.mixture.state import (
    BASE_RATE,
    PEERS,
    ROLE_NAMES,
    create_handle,
    find_max_row_length,
    resize_task_tables,
)
from stream_alp.learners.mixture.steps import Steps, run_steps
from stream_alp.learners.mixture.training import (
    DEFERRAL_ENDED,
    EXCESS_LABELS,
    EXCESS_UNLABELED,
    GROUP_DRIFT,
    NEW_VOCABULARY,
    NO_PROBABILITIES,
    OTHER_MODEL,
    PRIVATE,
    REFIT_DUE,
    TASK_DRIFT,
    train_examples,
)
from stream_alp.learners.options import read_options
from stream_alp.settings import Settings

# A smaller serving model refits in one step, so that it is always that of some journal position.
_MAX_UNPAUSED_LABELS = 8_192


class MixtureLearner(Learner):
    """Shared and per-task weights, mixed for each task by the role that its labels show."""

    _models: Models
    _is_flush_pending = False

    def __init__(self, settings: Settings, max_label_bytes: int = hp.MAX_LABEL_BYTES) -> None:
        read_options(settings, Struct)
        class_count = len(settings.classes)
        self.task_rows: dict[str, int] = {}
        self._history = create_history(class_count, max_label_bytes)
        self._reset_models(settings.metric == "balanced")

    def describe_classes(self, embeddings: Floats) -> None:
        """Also after examples, as when a class was added: the next refit then uses them."""
        history = self._history = self._history._replace(descriptions=embeddings.copy())
        if history.labeled.size.item() + history.unlabeled.size.item():
            self._create_handles()
        else:
            self._reset_models(self._is_balanced)

    def find_described(self, batch: Batch, labels: ClassIndices) -> Flags | None:
        descriptions, embeddings = self._history.descriptions, batch.rows.embeddings
        center = self._models[NO_EXCLUSION].transform.embedding_center
        if not (
            descriptions.any() and descriptions.shape[-1] == embeddings.shape[1] == len(center)
        ):
            return None
        classes, is_clear = find_described_classes(descriptions, center, embeddings)
        is_described: Flags = is_clear & (classes == labels)
        return is_described

    def score(self, batch: Batch, rng: np.random.Generator) -> Scores:
        columns = self._score_rows(batch, rng.random(len(batch.tasks)), True)
        return Scores(*columns[:5])._replace(distance_terms=columns[5], probabilities=columns[6])

    def predict(self, batch: Batch) -> ClassIndices:
        """Return the labels that `score` gives."""
        labels: ClassIndices = self._score_rows(batch, NO_DRAWS, False)[0]
        return labels

    def probabilities(self, batch: Batch) -> Doubles:
        """Return the probability of each class, with a row for each event."""
        probabilities: Doubles = self._score_rows(batch, NO_DRAWS, True)[-1]
        return probabilities

    def learn(self, examples: TrainingBatch) -> None:
        run_steps(self._learn(examples))

    def learn_in_steps(self, examples: TrainingBatch, is_serving: bool = True) -> Iterator[None]:
        self._is_flush_pending = True
        return self._skip_short_pauses(self._learn(examples), is_serving)

    def flush_in_steps(self, is_serving: bool = True) -> Iterator[None]:
        yield from self._skip_short_pauses(self._train_deferred(), is_serving)
        self._is_flush_pending = False

    def handle_stop(self, stop: int) -> None:
        """Do the work for which the training kernel stopped."""
        run_steps(self._handle_stop(stop))

    def add_class(self) -> None:
        """Add one class, after the existing ones."""
        history = self._history
        self._history = history._replace(
            class_counts=np.append(history.class_counts, 0),
            descriptions=np.pad(history.descriptions, [(0, 1), (0, 0), (0, 0)]),
        )
        if history.schedule["is_deferring"][0]:
            history.schedule[["checkpoint_index", "trained_index"]] = history.labeled.size.item(), 0
            self._create_handles()
        else:
            run_steps(self._refit())

    def trust(self) -> dict[str, dict[str, float]]:
        """Return each labeled task's probability of each role."""
        self._synchronize()
        usage = self._history.usage
        weights = np.empty((len(usage), len(ROLE_NAMES)))
        for index, model in enumerate(self._models.values()):
            is_served = usage["model_index"] == index
            prior = model.group["role_counts"]
            if model.group["has_single_task"][0]:
                # It has no weights of its own: either the shared ones explain its labels, or none.
                prior = np.isin(range(len(ROLE_NAMES)), (PEERS, BASE_RATE))
            weights[is_served] = model.tasks["role_likelihoods"][is_served] * prior
        shares = (weights / weights.sum(axis=1, keepdims=True)).tolist()
        label_counts = usage["label_count"].tolist()
        return {
            task: dict(zip(ROLE_NAMES, shares[row], strict=True))
            for task, row in self.task_rows.items()
            if label_counts[row]
        }

    def has_peers(self, task: str) -> bool:
        label_counts = self._history.usage["label_count"]
        return bool(self._history.labeled.size.item() > label_counts[self.task_rows.get(task, 0)])

    def drifts(self) -> int:
        return int(self._history.schedule["drift_count"][0])

    def get_state(self) -> Arrays:
        self._synchronize()
        return encode_state(self.task_rows, self._history, self._models)

    def set_state(self, state: Arrays) -> None:
        self.task_rows, self._history, self._models = decode_state(state)
        self._create_handles()

    # A handle points into this process, so a copy is made through the state.
    def __getstate__(self) -> Arrays:
        return self.get_state()

    def __setstate__(self, state: Arrays) -> None:
        self.set_state(state)

    @property
    def _is_balanced(self) -> bool:
        return bool(self._models[NO_EXCLUSION].group["is_balanced"][0])

    def _reset_models(self, is_balanced: bool) -> None:
        self._models = {NO_EXCLUSION: create_model(self._history.descriptions, is_balanced)}
        self._create_handles()

    def _create_handles(self) -> None:
        # With `task_rows`, these let another kernel score and train.
        self.handles = [
            create_handle(model, self._history, index)
            for index, model in enumerate(self._models.values())
        ]

    def _get_rows(self, tasks: Sequence[str]) -> Integers:
        return np.fromiter(map(self.task_rows.get, tasks, repeat(0)), np.int64, len(tasks))

    def _score_rows(self, batch: Batch, draws: Doubles, needs_probabilities: bool) -> Sequence[Any]:
        self._synchronize()
        rows, tasks, handles = tuple(batch.rows), self._get_rows(batch.tasks), self.handles
        shape = len(tasks) * needs_probabilities, self._models[NO_EXCLUSION].rates.shape[1]
        out = allocate_scores(len(tasks), len(draws), shape)
        if len(handles) == 1:
            score_rows(handles[0], rows, tasks, draws, out)
            return out
        model_indices = self._history.usage["model_index"][tasks]
        for index in set(model_indices.tolist()):
            own_tasks = np.where(model_indices == index, tasks, SKIPPED_ROW)
            score_rows(handles[index], rows, own_tasks, draws, out)
        return out

    def _reserve_capacity(self, rows: FeatureMatrix, labels: ClassIndices) -> None:
        history, label_count = self._history, int(np.count_nonzero(labels >= 0))
        labeled = reserve_capacity(history.labeled, label_count, rows)
        unlabeled = reserve_capacity(history.unlabeled, len(labels) - label_count, rows)
        if labeled is not history.labeled or unlabeled is not history.unlabeled:
            self._history = history._replace(labeled=labeled, unlabeled=unlabeled)
            self._create_handles()

    def _add_row(self) -> int:
        schedule = self._history.schedule[0]
        row = int(schedule["row_count"])
        if row == len(self._history.usage):
            self._history, self._models = resize_task_tables(self._history, self._models, 2 * row)
            self._create_handles()
        schedule["row_count"] += 1
        return row

    def _add_task(self, name: str) -> int:
        self.task_rows[name] = row = self._add_row()
        self._history.schedule["task_count"] += 1
        return row

    def _skip_short_pauses(self, steps: Steps[None], is_serving: bool) -> Iterator[None]:
        for _ in steps:
            if not is_serving or self._history.labeled.size.item() > _MAX_UNPAUSED_LABELS:
                yield

    def _learn(self, examples: TrainingBatch) -> Steps[None]:
        rows, names, labels = examples.batch.rows, examples.batch.tasks, examples.labels
        tasks, max_length = self._get_rows(names), find_max_row_length(rows.row_offsets)
        # A task gets its row when its first example is reached, so that the cuts between batches
        # do not matter.
        unknown = deque(np.flatnonzero(tasks == 0).tolist())
        next_row, stop = 0, REFIT_DUE
        while next_row < len(tasks):
            if stop > OTHER_MODEL:
                self._reserve_capacity(rows, labels[next_row:])
            while unknown and (unknown[0] == next_row or names[unknown[0]] in self.task_rows):
                index = unknown.popleft()
                tasks[index] = self.task_rows.get(names[index]) or self._add_task(names[index])
            known_tasks = tasks[: unknown[0]] if unknown else tasks
            handle = self.handles[self._history.usage["model_index"][tasks[next_row]]]
            other = self.handles[-1 if handle is self.handles[0] else 0]
            next_row, stop = train_examples(
                handle, other, *rows, known_tasks, labels, next_row, max_length
            )
            if stop > OTHER_MODEL:
                yield from self._handle_stop(stop)

    def _handle_stop(self, stop: int) -> Steps[None]:
        history, task = self._history, int(self._history.schedule["last_task"][0])
        model = list(self._models.values())[history.usage["model_index"][task]]
        if stop in (EXCESS_LABELS, EXCESS_UNLABELED):
            # An eviction copies a buffer, and so does the next example.
            yield
            if stop == EXCESS_LABELS:
                self._history, self._models = evict_labels(history, self._models)
            else:
                self._history = evict_unlabeled(history)
            self._create_handles()
            yield
            return
        if stop == TASK_DRIFT:
            onset_index, former_row = int(model.tasks["onset_index"][task]), self._add_row()
            later = split_task(self._history, self._models.values(), task, onset_index, former_row)
            run_steps(self._train_privately(later))
            # The labels before the alarm reached the shared weights. In a large model they are too
            # few to matter, and a task that kept alarming would cost a long refit each time.
            label_count = history.labeled.size + history.schedule["missing_label_count"]
            if label_count.item() >= hp.MAX_TRANSFORM_LABEL_WEIGHT:
                return
        elif stop == GROUP_DRIFT:
            onset_index = int(model.group["onset_index"][0])
            if not has_concept(history, onset_index):
                model.group["error_cusum"] = 0
                return
            start_group_change(history, self._models.values(), onset_index)
        elif stop == NEW_VOCABULARY:
            self._history = start_vocabulary_change(history, self._models.values())
        elif stop == DEFERRAL_ENDED:
            history.schedule[["is_deferring", "trained_index"]] = False, 0
        yield from self._refit(is_from_scratch=stop == DEFERRAL_ENDED)

    def _synchronize(self) -> None:
        if not self._is_flush_pending:
            run_steps(self._train_deferred())

    def _train_deferred(self) -> Steps[None]:
        """Train on the labels that were only stored, because they came sorted by class.

        The result depends on the history alone, and not on how often this was called before.
        """
        schedule, label_count = self._history.schedule[0], self._history.labeled.size.item()
        if not schedule["is_deferring"] or schedule["trained_index"] == label_count:
            return
        if not schedule["trained_index"]:
            counts = schedule["checkpoint_index"], schedule["checkpoint_unlabeled_count"]
            yield from self._fit(*counts, is_from_scratch=True)
            schedule["trained_index"] = schedule["checkpoint_index"]
        yield from self._train_privately(np.arange(schedule["trained_index"], label_count))
        schedule["trained_index"] = label_count

    def _train_privately(self, indices: Integers) -> Steps[None]:
        model_indices = self._history.usage["model_index"][self._history.labeled.tasks[indices]]
        for index, handle in enumerate(self.handles):
            own_indices = indices[model_indices == index]
            yield from train_in_steps(handle, self._history, own_indices, PRIVATE, NO_PROBABILITIES)

    def _fit(
        self, label_count: int, unlabeled_count: int, is_from_scratch: bool
    ) -> Steps[Ensemble]:
        history = self._history
        ensemble = yield from fit_ensemble(
            history,
            label_count,
            unlabeled_count,
            {} if is_from_scratch else self._models,
            is_transform_due(history),
            self._is_balanced,
        )
        self._models, history.usage["model_index"] = ensemble.models, ensemble.model_indices
        self._create_handles()
        return ensemble

    def _refit(self, is_from_scratch: bool = False) -> Steps[None]:
        history = self._history = compact_unlabeled(self._history)
        counts = history.labeled.size.item(), history.unlabeled.size.item()
        has_new_transform = is_from_scratch or is_transform_due(history)
        ensemble = yield from self._fit(*counts, is_from_scratch)
        if ensemble.is_change_refuted:
            cancel_group_change(history)
            ensemble = yield from self._fit(*counts, is_from_scratch)
        history.usage["first_private_index"] = NO_INDEX
        for task, first_index in ensemble.pending:
            history.usage["first_private_index"][task] = first_index
        schedule_refit(history, has_new_transform)
