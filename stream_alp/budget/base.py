"""The interface of a label budget."""

from abc import ABC, abstractmethod
from math import floor

from stream_alp.state import JournalState

# A proposal lives for the time that this many tokens take to accrue. A longer TTL gives the
# coordinator more candidates, but an older model scored them.
PROPOSAL_TTL_TOKENS = 4
_ROUNDING_TOLERANCE = 1e-6


class Budget(ABC):
    """Derives limits from a `JournalState`. Each subclass defines the unit of time."""

    # Whether time is in Unix seconds. Retention applies only then.
    uses_wall_clock = False

    @abstractmethod
    def get_request_rate(self, state: JournalState) -> float:
        """Return the request tokens that accrue in one unit of time."""

    @abstractmethod
    def get_proposal_ttl(self, state: JournalState) -> float:
        """Return the time after which a proposal expires."""

    @abstractmethod
    def get_remaining_quota(self, state: JournalState, now: float) -> int:
        """Return the number of requests left under the hard cap."""

    @abstractmethod
    def get_available_tokens(self, state: JournalState, now: float) -> int:
        """Return the number of requests that the rate allows, at most the remaining quota."""

    @abstractmethod
    def get_available_audits(self, state: JournalState, now: float) -> int:
        """Return the number of audits that the audit fraction allows."""

    @abstractmethod
    def get_available_samples(self, state: JournalState, now: float) -> int:
        """Return the number of unlabeled events that may enter the journal."""

    def get_replacement_quota(self, state: JournalState, now: float) -> int:
        """Return the number of replacements for expiring samples that may enter the journal."""
        return 0


def floor_tokens(tokens: float) -> int:
    """Round `tokens` down to a count >= 0, without losing one to floating-point error."""
    return max(0, floor(tokens + _ROUNDING_TOLERANCE))
