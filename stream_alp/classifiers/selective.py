"""Robust selective sampling, as River classifiers."""

from collections.abc import Mapping, Sequence
from typing import Any

from stream_alp.array_types import ClassIndices, Flags
from stream_alp.classifiers.base import Features, reject_keywords
from stream_alp.classifiers.binary import BinaryClassifier
from stream_alp.classifiers.dict_input import parse_input
from stream_alp.classifiers.frame_input import expand_to_rows
from stream_alp.errors import BadRecord, InvalidSettingsError
from stream_alp.features.batch import Batch
from stream_alp.learners.base import Scores
from stream_alp.learners.selective.sampler import MultiTeacherOptions, SelectiveLearner
from stream_alp.messages.records import Label

# It inherits the defaults of `SelectiveOptions`.
_DEFAULTS = MultiTeacherOptions()


class SelectiveSampler(BinaryClassifier):
    """Regularized least squares that queries when its margin is within a confidence width of 0.

    Parameters
    ----------
    threshold
        "practical" for the width of the paper's experiments, "theoretical" for its theorems'.
    alpha
        Scales the practical width, and so the number of labels.
    delta
        The probability that the theoretical width fails.
    form
        "primal" or "kernel".
    gamma
        The kernel is exp(-gamma * squared distance), or linear if this is 0.
    matrix_max
        The matrix dimension: the number of features with full covariance, or of retained examples.
    sharing
        From 0 for a model for each task, to 1 for one model for all.
    normalise
        Whether to add a constant feature and scale each event to unit length.
    classes
        The two labels, negative first. By default they are inferred from the training labels.
    seed
        Unused, because the algorithm is deterministic. Every classifier accepts it.
    """

    learner_name = "selective-sampler"
    _learner: SelectiveLearner

    def __init__(
        self,
        threshold: str = _DEFAULTS.threshold,
        alpha: float = _DEFAULTS.alpha,
        delta: float = _DEFAULTS.delta,
        form: str = _DEFAULTS.form,
        gamma: float = _DEFAULTS.gamma,
        matrix_max: int = _DEFAULTS.matrix_max,
        sharing: float = _DEFAULTS.sharing,
        normalise: bool = _DEFAULTS.normalise,
        classes: Sequence[Label] | None = None,
        seed: int | None = None,
    ) -> None:
        self.threshold, self.alpha, self.delta = threshold, alpha, delta
        self.form, self.gamma, self.matrix_max = form, gamma, matrix_max
        self.sharing, self.normalise = sharing, normalise
        self._round_count = 0
        super().__init__(classes, seed)

    @property
    def _round(self) -> int:
        """The paper's t. An unrequested label also counts as a round."""
        return max(self._round_count + 1, self._learner.next_round)

    def _predict_with_confidence(self, batch: Batch) -> tuple[ClassIndices, Any]:
        return self._learner.score_at_round(batch, self._round)[:2]

    def _query_batch(self, batch: Batch) -> tuple[ClassIndices, Flags]:
        scores = self._score_and_count_rounds(batch)
        return scores.labels, scores.priority > 0

    def _score_and_count_rounds(self, batch: Batch) -> Scores:
        scores = self._learner.score_at_round(batch, self._round)
        self._round_count = self._round - 1 + batch.rows.size
        return scores


class MultiTeacher(SelectiveSampler):
    """A selective sampler for each teacher, which learns who is competent on which events.

    Parameters
    ----------
    teachers
        Their names. With none, there is one anonymous teacher.
    ask
        "competent" queries the candidate experts for an event, and "all" queries every teacher.
    tolerance
        The paper's tau: the experts are those whose |margin| is within this of the largest.

    The other parameters are those of `SelectiveSampler`.
    """

    learner_name = "multi-teacher"
    _non_option_parameters = SelectiveSampler._non_option_parameters | {"teachers"}

    def __init__(
        self,
        teachers: Sequence[str] | None = None,
        ask: str = _DEFAULTS.ask,
        tolerance: float = _DEFAULTS.tolerance,
        threshold: str = _DEFAULTS.threshold,
        alpha: float = _DEFAULTS.alpha,
        delta: float = _DEFAULTS.delta,
        form: str = _DEFAULTS.form,
        gamma: float = _DEFAULTS.gamma,
        matrix_max: int = _DEFAULTS.matrix_max,
        sharing: float = _DEFAULTS.sharing,
        normalise: bool = _DEFAULTS.normalise,
        classes: Sequence[Label] | None = None,
        seed: int | None = None,
    ) -> None:
        if isinstance(teachers, str) or not all(isinstance(name, str) for name in teachers or ()):
            raise InvalidSettingsError(
                f"teachers must be a sequence of names, not {teachers!r:.80}"
            )
        # River cannot clone an empty tuple.
        self.teachers, self.ask, self.tolerance = teachers or None, ask, tolerance
        super().__init__(
            threshold, alpha, delta, form, gamma, matrix_max, sharing, normalise, classes, seed
        )

    def query_teachers_one(self, x: Features, task: Any = None) -> tuple[Label, tuple[str, ...]]:
        """Return the predicted label of `x`, and the teachers to query, if any.

        Raises InvalidSettingsError if the classifier has no named `teachers`.
        """
        if not self.teachers:
            raise InvalidSettingsError("query_teachers_one requires teachers=; use query_one")
        scores = self._score_and_count_rounds(self._create_batch(parse_input(x, task)))
        return self._label_encoder.names[scores.labels.item()], (scores.teachers or [()])[0]

    def learn_one(
        self, x: Features, y: Any, task: Any = None, teacher: str | None = None, **kwargs: Any
    ) -> None:
        """Train on `y`: one `teacher`'s label, a dict of labels by teacher, or a label from all."""
        if kwargs:
            reject_keywords(kwargs)
        self._learn_answers([self._create_batch(parse_input(x, task))], [y], [teacher])

    def learn_many(
        self, X: Any, y: Any, task: Any = None, teacher: Any = None, **kwargs: Any
    ) -> None:
        """Train on the rows in order, as `learn_one` does. If one is invalid, none is learned."""
        if kwargs:
            reject_keywords(kwargs)
        answers = expand_to_rows(y, len(X), "y")
        teachers = expand_to_rows(teacher, len(X), "teacher")
        self._learn_answers(list(self._generate_batches(X, task)), answers, teachers)

    def _learn_answers(self, batches: list[Batch], labels: list[Any], teachers: list[Any]) -> None:
        answers = [self._key_by_teacher(y, name) for y, name in zip(labels, teachers, strict=True)]
        class_indices = iter(
            self._label_encoder.encode_labels([y for answer in answers for y in answer.values()])
        )
        votes = [{teacher: next(class_indices) for teacher in answer} for answer in answers]
        # The learner reads the resolved label only where no known teacher voted.
        self._learn_batches(batches, [next(iter(answer.values())) for answer in votes], votes)

    def _key_by_teacher(self, y: Any, teacher: Any) -> Mapping[Any, Any]:
        if not isinstance(y, Mapping):
            if teacher is None:
                return {None: y}
            y = {teacher: y}
        if not y:
            raise BadRecord("bad_label", "y is an empty dict of teachers' labels")
        for name in y.keys() - self._learner.teachers:
            detail = f"teacher {name!r:.80} is not one of {list(self._learner.teachers)!r:.200}"
            raise BadRecord("unknown_teacher", detail)
        return dict(y)

    def _get_settings(self) -> dict[str, Any]:
        return super()._get_settings() | {"teachers": {name: {} for name in self.teachers or ()}}
