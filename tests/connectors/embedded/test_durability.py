import json
import random
import resource
import shutil
import sqlite3
import subprocess
import sys
import time

import pytest
from msgspec.structs import replace

from stream_alp.errors import JournalError, StreamAlpError
from stream_alp.messages.commands import Erase
from stream_alp.settings import Settings
from stream_alp.synthetic import CLASSES
from stream_alp_connectors import connect
from stream_alp_connectors.embedded import EmbeddedServiceClient, EmbeddedWorker, create_service
from stream_alp_connectors.embedded.lock import FileLock
from stream_alp_connectors.worker.config import WorkerConfig
from stream_alp_connectors.worker.context import WorkerContext
from tests.connectors.cli.support import encode_json_lines, run_cli, start_cli
from tests.harness import generate_rows, has_same_state, to_event, to_example
from tests.waiting import wait_until

# Prints each example's id once the service has acknowledged it.
TEACHER_SCRIPT = """
import sys, time
from stream_alp.messages.records import SubmittedExample
from stream_alp_connectors import connect
with connect(sys.argv[1]) as service:
    for n in range(10**6):
        time.sleep(0.001)
        name = f"{sys.argv[2]}-{n}"
        service.send_labels([SubmittedExample(name, "t", "some words " * 50, label="ham")])
        print(name, flush=True)
"""


@pytest.fixture
def state_directory(tmp_path):
    create_service(tmp_path / "s", Settings(classes=CLASSES, labels_per_hour=100))
    return tmp_path / "s"


def start_teacher(state_directory, name, **options):
    command = [sys.executable, "-c", TEACHER_SCRIPT, state_directory, name]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def read_learned_ids(state_directory):
    with connect(state_directory) as service:
        state = service.read_state()
    return [item.event.id for _, _, item in state.iter_training_examples()]


def test_kill_9_of_competing_writers_loses_no_acknowledged_label(state_directory):
    rng, acknowledged = random.Random(0), []
    for round_index in range(3):
        processes = [start_teacher(state_directory, f"{round_index}{name}") for name in "ab"]
        acknowledged += [process.stdout.readline().strip() for process in processes]
        time.sleep(rng.random() / 5)
        for process in processes:
            process.kill()
            acknowledged += process.communicate()[0].split("\n")[:-1]
    learned = read_learned_ids(state_directory)
    assert set(acknowledged) <= set(learned)
    assert len(learned) == len(set(learned))


def test_failed_writes_lose_no_acknowledged_label(state_directory):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))

    out, err = start_teacher(state_directory, "a", preexec_fn=limit_files).communicate(timeout=120)
    assert "StreamAlpError" in err
    assert out.split() == read_learned_ids(state_directory) != []


def test_full_disk_loses_no_acknowledged_label(state_directory, tmp_path):
    # A file system of 1 MB that only this shell sees. What it holds at the end is copied out.
    unshare = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    (tmp_path / "disk").mkdir()
    mount = "mount -t tmpfs -o size=1m none disk"
    if not shutil.which("unshare") or subprocess.run([*unshare, mount], cwd=tmp_path).returncode:
        pytest.skip("this user cannot mount a file system")
    script = f'{mount} && cp -a s disk && "$0" -c "$1" disk/s a; cp -a disk/s after'
    command = [*unshare, script, sys.executable, TEACHER_SCRIPT]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "disk is full" in result.stderr
    assert result.stdout.split() == read_learned_ids(tmp_path / "after") != []


def test_service_recovers_once_a_full_database_has_space(state_directory):
    examples = list(map(to_example, generate_rows(500)))
    with EmbeddedServiceClient(state_directory) as service:
        service.send_labels(examples[:10])
        service.store._db.execute("PRAGMA max_page_count = 1")
        with pytest.raises(StreamAlpError, match="full"):
            service.send_labels(examples[10:])
        assert service.read_state().labeled_count == 10
        service.store._db.execute("PRAGMA max_page_count = 100000")
        service.send_labels(examples)
    assert read_learned_ids(state_directory) == [example.id for example in examples]


def test_running_worker_learns_from_another_process(state_directory):
    [probe] = generate_rows(1, seed=9)

    def predict():
        worker.stdin.write(encode_json_lines([to_event(probe)]))
        worker.stdin.flush()
        return json.loads(worker.stdout.readline())

    with (
        start_cli("run", "--state", state_directory) as worker,
        connect(state_directory) as service,
    ):
        assert predict()["probability"] == 0.5
        service.send_labels(list(map(to_example, generate_rows(200))))
        wait_until(lambda: predict()["probability"] > 0.6)
        worker.terminate()
        assert worker.wait(60) == 0


def test_worker_serves_and_reports_the_committed_state_after_a_failed_commit(state_directory):
    examples, context = list(map(to_example, generate_rows(500))), WorkerContext()
    with EmbeddedServiceClient(state_directory) as service:
        worker = EmbeddedWorker(service, (predictions := []).extend, context)
        service.store._db.execute("PRAGMA max_page_count = 1")
        with pytest.raises(StreamAlpError, match="full"):
            service.send_labels(examples)
        assert context.metrics.copy_state() is None
        service.store._db.execute("PRAGMA max_page_count = 100000")
        service.send_labels(examples[:10])
        worker.score([to_event(examples[0])])
        assert context.metrics.copy_state().labeled_count == 10
        position = context.metrics.registry.get_sample_value("stream_alp_journal_position")
        assert position == service.read_state().position >= predictions[0].model > 1


def test_successive_workers_share_one_budget(state_directory):
    for seed in range(4):
        with EmbeddedServiceClient(state_directory) as service:
            EmbeddedWorker(service, emit=list).score(list(map(to_event, generate_rows(100, seed))))
            assert service.read_state().request_count == 10


def test_second_worker_is_rejected_until_the_first_exits(state_directory):
    events = encode_json_lines(map(to_event, generate_rows(3)))
    with start_cli("run", "--state", state_directory) as first:
        first.stdin.write(events)
        first.stdin.flush()
        first.stdout.readline()
        second = run_cli("run", "--state", state_directory, stdin=events, check=False)
        first.kill()
    assert (second.status, second.out) == (1, "")
    assert "another worker is running" in second.err
    assert len(run_cli("run", "--state", state_directory, stdin=events).lines()) == 3


def test_no_other_process_can_write_during_a_commit_or_a_checkpoint(state_directory):
    """The precondition of SQLite's WAL-reset bug. A commit runs the automatic checkpoint."""
    other_lock, unlocked, statements = FileLock(state_directory / "journal.write-lock", 0), [], []

    def check_lock(statement):
        if statement.startswith(("COMMIT", "VACUUM", "INSERT", "PRAGMA wal_checkpoint")):
            statements.append(statement.split()[0])
            if other_lock.acquire():
                other_lock.release()
                unlocked.append(statement)

    with EmbeddedServiceClient(state_directory) as service:
        service.store._db.set_trace_callback(check_lock)
        service.send_events(list(map(to_event, generate_rows(3))))
        service.send_labels(list(map(to_example, generate_rows(20))))
        service.submit_command(Erase("erase", "bakery"))
    assert {"COMMIT", "VACUUM", "PRAGMA"} <= set(statements)
    assert unlocked == []
    assert other_lock.acquire()


@pytest.fixture
def directory_with_snapshot(state_directory):
    with EmbeddedServiceClient(
        state_directory, WorkerConfig(min_entries_per_snapshot=10)
    ) as service:
        secret = [
            replace(row, task="leaver", text=f"xyzzy {row.id}") for row in generate_rows(30, seed=1)
        ]
        service.send_labels(list(map(to_example, generate_rows(50) + secret)))
        EmbeddedWorker(service, emit=list).finish()
    assert (state_directory / "snapshot.zip").exists()
    return state_directory


def load_learner(state_directory):
    with EmbeddedServiceClient(state_directory) as service:
        replica = service.load_replica()
        replica.trainer.catch_up()
        return replica.models.serving.learner("default")


def test_corrupt_snapshot_is_rebuilt_from_the_journal(directory_with_snapshot, caplog):
    from_snapshot = load_learner(directory_with_snapshot)
    path = directory_with_snapshot / "snapshot.zip"
    path.write_bytes(path.read_bytes().replace(b"xyzzy", b"plugh"))
    assert has_same_state(load_learner(directory_with_snapshot), from_snapshot)
    assert "rebuilding" in caplog.text


def test_snapshot_of_another_service_is_ignored(directory_with_snapshot, tmp_path):
    create_service(tmp_path / "other", Settings(classes=CLASSES))
    (tmp_path / "other/snapshot.zip").write_bytes(
        (directory_with_snapshot / "snapshot.zip").read_bytes()
    )
    assert read_learned_ids(tmp_path / "other") == []


def test_erasure_clears_the_directory_while_another_client_is_open(directory_with_snapshot):
    with (
        connect(directory_with_snapshot) as other_client,
        connect(directory_with_snapshot) as service,
    ):
        other_client.read_state()
        service.submit_command(Erase("once", "leaver"))
        stored = b"".join(path.read_bytes() for path in directory_with_snapshot.iterdir())
        assert b"xyzzy" not in stored
        assert b"leaver" not in stored
        assert other_client.read_state() == service.read_state()
    assert len(read_learned_ids(directory_with_snapshot)) == 50


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("PRAGMA user_version = 2", "upgrade"),
        ("DELETE FROM journal", "empty"),
        ("DELETE FROM journal WHERE position = 1", "lost its head"),
        ("DELETE FROM journal WHERE position = 4", "lost"),
    ],
)
def test_corrupt_journal_raises_an_error(state_directory, statement, cause):
    with connect(state_directory) as service:
        service.send_labels(list(map(to_example, generate_rows(5))))
    database = sqlite3.connect(state_directory / "journal.sqlite", isolation_level=None)
    database.execute(statement)
    database.close()
    with pytest.raises(JournalError, match=cause):
        read_learned_ids(state_directory)
