"""Scores batches of events with the serving models, or with the shadow."""

from collections.abc import Mapping, Sequence

import numpy as np

from stream_alp.array_types import Flags
from stream_alp.features.batch import Batch
from stream_alp.features.embedding import embed_events
from stream_alp.features.matrix import FeatureMatrix
from stream_alp.learners.base import BatchingMode, Scores
from stream_alp.messages.class_index import ClassIndex
from stream_alp.messages.records import Label
from stream_alp.models import ModelRegistry, ModelSet
from stream_alp.scoring.abstention import AbstentionPolicy
from stream_alp.scoring.decision import DecisionRule
from stream_alp.scoring.overrides import OverrideIndex
from stream_alp.scoring.probabilities import (
    MAX_REPORTED_CLASSES,
    LikeliestClasses,
    find_likeliest_classes,
    get_class_probabilities,
)
from stream_alp.scoring.scored_batch import ScoredBatch
from stream_alp.settings import DEFAULT_GROUP, Settings
from stream_alp.state import JournalState

# The embeddings and class probabilities of this many events stay in the CPU's cache.
EVENTS_PER_SLICE = 512


class Predictor:
    """Scores events with `models.serving`, or if `is_shadow` with `models.shadow`.

    It reads the decision settings and the overriding labels from `state`, so they apply from the
    next batch on, with no training.
    """

    def __init__(
        self,
        state: JournalState,
        models: ModelRegistry,
        rng: np.random.Generator,
        *,
        is_shadow: bool = False,
    ) -> None:
        self._state = state
        self._models = models
        self._rng = rng
        self._is_shadow = is_shadow
        self._abstention = AbstentionPolicy(state)
        self._overrides = OverrideIndex(state)
        self._rules: dict[tuple[ClassIndex, ClassIndex], DecisionRule] = {}
        self._rule_settings: Settings | None = None

    def predict(self, batch: Batch) -> ScoredBatch:
        """Score `batch`, which must hold at least one event, all of them validated."""
        model_set = (self._is_shadow and self._models.shadow) or self._models.serving
        if not model_set.settings.groups:
            return self._score_group(model_set, DEFAULT_GROUP, batch)
        indices_by_group: dict[str, list[int]] = {}
        for index, group in enumerate(map(model_set.get_group, batch.tasks)):
            indices_by_group.setdefault(group, []).append(index)
        parts = [
            self._score_group(model_set, group, batch.select(indices))
            for group, indices in indices_by_group.items()
        ]
        order = np.argsort(np.concatenate(list(indices_by_group.values())))
        return ScoredBatch.concatenate(parts).reorder(order, batch)

    def _score_group(self, model_set: ModelSet, group: str, batch: Batch) -> ScoredBatch:
        size = len(batch.tasks)
        has_many_classes = len(model_set.get_classes(group).labels) > MAX_REPORTED_CLASSES
        is_wide = has_many_classes or model_set.embedder is not None
        has_rounds = model_set.learner(group).batching_mode is BatchingMode.PER_ROUND
        if size <= EVENTS_PER_SLICE or not is_wide or has_rounds:
            return self._score_slice(model_set, group, batch)
        starts = range(0, size, EVENTS_PER_SLICE)
        slices = (_slice_batch(batch, start, start + EVENTS_PER_SLICE) for start in starts)
        scored = ScoredBatch.concatenate([self._score_slice(model_set, group, x) for x in slices])
        # A replay tracks which of its own events are accessed.
        return scored._replace(events=batch.events)

    def _score_slice(self, model_set: ModelSet, group: str, batch: Batch) -> ScoredBatch:
        learner, class_count = model_set.learner(group), len(model_set.get_classes(group).labels)
        rule = self._get_rule(model_set, group)
        if (embeddings := embed_events(batch.events, model_set.embedder)) is not None:
            batch = batch._replace(rows=batch.rows._replace(embeddings=embeddings))
        raw_scores = learner.score(batch, self._rng)
        scores, abstained = rule.apply_min_probability(rule.apply_costs(raw_scores))
        if (default_index := self._abstention.get_default_index(model_set, group)) is not None:
            is_described = learner.find_described(batch, raw_scores.labels)
            is_unknown = np.ones(len(batch.tasks), bool) if is_described is None else ~is_described
            scores = _apply_abstention(
                scores, is_unknown, rule.choose_uninformed(default_index), class_count
            )
            abstained = is_unknown if abstained is None else abstained | is_unknown
        overridden = None
        if labels := self._overrides.find_labels(batch.events, batch.tasks):
            scores, overridden = _apply_overrides(scores, labels, rule, class_count)
            abstained = None if abstained is None else abstained & ~overridden
        likeliest = find_likeliest_classes(scores, class_count)
        if model_set.settings.group_classes:
            codes = model_set.settings.class_catalog.get_codes(group)
            scores, likeliest = _map_classes(scores, likeliest, codes)
        return ScoredBatch(
            batch.events,
            batch.tasks,
            model_set.settings.all_classes,
            scores._replace(probabilities=None, distance_terms=None),
            likeliest,
            [model_set.positions[group]] * len(batch.tasks),
            abstained,
            overridden,
        )

    def _get_rule(self, model_set: ModelSet, group: str) -> DecisionRule:
        settings = self._state.settings
        settings = (self._is_shadow and settings.shadow_settings) or settings
        if settings is not self._rule_settings:
            self._rules, self._rule_settings = {}, settings
        key = classes, model_classes = (
            settings.class_catalog.get_index(group),
            model_set.get_classes(group),
        )
        if key not in self._rules:
            self._rules[key] = DecisionRule(settings, classes, model_classes.labels)
        return self._rules[key]


def _apply_abstention(
    scores: Scores, abstained: Flags, default_index: int, class_count: int
) -> Scores:
    """The learner's `priority` and `needs_sample` still apply."""
    probabilities = get_class_probabilities(scores, class_count)
    return scores._replace(
        labels=np.where(abstained, default_index, scores.labels),
        confidence=np.where(abstained, 1 / class_count, scores.confidence),
        from_peers=np.zeros_like(scores.from_peers),
        probabilities=np.where(abstained[:, None], 1 / class_count, probabilities),
    )


def _apply_overrides(
    scores: Scores, labels: Mapping[int, Label], rule: DecisionRule, class_count: int
) -> tuple[Scores, Flags]:
    """Also return which events were overridden. A class that the model lacks overrides nothing."""
    found = {label: rule.find_class_index(label) for label in set(labels.values())}
    index_by_label = {label: index for label, index in found.items() if index is not None}
    rows = [row for row, label in labels.items() if label in index_by_label]
    overridden, indices = np.zeros(len(scores.labels), np.bool_), scores.labels.copy()
    overridden[rows], indices[rows] = True, [index_by_label[labels[row]] for row in rows]
    probabilities = get_class_probabilities(scores, class_count).copy()
    probabilities[rows] = indices[rows, None] == np.arange(class_count)
    return scores._replace(
        labels=indices,
        confidence=np.where(overridden, 1.0, scores.confidence),
        from_peers=scores.from_peers & ~overridden,
        priority=np.where(overridden, 0.0, scores.priority),
        probabilities=probabilities,
    ), overridden


def _map_classes(
    scores: Scores, likeliest: LikeliestClasses, codes: Sequence[int]
) -> tuple[Scores, LikeliestClasses]:
    """Replace a group's class indices with `codes`, the indices among all groups' classes."""
    code_array, (probabilities, indices) = np.array(codes, np.int32), likeliest
    if indices is None:
        # Groups need equal widths to be joined. A repeated class collapses in the output.
        columns = np.minimum(np.arange(MAX_REPORTED_CLASSES), len(codes) - 1)
        probabilities = probabilities[:, columns]
        indices = np.broadcast_to(columns, probabilities.shape)
    likeliest = LikeliestClasses(probabilities, code_array[indices].astype(np.intp))
    return scores._replace(labels=code_array[scores.labels]), likeliest


def _slice_batch(batch: Batch, start: int, end: int) -> Batch:
    offsets, hashes, values, embeddings = batch.rows
    offsets = offsets[start : end + 1]
    span = slice(offsets[0], offsets[-1])
    rows = FeatureMatrix(offsets - offsets[0], hashes[span], values[span], embeddings[start:end])
    return Batch(batch.events[start:end], batch.tasks[start:end], rows)
