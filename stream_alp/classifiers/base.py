"""The River interface to a learner."""

import inspect
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
from river import base
from river.active.base import ActiveLearningClassifier
from river.utils.dataframe import into_frame, to_native_frame

from stream_alp import limits
from stream_alp.array_types import ClassIndices, Doubles, Flags
from stream_alp.classifiers.dict_input import (
    ParsedInput,
    create_batch,
    merge_free_text,
    parse_input,
)
from stream_alp.classifiers.frame_input import create_series_like, expand_to_rows, generate_batches
from stream_alp.classifiers.label_encoder import LabelEncoder
from stream_alp.explanation import Content, Explanation, explain_event
from stream_alp.features.batch import Batch
from stream_alp.features.embedding import Embedder
from stream_alp.learners.base import UNLABELED, Learner, TrainingBatch
from stream_alp.learners.registry import create_learner
from stream_alp.messages.records import Label
from stream_alp.settings import Settings

Features = Mapping[Any, Any]


class Classifier(base.Classifier):
    """A multitask classifier that decides which labels to request.

    `query_*` decide whether to request a label, `learn_*` accept labels in any order, and
    `predict_*` do not modify the model. `x` is a dict of features and `X` is a data frame. `task`
    is any name, or a column of names for a data frame. The methods raise BadRecord for invalid
    features or labels, and TypeError for unknown keywords.
    """

    learner_name: ClassVar[str]
    _non_option_parameters: ClassVar[frozenset[str]] = frozenset({"classes", "seed"})

    def __init__(self, classes: Sequence[Label] | None, seed: int | None) -> None:
        self.classes = classes
        self.seed = seed
        self._rng = np.random.default_rng(seed)
        self._label_encoder = LabelEncoder(classes, limits.MAX_CLASSES if self._multiclass else 2)
        self._embedder: Embedder | None = None
        self._merges_free_text = True
        self._learner = create_learner(Settings().apply_changes(self._get_settings()))

    @classmethod
    def wrap_learner(cls, settings: Settings, learner: Learner, embedder: Embedder | None) -> Self:
        """Return a classifier that wraps the existing `learner`, created from `settings`."""
        arguments: dict[str, Any] = dict(
            settings.learner_options, classes=settings.classes, seed=settings.seed
        )
        arguments |= {"metric": settings.metric, "teachers": tuple(settings.teachers)}
        names = inspect.signature(cls).parameters
        classifier = cls(**{name: arguments[name] for name in names if name in arguments})
        classifier._learner = learner
        classifier._merges_free_text = False
        classifier._embedder = None if settings.embedding_source is None else embedder
        return classifier

    def predict_one(self, x: Features, task: Any = None, **kwargs: Any) -> Label:
        """Return the predicted label of `x`."""
        if kwargs:
            reject_keywords(kwargs)
        batch = self._create_batch(parse_input(x, task))
        return self._label_encoder.names[self._predict_classes(batch).item()]

    def predict_proba_one(self, x: Features, task: Any = None, **kwargs: Any) -> dict[Any, float]:
        """Return the probability of each class."""
        if kwargs:
            reject_keywords(kwargs)
        return self._key_by_label(
            self._predict_probabilities(self._create_batch(parse_input(x, task)))[0].tolist()
        )

    def query_one(self, x: Features, task: Any = None, **kwargs: Any) -> tuple[Label, bool]:
        """Return the predicted label of `x`, and whether to request the true one."""
        if kwargs:
            reject_keywords(kwargs)
        class_index, should_query = self._query_input(parse_input(x, task))
        return self._label_encoder.names[class_index], should_query

    def query_proba_one(
        self, x: Features, task: Any = None, **kwargs: Any
    ) -> tuple[dict[Any, float], bool]:
        """Return the probability of each class, and whether to request the label of `x`."""
        return self.predict_proba_one(x, task, **kwargs), self.query_one(x, task)[1]

    def explain_one(
        self, x: Features, task: Any = None, limit: int = limits.DEFAULT_EXPLANATION_LIMIT
    ) -> Explanation:
        """Return why `x` gets its label, naming at most `limit` words and features."""
        label_index = self._predict_index(x, task)
        task, text, features = parse_input(x, task)

        def predict(contents: Sequence[Content], tasks: Sequence[str]) -> list[Doubles]:
            rows = create_batch([(task, *content) for content in contents], self._embedder).rows
            return [self._predict_probabilities(Batch((), [x] * rows.size, rows)) for x in tasks]

        return explain_event(
            predict,
            (task, *merge_free_text(text, features, self._merges_free_text)),
            self._label_encoder.names,
            label_index,
            self._learner.has_peers(task),
            limit,
        )

    def learn_one(self, x: Features, y: Any, task: Any = None, **kwargs: Any) -> None:
        """Train on `x` with the label `y`."""
        if kwargs:
            reject_keywords(kwargs)
        # The batch is created before `y` is encoded, so that a rejected event adds no class.
        self._learn_batch(
            self._create_batch(parse_input(x, task)), [self._label_encoder.encode_label(y)], [{}]
        )

    def predict_many(self, X: Any, task: Any = None, **kwargs: Any) -> Any:
        """Return a series with the predicted label of each row of `X`."""
        if kwargs:
            reject_keywords(kwargs)
        return self._create_label_series(
            [self._predict_classes(batch) for batch in self._generate_batches(X, task)], X
        )

    def predict_proba_many(self, X: Any, task: Any = None, **kwargs: Any) -> Any:
        """Return a data frame with a column of probabilities for each class."""
        if kwargs:
            reject_keywords(kwargs)
        chunks = map(self._predict_probabilities, self._generate_batches(X, task))
        probabilities = np.concatenate([np.empty((0, len(self._label_encoder.names))), *chunks])
        return to_native_frame(self._key_by_label(probabilities.T), like=into_frame(X))

    def query_many(self, X: Any, task: Any = None) -> tuple[Any, Any]:
        """Return two series: each row's predicted label, and whether to request the true one."""
        results = [self._query_batch(batch) for batch in self._generate_batches(X, task)]
        query_flags = np.concatenate(
            [np.empty(0, np.bool_), *(query_flags for _, query_flags in results)]
        )
        labels = self._create_label_series([class_indices for class_indices, _ in results], X)
        return labels, create_series_like(X, query_flags)

    def learn_many(self, X: Any, y: Any, task: Any = None, **kwargs: Any) -> None:
        """Train on the rows in order, as `learn_one` does. If one is invalid, none is learned."""
        if kwargs:
            reject_keywords(kwargs)
        batches = list(self._generate_batches(X, task))
        class_indices = self._label_encoder.encode_labels(expand_to_rows(y, len(X), "y"))
        self._learn_batches(batches, class_indices, [{}] * len(class_indices))

    def trust(self) -> dict[str, dict[str, float]]:
        """Return each task's trust weight for each of its sources; empty if not tracked."""
        return self._learner.trust()

    @abstractmethod
    def _predict_classes(self, batch: Batch) -> ClassIndices: ...

    @abstractmethod
    def _predict_probabilities(self, batch: Batch) -> Doubles: ...

    @abstractmethod
    def _query_batch(self, batch: Batch) -> tuple[ClassIndices, Flags]: ...

    def _predict_index(self, x: Features, task: Any) -> int:
        return int(self._predict_classes(self._create_batch(parse_input(x, task))).item())

    def _query_input(self, parsed: ParsedInput) -> tuple[int, bool]:
        class_indices, query_flags = self._query_batch(self._create_batch(parsed))
        return class_indices.item(), query_flags.item()

    def _learn_batch(
        self, batch: Batch, class_indices: list[int], votes: Sequence[Mapping[str, int]]
    ) -> None:
        audited = np.zeros(len(class_indices), np.bool_)
        self._learner.learn(
            TrainingBatch(
                batch, np.fromiter(class_indices, np.int32, len(class_indices)), audited, votes
            )
        )

    def _learn_batches(
        self, batches: list[Batch], class_indices: list[int], votes: Sequence[Mapping[str, int]]
    ) -> None:
        end = 0
        for batch in batches:
            start, end = end, end + batch.rows.size
            self._learn_batch(batch, class_indices[start:end], votes[start:end])

    def _learn_unlabeled(self, batch: Batch, needs_sample: Flags) -> None:
        """Train on the events flagged in `needs_sample`, as unlabeled examples."""
        if count := np.count_nonzero(needs_sample):
            selected = (
                batch
                if count == len(needs_sample)
                else batch.select(needs_sample.nonzero()[0].tolist())
            )
            self._learn_batch(selected, [UNLABELED] * count, [{}] * count)

    def _get_settings(self) -> dict[str, Any]:
        options = {
            name: value.item() if isinstance(value, np.generic) else value
            for name, value in self._get_params().items()
            if name not in self._non_option_parameters
        }
        return {
            "learner": self.learner_name,
            "learner_options": options,
            # Learners identify classes only by index.
            "classes": list(range(len(self._label_encoder.names))),
            "seed": int(self._rng.integers(10**9) if self.seed is None else self.seed) % 10**9,
        }

    def _create_batch(self, parsed: ParsedInput) -> Batch:
        return create_batch((parsed,), self._embedder, self._merges_free_text)

    def _generate_batches(self, X: Any, task: Any) -> Iterable[Batch]:
        return generate_batches(X, task, self._embedder, self._merges_free_text)

    def _key_by_label(self, probabilities: Iterable[Any]) -> dict[Any, Any]:
        names = self._label_encoder.names
        if names[0] == names[1]:
            return {names[0]: next(iter(probabilities)) * 0 + 1.0}
        return dict(zip(names, probabilities, strict=True))

    def _create_label_series(self, chunks: list[ClassIndices], X: Any) -> Any:
        class_indices = np.concatenate([np.empty(0, np.int32), *chunks])
        names = self._label_encoder.names
        is_uniform = {bool}.issuperset(map(type, names)) or {int}.issuperset(map(type, names))
        return create_series_like(X, np.array(names, None if is_uniform else object)[class_indices])

    @property
    def _wrapped_model(self) -> base.Estimator:
        """The estimator that River's HTML representation shows inside an active learner."""
        return _LearnerDiagram(self.learner_name)


class _LearnerDiagram(base.Estimator):
    def __init__(self, learner: str) -> None:
        self.learner = learner

    def __str__(self) -> str:
        return self.learner


# River's progressive validation gives this class's instances only the labels they request.
ActiveLearningClassifier.register(Classifier)  # type: ignore[type-abstract]


def reject_keywords(keywords: Mapping[str, Any]) -> NoReturn:
    """Raise TypeError. River requires `**kwargs`, which would hide a misspelled `task`."""
    raise TypeError(f"unexpected keyword {next(iter(keywords))!r}; the task is given by task=")
