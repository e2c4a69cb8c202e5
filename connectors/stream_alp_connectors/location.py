"""The location of a service: an app on Kafka, or a state directory.

Each location imports its implementation on first use, which keeps the CLI's start-up short.
"""

import logging
import os
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from threading import Event, Lock
from typing import TYPE_CHECKING, Any, ClassVar

from stream_alp.errors import InvalidSettingsError
from stream_alp_connectors.kafka.config import KafkaConfig
from stream_alp_connectors.worker.config import DEFAULT_CONFIG, WorkerConfig, WorkerOptions

if TYPE_CHECKING:
    from stream_alp.settings import Settings
    from stream_alp_connectors.client import ServiceClient
    from stream_alp_connectors.worker.context import WorkerContext
    from stream_alp_connectors.worker.follower import JournalFollower

log = logging.getLogger(__name__)


class ServiceLocation(ABC):
    """Creates a service, and opens clients and runs workers on it. `str` names it for users."""

    # Whether a worker reads `WorkerOptions.source`, and not a topic.
    reads_input: ClassVar[bool]

    @abstractmethod
    def open_client(self) -> "ServiceClient":
        """Return a client, which the caller must close."""

    @abstractmethod
    def open_follower(
        self, context: "WorkerContext", lock: Lock, snapshot_directory: Path | None
    ) -> AbstractContextManager["JournalFollower"]:
        """Return a follower of the journal. `snapshot_directory` applies only to Kafka."""

    @abstractmethod
    def create_service(
        self,
        settings: "Settings",
        partition_count: int,
        uses_default_features: bool = False,
        starts_at_end: bool = False,
    ) -> None:
        """Create the service, or do nothing if it exists with the same `settings`.

        With `uses_default_features`, a new service has static features if they are available.
        `partition_count` and `starts_at_end`, which skips the events topic's existing records,
        apply only to Kafka. Raises StreamAlpError if the settings differ.
        """

    def run_worker(
        self, options: WorkerOptions, stop: Event, config: WorkerConfig = DEFAULT_CONFIG
    ) -> None:
        """Run a worker until `stop` is set or its input ends, and serve its metrics if asked."""
        from stream_alp_connectors.metrics import serve_metrics
        from stream_alp_connectors.worker.context import WorkerContext

        context = WorkerContext(config, stop)
        with ExitStack() as stack:
            if options.metrics_address is not None:
                host, port = options.metrics_address
                port = stack.enter_context(serve_metrics(context, host, port))
                log.info("metrics at http://%s:%d/metrics", host, port)
            self._run_worker(options, context)

    @abstractmethod
    def _run_worker(self, options: WorkerOptions, context: "WorkerContext") -> None: ...


@dataclass(frozen=True)
class EmbeddedLocation(ServiceLocation):
    """A service in a state directory."""

    state_directory: Path
    reads_input = True

    def open_client(self) -> "ServiceClient":
        from stream_alp_connectors.embedded import EmbeddedServiceClient

        return EmbeddedServiceClient(self.state_directory)

    def open_follower(
        self, context: "WorkerContext", lock: Lock, snapshot_directory: Path | None
    ) -> AbstractContextManager["JournalFollower"]:
        from stream_alp_connectors.embedded.follower import EmbeddedFollower

        # Every process that writes to a state directory coordinates.
        context.health.is_coordinator = True
        return EmbeddedFollower(self.state_directory, context.config, lock)

    def create_service(
        self,
        settings: "Settings",
        partition_count: int,
        uses_default_features: bool = False,
        starts_at_end: bool = False,
    ) -> None:
        from stream_alp_connectors.embedded import create_service

        create_service(self.state_directory, settings, uses_default_features=uses_default_features)

    def _run_worker(self, options: WorkerOptions, context: "WorkerContext") -> None:
        from stream_alp_connectors.embedded.pipe import run_worker

        run_worker(self.state_directory, options, context)

    def __str__(self) -> str:
        return str(self.state_directory)


@dataclass(frozen=True)
class KafkaLocation(ServiceLocation):
    """A service on Kafka."""

    kafka_config: KafkaConfig
    reads_input = False

    def open_client(self) -> "ServiceClient":
        from stream_alp_connectors.kafka.service_client import KafkaServiceClient

        return KafkaServiceClient(self.kafka_config)

    def open_follower(
        self, context: "WorkerContext", lock: Lock, snapshot_directory: Path | None
    ) -> AbstractContextManager["JournalFollower"]:
        from stream_alp_connectors.kafka.follower import open_follower

        return open_follower(self.kafka_config, context.config, lock, snapshot_directory)

    def create_service(
        self,
        settings: "Settings",
        partition_count: int,
        uses_default_features: bool = False,
        starts_at_end: bool = False,
    ) -> None:
        from stream_alp_connectors.kafka.provisioning import create_service

        create_service(
            self.kafka_config, settings, partition_count, uses_default_features, starts_at_end
        )

    def _run_worker(self, options: WorkerOptions, context: "WorkerContext") -> None:
        from stream_alp_connectors.kafka.worker import run_worker

        run_worker(self.kafka_config, options, context)

    def __str__(self) -> str:
        return f"{self.kafka_config.app} on {self.kafka_config.bootstrap}"


def connect(state: str | os.PathLike[str] | None = None, **kafka: Any) -> "ServiceClient":
    """Return a client for `connect(state=DIR)` or `connect(bootstrap=..., app=...)`.

    Further keywords are the fields of `KafkaConfig`. Raises InvalidSettingsError unless exactly
    one of the two forms is used.
    """
    if (state is None) == (not kafka):
        raise InvalidSettingsError("give either `state`, or `bootstrap` and `app`")
    if state is None:
        return KafkaLocation(KafkaConfig(**kafka)).open_client()
    return EmbeddedLocation(Path(state)).open_client()
