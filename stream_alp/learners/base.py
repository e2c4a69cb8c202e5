"""The learner interface. One learner serves all the tasks of one sharing group."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_alp.array_types import ClassIndices, Doubles, Flags, Floats
from stream_alp.features.batch import Batch

UNLABELED = -1

Arrays = dict[str, NDArray[Any]]


class BatchingMode(Enum):
    """Where a replay ends a learner's batches."""

    # Anywhere.
    UNRESTRICTED = auto()
    # At the first event that could change the learner, which is equivalent to batches of one.
    PER_EVENT = auto()
    # At the end of each round, as `split_rounds` defines it.
    PER_ROUND = auto()


def split_rounds(tasks: Iterable[str]) -> Iterator[tuple[int, int]]:
    """Yield the start and end index of each round. A round ends just before a task repeats."""
    start = 0
    round_tasks: set[str] = set()
    for index, task in enumerate(tasks):
        if task in round_tasks:
            yield start, index
            start, round_tasks = index, set()
        round_tasks.add(task)
    if round_tasks:
        yield start, start + len(round_tasks)


class Scores(NamedTuple):
    """A learner's output for a batch. Each field has one entry per event."""

    labels: ClassIndices
    # The probability that the predicted label is correct.
    confidence: Doubles
    from_peers: Flags
    # The value of a teacher's label. The highest recent values are requested, and 0 never is.
    priority: Doubles
    # Events to journal as unlabeled training examples.
    needs_sample: Flags
    # The teachers to query, for a learner that selects them itself.
    teachers: Sequence[tuple[str, ...]] | None = None
    # The probability of each class, which `confidence` implies if there are only two.
    probabilities: Doubles | None = None
    # A scale, a limit and an offset, which let `priority` be computed for another decision
    # boundary: it is 1 / (1 + min(scale * log_odds, limit) + offset).
    distance_terms: Doubles | None = None

    def truncate(self, count: int) -> "Scores":
        """Return the scores of the first `count` events."""
        columns: list[Any] = [None if column is None else column[:count] for column in self]
        return Scores(*columns)


class TrainingBatch(NamedTuple):
    """Training examples, in journal order."""

    batch: Batch
    # The class index of each resolved label, or UNLABELED.
    labels: ClassIndices
    # Which examples were sampled at random rather than by priority.
    audited: Flags
    # The class index that each teacher voted for.
    votes: Sequence[Mapping[str, int]]


class Learner(ABC):
    """A model that is a pure function of its settings and its training examples.

    It must not depend on how the examples are split into batches: workers read the same journal
    at different rates, and must agree at every position.
    """

    batching_mode = BatchingMode.UNRESTRICTED

    def describe_classes(self, embeddings: Floats) -> None:  # noqa: B027
        """Take the result of `embed_descriptions`, before any example. The state then holds it."""

    def find_described(self, batch: Batch, labels: ClassIndices) -> Flags | None:
        """Return where the descriptions alone clearly support `labels`; None if there are none."""
        return None

    @abstractmethod
    def score(self, batch: Batch, rng: np.random.Generator) -> Scores:
        """Return predictions and query priorities. The result of `get_state` is unaffected."""

    @abstractmethod
    def learn(self, examples: TrainingBatch, /) -> None:
        """Train on `examples`, in order."""

    def learn_in_steps(self, examples: TrainingBatch, /, is_serving: bool = True) -> Iterator[None]:
        """Train as `learn` does, yielding during long work so that the caller can call `score`.

        Scores may not reflect `examples` until `flush_in_steps` is exhausted. If `is_serving` is
        false, nothing scores with this learner until then, so it yields during shorter work too.
        """
        self.learn(examples)
        yield from ()

    def flush_in_steps(self, is_serving: bool = True) -> Iterator[None]:
        """Finish the work that `learn_in_steps` deferred, yielding in the same way."""
        yield from ()

    @abstractmethod
    def get_state(self) -> Arrays | None:
        """Return a copy of the learned state, or None if only retraining can restore it."""

    @abstractmethod
    def set_state(self, state: Arrays) -> None:
        """Load a `state` from `get_state` of a learner with the same settings."""

    def trust(self) -> dict[str, dict[str, float]]:
        """Return each task's trust weight for each of its sources; empty if not tracked."""
        return {}

    def has_peers(self, task: str) -> bool:
        """Return whether labels of other tasks may affect the predictions for `task`."""
        return True

    def drifts(self) -> int:
        """Return the number of concept drifts detected."""
        return 0
