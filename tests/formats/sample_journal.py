"""Writes a backup that holds every journal payload, and every message of the proposals topic."""

import json
from dataclasses import replace

import numpy as np
from msgspec import Raw

from stream_alp.journal import decode_entry
from stream_alp.messages.commands import Configure, Erase, Retract
from stream_alp.messages.proposals import (
    AuditProposal,
    EventCount,
    QueryProposal,
    UnlabeledProposal,
)
from stream_alp.messages.records import Answer, Event, ModelPrediction, SubmittedExample
from stream_alp.settings import Teacher
from stream_alp_connectors.kafka import backup, journal
from stream_alp_connectors.kafka.config import KafkaConfig
from stream_alp_connectors.kafka.provisioning import initialize_journal
from tests.broker import Broker
from tests.connectors.cli.support import encode_json_lines, run_cli
from tests.harness import EngineHarness, generate_rows

EVENT = Event(7, "clinic", "Where is my invoice?", Raw(b'{"amount":12.5,"plan":"pro"}'))
MESSAGES = [
    QueryProposal(
        Event("u", "clinic", "Please cancel"), 0.0, 0.25, ("ana",), ModelPrediction("ham", 0.75)
    ),
    AuditProposal(EVENT, "ham", 0.875, 40.0),
    UnlabeledProposal(Event("s", "garage", "Clearance sale of desk lamps")),
    EventCount(120),
    Configure("0a1b", {"labels_per_hour": 500}),
    Retract("2c3d", "ben", 0.0, 9000.0),
    Erase("4e5f", "garage"),
]


def build_journal():
    harness = EngineHarness(
        lambda _: lambda texts: np.full((len(texts), 4), 0.5, np.float32),
        guidance={"spam": "Unsolicited"},
        groups={"shops": ("bakery", "out*")},
        teachers={"ana": Teacher(2.0, 300, ("*",)), "ben": Teacher()},
        task_labels_per_hour=200,
        request_seconds=600.0,
        samples_per_hour=10,
    )
    harness.step(MESSAGES[:4])
    harness.teach(generate_rows(30, seed=1), "ana")
    harness.teach(generate_rows(5, seed=2), "ben")
    requests = harness.score(generate_rows(40), seconds=60)
    harness.answer(requests[:-4])
    harness.step(labels=[Answer(requests[-1].request, skip=True)])
    harness.now += 700
    harness.step(MESSAGES[4:])
    harness.execute_command(Configure, {"classes": ["a", "b"]})
    harness.execute_command(Configure, {"features": "embeddings"})
    harness.step(
        labels=[SubmittedExample("e", "clinic", "Half price on printer ink", label="spam")]
    )
    harness.execute_command(Configure, {"features": "words"})
    return list(map(decode_entry, harness.journal.values()))


def write_journal_samples(output_directory):
    (output_directory / "proposals.jsonl").write_bytes(encode_json_lines(MESSAGES))
    path = output_directory / "backup.jsonl.gz"
    with Broker() as broker:
        original = KafkaConfig(broker.bootstrap, "original")

        def write_entries(producer):
            journal.send_entries(producer, original.topics.journal, build_journal())
            progress = journal.LabelCheckpoint(topic_id="labels-topic-id", offsets={0: 41})
            journal.send_checkpoint(producer, original.topics.journal, progress)

        initialize_journal(original, 1, write_entries)
        backup.write_backup(original, path)
        # Only a restore writes the `restored` payload.
        restored = replace(original, app="restored")
        backup.restore_backup(restored, path, 1)
        backup.write_backup(restored, path)
        location = ("--bootstrap", broker.bootstrap, "--app", restored.app)
        expected = {
            "settings": run_cli("configure", *location).json(),
            "labels": run_cli("export", *location).lines(),
        }
    (output_directory / "backup.json").write_text(json.dumps(expected) + "\n")
