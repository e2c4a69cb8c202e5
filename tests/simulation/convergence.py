"""Every path to a journal position must produce the same state and the same models."""

from io import BytesIO
from typing import NamedTuple
from zlib import crc32

import msgspec
import numpy as np

from stream_alp.formats.snapshot import Snapshot
from stream_alp.runtime.replica import Replica
from stream_alp.state import JournalState, apply_encoded_entries
from tests.harness import describe_state, take_snapshot
from tests.simulation.scheduler import require

# Paging depends only on the journal, and its check takes longer than all the others.
PAGING_CHECK_PROBABILITY = 0.125


class ReplicaDigest(NamedTuple):
    position: int
    encoded_state: bytes
    model_checksums: dict


def is_comparable(replica):
    """The state is incomplete between a compacted entry and the erasure that explains it."""
    return replica.trainer.is_caught_up and not replica.state.item_store.missing_ids


def compute_digest(replica):
    checksums = {
        (role, group, name): crc32(np.ascontiguousarray(array))
        for role, model_set in enumerate(
            filter(None, (replica.models.serving, replica.models.shadow))
        )
        for group in model_set.positions
        for name, array in model_set.learner(group).get_state().items()
    }
    return ReplicaDigest(replica.state.position, msgspec.json.encode(replica.state), checksums)


def replay_entries(values, replica=None):
    replica = replica or Replica()
    apply_encoded_entries(replica.state, values)
    replica.trainer.catch_up()
    return replica


def check_workers(entries, digests):
    """Each state that a worker passed through equals a full replay to the same position."""
    replica, expected = Replica(), None
    for name, digest in sorted(digests, key=lambda item: item[1].position):
        require(digest.position <= len(entries), f"{name} applied entries that never committed")
        if digest.position > replica.state.position:
            replay_entries(entries[replica.state.position : digest.position], replica)
            expected = compute_digest(replica)
        _require_equal(digest, expected, f"worker {name}")


def check_compaction_and_snapshots(entries, compacted_entries, full_replay, rng):
    expected = compute_digest(full_replay)
    compacted = replay_entries(compacted_entries)
    _require_equal(compute_digest(compacted), expected, "a replay of the compacted journal")
    if rng.random() < PAGING_CHECK_PROBABILITY:
        check_paging(entries, compacted_entries, full_replay.state, rng)
    position = rng.randint(1, len(entries))
    snapshot = Snapshot.decode(take_snapshot(replay_entries(entries[:position])))
    resumed = replay_entries(entries[position:], Replica(snapshot=snapshot))
    _require_equal(compute_digest(resumed), expected, f"a snapshot at {position} plus the tail")


def check_paging(entries, compacted_entries, expected_state, rng):
    """With tiny pages, most rows are compressed. No query may show that."""
    page_span, position = rng.choice([1, 2, 5]), rng.randint(1, len(entries))
    state, compacted = JournalState.create(page_span), JournalState.create(page_span)
    apply_encoded_entries(state, entries[:position])
    Snapshot(state, {}, "").write(file := BytesIO())
    state = Snapshot.decode(file).state
    apply_encoded_entries(state, entries[position:])
    apply_encoded_entries(compacted, compacted_entries)
    require(describe_state(state) == describe_state(expected_state), "paging changed a query")
    require(state == compacted, "paging differs after compaction")


def _require_equal(digest, expected, description):
    if digest != expected:
        fields, expected_fields = (msgspec.json.decode(d.encoded_state) for d in (digest, expected))
        names = [name for name in fields if fields[name] != expected_fields[name]]
        names += ["models"] * (digest.model_checksums != expected.model_checksums)
        message = f"{description} differs from a full replay at {digest.position}, in {names}"
        require(not names, message)
