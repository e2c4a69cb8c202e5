"""What erasures covered, so that feedback cannot store an erased event again from another copy."""

from collections.abc import Iterable
from hashlib import blake2b
from math import inf

from msgspec import field

from stream_alp.messages.records import EventId, encode
from stream_alp.state.base import Part

_ALL_EVENTS = ""


def compute_digest(salt: str, task: str, event_id: EventId | None = None) -> str:
    """Return a hash of a task, or of one of its ids. The journal must keep neither name."""
    name = salt, task, None if event_id is None else str(event_id)
    return blake2b(encode(name), digest_size=8).hexdigest()


class ErasureLog(Part):
    """For each digest, the time up to which its events are erased."""

    _cutoffs: dict[str, float] = field(default_factory=dict)
    _latest_cutoff: float | None = None

    def has_cutoff_after(self, time: float) -> bool:
        """Return whether any event from `time` could be erased."""
        return self._latest_cutoff is not None and time <= self._latest_cutoff

    def covers(self, salt: str, task: str, event_id: EventId, time: float) -> bool:
        """Return whether an erasure covered this event, which existed at `time`."""
        if not self.has_cutoff_after(time):
            return False
        digests = _ALL_EVENTS, compute_digest(salt, task), compute_digest(salt, task, event_id)
        return any(time <= self._cutoffs.get(digest, -inf) for digest in digests)

    # Mutators

    def add(self, digests: Iterable[str] | None, cutoff: float) -> None:
        """`digests` of None covers every event."""
        for digest in (_ALL_EVENTS,) if digests is None else digests:
            self._cutoffs[digest] = max(self._cutoffs.get(digest, cutoff), cutoff)
        if not self.has_cutoff_after(cutoff):
            self._latest_cutoff = cutoff

    def cover_all_events(self) -> None:
        """Extend the erasures so far to every event, once the digests no longer identify them."""
        if self._latest_cutoff is not None:
            self._cutoffs = {_ALL_EVENTS: self._latest_cutoff}

    def clamp_times(self, now: float) -> None:
        if self.has_cutoff_after(now):
            self._cutoffs = {digest: min(time, now) for digest, time in self._cutoffs.items()}
            self._latest_cutoff = now
