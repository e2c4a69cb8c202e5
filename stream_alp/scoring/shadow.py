"""Adds the shadow's prediction to audit proposals, the only events on which it is compared."""

import numpy as np
from msgspec.structs import replace

from stream_alp.features.batch import Batch
from stream_alp.messages.fingerprints import canonicalize_event, compute_fingerprint
from stream_alp.messages.proposals import AuditProposal
from stream_alp.messages.records import Event, ShadowPrediction
from stream_alp.models import ModelRegistry
from stream_alp.scoring.predictor import Predictor
from stream_alp.state import JournalState


class ShadowScorer:
    """Predicts with `models.shadow`. A failure disables the shadow, and affects nothing else."""

    def __init__(self, state: JournalState, models: ModelRegistry) -> None:
        self._state = state
        self._models = models
        # Its draws affect only query priorities, which a shadow does not use.
        self._predictor = Predictor(state, models, np.random.default_rng(0), is_shadow=True)

    def add_predictions(self, audits: list[AuditProposal], position: int) -> list[AuditProposal]:
        """`position` is the lowest to which a model that served one of `audits` was trained."""
        state, shadow = self._state, self._models.shadow
        start = state.comparison_position
        if shadow is None or min(position, *shadow.positions.values()) < start:
            return audits
        try:
            scored = self._predictor.predict(Batch.from_events([audit.event for audit in audits]))
        # A River learner is the user's code, and can raise anything.
        except Exception as error:
            self._models.disable_shadow(error)
            return audits
        return [
            audit
            if self._is_labeled(audit.event)
            else replace(audit, shadow=ShadowPrediction(scored.classes[index], start))
            for audit, index in zip(audits, scored.scores.labels.tolist(), strict=True)
        ]

    def _is_labeled(self, event: Event) -> bool:
        """Feedback can be learned between a served prediction and this one."""
        event, items = canonicalize_event(event), self._state.item_store
        item_id = items.find_id(compute_fingerprint(event), event)
        return item_id is not None and items.get(item_id).label is not None
