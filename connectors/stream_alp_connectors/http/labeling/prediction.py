"""Predicts and explains an event that an owner types. Nothing is stored or proposed."""

from threading import Lock
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from stream_alp.decoding.validation import validate_and_featurize
from stream_alp.errors import BadRecord, StreamAlpError
from stream_alp.explanation import Explanation
from stream_alp.messages.records import NO_FEATURES, Event, Prediction, encode
from stream_alp.runtime.replica import Replica
from stream_alp.scoring import Predictor
from stream_alp.scoring.explainer import Explainer
from stream_alp_connectors.closeable import Closeable
from stream_alp_connectors.http.auth import HttpError
from stream_alp_connectors.http.labeling.background import BackgroundJob
from stream_alp_connectors.http.labeling.config import ConsoleConfig
from stream_alp_connectors.location import ServiceLocation
from stream_alp_connectors.worker.context import WorkerContext
from stream_alp_connectors.worker.pipeline import WorkerPipeline


class PredictionQuery(Struct):
    """An event. `features` is a JSON object, or blank."""

    task: str = ""
    text: str = ""
    features: str = ""


class PredictionResponse(Struct):
    """With `is_outdated`, the model is still learning the latest labels."""

    prediction: Prediction
    explanation: Explanation
    is_outdated: bool


class _Models:
    def __init__(self, replica: Replica) -> None:
        self.predictor = Predictor(replica.state, replica.models, np.random.default_rng(0))
        self.explainer = Explainer(replica.state, replica.models)
        self.is_outdated = False


class PredictionService(Closeable):
    """Follows the journal with its own replica, so that training never delays a labeler.

    The replica is loaded on first use. Until it is trained, calls raise HttpError 503.
    """

    def __init__(self, location: ServiceLocation, config: ConsoleConfig) -> None:
        self._location = location
        self._config = config
        self._lock = Lock()
        self._models: _Models | None = None
        self._last_use_time = 0.0
        self._job = BackgroundJob("replica", self._follow_journal)

    def load_models(self) -> dict[str, bool]:
        """Start to load the replica, and return whether it is ready."""
        self._last_use_time = self._config.clock.monotonic()
        self._job.wait(0)
        self._job.start()
        return {"is_ready": self._models is not None}

    def predict(self, query: PredictionQuery) -> PredictionResponse:
        event = Event("", query.task, query.text or None, _parse_features(query.features))
        self.load_models()
        if (models := self._models) is None:
            raise HttpError(503, "the model is loading", "pending")
        batch, errors = validate_and_featurize([event])
        try:
            for error in errors.values():
                raise error
            with self._lock:
                [prediction] = models.predictor.predict(batch).build_predictions()
                explanation = models.explainer.explain(event)
        except BadRecord as error:
            raise HttpError(422, error.detail) from None
        return PredictionResponse(prediction, explanation, models.is_outdated)

    def close(self) -> None:
        self._job.close()

    def _follow_journal(self) -> None:
        config, stop = self._config, self._job.stop
        context = WorkerContext(config.worker_config, stop)
        try:
            with self._location.open_follower(context, self._lock, None) as follower:
                if any(stop.is_set() for _ in follower.read_to_end()):
                    return
                pipeline = WorkerPipeline(follower.replica, context)
                while not stop.is_set() and not self._is_idle():
                    has_more = follower.read_batch() | self._train(pipeline, context)
                    # Even with more work, since the lock is not fair.
                    stop.wait(0.001 if has_more else config.poll_interval_seconds)
        finally:
            self._models = None

    def _train(self, pipeline: WorkerPipeline, context: WorkerContext) -> bool:
        with self._lock:
            has_more = pipeline.train(self._config.poll_interval_seconds)
            if context.health.model_error:
                raise StreamAlpError(context.health.model_error)
            if self._models is not None:
                self._models.is_outdated = not pipeline.replica.trainer.is_serving_caught_up
            elif context.health.has_model:
                models = _Models(pipeline.replica)
                models.explainer.explain(Event("", "task", "load the kernels"))
                self._models = models
        return has_more

    def _is_idle(self) -> bool:
        idle_seconds = self._config.clock.monotonic() - self._last_use_time
        return idle_seconds > self._config.replica_idle_timeout_seconds


def _parse_features(text: str) -> msgspec.Raw:
    if not text.strip():
        return NO_FEATURES
    try:
        return msgspec.Raw(encode(msgspec.json.decode(text, type=dict[str, Any])))
    except (msgspec.DecodeError, RecursionError) as error:
        message = f'the features must be a JSON object such as {{"amount": 12.5}}: {error}'
        raise HttpError(422, message) from None
