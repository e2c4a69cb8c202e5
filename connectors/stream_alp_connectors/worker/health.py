"""A worker's liveness and readiness. Its own threads write them, and other threads read them."""

from stream_alp_connectors.worker.config import WorkerConfig


class WorkerHealth:
    """The state behind /healthz and /readyz."""

    def __init__(self, config: WorkerConfig) -> None:
        # Whether the worker has read the journal to its end and trained on it.
        self.is_started = False
        self.is_coordinator = False
        # Whether any model can serve, and why the configured one cannot be built.
        self.has_model = False
        self.model_error: str | None = None
        # Why scoring is paused on a batch that cannot be decoded yet.
        self.input_error: str | None = None
        self._config = config
        self._heartbeat_times = {"worker": config.clock.monotonic()}

    @property
    def is_ready(self) -> bool:
        return self.is_started and self.has_model

    def record_heartbeat(self, thread_name: str = "worker") -> None:
        """Call on every iteration of a thread's loop, whether busy or idle."""
        self._heartbeat_times[thread_name] = self._config.clock.monotonic()

    def get_stall_reason(self) -> str | None:
        """Return which thread has exceeded the stall timeout, if any. Start-up has no timeout."""
        for thread_name, heartbeat_time in self._heartbeat_times.copy().items():
            seconds = self._config.clock.monotonic() - heartbeat_time
            if self.is_started and seconds > self._config.stall_timeout_seconds:
                return f"the {thread_name} has made no progress for {seconds:.0f} seconds"
        return None

    def get_readiness_problem(self) -> str | None:
        """Return why the worker is not ready, or None."""
        if self.model_error is None and not self.is_ready:
            return "still starting"
        return self.get_stall_reason() or self.model_error or self.input_error
