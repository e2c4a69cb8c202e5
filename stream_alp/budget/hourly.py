"""The budget of a service."""

from stream_alp.budget.base import PROPOSAL_TTL_TOKENS, Budget, floor_tokens
from stream_alp.state import JournalState
from stream_alp.state.clock import HOUR

# Must exceed the coordinator failover time.
MIN_PROPOSAL_TTL_SECONDS = 20.0
MAX_PROPOSAL_TTL_SECONDS = 900.0
# These bound the journal's size by the label count, however many samples a learner requests.
INITIAL_SAMPLE_QUOTA = 20_000
SAMPLES_PER_LABEL = 10


class HourlyBudget(Budget):
    """At most `labels_per_hour` requests in any hour. Time is in seconds."""

    uses_wall_clock = True

    def get_request_rate(self, state: JournalState) -> float:
        return state.settings.labels_per_hour / HOUR

    def get_proposal_ttl(self, state: JournalState) -> float:
        ttl_seconds = PROPOSAL_TTL_TOKENS * HOUR / max(state.settings.labels_per_hour, 1)
        return min(max(ttl_seconds, MIN_PROPOSAL_TTL_SECONDS), MAX_PROPOSAL_TTL_SECONDS)

    def get_remaining_quota(self, state: JournalState, now: float) -> int:
        open_quota = state.settings.open_requests_max - state.request_log.open_count
        hourly_quota = state.settings.labels_per_hour - state.budget_usage.count_requests(now)
        return max(0, min(hourly_quota, open_quota))

    def get_available_tokens(self, state: JournalState, now: float) -> int:
        tokens = state.budget_usage.get_request_tokens(now, state.settings)
        return min(floor_tokens(tokens), self.get_remaining_quota(state, now))

    def get_available_audits(self, state: JournalState, now: float) -> int:
        return floor_tokens(state.budget_usage.get_audit_tokens(now, state.settings))

    def get_available_samples(self, state: JournalState, now: float) -> int:
        capacity = (
            INITIAL_SAMPLE_QUOTA + SAMPLES_PER_LABEL * state.labeled_count - state.unlabeled_count
        )
        return max(0, min(self.get_replacement_quota(state, now), capacity))

    def get_replacement_quota(self, state: JournalState, now: float) -> int:
        return floor_tokens(state.budget_usage.get_sample_tokens(now, state.settings))
