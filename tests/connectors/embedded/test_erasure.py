"""Once `erase` reports success, the text is in no file of the state directory."""

import json
import random
import sqlite3
import stat
import time
from contextlib import closing

import pytest

from stream_alp.errors import StreamAlpError
from stream_alp.messages.commands import Erase
from stream_alp.messages.records import Event, SubmittedExample
from stream_alp.state.clock import DAY
from stream_alp_connectors import connect
from stream_alp_connectors.embedded import EmbeddedServiceClient, EmbeddedWorker
from stream_alp_connectors.embedded.store import Store
from stream_alp_connectors.worker.config import WorkerConfig
from tests.connectors.cli.support import encode_json_lines, run_cli

SECRET = b"xyzzy"
CONFIG = WorkerConfig(min_entries_per_snapshot=10, scrub_timeout_seconds=0.1)


@pytest.fixture
def state_directory(tmp_path):
    tmp_path.chmod(0o755)
    run_cli("init", "--state", tmp_path, "--classes", "ham,spam", "--learner", "peer-sum")
    return tmp_path


def read_all_files(directory):
    return b"".join(path.read_bytes() for path in directory.rglob("*") if path.is_file())


def create_events(task, text, count=20):
    return [Event(f"{task}{index}", task, f"{text} {index}") for index in range(count)]


def teach_and_snapshot(state_directory):
    events = create_events("leaver", "xyzzy") + create_events("stayer", "plugh")
    with EmbeddedServiceClient(state_directory, CONFIG) as service:
        service.send_labels([SubmittedExample(e.id, e.task, e.text, label="ham") for e in events])
        EmbeddedWorker(service, emit=list).finish()


def run_erase(state_directory, *arguments, **options):
    return run_cli("erase", "--state", state_directory, *arguments, "--yes", **options)


def test_erasure_touches_only_files_that_the_service_wrote(state_directory):
    teach_and_snapshot(state_directory)
    (state_directory / "snapshots").mkdir()
    names = ["snapshot-2026.csv", "snapshot.partial", "snapshot.zip.bak", "snapshots/a"]
    for name in names:
        (state_directory / name).write_text("mine")
    (state_directory / ".snapshot.zip.0123456789abcdef.partial").write_bytes(SECRET)
    run_erase(state_directory, "leaver")
    assert SECRET not in read_all_files(state_directory)
    assert [(state_directory / name).read_text() for name in names] == ["mine"] * len(names)


def test_foreign_file_with_the_snapshots_name_is_kept(state_directory):
    run_cli("export", "--state", state_directory, "--model", state_directory / "snapshot.zip")
    model = (state_directory / "snapshot.zip").read_bytes()
    teach_and_snapshot(state_directory)
    run_erase(state_directory, "leaver")
    assert (state_directory / "snapshot.zip").read_bytes() == model


def test_queued_events_are_erased_and_the_others_are_still_predicted(state_directory):
    with connect(state_directory) as service:
        service.send_events(create_events("leaver", "xyzzy") + create_events("stayer", "plugh"))
    assert "Erased 20 events" in run_erase(state_directory, "leaver").out
    assert SECRET not in read_all_files(state_directory)
    assert [line["task"] for line in run_cli("run", "--state", state_directory).lines()] == [
        "stayer"
    ] * 20


def test_one_id_is_erased_everywhere_and_the_command_can_be_repeated(state_directory, monkeypatch):
    # Other commands read the name of a column from this variable.
    monkeypatch.setenv("STREAM_ALP_ID", "2")
    with connect(state_directory) as service:
        service.send_labels([SubmittedExample(1, "a", "xyzzy", label="ham")])
        service.send_labels([SubmittedExample(1, "a", "xyzzy", label="no such class")])
        service.send_labels(
            [SubmittedExample(2, "a", "plugh", label=x) for x in ("ham", "no such class")]
        )
        service.send_events([Event("1", "a", "xyzzy"), Event(1, "b", "plover")])
    assert "Erased 2 events" in run_erase(state_directory, "a", "--id", 1).out
    assert "No stored event matches" in run_erase(state_directory, "a", "--id", 1).err
    stored = read_all_files(state_directory)
    assert (SECRET in stored, stored.count(b"plugh"), stored.count(b"plover")) == (False, 2, 1)
    assert "Erased 1 events" in run_erase(state_directory, "a").out


def test_erasing_before_a_time_covers_the_journal_the_queue_and_dead_letters(
    state_directory, monkeypatch
):
    start = time.time()
    for days, text in (1, "xyzzy"), (3, "plugh"):
        monkeypatch.setattr(time, "time", lambda days=days: start + days * DAY)
        with connect(state_directory) as service:
            service.send_labels(
                [SubmittedExample(1, "a", text, label=x) for x in ("ham", "no such class")]
            )
            service.send_events([Event(2, "a", text)])
    cutoff = time.strftime("%Y-%m-%dT%H:%M", time.localtime(start + 2 * DAY))
    run_erase(state_directory, "--before", cutoff)
    stored = read_all_files(state_directory)
    assert (SECRET in stored, stored.count(b"plugh")) == (False, 3)


@pytest.mark.parametrize("arguments", [(), ("--id", 1), ("--id", 1, "--before", "2027-01-01")])
def test_erasure_must_say_what_to_erase(state_directory, arguments):
    assert run_erase(state_directory, *arguments, check=False).status == 2


def test_dead_letters_are_deleted_kept_or_redacted(state_directory):
    prefixes = {
        "deleted": '{"id": 1, "task": "leaver", "text": "xyzzy',
        "kept": '{"id": 2, "task": "stayer", "text": "plugh',
        "answer": '{"request": "abc-1", "label": "eggs"}',
        "redacted": "3,xyzzy,leaver,surplus cell",
    }
    dead_letters = [{"reason": reason, "detail": "", "prefix": x} for reason, x in prefixes.items()]
    (state_directory / "dead.jsonl").write_bytes(
        encode_json_lines(dead_letters) + b'{"reason":"torn","prefix":"xyzzy'
    )
    run_erase(state_directory, "leaver")
    remaining = map(json.loads, (state_directory / "dead.jsonl").read_text().splitlines())
    del prefixes["deleted"]
    assert {x["reason"]: x["prefix"] for x in remaining} == prefixes | {"redacted": ""}


def test_samples_and_dead_letters_expire_from_every_file(state_directory):
    with EmbeddedServiceClient(state_directory, CONFIG) as service:
        worker = EmbeddedWorker(service, emit=list)
        worker.score(create_events("a", "xyzzy"))
        service.send_labels([SubmittedExample(1, "a", "xyzzy", label="no such class")])
        worker.finish()
        assert service.read_state().item_store
        service.clock = lambda: time.time() + 31 * DAY
        worker.process_queued_events()
        worker.process_queued_events()
    assert SECRET not in read_all_files(state_directory)


@pytest.mark.parametrize("next_command", [("erase", "leaver", "--yes"), ("run",)])
def test_erasure_that_was_killed_after_its_commit_is_finished(state_directory, next_command):
    teach_and_snapshot(state_directory)
    with (
        pytest.MonkeyPatch.context() as patch,
        EmbeddedServiceClient(state_directory, CONFIG) as service,
    ):
        patch.setattr(service, "_resume_scrub", lambda _: pytest.fail("killed"))
        with pytest.raises(pytest.fail.Exception):
            service.submit_command(Erase("erase", "leaver"))
    assert SECRET in read_all_files(state_directory)
    run_cli(*next_command, "--state", state_directory)
    assert SECRET not in read_all_files(state_directory)


def test_erasure_fails_while_a_reader_pins_the_text(state_directory):
    teach_and_snapshot(state_directory)
    with closing(
        sqlite3.connect(state_directory / "journal.sqlite", isolation_level=None)
    ) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM journal").fetchall()
        with (
            EmbeddedServiceClient(state_directory, CONFIG) as service,
            pytest.raises(StreamAlpError, match="open reader"),
        ):
            service.submit_command(Erase("erase", "leaver"))
        reader.execute("COMMIT")
        run_erase(state_directory, "leaver")
        assert SECRET not in read_all_files(state_directory)


def test_running_worker_does_not_store_erased_events_again(state_directory):
    run_cli("configure", "--state", state_directory, "--labels-per-hour", 1)
    with EmbeddedServiceClient(state_directory, CONFIG) as service:
        # The erasure falls between reading a batch from the queue and committing its proposals.
        emitted = []
        worker = EmbeddedWorker(
            service, lambda _: emitted.append(1) or run_erase(state_directory, "leaver")
        )
        service.send_events(
            [*create_events("leaver", "xyzzy"), Event("x" * 999, "leaver", "xyzzy")]
        )
        worker.process_queued_events()
        run_cli("configure", "--state", state_directory, "--labels-per-hour", 10**6)
        worker.finish()
        assert emitted
        assert SECRET not in read_all_files(state_directory)


def test_snapshot_from_before_an_erasure_is_not_written_after_it(state_directory):
    teach_and_snapshot(state_directory)
    with EmbeddedServiceClient(state_directory, CONFIG) as service:
        snapshot = service.load_replica().take_snapshot()
        run_erase(state_directory, "leaver")
        service.snapshots._write(snapshot)
    assert SECRET not in read_all_files(state_directory)


@pytest.mark.parametrize("seed", range(3))
def test_no_page_of_the_database_keeps_a_moved_row(state_directory, seed):
    rng = random.Random(seed)
    tasks = [f"task{rng.randrange(6)}" for _ in range(1500)]
    texts = [f"<{task}> " * rng.choice([3, 10, 60, 300]) for task in tasks]
    with connect(state_directory) as service:
        service.send_labels(
            [SubmittedExample(i, tasks[i], x, label="ham") for i, x in enumerate(texts)]
        )
        for task in sorted(set(tasks)):
            service.submit_command(Erase(task, task))
            assert f"<{task}>".encode() not in read_all_files(state_directory)


def test_files_are_private_in_a_directory_that_is_not(state_directory):
    teach_and_snapshot(state_directory)
    with connect(state_directory) as service:
        service.send_labels([SubmittedExample(1, "a", "text", label="no such class")])
        modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in state_directory.iterdir()}
    assert {"dead.jsonl", "snapshot.zip", "journal.sqlite-wal"} <= modes.keys()
    assert set(modes.values()) == {0o600}


@pytest.mark.parametrize(("mode", "expected"), [(0o644, 0o600), (0o660, 0o660)])
def test_existing_journal_stops_being_world_readable(state_directory, mode, expected):
    (state_directory / "journal.sqlite").chmod(mode)
    Store(state_directory).close()
    assert stat.S_IMODE((state_directory / "journal.sqlite").stat().st_mode) == expected
