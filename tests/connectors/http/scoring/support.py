"""Runs the API on a thread."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import httpx2
import msgspec
from prometheus_client.parser import text_string_to_metric_families

from stream_alp_connectors.http.auth import Authenticator
from stream_alp_connectors.http.scoring.config import ServeConfig
from stream_alp_connectors.http.scoring.server import run_server
from stream_alp_connectors.http.server import format_url, open_listener
from stream_alp_connectors.worker.context import WorkerContext
from tests.connectors.kafka.support import TEST_CONFIG, generate_events
from tests.waiting import DEFAULT_TIMEOUT_SECONDS, wait_until

TEST_SERVE_CONFIG = ServeConfig(
    journal_poll_interval_seconds=0.02,
    proposal_interval_seconds=0.02,
    feedback_timeout_seconds=DEFAULT_TIMEOUT_SECONDS,
)


class ApiClient(httpx2.Client):
    def predict(self, body, **options):
        return self.post("/v1/predict", json=body, **options).raise_for_status().json()

    def send_feedback(self, body, **options):
        return self.post("/v1/feedback", json=body, **options)

    def read_metric(self, name, **labels):
        """Return the sum of the matching samples, or None if there is none."""
        values = [
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics").text)
            for sample in family.samples
            if sample.name == f"stream_alp_{name}" and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None


def create_client(url):
    return ApiClient(base_url=url, timeout=DEFAULT_TIMEOUT_SECONDS, trust_env=False)


@contextmanager
def run_test_server(location, tokens=None, snapshot_directory=None, **config_changes):
    """Yield a client once the server has read the journal, and raise the server's errors."""
    authenticator, context = Authenticator(tokens), WorkerContext(TEST_CONFIG)
    config = replace(TEST_SERVE_CONFIG, **config_changes)
    with (
        open_listener("127.0.0.1", 0, authenticator) as listener,
        ThreadPoolExecutor(1) as executor,
    ):
        url = format_url(listener)
        future = executor.submit(
            run_server, location, listener, authenticator, config, context, snapshot_directory
        )
        try:
            wait_until(lambda: context.health.is_started or future.done(), "the server to start")
            if future.done():
                future.result()
            with create_client(url) as client:
                yield client
        finally:
            context.stop.set()
            future.result()


def generate_bodies(count, seed):
    return msgspec.to_builtins(generate_events(count, seed)[0])
