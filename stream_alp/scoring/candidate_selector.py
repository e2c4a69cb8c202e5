"""Top-k selection of query candidates, with deduplication and per-task coverage."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress, count, islice
from math import ceil

import numpy as np

from stream_alp.array_types import Doubles, Integers, to_integers
from stream_alp.messages.fingerprints import canonicalize_event, compute_fingerprint
from stream_alp.messages.records import Event
from stream_alp.state import JournalState

# These bound the scan of a batch whose events have all been requested before.
_MIN_SCAN_COUNT = 64
_SCANS_PER_CANDIDATE = 4
_FINGERPRINT_CACHE_SIZE = 50_000
_EXTRA_TASK_FRACTION = 1 / 4


class CandidateSelector:
    """Selects the events of a batch to propose as queries."""

    def __init__(self, state: JournalState, rng: np.random.Generator) -> None:
        self._state = state
        self._rng = rng
        # Keyed by the built-in hash of the content, which is several times faster to compute.
        self._fingerprints: dict[int, str] = {}

    def select_candidates(
        self, events: Sequence[Event], tasks: Sequence[str], priority: Doubles, top_count: int
    ) -> list[int]:
        """Return the indices of the `top_count` highest positive priorities, without duplicates.

        The best events of a few other tasks follow, so that a high-volume task starves no others.
        """
        ranked = (-priority).argsort()[: np.count_nonzero(priority > 0)]
        top = list(islice(self._skip_duplicates(events, ranked, top_count), top_count))
        if len(ranked) == len(top) <= 1:
            return top
        covered_tasks = {tasks[index] for index in top}
        task_bests = map(int, self._rng.permutation(find_best_per_task(tasks, priority)))
        extra = (index for index in task_bests if tasks[index] not in covered_tasks)
        return top + list(islice(extra, ceil(top_count * _EXTRA_TASK_FRACTION)))

    def _skip_duplicates(
        self, events: Sequence[Event], ranked: Integers, top_count: int
    ) -> Iterator[int]:
        """Omit repeated and already requested content, which would displace other candidates."""
        seen_hashes, fingerprints = set(), self._fingerprints
        if len(fingerprints) > _FINGERPRINT_CACHE_SIZE:
            fingerprints.clear()
        for index in map(int, ranked):
            event = events[index]
            content_hash = hash((event.task, event.text, bytes(event.features)))
            if content_hash in seen_hashes:
                continue
            seen_hashes.add(content_hash)
            if content_hash not in fingerprints:
                fingerprints[content_hash] = compute_fingerprint(canonicalize_event(event))
            if self._state.find_requested_duplicate(fingerprints[content_hash]) is None:
                yield index
            elif len(seen_hashes) > _MIN_SCAN_COUNT + _SCANS_PER_CANDIDATE * top_count:
                return


def find_best_per_task(tasks: Sequence[str], priority: Doubles) -> Integers:
    """Return the index of each task's highest positive priority, the first one in a tie.

    Tasks are in the order of their first positive priority.
    """
    is_positive = priority > 0
    indices = is_positive.nonzero()[0]
    if len(indices) < len(tasks):
        tasks, priority = list(compress(tasks, is_positive.tolist())), priority[indices]
    code_by_task: dict[str, int] = defaultdict(count().__next__)
    codes = to_integers(map(code_by_task.__getitem__, tasks))
    maxima = np.zeros(len(code_by_task))
    np.maximum.at(maxima, codes, priority)
    at_maximum = (priority == maxima[codes]).nonzero()[0]
    best_indices = np.full(len(maxima), len(codes))
    np.minimum.at(best_indices, codes[at_maximum], at_maximum)
    return indices.take(best_indices)
