"""Selects the overriding votes that can serve as gold labels for other teachers' reliability.

A reviewer who only corrects mistakes would make every teacher look wrong. So an override that was
sent unasked, after another vote, counts only if its teacher's reviews are not of that kind.
"""

from collections import Counter
from collections.abc import Sequence

from stream_alp.messages.records import CORRECTION_TEACHER, Label
from stream_alp.state import StoredItem, Vote

# Reviews that cover this fraction of the voted items cannot be a selection of the mistakes.
MIN_REVIEWED_FRACTION = 0.8
# Nor are those that confirm this fraction of the votes. This does not apply to corrections, which
# are made in sight of the label, and often from a list of the likeliest mistakes.
MIN_CONFIRMED_FRACTION = 0.5


def select_gold_labels(
    items: Sequence[StoredItem], authoritative_teachers: frozenset[str]
) -> list[Label | None]:
    """Return the gold label of each of `items`, or None."""
    overrides = [item.find_override(authoritative_teachers) for item in items]
    review_counts, confirmed_counts = Counter[str | None](), Counter[str | None]()
    is_review, voted_count = [], 0
    for item, override in zip(items, overrides, strict=True):
        votes = [
            vote
            for vote in item.votes
            if vote.label is not None and vote.teacher not in authoritative_teachers
        ]
        voted_count += bool(votes)
        is_review.append(override is not None and _is_review(override, votes))
        if override is not None and is_review[-1]:
            review_counts[override.teacher] += 1
            confirmed_counts[override.teacher] += votes[0].label == override.label
    representative_teachers = {
        teacher
        for teacher, count in review_counts.items()
        if count >= MIN_REVIEWED_FRACTION * voted_count
        or (
            teacher != CORRECTION_TEACHER
            and confirmed_counts[teacher] >= MIN_CONFIRMED_FRACTION * count
        )
    }
    return [
        vote.label if vote and (not flag or vote.teacher in representative_teachers) else None
        for vote, flag in zip(overrides, is_review, strict=True)
    ]


def _is_review(override: Vote, other_votes: Sequence[Vote]) -> bool:
    is_later = any(vote.position < override.position for vote in other_votes)
    return is_later and override.request_position is None
