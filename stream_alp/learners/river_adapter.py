"""Any River classifier as a learner: `river:MODULE:FACTORY`."""

import inspect
import logging
import math
import re
from collections.abc import Iterator, Mapping
from pkgutil import resolve_name
from typing import Any

import msgspec
import numpy as np
from river import base, compose, preprocessing
from river.base.estimator import unwrap_estimator
from river.feature_extraction.vectorize import VectorizerMixin

from stream_alp.errors import InvalidSettingsError
from stream_alp.features.batch import Batch
from stream_alp.features.matrix import MAX_VALUE
from stream_alp.learners.base import UNLABELED, Arrays, Learner, Scores, TrainingBatch
from stream_alp.messages.records import Event
from stream_alp.settings import Settings

_logger = logging.getLogger(__name__)
_WORD_PATTERN = re.compile(r"\w+")
_INPUT_FORMATS = ("text", "event", "numbers")
# These select fields by name or type, so they need the unconverted event.
_FIELD_SELECTING_STEPS = (
    VectorizerMixin,
    compose.FuncTransformer,
    compose.SelectType,
    preprocessing.OneHotEncoder,
    preprocessing.OrdinalEncoder,
)


class RiverLearner(Learner):
    """Queries by the ratio of the top two probabilities, and at random until it has two classes.

    The option `input` selects the model's input format; other options go to the factory. If the
    model raises on an event, scoring returns uniform probabilities and training skips the event.
    """

    def __init__(self, settings: Settings) -> None:
        options = dict(settings.learner_options)
        input_format = options.pop("input", None)
        self._name, self._class_count = settings.learner, len(settings.classes)
        self._model = _build_model(settings, options)
        self._input_format = input_format or _infer_input_format(self._model)
        if self._input_format not in _INPUT_FORMATS:
            raise InvalidSettingsError(
                f"input must be one of {', '.join(_INPUT_FORMATS)}, got {self._input_format!r}"
            )
        final_step = unwrap_estimator(self._model)
        self._takes_task = "task" in inspect.signature(final_step.learn_one).parameters  # type: ignore[attr-defined]
        self._seen_classes: set[int] = set()
        self._failure_count = 0

    def score(self, batch: Batch, rng: np.random.Generator) -> Scores:
        probabilities = np.array([self._predict_probabilities(event) for event in batch.events])
        probabilities = probabilities.reshape(-1, self._class_count)
        ascending = np.sort(probabilities, axis=1)
        uncertainty = ascending[:, -2] / ascending[:, -1] if len(self._seen_classes) > 1 else 1.0
        # The random factor breaks ties. The offset keeps a fully confident model querying.
        priority = (uncertainty + 1e-12) * (1 - 1e-3 * rng.random(len(probabilities)))
        all_false = np.zeros(len(probabilities), np.bool_)
        return Scores(
            probabilities.argmax(axis=1).astype(np.int32),
            ascending[:, -1],
            all_false,
            priority,
            all_false,
            probabilities=probabilities,
        )

    def learn(self, examples: TrainingBatch) -> None:
        for event, class_index in zip(examples.batch.events, examples.labels.tolist(), strict=True):
            if class_index == UNLABELED:
                continue
            # River's binary classifiers know only False and True.
            label = bool(class_index) if self._class_count == 2 else class_index
            try:
                self._model.learn_one(self._create_input(event), label, **self._get_keywords(event))
            except Exception as error:
                self._log_failure(error)
            else:
                self._seen_classes.add(class_index)

    def get_state(self) -> None:
        return None

    def set_state(self, state: Arrays) -> None:
        raise InvalidSettingsError(f"{self._name} can be restored only by retraining")

    def _predict_probabilities(self, event: Event) -> list[float]:
        try:
            x, keywords = self._create_input(event), self._get_keywords(event)
            try:
                by_class = self._model.predict_proba_one(x, **keywords)
            except NotImplementedError:
                by_class = {self._model.predict_one(x, **keywords): 1.0}
            probabilities = [
                float(by_class.get(class_index, 0.0)) for class_index in range(self._class_count)
            ]
        except Exception as error:
            self._log_failure(error)
            probabilities = [0.0]
        total = sum(probabilities)
        if not (0 < total < math.inf and min(probabilities) >= 0):
            return [1 / self._class_count] * self._class_count
        return [probability / total for probability in probabilities]

    def _get_keywords(self, event: Event) -> dict[str, str]:
        return {"task": event.task} if self._takes_task else {}

    def _create_input(self, event: Event) -> Any:
        if self._input_format == "text":
            return event.text or ""
        features = {
            name: _clip_number(value)
            for name, value in (msgspec.json.decode(event.features) or {}).items()
            if value is not None
        }
        if self._input_format == "event":
            return features if event.text is None else features | {"text": event.text}
        numbers = {
            f"text={word}": 1.0 for word in _WORD_PATTERN.findall((event.text or "").casefold())
        }
        for name, value in features.items():
            numbers |= {f"{name}={value}": 1.0} if isinstance(value, str) else {name: float(value)}
        return numbers

    def _log_failure(self, error: Exception) -> None:
        self._failure_count += 1
        # Logs at powers of two, and omits the error's message, which may quote the event.
        if self._failure_count.bit_count() == 1:
            message = "%s raised %s (failure %d) with input=%s; the event was skipped"
            _logger.warning(
                message, self._name, type(error).__name__, self._failure_count, self._input_format
            )


def _clip_number(value: Any) -> Any:
    """Clip a number to MAX_VALUE, so that a scaler's sum of squares stays finite."""
    return min(max(value, -MAX_VALUE), MAX_VALUE) if type(value) in (int, float) else value


def _build_model(settings: Settings, options: Mapping[str, Any]) -> Any:
    name = settings.learner
    try:
        model = resolve_name(name.removeprefix("river:"))(**options)
    except Exception as error:
        raise InvalidSettingsError(
            f"cannot build {name}: {type(error).__name__}: {error}"
        ) from error
    final_step = unwrap_estimator(model)
    if not isinstance(final_step, base.Classifier):
        raise InvalidSettingsError(
            f"{name} returned a {type(final_step).__name__}, which is not a River classifier"
        )
    if len(settings.classes) > 2 and not final_step._multiclass:
        raise InvalidSettingsError(
            f"{name} supports exactly 2 classes, got {len(settings.classes)}"
        )
    # Workers hold identical models only if their random draws are identical.
    parameters = model._get_params()
    seeded = _fill_missing_seeds(parameters, settings.seed)
    return model if seeded == parameters else model.clone(seeded)


def _fill_missing_seeds(parameters: Any, seed: int) -> Any:
    """Return River's nested `parameters`, with `seed` replacing each seed that is None."""
    if isinstance(parameters, dict):
        return {
            name: seed if name == "seed" and value is None else _fill_missing_seeds(value, seed)
            for name, value in parameters.items()
        }
    if type(parameters) is tuple:
        return tuple(_fill_missing_seeds(item, seed) for item in parameters)
    return parameters


def _infer_input_format(model: Any) -> str:
    estimators = list(_walk_estimators(model))
    if any(
        isinstance(estimator, VectorizerMixin) and estimator.on is None for estimator in estimators
    ):
        return "text"
    for estimator in estimators:
        if isinstance(estimator, _FIELD_SELECTING_STEPS) or not type(
            estimator
        ).__module__.startswith("river."):
            return "event"
    return "numbers"


def _walk_estimators(model: Any) -> Iterator[Any]:
    yield model
    children: list[Any] = []
    if isinstance(model, compose.Pipeline):
        children = list(model.steps.values())
    elif isinstance(model, compose.TransformerUnion):
        children = list(model.transformers.values())
    elif isinstance(model, base.Wrapper):
        children = [model._wrapped_model]
    for estimator in children:
        yield from _walk_estimators(estimator)
