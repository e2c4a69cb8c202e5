"""Per-teacher statistics, for the status report and the metrics."""

from collections import Counter
from itertools import islice
from operator import add

from msgspec import Struct

from stream_alp.messages.records import CORRECTION_TEACHER
from stream_alp.state import JournalState
from stream_alp.teachers.reliability import MAX_FITTED_ITEMS, ReliabilityCache, VoteCounts

# A teacher's accuracy is reported once this many of their votes share an item with another's.
_MIN_COMPARED_VOTES = 10


class TeacherSummary(Struct, frozen=True):
    """One teacher's counts and reliability. The field names are keys of `status --json`."""

    name: str
    requests: int
    open: int
    votes: int
    skips: int
    # The request count times the current price.
    spend: float
    requests_last_hour: int
    # The estimated fraction of correct votes, or None if too few overlap with other teachers'.
    reliability: float | None
    reliability_by_task: dict[str, float]
    # Such a teacher is correct by definition, and has no `reliability`.
    authoritative: bool = False


def summarize_teachers(state: JournalState, now: float) -> list[TeacherSummary]:
    """Return each teacher who is configured or has voted, in descending order of votes."""
    open_counts = Counter(request.teacher for request in state.request_log.list_open())
    count_requests, items = state.request_log.count_for_teacher, state.item_store
    latest_items = islice(items.iter_voted_newest_first(), MAX_FITTED_ITEMS)
    has_overlap = items.overlap_count and any(len(item.votes) > 1 for _, item in latest_items)
    accuracies = _estimate_accuracies(state) if has_overlap else {}
    task_accuracies: dict[str, dict[str, float]] = {}
    for (name, task), accuracy in accuracies.items():
        if task is not None:
            task_accuracies.setdefault(name, {})[task] = accuracy
    configured = state.settings.teachers
    summaries = [
        TeacherSummary(
            name,
            requests=count_requests(name),
            open=open_counts[name],
            votes=items.vote_counts.get(name, 0),
            skips=items.skip_counts.get(name, 0),
            spend=count_requests(name) * configured[name].price if name in configured else 0.0,
            requests_last_hour=state.budget_usage.count_for_teacher(name, now),
            reliability=accuracies.get((name, None)),
            reliability_by_task=task_accuracies.get(name, {}),
            authoritative=state.settings.is_authoritative(name),
        )
        for name in {*configured, *items.vote_counts, *items.skip_counts}
        if name != CORRECTION_TEACHER
    ]
    return sorted(summaries, key=lambda summary: (-summary.votes, summary.name))


def _estimate_accuracies(state: JournalState) -> dict[tuple[str, str | None], float]:
    totals: dict[tuple[str, str | None], VoteCounts] = {}
    for model in ReliabilityCache(state).list_models():
        for key, counts in model.count_correct_votes().items():
            totals[key] = VoteCounts(*map(add, counts, totals.get(key, VoteCounts())))
    return {
        key: counts.correct / counts.total
        for key, counts in totals.items()
        if counts.compared >= _MIN_COMPARED_VOTES
    }
