"""A worker that exits leaves a snapshot from which the next one need not train."""

from stream_alp.messages.commands import Configure
from stream_alp.messages.records import Event
from stream_alp_connectors.embedded import EmbeddedServiceClient
from stream_alp_connectors.embedded.worker import EmbeddedWorker
from stream_alp_connectors.worker.config import WorkerConfig
from tests.connectors.teacher.support import create_test_service
from tests.harness import generate_rows, to_example


def run_worker(state_directory):
    """Return whether the next start has nothing to train."""
    config = WorkerConfig(min_entries_per_snapshot=100)
    with EmbeddedServiceClient(state_directory, config) as service:
        worker = EmbeddedWorker(service, lambda predictions: None)
        worker.score([Event(1, "shop", "hello")])
        worker.finish()
    with EmbeddedServiceClient(state_directory, config) as service:
        return service.load_replica().trainer.is_caught_up


def test_short_run_saves_a_snapshot_and_replaces_it_after_a_rebuild(tmp_path):
    with create_test_service(tmp_path, labels_per_hour=0) as service:
        service.send_labels(list(map(to_example, generate_rows(50))))
        assert run_worker(tmp_path)
        service.submit_command(Configure("seed", {"seed": 1}))
        assert run_worker(tmp_path)
        assert not run_worker(tmp_path), "a few entries must not rewrite the snapshot"
