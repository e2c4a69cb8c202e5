"""A hundred seeds satisfy every invariant, and together cover every fault."""

from collections import Counter

import pytest

from tests.simulation.faults import COMMIT_STEPS, FAULT_KINDS, OTHER_STEPS
from tests.simulation.run import simulate

SEED_COUNT = 100
EXPECTED_EVENTS = [
    *(
        f"{fault_kind} at {step}"
        for fault_kind in FAULT_KINDS
        for step in COMMIT_STEPS + OTHER_STEPS
    ),
    "records aborted",
    "transaction timed out",
    "commit applied after its timeout",
    "scorer fenced",
    "clerk fenced",
    "stale member rejected",
    "member evicted",
    "rebalance",
    "SIGTERM",
    "scale up",
    "scale down",
    "partition added",
    "coordinator's clock stepped ahead",
    "coordinator's clock stepped back",
    "scorer's clock stepped ahead",
    "scorer's clock stepped back",
    "erased entries compacted away",
    "start from a snapshot",
    "snapshot corrupted",
    "samples expired",
    "feedback rejected",
    "audit paired with a shadow",
    "shadow promoted",
    *(f"{name} set" for name in ("costs", "group_classes", "class_aliases", "audit_flags")),
    "an hour's budget spent in full",
    "worker states compared",
    *(f"label {outcome}" for outcome in ("late", "repeated", "corrected", "unknown_request")),
    "entry VotesRetracted",
    "entry ItemsErased",
    "entry SettingsChanged",
    "entry CommandRejected",
    "entry RequestExpired",
]


def run_seeds(seeds):
    event_counts = Counter()
    for seed in seeds:
        try:
            event_counts += simulate(seed)[0]
        except Exception as error:
            error.add_note(f"python -m tests.simulation --first {seed} --seeds 1 --trace")
            raise
    return event_counts


def test_a_few_seeds_satisfy_the_invariants():
    assert run_seeds(range(SEED_COUNT + 1, SEED_COUNT + 21))["worker states compared"]


@pytest.mark.slow
def test_every_seed_satisfies_the_invariants_and_every_fault_occurs():
    event_counts = run_seeds(range(SEED_COUNT))
    assert [fault for fault in EXPECTED_EVENTS if not event_counts[fault]] == []


@pytest.mark.parametrize("seed", [0, 1])
def test_runs_are_deterministic(seed):
    first, second = [], []
    result = simulate(seed, first.append)
    assert (result, first) == (simulate(seed, second.append), second)
    assert result != simulate(seed + 1)
