"""The default learner."""

from stream_alp.learners.mixture.learner import MixtureLearner

__all__ = ["MixtureLearner"]
