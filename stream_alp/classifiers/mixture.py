"""The default learner as a River classifier."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from stream_alp.array_types import ClassIndices, Doubles, Flags
from stream_alp.classifiers.base import Classifier, Features
from stream_alp.classifiers.dict_input import NO_TASK, merge_free_text, parse_input
from stream_alp.errors import InvalidSettingsError
from stream_alp.features import normalize_text
from stream_alp.features.batch import Batch
from stream_alp.features.descriptions import embed_descriptions
from stream_alp.features.embedding import Embedder
from stream_alp.features.static_table import StaticTable
from stream_alp.learners.base import UNLABELED, Learner
from stream_alp.learners.mixture import MixtureLearner
from stream_alp.learners.mixture._fast_path import (
    CLASS_INDEX_SHIFT,
    FALLBACK_REQUIRED,
    QUERY_FLAG,
    SAMPLE_FLAG,
    FastPath,
    compute_event_probabilities,
    learn_event,
    score_event,
)
from stream_alp.learners.query_budget import create_query_budget, decide_queries
from stream_alp.messages.class_index import ClassIndex
from stream_alp.messages.records import Label
from stream_alp.settings import Settings

_DEFAULTS = Settings()


class PeerMixture(Classifier):
    """The service's default model: each task learns how much to rely on the shared weights.

    `query_one` and `query_many` also train on some events as unlabeled examples.

    Parameters
    ----------
    budget
        The fraction of events to request labels for: at most budget * n + 10 after n queries.
    metric
        What predictions maximize: "accuracy", or "balanced" to weight each class equally.
    classes
        The labels. By default they are inferred from the training labels.
    seed
        The random seed.
    table
        A pretrained static embedding, from `stream_alp_connectors.load_static_table`.
    guidance
        A description of each class. With a `table`, these and the names of `classes` give a model
        before the first label.
    """

    learner_name = "mixture"
    _non_option_parameters = Classifier._non_option_parameters | {
        "budget",
        "metric",
        "table",
        "guidance",
    }
    _learner: MixtureLearner

    def __init__(
        self,
        budget: float = 0.05,
        metric: str = _DEFAULTS.metric,
        classes: Sequence[Label] | None = None,
        seed: int | None = None,
        table: StaticTable | None = None,
        guidance: Mapping[Any, str] | None = None,
    ) -> None:
        if not 0 <= budget <= 1:
            raise InvalidSettingsError(f"budget must be a fraction from 0 to 1, got {budget!r}")
        if not isinstance(table, StaticTable | None):
            raise InvalidSettingsError(f"table must come from load_static_table, got {table!r:.80}")
        if guidance and (table is None or classes is None):
            raise InvalidSettingsError("guidance needs both `table` and `classes`")
        self.budget, self.metric, self.table, self.guidance = budget, metric, table, guidance
        self._query_budget = create_query_budget(budget)
        super().__init__(classes, seed)
        self._draw_counter = self._rng.integers(2**62, size=1)
        self._class_count = len(self._label_encoder.names)
        if table is not None:
            self._embedder = table
            self._learner.describe_classes(embed_descriptions(self._build_descriptions(), table))
        self._create_fast_path()

    @classmethod
    def wrap_learner(cls, settings: Settings, learner: Learner, embedder: Embedder | None) -> Self:
        classifier = super().wrap_learner(settings, learner, embedder)
        if isinstance(table := classifier._embedder, StaticTable):
            get_index = ClassIndex(settings.classes).get_index
            guidance = {k: v for k, v in settings.guidance.items() if get_index(k) is not None}
            classifier.table, classifier.guidance = table, guidance
        classifier._create_fast_path()
        return classifier

    def predict_one(self, x: Features, task: Any = None, **kwargs: Any) -> Label:
        """Return the predicted label of `x`."""
        result_code = FALLBACK_REQUIRED if kwargs else self._run_fast_path(score_event, x, task, 0)
        if result_code == FALLBACK_REQUIRED:
            return super().predict_one(x, task, **kwargs)
        return self._label_encoder.names[result_code >> CLASS_INDEX_SHIFT]

    def predict_proba_one(self, x: Features, task: Any = None, **kwargs: Any) -> dict[Any, float]:
        """Return the probability of each class."""
        probabilities = np.empty(self._class_count)
        kernel = compute_event_probabilities
        if kwargs or self._run_fast_path(kernel, x, task, probabilities) == FALLBACK_REQUIRED:
            return super().predict_proba_one(x, task, **kwargs)
        return self._key_by_label(probabilities.tolist())

    def query_one(self, x: Features, task: Any = None, **kwargs: Any) -> tuple[Label, bool]:
        """Return the predicted label of `x`, and whether to request the true one."""
        result_code = FALLBACK_REQUIRED if kwargs else self._run_fast_path(score_event, x, task, 1)
        if result_code == FALLBACK_REQUIRED:
            return super().query_one(x, task, **kwargs)
        if result_code & SAMPLE_FLAG and not self._learn_on_fast_path(x, task, UNLABELED):
            self._learn_batch(self._create_batch(parse_input(x, task)), [UNLABELED], [{}])
        label = self._label_encoder.names[result_code >> CLASS_INDEX_SHIFT]
        return label, result_code & QUERY_FLAG != 0

    def learn_one(self, x: Features, y: Any, task: Any = None, **kwargs: Any) -> None:
        """Train on `x` with the label `y`."""
        class_index = self._label_encoder.find_index(y)
        if kwargs or class_index is None or not self._learn_on_fast_path(x, task, class_index):
            super().learn_one(x, y, task, **kwargs)

    @property
    def _multiclass(self) -> bool:
        return True

    def _predict_index(self, x: Features, task: Any) -> int:
        result_code = self._run_fast_path(score_event, x, task, 0)
        if result_code == FALLBACK_REQUIRED:
            return super()._predict_index(x, task)
        return result_code >> CLASS_INDEX_SHIFT

    def _predict_classes(self, batch: Batch) -> ClassIndices:
        return self._learner.predict(batch)

    def _predict_probabilities(self, batch: Batch) -> Doubles:
        return self._learner.probabilities(batch)

    def _query_batch(self, batch: Batch) -> tuple[ClassIndices, Flags]:
        scores = self._learner.score(batch, self._rng)
        self._learn_unlabeled(batch, scores.needs_sample)
        return scores.labels, decide_queries(self._query_budget, scores.priority)

    def _learn_on_fast_path(self, x: Features, task: Any, class_index: int) -> bool:
        stop_reason = self._run_fast_path(learn_event, x, task, class_index)
        if stop_reason > 0:
            self._learner.handle_stop(stop_reason)
        return stop_reason != FALLBACK_REQUIRED

    def _build_descriptions(self) -> Settings:
        """Return settings that hold the names and the guidance of the classes."""
        classes = tuple(self._label_encoder.names)
        guidance = {str(label): text for label, text in (self.guidance or {}).items()}
        get_index = ClassIndex(classes).get_index
        for label in guidance:
            if get_index(label) is None:
                raise InvalidSettingsError(f"guidance names {label!r}, which is not in `classes`")
        return Settings().apply_changes({"classes": classes, "guidance": guidance})

    def _create_fast_path(self) -> None:
        # A transformer's embedding costs far more than the overhead of a batch.
        self._run_fast_path: Callable[[Any, Any, Any, object], int] = _require_fallback
        if self._embedder is self.table:
            normalize_input = partial(_normalize_input, self._merges_free_text)
            self._run_fast_path = FastPath(
                self._learner,
                self._query_budget,
                self._draw_counter,
                NO_TASK,
                normalize_input,
                self.table,
            ).run_kernel

    def _learn_batch(
        self, batch: Batch, class_indices: list[int], votes: Sequence[Mapping[str, int]]
    ) -> None:
        # A class is added just before its first label, so that batch boundaries have no effect.
        while self._class_count in class_indices:
            first_row = class_indices.index(self._class_count)
            earlier = batch.select(range(first_row))
            super()._learn_batch(earlier, class_indices[:first_row], votes[:first_row])
            batch = batch.select(range(first_row, len(class_indices)))
            class_indices, votes = class_indices[first_row:], votes[first_row:]
            self._learner.add_class()
            self._class_count += 1
        super()._learn_batch(batch, class_indices, votes)

    def _get_settings(self) -> dict[str, Any]:
        features = "words" if self.table is None else "static"
        return super()._get_settings() | {"metric": self.metric, "features": features}


def _require_fallback(*_: object) -> int:
    return FALLBACK_REQUIRED


def _normalize_input(merges_free_text: bool, x: Features, task: Any) -> tuple[dict[Any, Any], str]:
    task_name, text, features = parse_input(x, task)
    text, features = merge_free_text(text, features, merges_free_text)
    return features | {"text": normalize_text(text)} if text else features, task_name
