"""A service's table is pinned, and is stored wherever its models are."""

import json
import shutil
import sqlite3
import zipfile
from contextlib import closing
from io import BytesIO

import numpy as np
import pytest

from stream_alp.errors import ArchiveError, JournalError, StreamAlpError
from stream_alp.features.batch import Batch
from stream_alp.formats.snapshot import Snapshot
from stream_alp.journal import encode_entry
from stream_alp.messages.commands import Configure, UploadTableChunk
from stream_alp.messages.table_chunks import split_table
from stream_alp.runtime.replica import Replica
from stream_alp.scoring import Predictor
from stream_alp.settings import DEFAULT_STATIC_MODEL, Settings
from stream_alp.state import apply_encoded_entries
from stream_alp_connectors import connect, load_model, load_static_table
from stream_alp_connectors.initialization import create_initial_entries
from stream_alp_connectors.worker.config import DEFAULT_CONFIG
from stream_alp_connectors.worker.context import WorkerContext
from stream_alp_connectors.worker.pipeline import WorkerPipeline
from tests.connectors.cli.support import encode_json_lines, run_cli
from tests.harness import generate_rows
from tests.hub import configure_hub
from tests.static_models import write_model

ROWS = generate_rows(120)
STATE = ("--state", "state")
INIT = ("init", *STATE, "--classes", "ham,spam")


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    """Two models of several chunks each, in the working directory."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows.jsonl").write_bytes(encode_json_lines(ROWS))
    return [write_model(tmp_path / name, seed, 8000) for seed, name in enumerate(["a", "b"])]


@pytest.fixture
def cached_default(tmp_path, models):
    """The hub's cache, with the first model under the default name."""
    root = tmp_path / "cache" / f"models--{DEFAULT_STATIC_MODEL.replace('/', '--')}"
    shutil.copytree(models[0], root / "snapshots" / ("0" * 40))
    (root / "refs").mkdir()
    (root / "refs" / "main").write_text("0" * 40)
    with configure_hub(True, root.parent):
        yield root


def read_settings():
    return run_cli("configure", *STATE).json()


def read_entries():
    with connect("state") as service:
        return list(map(json.loads, service.store.read_entries_after(0)))


def export_probabilities():
    run_cli("export", *STATE, "--model", "model.zip")
    model = load_model("model.zip")
    return [model.predict_proba_one({"text": row.text}, row.task)["spam"] for row in ROWS]


def test_static_is_the_default_and_a_repeated_init_needs_no_hub(cached_default, models):
    assert run_cli(*INIT).err == ""
    shutil.rmtree(cached_default)
    for options in (), ("--features", "static"):
        run_cli(*INIT, *options)
    settings = read_settings()
    assert settings["features"] == "static"
    assert settings["static_pin"] == load_static_table(models[0]).pin
    assert {entry[0] for entry in read_entries()} == {2}


def test_an_existing_service_keeps_words(cached_default):
    run_cli(*INIT, "--features", "words")
    run_cli(*INIT)
    run_cli("configure", *STATE, "--labels-per-hour", 5)
    assert read_settings()["features"] == "words"
    assert [entry[0] for entry in read_entries()] == [1, 1]


@pytest.mark.parametrize("command", [INIT, ("replay", "rows.jsonl")])
def test_without_the_hub_only_the_default_falls_back_to_words(command, caplog):
    for options in ("--features", "static"), ("--static-model", "owner/name"):
        assert "cannot download" in run_cli(*command, *options, check=False).err
    run_cli(*command)
    [message] = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert message.startswith("using --features words: cannot download")
    assert "\n" not in message


def test_replay_uses_the_table_by_default(cached_default, tmp_path):
    outputs = []
    for options in (), ("--static-model", "a"), ("--features", "words"):
        run_cli("replay", "rows.jsonl", "--budget", 0.5, "--predictions", "out.jsonl", *options)
        outputs.append((tmp_path / "out.jsonl").read_text())
    assert outputs[0] == outputs[1] != outputs[2]


def test_no_table_is_loaded_without_text_or_for_another_learner(caplog):
    rows = [{"id": i, "task": "t", "features": {"x": i % 7}, "label": i % 7 > 3} for i in range(50)]
    run_cli("replay", "-", stdin=encode_json_lines(rows))
    run_cli(*INIT, "--learner", "peer-sum")
    assert "cannot download" not in caplog.text
    assert read_settings()["features"] == "words"


def test_an_unused_model_or_a_wrong_pin_is_an_error():
    for command in INIT, ("replay", "rows.jsonl"):
        command = (*command, "--static-model", "a")
        assert "no effect" in run_cli(*command, "--features", "words", check=False).err
        assert "has the hash" in run_cli(*command, "--set", "static_pin=x", check=False).err


def test_workers_and_exported_models_need_no_model_files(models):
    run_cli(*INIT, "--static-model", "a")
    shutil.rmtree(models[0])
    run_cli("teach", *STATE, "rows.jsonl")
    run_cli("erase", *STATE, ROWS[0].task, "--id", ROWS[0].id, "--yes")
    run_cli("configure", *STATE, "--set", "guidance.spam=prize")
    predictions = run_cli("run", *STATE, "rows.jsonl").lines()
    actual = [max(x, 1 - x) for x in export_probabilities()]
    assert actual == pytest.approx([x["confidence"] for x in predictions], abs=1e-3)
    assert not any("embedding" in payload for *_, payload in read_entries())
    assert load_model("model.zip").clone().table.pin == read_settings()["static_pin"]


def test_configure_switches_tables_and_uploads_each_once(models):
    run_cli(*INIT, "--features", "words")
    run_cli("teach", *STATE, "rows.jsonl")
    assert "no effect" in run_cli("configure", *STATE, "--static-model", "a", check=False).err
    results = [export_probabilities()]
    for name in "ab":
        run_cli("configure", *STATE, "--features", "static", "--static-model", name)
        results.append(export_probabilities())
    assert results[0] != results[1] != results[2]

    pins, entry_count = [load_static_table(x).pin for x in models], len(read_entries())
    run_cli("configure", *STATE, "--unset", "static_pin")
    shutil.rmtree(models[1])
    for features, expected in ("words", results[0]), ("static", results[2]):
        run_cli("configure", *STATE, "--features", features)
        assert export_probabilities() == expected
    assert len(read_entries()) == entry_count + 3
    with connect("state") as service:
        assert [bool(service.read_state().table_store.find(pin)) for pin in pins] == [False, True]


def test_changed_files_are_adopted_only_on_request(models):
    run_cli(*INIT, "--static-model", "a")
    pin = read_settings()["static_pin"]
    shutil.copytree(models[1], models[0], dirs_exist_ok=True)
    run_cli("configure", *STATE, "--static-model", "a")
    assert read_settings()["static_pin"] == pin
    run_cli("configure", *STATE, "--unset", "static_pin")
    assert read_settings()["static_pin"] == load_static_table(models[1]).pin


def test_an_incomplete_upload_changes_nothing_and_can_be_repeated(models):
    run_cli(*INIT, "--features", "words")
    first, second = (split_table(load_static_table(model).data) for model in models)
    with connect("state") as service:
        service.submit_command(UploadTableChunk("1", first[0]))
        service.submit_command(UploadTableChunk("2", second[0]))
        with pytest.raises(StreamAlpError, match="another upload"):
            service.submit_command(UploadTableChunk("3", first[1]))
        for pin in second[0].pin, None:
            with pytest.raises(StreamAlpError, match="does not hold the table"):
                service.submit_command(
                    Configure(f"{pin}", {"features": "static", "static_pin": pin})
                )
    assert read_settings()["features"] == "words"
    run_cli("configure", *STATE, "--features", "static", "--static-model", "b")
    assert read_settings()["static_pin"] == second[0].pin


def test_a_restored_model_serves_with_its_own_table_until_the_rebuild():
    run_cli(*INIT, "--static-model", "a")
    run_cli("teach", *STATE, "rows.jsonl")
    file, batch = BytesIO(), Batch.from_events(ROWS)

    def predict(replica):
        predictor = Predictor(replica.state, replica.models, np.random.default_rng(0))
        return predictor.predict(batch).scores.confidence.tolist()

    with connect("state") as service:
        service.load_replica().take_snapshot().write(file)
        expected = predict(service.load_replica())
        run_cli("configure", *STATE, "--static-model", "b")
        replica = Replica(snapshot=Snapshot.decode(file.getvalue()))
        apply_encoded_entries(
            replica.state, service.store.read_entries_after(replica.state.position)
        )
    assert predict(replica) == expected
    replica.trainer.catch_up()
    assert predict(replica) != expected


def test_a_worker_waits_for_the_rest_of_the_table():
    entries = create_initial_entries(Settings(features="static", static_model="a"), False, float)
    replica, context = Replica(), WorkerContext(DEFAULT_CONFIG)
    pipeline = WorkerPipeline(replica, context)
    for entry in entries:
        assert (context.health.has_model, context.health.model_error) == (False, None)
        apply_encoded_entries(replica.state, [encode_entry(entry)])
        pipeline.train()
    assert context.health.has_model


def test_a_damaged_table_is_detected():
    run_cli(*INIT, "--static-model", "a")
    run_cli("export", *STATE, "--model", "model.zip")
    with zipfile.ZipFile("model.zip") as source, zipfile.ZipFile("other.zip", "w") as target:
        for name in source.namelist():
            is_table = name == "static_table.bin"
            target.writestr(name, load_static_table("b").data if is_table else source.read(name))
    with pytest.raises(ArchiveError, match="not the one that it pins"):
        load_model("other.zip")

    entry = read_entries()[2]
    entry[3]["chunk"]["data"] = "AAAA"
    with closing(sqlite3.connect("state/journal.sqlite")) as database, database:
        query = "UPDATE journal SET entry = ? WHERE position = 3"
        database.execute(query, [json.dumps(entry).encode()])
    with connect("state") as service, pytest.raises(JournalError, match="table is damaged"):
        service.read_state()
