"""The cap of a fractional budget, and the classifiers' rule for spending it event by event."""

import numpy as np

from stream_alp._native.jit import jit_inline, jit_kernel
from stream_alp.array_types import Doubles, Flags

INITIAL_TOKENS = 10
_WINDOW_SIZE = 256
# A token reserve covers bursts of high priorities. It starts at 1, so that the first labels are
# not delayed, and grows by 1 for this many queries.
_QUERIES_PER_RESERVED_TOKEN = 50
_MAX_RESERVED_TOKENS = INITIAL_TOKENS / 2
# Indices into a query budget. A ring buffer of the latest priorities starts at `_WINDOW_START`.
_FRACTION, _QUERY_COUNT, _EVENT_COUNT, _WINDOW_START = range(4)


def compute_token_balance(fraction: float, event_count: float, query_count: float) -> float:
    """Return the queries left after `event_count` events and `query_count` queries."""
    return fraction * event_count + INITIAL_TOKENS * (fraction > 0) - query_count


_compute_token_balance_inline = jit_inline(compute_token_balance)


def create_query_budget(fraction: float) -> Doubles:
    """Return the state for `decide_query`, which then queries about `fraction` of the events."""
    budget = np.zeros(_WINDOW_START + _WINDOW_SIZE)
    budget[_FRACTION] = fraction
    return budget


@jit_inline
def decide_query(budget: Doubles, priority: float) -> bool:
    """Record one event, and query it if tokens remain and `priority` is among the recent best."""
    budget[_WINDOW_START + int(budget[_EVENT_COUNT]) % _WINDOW_SIZE] = priority
    budget[_EVENT_COUNT] += 1
    fraction, event_count = budget[_FRACTION], budget[_EVENT_COUNT]
    tokens = _compute_token_balance_inline(fraction, event_count, budget[_QUERY_COUNT])
    if tokens < 1 or priority <= 0:
        return False
    rank = 0
    for index in range(_WINDOW_START, _WINDOW_START + _WINDOW_SIZE):
        rank += budget[index] > priority
    # Unspent tokens lower the threshold, so the balance converges to the reserve.
    reserve = min(1 + budget[_QUERY_COUNT] / _QUERIES_PER_RESERVED_TOKEN, _MAX_RESERVED_TOKENS)
    if rank > min(event_count, _WINDOW_SIZE) * fraction * tokens / reserve:
        return False
    budget[_QUERY_COUNT] += 1
    return True


@jit_kernel
def decide_queries(budget: Doubles, priorities: Doubles) -> Flags:
    """Apply `decide_query` to each of `priorities`, in order."""
    decisions = np.empty(len(priorities), np.bool_)
    for index, priority in enumerate(priorities):
        decisions[index] = decide_query(budget, priority)
    return decisions
