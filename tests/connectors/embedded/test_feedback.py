"""Feedback in a state directory, and the events that are retained for it."""

import random
from contextlib import contextmanager
from dataclasses import replace

import pytest

from stream_alp.messages.commands import Configure, EraseEvents
from stream_alp.messages.records import DatasetRow, Event, Feedback, SubmittedExample
from stream_alp.settings import Settings
from stream_alp.state.clock import DAY
from stream_alp_connectors.embedded import EmbeddedServiceClient, EmbeddedWorker, create_service
from stream_alp_connectors.worker.config import DEFAULT_CONFIG
from stream_alp_connectors.worker.event_buffer import EventBuffer
from tests.connectors.cli.support import encode_json_lines, run_cli
from tests.connectors.embedded.test_erasure import create_events, read_all_files

# The journal stores no event by itself.
SETTINGS = Settings(("ham", "spam"), learner="peer-sum", labels_per_hour=0, samples_per_hour=0)


class Harness:
    """A service and its worker, on a clock that advances a second with each reading."""

    def __init__(self, service):
        self.service, self.now, self.predictions = service, service.clock(), {}
        service.clock, service.monotonic_clock = self.read_clock, None
        self.worker = EmbeddedWorker(
            service, lambda x: self.predictions.update((p.id, p) for p in x)
        )

    def read_clock(self):
        self.now += 1
        return self.now

    def send(self, *labels):
        """Return each label's error reason. An id stands for feedback with its reference."""
        labels = [
            Feedback(event_ref=self.predictions[x].event_ref, label="spam") if type(x) is str else x
            for x in labels
        ]
        errors = self.service.send_labels(labels)
        return [errors[i].reason if i in errors else None for i in range(len(labels))]

    def list_stored_texts(self):
        return [item.event.text for item in self.service.read_state().item_store.iter_items()]


@contextmanager
def open_harness(directory, config=DEFAULT_CONFIG, **changes):
    create_service(directory, SETTINGS.apply_changes(changes))
    with EmbeddedServiceClient(directory, config) as service:
        yield Harness(service)


def label_by_id(event_id, task="a"):
    return Feedback(id=event_id, task=task, label="spam")


def test_commands_learn_a_label_that_has_only_a_reference(tmp_path):
    state = ("--state", tmp_path)
    run_cli(
        "init", *state, "--classes", "ham,spam", "--learner", "peer-sum", "--labels-per-hour", 0
    )
    events = [{"id": i, "task": "a", "text": f"xyzzy {i}"} for i in range(30)]
    predictions = run_cli("run", *state, "-", stdin=encode_json_lines(events)).lines()
    feedback = {"event_ref": predictions[7]["event_ref"], "label": "spam"}
    run_cli("answer", *state, "-", stdin=encode_json_lines([feedback, feedback]))
    [label] = run_cli("export", *state).lines()
    assert (label["text"], label["label"], len(label["votes"])) == ("xyzzy 7", "spam", 1)
    assert sorted(x["id"] for x in run_cli("export", *state, "--all").lines()) == list(range(30))
    assert "Erased 30 events" in run_cli("erase", *state, "a", "--yes").out
    assert b"xyzzy" not in read_all_files(tmp_path)


def test_id_finds_a_stored_event_or_the_latest_in_the_window(tmp_path):
    with open_harness(tmp_path) as harness:
        harness.worker.score([Event(1, "a", "too old"), Event(2, "a", "unstored")])
        example = SubmittedExample(3, "a", "stored", label="ham")
        assert harness.send(label_by_id(2), example, label_by_id("3")) == [
            "unknown_event",
            None,
            None,
        ]
        harness.now += 1000
        harness.service.submit_command(Configure("window", {"feedback_window_seconds": 500}))
        harness.worker.score([Event(4, "a", "first"), Event(4, "a", "second"), Event(4, "b", "x")])
        harness.service.send_events([Event(5, "a", "queued")])
        assert harness.send(*map(label_by_id, (1, 3, 4, 5))) == ["unknown_event", None, None, None]
        assert harness.list_stored_texts() == ["stored", "second", "queued"]


def test_reference_is_rejected_with_its_reason(tmp_path):
    with open_harness(tmp_path / "a") as harness, open_harness(tmp_path / "b") as other:
        harness.worker.score(create_events("a", "old", 2))
        harness.now += 6 * DAY
        harness.worker.score(create_events("b", "xyzzy", 1) + create_events("c", "kept", 1))
        other.predictions = harness.predictions
        assert other.send("a0", Feedback(event_ref="x", label="ham")) == [
            "foreign_ref",
            "invalid_ref",
        ]
        harness.service.submit_command(EraseEvents("erase", "b", frozenset({"b0"})))
        assert harness.send("a0", "b0", "c0") == [None, "erased_event", None]
        assert b"xyzzy" not in read_all_files(tmp_path)
        harness.now += 2 * DAY
        assert harness.send("a1") == ["expired_event"]
        assert not list(harness.service.iter_retained_events(harness.service.read_state()))


def test_events_that_are_erased_before_they_are_retained_are_not_stored(tmp_path):
    with open_harness(tmp_path) as harness, EmbeddedServiceClient(tmp_path) as owner:
        service, buffer = harness.service, EventBuffer(random.Random(0))
        owner.clock, owner.monotonic_clock = harness.read_clock, None
        buffer.add(service.read_state(), create_events("a", "xyzzy"), harness.read_clock())
        service.send_events(create_events("a", "xyzzy") + create_events("b", "kept"))
        read_queue = service.store.read_queue

        def read_queue_and_erase(max_count):
            rows = read_queue(max_count)
            owner.submit_command(EraseEvents("erase", "a"))
            return rows

        service.store.read_queue = read_queue_and_erase
        harness.worker.process_queued_events()
        buffer.flush(service.store_blocks)
        assert harness.send("a0", "b0") == ["erased_event", None]
        assert b"xyzzy" not in read_all_files(tmp_path)


@pytest.mark.parametrize(
    ("max_bytes", "days", "expected"),
    [
        (10_000, 1, [None, None]),
        (500, 1, ["expired_event", None]),
        (10_000, 0, ["expired_event"] * 2),
    ],
)
def test_retained_events_are_bounded(tmp_path, max_bytes, days, expected):
    config = replace(DEFAULT_CONFIG, max_retained_bytes=max_bytes)
    with open_harness(tmp_path, config, event_retention_days=days) as harness:
        for task in "abcd":
            harness.worker.score(create_events(task, "xyzzy", 10))
        assert harness.send("a0", "d9") == expected
    assert (b"xyzzy" in read_all_files(tmp_path)) == bool(days)


def test_prediction_copies_the_fields_of_its_row(tmp_path):
    rows = [DatasetRow(i, "a", text, fields={"n": i}) for i, text in enumerate([None, "x", "y"])]
    with open_harness(tmp_path, passthrough=["n"]) as harness:
        harness.worker.score(rows[:2])
        harness.service.send_events(rows[::2])
        harness.worker.process_queued_events()
        assert {i: x.fields for i, x in harness.predictions.items()} == {1: {"n": 1}, 2: {"n": 2}}
