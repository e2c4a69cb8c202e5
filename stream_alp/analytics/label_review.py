"""Finds labels that are probably wrong, by cross-validation.

The serving model has learned each wrong label, and with few labels it then misses many.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from stream_alp.array_types import Integers
from stream_alp.features.embedding import LoadEmbedder
from stream_alp.learners.base import UNLABELED, TrainingBatch
from stream_alp.messages.records import Label
from stream_alp.models import ModelSet
from stream_alp.models.batch_builder import TrainingBatchBuilder
from stream_alp.scoring.predictor import EVENTS_PER_SLICE
from stream_alp.scoring.probabilities import get_class_probabilities
from stream_alp.settings import Settings
from stream_alp.state import JournalState, StoredItem, TrainingExample

FOLD_COUNT = 3
# Labels are compared with those of their own period, which bounds memory and tolerates drift.
EXAMPLES_PER_WINDOW = 50_000
# A group with fewer labels in a window has no suspects.
MIN_GROUP_LABELS = 20
_MIN_PROBABILITY = 1e-30

_Pair = tuple[TrainingExample, StoredItem]


class Assessment(NamedTuple):
    """The class that a model prefers which has not learned the item.

    `log_odds` are those of that class against `label`, and 0 if the two are equal.
    """

    item_id: int
    label: Label
    suggested_label: Label
    log_odds: float


class ReviewWindow:
    """The training examples up to the labeled item `item_id`, and later ones if those are few.

    Only the constructor reads `state`, so `assess_labels` can run, once, on another thread.
    """

    def __init__(
        self, state: JournalState, item_id: int, max_size: int = EXAMPLES_PER_WINDOW
    ) -> None:
        self._end_index = max((state.item_store.get(item_id).example_index or 0) + 1, max_size)
        self._batches = state.iter_training_batches(self._end_index - max_size, EVENTS_PER_SLICE)
        # Other learners need code that only workers may import, or give no probabilities.
        self._settings = replace(
            state.settings, learner=Settings().learner, learner_options={}, shadow=None
        )
        self._table = state.table

    def assess_labels(
        self, load_embedder: LoadEmbedder, should_stop: Callable[[], bool] = lambda: False
    ) -> list[Assessment]:
        """Return an assessment of every label, or of only some once `should_stop` is true."""
        model_set = ModelSet(self._settings, self._table, load_embedder, None)
        builder = TrainingBatchBuilder(load_embedder)
        pairs_by_group: dict[str, list[_Pair]] = {}
        for index, example, item in chain.from_iterable(self._batches):
            if index >= self._end_index:
                break
            # In a large service, a changed label reaches its example only later.
            pair = replace(example, label=item.label), item
            pairs_by_group.setdefault(model_set.get_group(item.event.task), []).append(pair)
        assessments: list[Assessment] = []
        for group, pairs in pairs_by_group.items():
            examples, items = zip(*pairs, strict=True)
            if sum(x.label is not None for x in examples) < MIN_GROUP_LABELS:
                labels = ((x.item_id, x.label) for x in examples if x.label is not None)
                assessments += (Assessment(item_id, x, x, 0.0) for item_id, x in labels)
                continue
            batch = builder.build_batch(model_set, examples, items)
            for step_assessments in _cross_validate(model_set, group, examples, batch):
                if should_stop():
                    return assessments
                assessments += step_assessments or ()
        return assessments


def _cross_validate(
    model_set: ModelSet, group: str, examples: Sequence[TrainingExample], batch: TrainingBatch
) -> Iterator[list[Assessment] | None]:
    """Yields None between training steps."""
    classes, rng = model_set.get_classes(group).labels, np.random.default_rng(0)
    folds = rng.permutation(len(examples)) % FOLD_COUNT
    # Every fold trains on the unlabeled samples.
    folds[batch.labels == UNLABELED] = FOLD_COUNT
    for fold in range(FOLD_COUNT):
        learner = model_set.create_learner(group)
        for indices in _split(np.flatnonzero(folds != fold)):
            yield None
            yield from learner.learn_in_steps(_select_examples(batch, indices), is_serving=False)
        yield from learner.flush_in_steps(is_serving=False)
        for indices in _split(np.flatnonzero(folds == fold)):
            scores = learner.score(batch.batch.select(indices), rng)
            probabilities = get_class_probabilities(scores, len(classes))
            logs = np.log(np.maximum(probabilities, _MIN_PROBABILITY))
            log_odds = logs.max(axis=1) - logs[np.arange(len(indices)), batch.labels[indices]]
            held_out = map(examples.__getitem__, indices)
            yield [
                Assessment(example.item_id, example.label, classes[best], value)
                for example, best, value in zip(held_out, logs.argmax(1), log_odds, strict=True)
                if example.label is not None
            ]


def _split(indices: Integers) -> list[list[int]]:
    size = EVENTS_PER_SLICE
    return [indices[start : start + size].tolist() for start in range(0, len(indices), size)]


def _select_examples(examples: TrainingBatch, indices: list[int]) -> TrainingBatch:
    batch, labels, audited, votes = examples
    return TrainingBatch(
        batch.select(indices), labels[indices], audited[indices], [votes[i] for i in indices]
    )
