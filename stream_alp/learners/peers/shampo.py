"""SHAMPO: tasks share one teacher, who labels one event per round."""

import numpy as np

from stream_alp.array_types import Doubles
from stream_alp.features.batch import Batch
from stream_alp.learners.base import BatchingMode, Scores, split_rounds
from stream_alp.learners.binary import create_scores
from stream_alp.learners.peers.perceptrons import PerceptronOptions, Perceptrons
from stream_alp.settings import Positive


class ShampoOptions(PerceptronOptions, frozen=True):
    """The options of `shampo`; docs/papers.md defines them."""

    b: Positive = 1.0
    aggressive: bool = False


class ShampoLearner(Perceptrons):
    """Queries exactly one event in each round of a batch."""

    batching_mode = BatchingMode.PER_ROUND
    options_type = ShampoOptions
    options: ShampoOptions

    def score(self, batch: Batch, rng: np.random.Generator) -> Scores:
        margins = self.compute_margins(batch)
        magnitudes, priority = np.abs(margins), np.zeros(len(margins))
        for start, end in split_rounds(batch.tasks):
            cumulative = self.compute_query_probabilities(magnitudes[start:end])[:-1].cumsum()
            queried_row = start + cumulative.searchsorted(rng.random(), "right")
            priority[queried_row] = 1 / (1 + magnitudes[queried_row])
        return create_scores(*self._classify_margins(margins), priority)

    def compute_query_probabilities(self, magnitudes: Doubles) -> Doubles:
        """Return each event's query probability, from the `magnitudes` of a round's margins."""
        weights = self.options.b / (self.options.b + (magnitudes - magnitudes.min()))
        probabilities: Doubles = weights / weights.sum()
        return probabilities

    def _needs_update(self, margin: float, sign: float) -> bool:
        is_small_margin = self.options.aggressive and abs(margin) < self.options.b / 2
        return is_small_margin or super()._needs_update(margin, sign)
