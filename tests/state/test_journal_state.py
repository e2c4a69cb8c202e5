import random
from functools import partial
from io import BytesIO

import pytest

from stream_alp.errors import ArchiveError, JournalError
from stream_alp.formats.snapshot import Snapshot
from stream_alp.messages.commands import Configure, Erase, EraseEvents, Retract
from stream_alp.messages.records import Answer
from stream_alp.runtime.replica import Replica
from stream_alp.state import JournalState, apply_encoded_entries
from stream_alp.synthetic import CLASSES, TENANTS, messages
from tests.harness import EngineHarness, generate_rows, has_same_state, take_snapshot


def run_random_steps(seed, step_count=40):
    """Yield the harness after each random batch of events, answers and commands."""
    rng, stream = random.Random(seed), messages(seed)
    retention = {"sample_retention_days": 0.005, "label_retention_days": rng.choice([None, 0.01])}
    # Nearly every step rebuilds a model, which the default learner is slow at.
    learner = "mixture" if seed == 3 else "peer-sum"
    harness = EngineHarness(
        learner=learner, groups={"a": TENANTS[:3]}, request_seconds=300, **retention
    )
    requests = []
    for _ in range(step_count):
        requests += harness.score([next(stream) for _ in range(10)], rng.uniform(0, 100))
        replies = [
            Answer(request.request, rng.choice(CLASSES), teacher=rng.choice(["ana", "ben", None]))
            for request in rng.choices(requests, k=6)
        ]
        harness.step(labels=replies, learn=rng.random() < 0.5)
        last = requests[-1]
        rng.choices(
            [
                lambda: None,
                lambda: harness.execute_command(Erase, rng.choice(TENANTS)),
                partial(harness.execute_command, EraseEvents, last.task, frozenset([last.id])),
                lambda: harness.execute_command(EraseEvents, before=harness.now - 600),
                lambda: setattr(harness, "now", harness.now - rng.uniform(0, 200)),
                lambda: harness.execute_command(Retract, teacher="ben"),
                lambda: harness.execute_command(
                    Configure, {"groups": {"a": rng.sample(TENANTS, 3)}}
                ),
            ],
            weights=[12, 1, 2, 1, 1, 1, 1],
        )[0]()
        yield harness


def assert_replicas_equal(replica, other):
    assert replica.state == other.state
    for group in replica.state.settings.group_names:
        assert has_same_state(
            replica.models.serving.learner(group), other.models.serving.learner(group)
        )


@pytest.mark.parametrize("seed", range(8))
def test_live_state_equals_a_full_replay_and_a_snapshot_plus_its_tail(seed):
    for index, harness in enumerate(run_random_steps(seed)):
        if index == 20:
            snapshot = harness.engine.replica.take_snapshot()
    harness.trainer.catch_up()
    assert_replicas_equal(harness.engine.replica, harness.replay_journal())

    # A worker continues to train while its snapshot is written.
    snapshot.write(stored := BytesIO(), chunk_size=7)
    resumed = Replica(snapshot=Snapshot.decode(stored.getvalue()))
    start = resumed.state.position
    tail = [value for position, value in harness.journal.items() if position > start]
    apply_encoded_entries(resumed.state, tail)
    resumed.state.validate_complete()
    resumed.trainer.catch_up()
    assert_replicas_equal(harness.engine.replica, resumed)


def test_a_copy_shares_no_mutable_state():
    steps = run_random_steps(1)
    harness = next(steps)
    copy, before = harness.state.copy(), harness.replay_journal().state
    list(steps)
    assert copy == before != harness.state


def apply_and_validate(values):
    state = JournalState()
    apply_encoded_entries(state, values)
    state.validate_complete()


def test_a_journal_with_a_gap_is_rejected():
    harness = EngineHarness()
    harness.answer(harness.score(generate_rows(4)))
    values = list(harness.journal.values())
    for lost_index in range(len(values) - 1):
        with pytest.raises(JournalError, match="has lost"):
            apply_and_validate(values[:lost_index] + values[lost_index + 1 :])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([], "empty"),
        ([b'[3,1,0.0,{"is":"from the future"}]'], "format 3.*upgrade"),
        ([b"[1,1,"], "damaged"),
    ],
)
def test_an_invalid_journal_raises_a_specific_error(values, message):
    with pytest.raises(JournalError, match=message):
        apply_and_validate(values)


def test_a_damaged_snapshot_is_rejected_or_decodes_unchanged():
    harness, rng = EngineHarness(learner="committee"), random.Random(0)
    harness.teach(generate_rows(10))
    stored = take_snapshot(harness.engine.replica)
    rejected_count = 0
    for _ in range(200):
        damaged = bytearray(stored)
        damaged[rng.randrange(len(stored))] ^= 1 << rng.randrange(8)
        try:
            replica = Replica(snapshot=Snapshot.decode(bytes(damaged)))
        except ArchiveError:
            rejected_count += 1
        else:
            assert_replicas_equal(replica, harness.engine.replica)
    assert rejected_count > 100
    with pytest.raises(ArchiveError):
        Snapshot.decode(stored[:-30])
