"""Active Learning from Peers, its baselines and its follow-up, as River classifiers."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from stream_alp.classifiers.binary import BinaryClassifier
from stream_alp.classifiers.dict_input import ParsedInput
from stream_alp.classifiers.frame_input import generate_batches
from stream_alp.features.batch import Batch
from stream_alp.learners.peers.baselines import IndependentOptions, RandomOptions
from stream_alp.learners.peers.committee import CommitteeOptions
from stream_alp.learners.peers.peer import PeerOptions
from stream_alp.learners.peers.shampo import ShampoLearner, ShampoOptions
from stream_alp.messages.records import Label

# The number of tasks whose latest margins `Shampo.query_one` retains.
MAX_ROUND_SIZE = 1024

# River reads defaults from constructor signatures. The learners' option structs define them.
_PEER = PeerOptions()
_INDEPENDENT = IndependentOptions()
_RANDOM = RandomOptions()
_COMMITTEE = CommitteeOptions()
_SHAMPO = ShampoOptions()


class PeerSum(BinaryClassifier):
    """A perceptron for each task. An uncertain task consults its peers before it queries a teacher.

    If the peers are confident, `query_one` immediately trains on their label.

    Parameters
    ----------
    b1
        A task is uncertain with probability b1 / (b1 + |its margin|).
    b2
        Its peers are uncertain with probability b2 / (b2 + |their trust-weighted margin|).
    lam
        The paper's lambda: trust in a peer is multiplied by exp(-hinge loss / lam) at each label.
    peers_max
        The number of tasks, in order of appearance, that can be consulted.
    normalise
        Whether to add a constant feature and scale each event to unit length.
    classes
        The two labels, negative first. By default they are inferred from the training labels.
    seed
        The random seed.
    """

    learner_name = "peer-sum"

    def __init__(
        self,
        b1: float = _PEER.b1,
        b2: float = _PEER.b2,
        lam: float = _PEER.lam,
        peers_max: int = _PEER.peers_max,
        normalise: bool = _PEER.normalise,
        classes: Sequence[Label] | None = None,
        seed: int | None = None,
    ) -> None:
        self.b1, self.b2, self.lam = b1, b2, lam
        self.peers_max, self.normalise = peers_max, normalise
        super().__init__(classes, seed)


class PeerOne(PeerSum):
    """Like `PeerSum`, with the same parameters, but a task consults one peer, sampled by trust."""

    learner_name = "peer-one"


class Independent(BinaryClassifier):
    """A perceptron for each task, which queries with probability b1 / (b1 + |margin|).

    The other parameters are those of `PeerSum`.
    """

    learner_name = "independent"

    def __init__(
        self,
        b1: float = _INDEPENDENT.b1,
        normalise: bool = _INDEPENDENT.normalise,
        classes: Sequence[Label] | None = None,
        seed: int | None = None,
    ) -> None:
        self.b1, self.normalise = b1, normalise
        super().__init__(classes, seed)


class RandomSampler(BinaryClassifier):
    """A perceptron for each task, which queries with probability `share`.

    The other parameters are those of `PeerSum`.
    """

    learner_name = "random"

    def __init__(
        self,
        share: float = _RANDOM.share,
        normalise: bool = _RANDOM.normalise,
        classes: Sequence[Label] | None = None,
        seed: int | None = None,
    ) -> None:
        self.share, self.normalise = share, normalise
        super().__init__(classes, seed)


class Committee(BinaryClassifier):
    """A perceptron for each task. All of them vote on each event, weighted by the task's trust.

    Parameters
    ----------
    b
        It queries with probability b / (b + |vote|).
    c
        Trust in a member is multiplied by exp(-c * its fraction of the loss) at each label.
    share
        Whether a label also updates the mistaken peers that the task trusts as much as itself.

    The other parameters are those of `PeerSum`.
    """

    learner_name = "committee"

    def __init__(
        self,
        b: float = _COMMITTEE.b,
        c: float = _COMMITTEE.c,
        share: bool = _COMMITTEE.share,
        peers_max: int = _COMMITTEE.peers_max,
        normalise: bool = _COMMITTEE.normalise,
        classes: Sequence[Label] | None = None,
        seed: int | None = None,
    ) -> None:
        self.b, self.c, self.share = b, c, share
        self.peers_max, self.normalise = peers_max, normalise
        super().__init__(classes, seed)


class Shampo(BinaryClassifier):
    """A perceptron for each task, and one label for each round of events.

    `query_many` is the paper's setting: a round ends just before a task repeats, and exactly one
    of its rows is queried. `query_one` cannot wait for the round to end, so it uses the other
    tasks' latest events as the rest of the round, and queries once per round on average.

    Parameters
    ----------
    b
        An event is sampled in proportion to 1 / (b + |margin| - the round's minimum |margin|).
    aggressive
        Whether to also update on a correct prediction whose margin is below b / 2.

    The other parameters are those of `PeerSum`.
    """

    learner_name = "shampo"
    _learner: ShampoLearner

    def __init__(
        self,
        b: float = _SHAMPO.b,
        aggressive: bool = _SHAMPO.aggressive,
        normalise: bool = _SHAMPO.normalise,
        classes: Sequence[Label] | None = None,
        seed: int | None = None,
    ) -> None:
        self.b, self.aggressive, self.normalise = b, aggressive, normalise
        self._latest_magnitudes: dict[str, float] = {}
        super().__init__(classes, seed)

    def _query_input(self, parsed: ParsedInput) -> tuple[int, bool]:
        task, margin = parsed[0], self._learner.compute_margins(self._create_batch(parsed)).item()
        self._latest_magnitudes.pop(task, None)
        self._latest_magnitudes[task] = abs(margin)
        if len(self._latest_magnitudes) > MAX_ROUND_SIZE:
            del self._latest_magnitudes[next(iter(self._latest_magnitudes))]
        probability = self._learner.compute_query_probabilities(
            np.array(list(self._latest_magnitudes.values()))
        ).item(-1)
        return int(margin >= 0), self._rng.random() < probability

    def _generate_batches(self, X: Any, task: Any) -> Iterable[Batch]:
        # A single chunk, so that no round is split.
        return generate_batches(
            X, task, self._embedder, self._merges_free_text, chunk_row_count=max(len(X), 1)
        )
