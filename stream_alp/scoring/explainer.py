"""Explains a service's predictions."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from stream_alp.array_types import Doubles
from stream_alp.explanation import Content, Explanation, explain_event
from stream_alp.features.batch import Batch
from stream_alp.features.embedding import embed_events
from stream_alp.features.featurizer import featurize_events
from stream_alp.limits import DEFAULT_EXPLANATION_LIMIT
from stream_alp.messages.records import NO_FEATURES, Event, encode
from stream_alp.models import ModelRegistry
from stream_alp.scoring.predictor import Predictor
from stream_alp.scoring.probabilities import get_class_probabilities
from stream_alp.state import JournalState


class Explainer:
    """Explains with `models.serving`. It changes no model, and proposes nothing."""

    def __init__(self, state: JournalState, models: ModelRegistry) -> None:
        self._models = models
        # Its draws affect only query priorities.
        self._rng = np.random.default_rng(0)
        self._predictor = Predictor(state, models, self._rng)

    def explain(self, event: Event, limit: int = DEFAULT_EXPLANATION_LIMIT) -> Explanation:
        """Explain the label that the validated `event` is served. Raises BadRecord if too large."""
        serving, scored = self._models.serving, self._predictor.predict(Batch.from_events([event]))
        group = serving.get_group(event.task)
        learner, classes = serving.learner(group), serving.get_classes(group).labels

        def predict(contents: Sequence[Content], tasks: Sequence[str]) -> list[Doubles]:
            events = [Event(event.id, tasks[0], text, _encode_features(x)) for text, x in contents]
            rows = featurize_events(events, embed_events(events, serving.embedder))
            batches = (
                Batch([replace(x, task=task) for x in events], [task] * len(events), rows)
                for task in tasks
            )
            return [
                get_class_probabilities(learner.score(x, self._rng), len(classes)) for x in batches
            ]

        explanation = explain_event(
            predict,
            (event.task, event.text, msgspec.json.decode(event.features) or {}),
            classes,
            serving.settings.class_catalog.get_codes(group).index(scored.scores.labels.item()),
            learner.has_peers(event.task),
            limit,
        )
        abstains, is_overridden = (
            flags is not None and flags.item() for flags in (scored.abstained, scored.overridden)
        )
        source = "label" if is_overridden else "model"
        return replace(explanation, id=event.id, task=event.task, abstain=abstains, source=source)


def _encode_features(features: dict[str, Any]) -> msgspec.Raw:
    return msgspec.Raw(encode(features)) if features else NO_FEATURES
