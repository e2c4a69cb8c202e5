import gzip
from dataclasses import replace

import pytest
from click.testing import CliRunner

from stream_alp.errors import StreamAlpError
from stream_alp.messages.commands import Configure, Erase
from stream_alp.messages.records import Answer
from stream_alp_connectors.cli.commands import backup as commands
from stream_alp_connectors.kafka.backup import InvalidBackupError, restore_backup, write_backup
from stream_alp_connectors.kafka.service_client import KafkaServiceClient
from tests.connectors.kafka.support import (
    create_admin_client,
    generate_events,
    generate_examples,
    run_test_worker,
    single_client,
)
from tests.waiting import wait_until

pytestmark = pytest.mark.broker


def invoke_command(command, path, kafka_config):
    flags = ["--bootstrap", kafka_config.bootstrap, "--app", kafka_config.app]
    arguments = [str(path), *flags, "--client", kafka_config.client]
    return CliRunner().invoke(command, arguments, catch_exceptions=False).output


def test_backup_restores_elsewhere_without_erased_text(service, kafka_config, tmp_path):
    path, other_config = (
        tmp_path / "backup.jsonl.gz",
        replace(kafka_config, app=f"{kafka_config.app}-2"),
    )
    service.send_labels(generate_examples(100))
    with run_test_worker(kafka_config):
        service.submit_command(Erase("erase", "bakery"))
        original = service.read_state()
        assert f"Wrote {original.labeled_count} labels" in invoke_command(
            commands.backup, path, kafka_config
        )
    assert b"clinic" in gzip.decompress(path.read_bytes())
    assert b"bakery" not in gzip.decompress(path.read_bytes())
    assert list(tmp_path.iterdir()) == [path]
    assert path.stat().st_mode & 0o77 == 0

    assert f"Restored {original.labeled_count} labels" in invoke_command(
        commands.restore, path, other_config
    )
    with KafkaServiceClient(other_config) as restored, run_test_worker(other_config):
        assert (restored.read_state().item_store, restored.read_state().settings) == (
            original.item_store,
            original.settings,
        )
        restored.send_labels(generate_examples(3, seed=1))
        wait_until(lambda: restored.read_state().labeled_count == original.labeled_count + 3)
    with pytest.raises(StreamAlpError, match="already holds a journal"):
        restore_backup(kafka_config, path, 1)

    content, unused_config = path.read_bytes(), replace(kafka_config, app=f"{kafka_config.app}-3")
    lines = gzip.decompress(content).splitlines(keepends=True)
    for corrupt in (content[:-20], b"", b"plain", gzip.compress(b"".join(lines[:-1]))):
        path.write_bytes(corrupt)
        with pytest.raises(InvalidBackupError):
            restore_backup(unused_config, path, 1)


@single_client
def test_restored_backup_rereads_labels_and_reuses_no_request_id(
    service, kafka_config, client, tmp_path
):
    snapshot_options = {"snapshot_directory": tmp_path, "min_entries_per_snapshot": 10}
    path, topic = tmp_path / "backup.jsonl.gz", kafka_config.topics.journal

    def get_request_ids(state):
        return {state.format_request_id(r.position) for r in state.request_log.iter_requests()}

    def trigger_requests(service_client, seed):
        before = get_request_ids(service_client.read_state())
        service_client.send_events(generate_events(50, seed)[0])
        return wait_until(lambda: get_request_ids(service_client.read_state()) - before)

    with run_test_worker(kafka_config, **snapshot_options):
        service.submit_command(Configure("more", {"labels_per_hour": 3_600_000}))
        service.send_labels(generate_examples(5))
        wait_until(lambda: service.read_state().submitted_example_count == 5)
        trigger_requests(service, 1)
        backed_up_ids = get_request_ids(write_backup(kafka_config, path))
        lost_ids = trigger_requests(service, 2)
        service.send_labels(generate_examples(7, seed=3))
        wait_until(lambda: service.read_state().submitted_example_count == 12)
    with create_admin_client(kafka_config.bootstrap) as admin:
        admin.delete_topics([topic])
    wait_until(lambda: not client.describe_topics([topic]))

    restore_backup(kafka_config, path, 2)
    assert (tmp_path / "snapshot.zip").exists()
    with (
        KafkaServiceClient(kafka_config) as restored,
        run_test_worker(kafka_config, **snapshot_options) as worker,
    ):
        assert not trigger_requests(restored, 4) & lost_ids
        restored.send_labels(
            [Answer(request, "ham") for request in (min(backed_up_ids), *lost_ids)]
        )
        restored.submit_command(Configure("sync", {}))
        assert restored.read_state().submitted_example_count == 12
    assert worker.labels == {"taught": 7, "on_time": 1, "unknown_request": len(lost_ids)}
