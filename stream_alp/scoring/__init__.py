"""Predicts each event's label, and proposes some events to the coordinator."""

from stream_alp.scoring.predictor import Predictor
from stream_alp.scoring.proposer import Proposer
from stream_alp.scoring.scored_batch import ScoredBatch

__all__ = ["Predictor", "Proposer", "ScoredBatch"]
