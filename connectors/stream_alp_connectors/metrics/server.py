"""Serves /metrics, /healthz and /readyz."""

import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from socketserver import ThreadingMixIn
from threading import Thread
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from prometheus_client import (
    CollectorRegistry,
    ProcessCollector,
    disable_created_metrics,
    make_wsgi_app,
)

from stream_alp.errors import StreamAlpError
from stream_alp_connectors.metrics.service import ServiceCollector
from stream_alp_connectors.worker.context import WorkerContext
from stream_alp_connectors.worker.health import WorkerHealth


@contextmanager
def serve_metrics(context: WorkerContext, host: str, port: int) -> Iterator[int]:
    """Serve on background threads, and yield the bound port. A `port` of 0 selects a free one.

    Raises StreamAlpError if the address cannot be bound.
    """
    try:
        server = _Server(host, port)
    except (OSError, OverflowError) as error:
        raise StreamAlpError(f"cannot serve metrics on {host} port {port}: {error}") from None
    with server:
        server.set_app(_create_application(context))
        Thread(target=server.serve_forever, args=[0.2], name="metrics", daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def create_registry(context: WorkerContext) -> CollectorRegistry:
    """Return a registry with the series of the worker, the service and the process."""
    # The `_created` series would double the size of the counters' output, and no query uses them.
    disable_created_metrics()  # type: ignore[no-untyped-call]
    registry = CollectorRegistry()
    registry.register(context.metrics.registry)
    registry.register(ServiceCollector(context))
    ProcessCollector(registry=registry)
    return registry


def _create_application(context: WorkerContext) -> WSGIApplication:
    metrics: WSGIApplication = make_wsgi_app(create_registry(context))

    def application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        path = environ["PATH_INFO"]
        if path == "/metrics":
            return metrics(environ, start_response)
        status, text = _check_health(context.health, path)
        start_response(status, [("Content-Type", "text/plain; charset=utf-8")])
        return [f"{text}\n".encode()]

    return application


def _check_health(health: WorkerHealth, path: str) -> tuple[str, str]:
    if path not in ("/healthz", "/readyz"):
        return "404 Not Found", "try /metrics, /healthz or /readyz"
    problem = health.get_readiness_problem() if path == "/readyz" else health.get_stall_reason()
    if problem:
        return "503 Service Unavailable", problem
    # A restart would not repair the model, and would interrupt the coordinator that can.
    return "200 OK", f"degraded: {health.model_error}" if health.model_error else "ok"


class _Handler(WSGIRequestHandler):
    # An idle connection must not hold its thread indefinitely.
    timeout = 10

    def handle(self) -> None:
        with suppress(TimeoutError, ConnectionError):
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        """Probes and scrapes would flood the worker's log."""


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True

    def __init__(self, host: str, port: int) -> None:
        if ":" in host:
            self.address_family = socket.AF_INET6
        super().__init__((host, port), _Handler)
