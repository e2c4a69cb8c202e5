"""Accuracy, requests, spend and predicted classes, in consecutive intervals of time."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from stream_alp.accuracy import AuditTable, Estimate
from stream_alp.array_types import Doubles
from stream_alp.messages.records import Label
from stream_alp.state import JournalState
from stream_alp.state.clock import HOUR

# More colors than this cannot be told apart.
MAX_CHARTED_CLASSES = 5


class RequestHistory(NamedTuple):
    """The time of each stored request, and its teacher's current price or 0."""

    times: Doubles
    prices: Doubles

    @classmethod
    def from_state(cls, state: JournalState) -> "RequestHistory":
        prices = {name: teacher.price for name, teacher in state.settings.teachers.items()}
        rows = [(x.time, prices.get(x.teacher or "", 0)) for x in state.request_log.iter_requests()]
        return cls(*np.array(rows, np.float64).reshape(-1, 2).T)


class TimeBucket(Struct):
    """The figures of the interval that begins at `start`, in Unix seconds."""

    start: float
    accuracy: Estimate | None
    request_count: int
    spend: float
    # The share of each of `TimeSeries.classes`, and then of all others. Empty without audits.
    class_shares: list[float]


class TimeSeries(Struct):
    """Buckets of equal length. The last one holds the present, and is incomplete."""

    bucket_seconds: float
    # The requests that the current budget allows in one bucket.
    request_limit: float
    # The classes that were predicted most often.
    classes: list[Label]
    buckets: list[TimeBucket]


def compute_time_series(
    audits: AuditTable,
    requests: RequestHistory,
    labels_per_hour: int,
    now: float,
    bucket_seconds: float,
    bucket_count: int,
) -> TimeSeries:
    """Return the `bucket_count` buckets up to `now`. Each starts at a multiple of its length."""
    edges = (now // bucket_seconds + np.arange(1 - bucket_count, 2)) * bucket_seconds
    request_counts, _ = np.histogram(requests.times, edges)
    spends, _ = np.histogram(requests.times, edges, weights=requests.prices)
    totals = Counter(dict(audits.count_predictions(edges[0], edges[-1])))
    frequent = dict(totals.most_common(MAX_CHARTED_CLASSES))
    # In the order of the settings, so that a class keeps its color when the ranking changes.
    classes = [label for label in totals if label in frequent]
    buckets = []
    for index, start in enumerate(edges[:-1].tolist()):
        counts = dict(audits.count_predictions(start, start + bucket_seconds))
        total = sum(counts.values())
        charted = [counts.pop(label, 0.0) for label in classes]
        buckets.append(
            TimeBucket(
                start,
                audits.quality(start, until=start + bucket_seconds).accuracy if total else None,
                int(request_counts[index]),
                float(spends[index]),
                [count / total for count in (*charted, sum(counts.values()))] if total else [],
            )
        )
    return TimeSeries(bucket_seconds, labels_per_hour * bucket_seconds / HOUR, classes, buckets)
