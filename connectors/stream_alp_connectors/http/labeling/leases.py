"""Leases open requests to browser tabs, so that no two tabs show the same one."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from stream_alp_connectors.http.labeling.config import ConsoleConfig

# The displayed request, and a few prefetched ones.
MAX_LEASED_REQUESTS = 4
# A server that is down for longer has probably lost its clients.
MAX_RESTART_SECONDS = 1800.0


class _Lease(NamedTuple):
    positions: list[int]
    expiry_time: float


class LeaseTable:
    """The request positions that each client has leased. Not thread-safe."""

    def __init__(self, ttl_seconds: float) -> None:
        self._ttl_seconds = ttl_seconds
        self._leases: dict[str, _Lease] = {}

    def renew(
        self, client_id: str, claimed: Collection[int], available: Sequence[int], now: float
    ) -> list[int]:
        """Lease and return the `claimed` positions that are `available`, and then the first others.

        A client may claim any unleased position, so it loses nothing to an expiry or a restart.
        """
        self.release(client_id)
        self._leases = {key: x for key, x in self._leases.items() if x.expiry_time > now}
        taken = {position for lease in self._leases.values() for position in lease.positions}
        free = dict.fromkeys(position for position in available if position not in taken)
        leased = [x for x in dict.fromkeys(claimed) if x in free][:MAX_LEASED_REQUESTS]
        for position in leased:
            del free[position]
        # Prefetching must leave one request for each client that has none.
        surplus_count = len(free) - sum(not lease.positions for lease in self._leases.values())
        new_count = max(min(MAX_LEASED_REQUESTS - len(leased), surplus_count), 0 if leased else 1)
        leased += list(free)[:new_count]
        self._leases[client_id] = _Lease(leased, now + self._ttl_seconds)
        return leased

    def release(self, client_id: str) -> None:
        self._leases.pop(client_id, None)


class GracePeriod:
    """The time after start-up in which clients reclaim the leases of the previous server.

    It covers the requests up to the journal `position`. The modification time of the empty file
    `marker` shows whether there were leases. Without one, there may always have been.
    """

    def __init__(self, position: int, marker: Path | None, config: ConsoleConfig) -> None:
        self.position = position
        self._marker = marker
        self._clock = clock = config.clock
        had_leases = marker is None or (
            marker.exists() and clock.time() - marker.stat().st_mtime < MAX_RESTART_SECONDS
        )
        self._end_time = clock.monotonic() + had_leases * config.answer_window_seconds

    @property
    def remaining_seconds(self) -> float:
        return max(self._end_time - self._clock.monotonic(), 0.0)

    def record_lease(self) -> None:
        if self._marker is not None:
            # Labeling must not stop for a marker that another user owns.
            with suppress(PermissionError):
                self._marker.touch(0o600)
