"""/healthz on a real worker, which is stalled by an output that nobody reads."""

import threading
from concurrent.futures import ThreadPoolExecutor

from stream_alp.settings import Settings
from stream_alp.synthetic import CLASSES
from stream_alp_connectors.embedded import EmbeddedServiceClient, EmbeddedWorker, create_service
from stream_alp_connectors.metrics import serve_metrics
from stream_alp_connectors.worker.config import WorkerConfig
from stream_alp_connectors.worker.context import WorkerContext
from tests.connectors.metrics.support import fetch_path, scrape_metrics
from tests.harness import generate_rows, to_event
from tests.waiting import wait_until


def test_health_fails_during_a_stall_and_recovers(tmp_path):
    create_service(tmp_path / "state", Settings(classes=CLASSES))
    context = WorkerContext(WorkerConfig(stall_timeout_seconds=0.5))
    send, drain, stop = (threading.Event() for _ in range(3))

    def run_worker():
        with EmbeddedServiceClient(tmp_path / "state") as service:
            worker = EmbeddedWorker(service, lambda predictions: drain.wait(), context)
            while not stop.wait(0.01):
                worker.process_queued_events()
                if send.is_set():
                    send.clear()
                    worker.score(list(map(to_event, generate_rows(10))))

    with serve_metrics(context, "127.0.0.1", 0) as port, ThreadPoolExecutor(1) as pool:
        future = pool.submit(run_worker)
        try:
            wait_until(lambda: fetch_path(port, "/readyz")[0] == 200, "the worker to be ready")
            send.set()
            wait_until(lambda: fetch_path(port, "/healthz")[0] == 503, "the stall to show")
            assert scrape_metrics(port)["events_total"] == 0
            drain.set()
            wait_until(lambda: fetch_path(port, "/healthz")[0] == 200, "the worker to recover")
            assert scrape_metrics(port)["events_total"] == 10
        finally:
            drain.set()
            stop.set()
        future.result()
