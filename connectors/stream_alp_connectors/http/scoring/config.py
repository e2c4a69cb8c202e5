"""The limits, timeouts and intervals of the API."""

from dataclasses import dataclass

MEBIBYTE = 2**20


@dataclass(frozen=True, kw_only=True)
class ServeConfig:
    """Every queue and buffer of the server has one of these bounds."""

    max_body_bytes: int = 8 * MEBIBYTE
    max_header_bytes: int = 64 * 1024
    max_list_length: int = 10_000
    # For each endpoint: the requests that wait for a batch.
    max_queued_requests: int = 1_024
    # For each endpoint: unanswered bodies may take this many times `max_body_bytes`.
    max_buffered_bodies: int = 16
    # Predicted events that are not yet written. Beyond this, the oldest are dropped.
    max_unwritten_bytes: int = 64 * MEBIBYTE

    # A batch stops growing at this size.
    max_batch_bytes: int = MEBIBYTE
    # A larger batch is predicted on a thread, so that probes and rejections do not wait for it.
    max_inline_bytes: int = 128 * 1024

    body_timeout_seconds: float = 30.0
    # Above a load balancer's usual 60 s, or it would reuse connections that are being closed.
    idle_timeout_seconds: int = 75
    shutdown_timeout_seconds: int = 10
    feedback_timeout_seconds: float = 10.0
    journal_poll_interval_seconds: float = 0.05
    proposal_interval_seconds: float = 0.1
    # A proposal that could not be sent in this time is dropped: its event may have been erased.
    proposal_ttl_seconds: float = 5.0
    # A write that takes longer marks the server as degraded.
    slow_write_seconds: float = 5.0
