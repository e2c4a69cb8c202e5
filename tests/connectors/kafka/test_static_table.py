import shutil
from dataclasses import replace

import pytest

from stream_alp.messages.commands import Configure
from stream_alp.settings import Settings
from stream_alp.synthetic import CLASSES
from stream_alp_connectors import load_static_table
from stream_alp_connectors.kafka.backup import restore_backup, write_backup
from stream_alp_connectors.kafka.provisioning import create_service
from stream_alp_connectors.kafka.service_client import KafkaServiceClient
from stream_alp_connectors.table_upload import upload_table
from tests.connectors.kafka.support import generate_events, generate_examples, run_test_worker
from tests.static_models import write_model
from tests.waiting import wait_until

pytestmark = pytest.mark.broker


def score_with_table(service, worker, table):
    def is_serving():
        return worker.replica.models.serving.table == table.data

    wait_until(is_serving, "the model of the table")
    expected_count = worker.predictions.total() + 20
    service.send_events(generate_events(20)[0])
    wait_until(lambda: worker.predictions.total() == expected_count, "the predictions")


def test_workers_and_restores_get_the_table_from_the_journal(kafka_config, tmp_path):
    # Each table is larger than a record may be.
    models = [write_model(tmp_path / str(seed), seed, 32_000) for seed in range(2)]
    tables = list(map(load_static_table, models))
    settings = Settings(CLASSES, features="static", static_model=str(models[0]))
    create_service(kafka_config, settings, partition_count=1)
    shutil.rmtree(models[0])
    create_service(kafka_config, settings, partition_count=1)

    with KafkaServiceClient(kafka_config) as service, run_test_worker(kafka_config) as worker:
        service.send_labels(generate_examples(50))
        score_with_table(service, worker, tables[0])
        changes = {"static_model": str(models[1])}
        pin = upload_table(service, settings.apply_changes(changes))
        shutil.rmtree(models[1])
        service.submit_command(Configure("switch", changes | {"static_pin": pin}))
        score_with_table(service, worker, tables[1])

    other_config = replace(kafka_config, app=f"{kafka_config.app}-2")
    write_backup(kafka_config, tmp_path / "backup")
    assert restore_backup(other_config, tmp_path / "backup", 1).labeled_count == 50
    with KafkaServiceClient(other_config) as service, run_test_worker(other_config) as worker:
        score_with_table(service, worker, tables[1])
