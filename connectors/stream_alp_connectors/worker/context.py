"""The objects that all threads of one worker share."""

from threading import Event

from stream_alp_connectors.worker.config import DEFAULT_CONFIG, WorkerConfig
from stream_alp_connectors.worker.health import WorkerHealth
from stream_alp_connectors.worker.metrics import WorkerMetrics


class WorkerContext:
    """A worker's configuration, health and metrics. Setting `stop` shuts the worker down."""

    def __init__(self, config: WorkerConfig = DEFAULT_CONFIG, stop: Event | None = None) -> None:
        self.config = config
        self.clock = config.clock
        self.stop = stop or Event()
        self.health = WorkerHealth(config)
        self.metrics = WorkerMetrics(self.health, config.clock)
