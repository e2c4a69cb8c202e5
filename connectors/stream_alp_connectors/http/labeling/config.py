"""The console's timeouts and intervals."""

import time
from dataclasses import dataclass

from stream_alp_connectors.worker.config import DEFAULT_CONFIG, Clock, WorkerConfig


@dataclass(frozen=True, kw_only=True)
class ConsoleConfig:
    """Every duration is in seconds."""

    clock: Clock = time
    # For the replica that explains predictions.
    worker_config: WorkerConfig = DEFAULT_CONFIG

    # A tab accepts answers for this long after a renewal, and a restarted server waits as long.
    answer_window_seconds: float = 15.0
    # Longer than that window, so that an answer that an outage delays still finds its lease.
    lease_ttl_seconds: float = 60.0
    # A running coordinator journals an answer or a command much sooner than this.
    journal_timeout_seconds: float = 20.0
    # How long a correction waits to appear in the journal, before it is reported as only durable.
    correction_timeout_seconds: float = 2.0
    lock_timeout_seconds: float = 10.0
    # Reading the journal while nobody asks keeps the next request's backlog short.
    follow_interval_seconds: float = 2.0
    poll_interval_seconds: float = 0.1
    # How long a request waits for background work, before it gets the previous result.
    background_timeout_seconds: float = 0.3
    # How long a search waits for the label index, before the page must repeat it.
    index_timeout_seconds: float = 10.0
    # The examples behind the first review results of a large service.
    review_preview_size: int = 5_000
    # The overview scans the whole state, so it is cached for this multiple of its duration.
    overview_ttl_factor: float = 20.0
    # The replica is a second copy of the state, so it is released when it is not used.
    replica_idle_timeout_seconds: float = 1800.0
