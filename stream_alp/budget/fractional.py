"""The budget of a replay."""

from math import floor

from stream_alp.budget.base import PROPOSAL_TTL_TOKENS, Budget, floor_tokens
from stream_alp.learners.query_budget import compute_token_balance
from stream_alp.state import JournalState

# Caps the proposal TTL at this fraction of the events so far: early on, a prompt label is worth
# more than a larger candidate set.
_MAX_TTL_FRACTION = 1 / 50
_UNLIMITED = 10**9


class FractionalBudget(Budget):
    """At most `fraction * n + INITIAL_TOKENS` requests after n events. Time is the event count.

    Available tokens lag the cap by the proposal TTL, so the cap also holds when each request is
    dated by its event.
    """

    def __init__(self, fraction: float) -> None:
        self.fraction = fraction
        self.ttl_event_count = 0.0

    def set_batch_size(self, batch_size: int, now: float) -> None:
        """Set the proposal TTL for a batch of `batch_size` events that follows `now` events."""
        self.ttl_event_count = batch_size
        if self.fraction:
            self.ttl_event_count += min(
                PROPOSAL_TTL_TOKENS / self.fraction, now * _MAX_TTL_FRACTION
            )

    def get_request_rate(self, state: JournalState) -> float:
        return self.fraction

    def get_proposal_ttl(self, state: JournalState) -> float:
        return self.ttl_event_count

    def get_remaining_quota(self, state: JournalState, now: float) -> int:
        return max(0, floor(compute_token_balance(self.fraction, now, state.request_count)))

    def get_available_tokens(self, state: JournalState, now: float) -> int:
        quota = self.get_remaining_quota(state, max(0.0, now - self.ttl_event_count))
        # Reserve a token for the next audit, whose event may be older than the TTL.
        return max(0, quota - bool(state.settings.audit and self.fraction))

    def get_available_audits(self, state: JournalState, now: float) -> int:
        return floor_tokens(state.settings.audit * self.fraction * now - len(state.audit_log))

    def get_available_samples(self, state: JournalState, now: float) -> int:
        return _UNLIMITED if state.settings.samples_per_hour else 0
