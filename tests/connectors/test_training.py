from stream_alp.formats.model_file import encode_model
from stream_alp_connectors.embedded import EmbeddedServiceClient
from stream_alp_connectors.training import create_trainer, load_trainer
from stream_alp_connectors.worker.config import WorkerConfig
from tests.connectors.teacher.support import create_test_service
from tests.harness import generate_rows, to_example


def test_model_from_a_snapshot_equals_one_from_the_journal(tmp_path):
    examples = list(map(to_example, generate_rows(60)))
    create_test_service(tmp_path).close()
    with EmbeddedServiceClient(tmp_path, WorkerConfig(min_entries_per_snapshot=1)) as service:
        service.send_labels(examples[:40])
        service.load_replica().trainer.catch_up()
        service.snapshots.save_if_due(service.load_replica(), last=True)
        service.send_labels(examples[40:])
    with EmbeddedServiceClient(tmp_path) as service:
        trainer = load_trainer(service)
        assert trainer.cursor.example_count == 40
        assert encode_model(trainer) == encode_model(create_trainer(service.read_state()))
