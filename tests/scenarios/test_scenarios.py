"""A slice of the scenario suite. `python -m tests.scenarios` runs a thousand seeds."""

import pytest

from tests.scenarios.scenarios import run_scenario

# One of each kind, with and without a table, and then those that need a particular safeguard.
SEEDS = (0, 6, 9, 11, 13, 14, 18, 345, 405, 420)


@pytest.mark.parametrize("seed", SEEDS)
def test_accuracy_loss_is_within_the_limit(seed):
    result = run_scenario(seed)
    assert result.loss <= result.max_loss, result.description
