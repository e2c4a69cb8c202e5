"""Replays the same rows at several budgets, with active and with random sampling."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from stream_alp.messages.records import DatasetRow
from stream_alp.replay import Plan, Replay
from stream_alp.replay.evaluation import Baseline

BUDGETS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5)


class Outcome(NamedTuple):
    """The result of one replay."""

    label_count: int
    accuracy: float
    balanced_accuracy: float
    baseline: Baseline


class Trial(NamedTuple):
    """The results of active and of random sampling at one budget."""

    budget: float
    active: Outcome
    random: Outcome


def sweep_budgets(
    replay: Replay,
    rows: Sequence[DatasetRow],
    on_progress: Callable[[int, int | None], None] = lambda done_count, total_count: None,
) -> list[Trial]:
    """Run a trial for each budget, on the settings and first `rows` of a finished `replay`."""
    settings, base_plan = replay.ledger.settings, replace(replay.plan, has_fixed_classes=True)

    def run_trial(plan: Plan) -> Outcome:
        trial = replay
        if plan != base_plan or len(rows) < replay.event_count:
            # Audits oversample uncertain events, which would bias random sampling upwards.
            trial_settings = (
                settings.apply_changes({"audit": 0}) if plan.use_random_sampling else settings
            )
            trial = Replay(trial_settings, plan, replay.engine.models.load_embedder)
            for _ in trial.run([rows]):
                pass
        label_count, baseline = trial.ledger.request_count, trial.compute_baseline()
        return Outcome(label_count, trial.accuracy, trial.balanced_accuracy, baseline)

    budgets = sorted({*BUDGETS, base_plan.budget} - {0})
    trials: list[Trial] = []
    for budget in budgets:
        on_progress(len(trials), len(budgets))
        plan = replace(base_plan, budget=budget)
        trials.append(
            Trial(budget, run_trial(plan), run_trial(replace(plan, use_random_sampling=True)))
        )
    return trials
