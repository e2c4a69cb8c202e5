"""The paper's baselines, in which tasks share nothing."""

import numpy as np

from stream_alp.features.batch import Batch
from stream_alp.learners.base import Scores
from stream_alp.learners.binary import create_scores
from stream_alp.learners.peers.perceptrons import PerceptronOptions, Perceptrons, sample_queries
from stream_alp.settings import Fraction, Positive


class IndependentOptions(PerceptronOptions, frozen=True):
    """The options of `independent`; docs/papers.md defines them."""

    b1: Positive = 1.0


class RandomOptions(PerceptronOptions, frozen=True):
    """`share` is the probability of querying an event."""

    share: Fraction = 0.5


class IndependentLearner(Perceptrons):
    """Queries with probability b1 / (b1 + |margin|)."""

    options_type = IndependentOptions
    options: IndependentOptions

    def score(self, batch: Batch, rng: np.random.Generator) -> Scores:
        margins = self.compute_margins(batch)
        priority = sample_queries(margins, self.options.b1, rng.random(len(margins)))
        return create_scores(*self._classify_margins(margins), priority)


class RandomLearner(Perceptrons):
    """Queries with the constant probability `share`."""

    options_type = RandomOptions
    options: RandomOptions

    def score(self, batch: Batch, rng: np.random.Generator) -> Scores:
        priority = np.maximum(self.options.share - rng.random(batch.rows.size), 0.0)
        return create_scores(*self.predict(batch), priority)
