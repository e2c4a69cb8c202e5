"""An in-memory service with an hourly budget and a clock that the test controls."""

from collections import Counter
from io import BytesIO
from itertools import count, islice

import numpy as np

from stream_alp.budget import HourlyBudget
from stream_alp.features.batch import Batch
from stream_alp.journal import create_initial_entry, encode_entry
from stream_alp.messages.records import Answer, Event, SubmittedExample
from stream_alp.runtime.engine import Engine
from stream_alp.runtime.replica import Replica
from stream_alp.settings import Settings
from stream_alp.state import apply_encoded_entries
from stream_alp.synthetic import CLASSES, messages

_command_numbers = count()


def generate_rows(row_count, seed=0, tenants=8):
    return list(islice(messages(seed, tenants), row_count))


def to_event(row):
    return Event(row.id, row.task, row.text, row.features)


def create_batch(rows):
    return Batch.from_events(list(map(to_event, rows)))


def to_example(row, teacher=None, label=None):
    label = row.label if label is None else label
    return SubmittedExample(row.id, row.task, row.text, row.features, label=label, teacher=teacher)


def take_snapshot(replica):
    replica.take_snapshot().write(file := BytesIO())
    return file.getvalue()


def describe_state(state):
    """Return the results of the state's queries, after checking its counts and indexes."""
    items, pairs = state.item_store, list(state.item_store.iter_with_ids())
    assert items.label_counts == Counter(x.event.task for _, x in pairs if x.label is not None)
    votes = [vote for _, item in pairs for vote in item.votes if vote.teacher is not None]
    assert items.vote_counts == Counter(x.teacher for x in votes if x.label is not None)
    assert items.skip_counts == Counter(x.teacher for x in votes if x.label is None)
    assert list(items.iter_unanswered()) == [pair for pair in pairs if not pair[1].is_answered]
    assert len(items) == len(pairs)
    latest_ids = {item.fingerprint: item_id for item_id, item in pairs}
    event_ids = {(x.fingerprint, str(x.event.id)): item_id for item_id, x in pairs}
    for item_id, item in pairs:
        event, fingerprint = item.event, item.fingerprint
        assert (item_id, item) in items.iter_event_items(event.task, str(event.id))
        if fingerprint is not None:
            assert items.find_latest_id(fingerprint) == latest_ids[fingerprint]
            assert items.find_id(fingerprint, event) == event_ids[fingerprint, str(event.id)]
    return (
        pairs,
        list(items.iter_voted_newest_first()),
        [position in items for position in range(state.position + 2)],
        [x for batch in state.iter_training_batches(0, 7) for x in batch],
        list(state.request_log.iter_requests()),
        list(state.request_log.iter_newest_first()),
        state.request_log.list_open(),
    )


def has_same_state(learner, other_learner):
    arrays, other_arrays = learner.get_state(), other_learner.get_state()
    return arrays.keys() == other_arrays.keys() and all(
        np.array_equal(arrays[name], other_arrays[name]) for name in arrays
    )


class EngineHarness:
    """`changes` are settings. `journal` holds the encoded entries by position."""

    def __init__(self, load_embedder=None, **changes):
        settings = Settings(**{"classes": CLASSES} | changes)
        arguments = [load_embedder] if load_embedder else []
        self.engine = Engine.create_in_memory(settings, HourlyBudget(), *arguments)
        self.state = self.engine.state
        self.trainer = self.engine.trainer
        self.models = self.engine.models
        self.now = 0.0
        self.journal = {1: encode_entry(create_initial_entry("r", settings, 0.0))}
        self.true_labels = {}
        # Set it to give the coordinator a monotonic clock as well as `now`.
        self.monotonic = self._monotonic_at_entry = None

    def step(self, proposals=(), labels=(), learn=True):
        elapsed = self.monotonic and self.monotonic - (self._monotonic_at_entry or 0.0)
        result = self.engine.coordinator.step(self.now, proposals, labels, elapsed_seconds=elapsed)
        if result.entries:
            self._monotonic_at_entry = self.monotonic
        self.journal |= {entry.position: encode_entry(entry) for entry in result.entries}
        for position in result.tombstones:
            del self.journal[position]
        if learn:
            self.trainer.catch_up()
        return result

    def score(self, rows, seconds=1.0):
        """Advance the clock by `seconds`, score `rows`, and return the resulting requests."""
        self.now += seconds
        self.true_labels |= {row.id: row.label for row in rows}
        scored = self.engine.predictor.predict(create_batch(rows))
        result = self.step(self.engine.proposer.propose(scored, self.now))
        return list(map(self.state.build_request, result.request_positions))

    def answer(self, requests, teacher=None):
        answers = [Answer(r.request, self.true_labels[r.id], teacher=teacher) for r in requests]
        return self.step(labels=answers)

    def teach(self, rows, teacher=None):
        return self.step(labels=[to_example(row, teacher) for row in rows])

    def execute_command(self, command_type, *arguments, learn=True, **keywords):
        """Return the command's error, or None."""
        command_id = f"c{next(_command_numbers)}"
        self.step([command_type(command_id, *arguments, **keywords)], learn=learn)
        return self.state.command_log.get_error(command_id)

    def predict(self, rows):
        return self.engine.predictor.predict(create_batch(rows)).build_predictions()

    def list_items(self):
        return list(self.state.item_store.iter_items())

    def get_learner(self, group="default"):
        return self.models.serving.learner(group)

    def replay_journal(self):
        """Return a new replica that is built from `journal` alone."""
        replica = Replica(self.models.load_embedder)
        apply_encoded_entries(replica.state, self.journal.values())
        replica.state.validate_complete()
        replica.trainer.catch_up()
        return replica
