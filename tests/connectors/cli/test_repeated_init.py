"""`init` runs at every deployment, and never undoes or fails after a `configure`."""

import json
from contextlib import nullcontext

import pytest

from stream_alp_connectors.kafka.config import KafkaConfig
from tests.connectors.cli.support import run_cli
from tests.connectors.kafka.support import run_test_worker


@pytest.mark.parametrize("mode", ["embedded", pytest.param("kafka", marks=pytest.mark.broker)])
def test_init_succeeds_after_configure(mode, request, tmp_path, app):
    location, worker = ["--state", tmp_path / "state"], nullcontext()
    if mode == "kafka":
        bootstrap = request.getfixturevalue("broker").bootstrap
        location = ["--bootstrap", bootstrap, "--app", app]
        worker = run_test_worker(KafkaConfig(bootstrap, app))
    init = ["init", *location, "--features", "words", "--classes", "ham,spam", "--labels-per-hour"]
    assert not run_cli(*init, 100).err
    with worker:
        run_cli("configure", *location, "--labels-per-hour", 200, "--audit", 0.5)
    for arguments in [100], [300, "--if-missing"]:
        result = run_cli(*init, *arguments)
        assert "at most 200 labels" in result.out
        assert "keeps its own labels_per_hour;" in result.err
    assert not run_cli(*init, 200).err
    conflict = run_cli(*init, 300, check=False)
    assert conflict.status == 1
    assert "other settings: labels_per_hour. Use `stream-alp configure`" in conflict.err
    settings = json.loads(run_cli("configure", *location).out)
    assert (settings["labels_per_hour"], settings["audit"]) == (200, 0.5)


@pytest.mark.parametrize("option", [("--replication-factor", 3), ("--topic-setting", "a=b")])
def test_topic_options_need_kafka(option, tmp_path):
    assert "no effect" in run_cli("init", "--state", tmp_path, *option, check=False).err
