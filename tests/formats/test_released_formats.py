"""Every format that a released version stored is read without loss."""

import gzip
import json
import lzma
from pathlib import Path
from typing import get_args

import msgspec
import pytest

from stream_alp import journal
from stream_alp.decoding.json_decoder import decode_proposal
from stream_alp.learners.registry import LEARNERS
from stream_alp.messages.commands import Command
from stream_alp.messages.proposals import Proposal
from stream_alp.messages.records import encode
from stream_alp.settings import Settings
from stream_alp_connectors import load_model
from stream_alp_connectors.kafka.backup import Header
from tests.connectors.cli.support import run_cli

pytestmark = pytest.mark.parametrize("version", ["0.1.0"])


def get_sample_path(version, name):
    return Path(__file__).with_name(version) / name


def test_a_state_directory_keeps_its_labels_and_requests(version, tmp_path):
    database = lzma.decompress(get_sample_path(version, "journal.sqlite.xz").read_bytes())
    (tmp_path / "journal.sqlite").write_bytes(database)
    expected = json.loads(get_sample_path(version, "expected.json").read_text())
    state = ("--state", tmp_path)
    assert run_cli("status", *state, "--json").json().items() >= expected["status"].items()
    assert run_cli("requests", *state).lines() == expected["requests"]
    assert run_cli("export", *state).out == get_sample_path(version, "labels.jsonl").read_text()


def test_an_exported_model_makes_the_same_predictions(version):
    model = load_model(get_sample_path(version, "model.zip"))
    expected = json.loads(get_sample_path(version, "expected.json").read_text())
    for text, served in zip(expected["texts"], expected["predictions"], strict=True):
        probabilities = model.predict_proba_one({"text": text}, task=served["task"])
        assert probabilities[served["label"]] == pytest.approx(served["probability"], abs=1e-4)


def test_every_journal_payload_keeps_its_serialized_names(version):
    header, *lines = gzip.decompress(
        get_sample_path(version, "backup.jsonl.gz").read_bytes()
    ).splitlines()
    entries = list(map(journal.decode_entry, lines))
    assert len({type(entry.payload) for entry in entries}) == 14
    assert any(getattr(entry.payload, "embedding", None) for entry in entries)
    assert list(map(journal.encode_entry, entries)) == lines
    stored = json.loads(header)
    decoded = json.loads(encode(msgspec.json.decode(header, type=Header)))
    assert decoded.pop("progress").items() >= stored.pop("progress").items()
    assert decoded == stored


def test_every_proposal_and_command_keeps_its_serialized_names(version):
    lines = get_sample_path(version, "proposals.jsonl").read_bytes().splitlines()
    messages = list(map(decode_proposal, lines))
    assert len(set(map(type, messages)) & set(get_args(Proposal | Command))) == 7
    assert list(map(encode, messages)) == lines


@pytest.mark.broker
def test_a_backup_restores_its_settings_and_labels(version, broker, app):
    location = ("--bootstrap", broker.bootstrap, "--app", app)
    expected = json.loads(get_sample_path(version, "backup.json").read_text())
    run_cli("restore", get_sample_path(version, "backup.jsonl.gz"), "--partitions", 1, *location)
    settings = msgspec.convert(run_cli("configure", *location).json(), Settings)
    assert json.loads(json.dumps(settings.to_stored_dict())) == expected["settings"]
    assert run_cli("export", *location).lines() == expected["labels"]


@pytest.mark.parametrize(
    "name", [*LEARNERS, "mixture-three-classes", "mixture-numbers", "selective-sampler-kernel"]
)
def test_each_learner_loads_and_predicts_the_same_probabilities(version, name):
    model = load_model(get_sample_path(version, f"models/{name}.zip"))
    for case in json.loads(get_sample_path(version, "models/expected.json").read_text())[name]:
        probabilities = model.predict_proba_one(case["x"], task=case["task"])
        assert probabilities == pytest.approx(case["probabilities"], abs=1e-4)
