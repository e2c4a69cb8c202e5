import numpy as np
import pytest

from stream_alp.budget import HourlyBudget
from stream_alp.messages.proposals import EventCount, QueryProposal
from stream_alp.scoring import Proposer
from stream_alp.scoring.candidate_selector import find_best_per_task
from tests.harness import EngineHarness, create_batch, generate_rows


def propose(harness, *times):
    """Return the proposals of the last of the batches that a new proposer sees at `times`."""
    scored = harness.engine.predictor.predict(create_batch(generate_rows(500)))
    proposer = Proposer(harness.state, HourlyBudget(), np.random.default_rng(0), harness.models)
    return [proposer.propose(scored, now) for now in times][-1]


def count_queries(proposals):
    return sum(isinstance(proposal, QueryProposal) for proposal in proposals)


def test_zero_budget_proposes_only_the_event_count():
    assert propose(EngineHarness(labels_per_hour=0, samples_per_hour=0), 1.0) == [EventCount(500)]


def test_query_count_grows_with_the_time_since_the_previous_batch():
    harness = EngineHarness(labels_per_hour=3600, open_requests_max=5)
    assert count_queries(propose(harness, 10.0, 10.0)) < 20
    assert count_queries(propose(harness, 0.0, 10.0)) >= 2 * (10 + 5)


@pytest.mark.parametrize("seed", range(20))
def test_best_per_task_matches_a_reference_implementation(seed):
    rng = np.random.default_rng(seed)
    tasks = rng.choice(list("abcde"), seed + 1).tolist()
    priority = rng.choice([0, np.nan, 0.25, 0.5, 1], len(tasks))
    expected = {}
    for index, task in enumerate(tasks):
        if priority[index] > (priority[expected[task]] if task in expected else 0):
            expected[task] = index
    assert find_best_per_task(tasks, priority).tolist() == list(expected.values())
