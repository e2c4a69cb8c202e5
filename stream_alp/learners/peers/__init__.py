"""Active Learning from Peers (Murugesan and Carbonell, 2017), its baselines and its follow-up."""

from stream_alp.learners.peers.baselines import IndependentLearner, RandomLearner
from stream_alp.learners.peers.committee import CommitteeLearner
from stream_alp.learners.peers.peer import PeerOneLearner, PeerSumLearner
from stream_alp.learners.peers.shampo import ShampoLearner

__all__ = [
    "CommitteeLearner",
    "IndependentLearner",
    "PeerOneLearner",
    "PeerSumLearner",
    "RandomLearner",
    "ShampoLearner",
]
