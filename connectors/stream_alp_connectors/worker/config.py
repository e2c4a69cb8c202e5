"""A worker's parameters: the user's options, and its timeouts, intervals and limits."""

import random
import time
from collections.abc import Callable, Container
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from stream_alp_connectors.serialization.config import RegistryOptions

if TYPE_CHECKING:
    from stream_alp_connectors.files import Columns


class Clock(Protocol):
    """The functions of the `time` module that a worker calls. All values are in seconds."""

    def time(self) -> float: ...

    def monotonic(self) -> float: ...

    def sleep(self, seconds: float, /) -> None: ...


@dataclass(frozen=True, kw_only=True)
class WorkerConfig:
    """Timeouts, intervals, limits and sources of nondeterminism, for Kafka and embedded mode."""

    clock: Clock = time
    # Seeds the choice of proposals on Kafka.
    rng: random.Random = field(default_factory=random.SystemRandom)
    # Takes the thread count and the thread name prefix.
    create_executor: Callable[[int, str], Executor] = ThreadPoolExecutor
    # The `MODULE:FACTORY` names of the River learners that this process may import.
    allowed_factories: Container[str] = ()

    # /healthz fails once a thread has recorded no heartbeat for this long.
    stall_timeout_seconds: float = 30.0
    # A model hub or a mounted directory may recover without any change of settings.
    model_retry_interval_seconds: float = 60.0
    snapshot_interval_seconds: float = 60.0
    # Fewer entries than this are applied about as quickly as a snapshot loads.
    min_entries_per_snapshot: int = 20_000
    # The size of a training step, between which a rebuild lets scoring continue.
    examples_per_step: int = 256
    # The service's gauges compete with scoring for the GIL. A result that took more CPU time than
    # this is cached, for `metrics_ttl_factor` times that time.
    max_uncached_seconds: float = 0.02
    metrics_ttl_factor: float = 50.0

    # Kafka only.
    registry_options: RegistryOptions = field(default_factory=RegistryOptions)
    commit_interval_seconds: float = 0.1
    coordinator_step_interval_seconds: float = 0.1
    # Brokers look for expired transactions every 10 s, so one that a dead worker left open blocks
    # readers for at most 14 s. A scorer's is open only while a scored batch is written.
    scorer_transaction_timeout_seconds: float = 4.0
    # How long a new coordinator waits for its journal reader to make progress.
    catch_up_timeout_seconds: float = 15.0
    # The delay before a thread restarts after a transient error.
    retry_interval_seconds: float = 0.5
    # The maximum age of the journal's copy of the scorers' offsets.
    checkpoint_interval_seconds: float = 10.0
    topic_check_interval_seconds: float = 10.0
    transaction_check_interval_seconds: float = 15.0
    purge_check_interval_seconds: float = 10.0
    # A shorter journal is read about as quickly as a published status report.
    min_status_position: int = 50_000
    # Reports are this far apart, or `status_interval_factor` times the duration of the last one.
    status_interval_seconds: float = 5.0
    status_interval_factor: float = 200.0
    idle_status_interval_seconds: float = 60.0
    # How long after feedback was sent its event may still arrive. A `serve` process can need
    # longer than a producer, when it reconnects after an outage.
    id_grace_seconds: float = 5.0
    block_grace_seconds: float = 30.0
    # Of one lane. The rest stays in the labels topic. More lets one pass over a topic find more.
    max_queued_feedback: int = 5_000
    # The index for `feedback_window_seconds` takes 24 bytes for each.
    max_indexed_events: int = 10_000_000
    # Whether start-up trims the heap, and exempts what it has built from garbage collection.
    freezes_heap: bool = True

    # Embedded mode only.
    max_batch_size: int = 2_000
    # Above this size, the oldest events that are retained for feedback are deleted.
    max_retained_bytes: int = 2**30
    # How long training may delay a batch. A rebuild that needs more continues after the batch.
    training_timeout_seconds: float = 0.1
    # How long an erasure waits for readers to release the write-ahead log.
    scrub_timeout_seconds: float = 30.0
    scrub_retry_interval_seconds: float = 60.0
    # How long a scrape waits for a commit, before it serves the previous gauges.
    state_copy_timeout_seconds: float = 2.0


DEFAULT_CONFIG = WorkerConfig()


@dataclass(frozen=True, kw_only=True)
class WorkerOptions:
    """The inputs and outputs of one worker."""

    # The host and port of /metrics, /healthz and /readyz. Port 0 selects a free port.
    metrics_address: tuple[str, int] | None = None

    # Kafka only. The name is the stable part of the scorer's transactional id.
    worker_name: str | None = None
    snapshot_directory: Path | None = None

    # Embedded mode only. `source` is a path, "-" for standard input, or None for no input.
    source: str | None = None
    columns: "Columns | None" = None
    # Whether to keep running after the input ends. A worker with no `source` always does.
    follow: bool = False
