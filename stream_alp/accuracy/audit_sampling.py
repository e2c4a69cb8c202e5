"""Stratified sampling of audits: one event from each consecutive stratum of the stream.

A stratum is the events that were served while the budget accrued one audit, so changes of rate
need no forecast and audits never exceed their fraction. Within a stratum, an event's probability is
proportional to its inclusion score, and its weight is the inverse of that probability.
"""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike, NDArray

from stream_alp.array_types import Flags
from stream_alp.learners.base import Scores
from stream_alp.messages.proposals import AuditProposal
from stream_alp.messages.records import Event, Label

# Keeps inclusion probabilities within a factor of 2.3 of each other.
MIN_ERROR_PROBABILITY = 0.05


def compute_inclusion_score(confidence: ArrayLike) -> NDArray[np.float64]:
    """Return the standard deviation of each prediction's correctness, which minimizes variance.

    Any score gives an unbiased estimate, so miscalibrated `confidence` only widens the interval.
    """
    error = np.fmin(np.fmax(np.subtract(1.0, confidence), MIN_ERROR_PROBABILITY), 0.5)
    return np.asarray(np.sqrt(error * (1 - error)), np.float64)


def draw_audits(
    events: Sequence[Event],
    classes: Sequence[Label],
    scores: Scores,
    count: int,
    rng: np.random.Generator,
    abstained: Flags | None = None,
) -> list[AuditProposal]:
    """Split a scored batch into at most `count` strata, and sample one event from each."""
    inclusion_scores = compute_inclusion_score(scores.confidence)
    return [
        AuditProposal(
            events[index],
            classes[scores.labels[index]],
            float(scores.confidence[index]),
            float(total / inclusion_scores[index]),
            abstained is not None and bool(abstained[index]),
        )
        for index, total in _sample_strata(inclusion_scores, count, rng)
    ]


def merge_audit_strata(
    proposals: Sequence[AuditProposal], count: int, rng: np.random.Generator
) -> list[AuditProposal]:
    """Merge adjacent strata, each represented by one proposal, until at most `count` remain."""
    if len(proposals) <= count:
        return list(proposals)
    inclusion_scores = compute_inclusion_score([proposal.confidence for proposal in proposals])
    stratum_totals = inclusion_scores * [proposal.weight for proposal in proposals]
    return [
        replace(proposals[index], weight=float(total / inclusion_scores[index]))
        for index, total in _sample_strata(stratum_totals, count, rng)
    ]


def _sample_strata(
    sizes: NDArray[np.float64], count: int, rng: np.random.Generator
) -> list[tuple[int, float]]:
    """Return, for each of `count` equal strata, an index sampled by size and the total size."""
    count = min(count, len(sizes))
    ends = sizes.cumsum()
    if count == 1:
        return [(int(ends.searchsorted(rng.random() * ends[-1])), float(ends[-1]))]
    starts = len(sizes) * np.arange(count) // count
    totals = np.add.reduceat(sizes, starts)
    last_indices = np.append(starts[1:], len(sizes)) - 1
    indices = ends.searchsorted(ends[last_indices] - rng.random(count) * totals)
    # Rounding must not move a sample into the previous stratum.
    return list(zip(np.maximum(indices, starts).tolist(), totals.tolist(), strict=True))
