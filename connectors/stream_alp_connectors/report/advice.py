"""Recommends a budget from the trials of a sweep."""

from collections.abc import Sequence
from operator import attrgetter

from stream_alp_connectors.report.budget_sweep import Trial
from stream_alp_connectors.report.charts import format_percent

# A budget is sufficient when it beats the constant baseline and comes this close to the best one.
TOLERANCE = 0.01


def recommend_budget(trials: Sequence[Trial], metric: str) -> str:
    """Return advice on `metric`, a field of `Outcome`. Both sampling methods have one target."""
    get_score, metric_name = attrgetter(metric), metric.replace("_", " ")
    baseline = trials[0].active.baseline
    best = max(get_score(trial.active) for trial in trials)

    def find_sufficient(scores: Sequence[float]) -> Trial | None:
        is_sufficient = [s >= best - TOLERANCE and baseline.is_beaten_by(s, metric) for s in scores]
        # Treat a sufficient budget as noise if a larger one is insufficient.
        stable = (trial for index, trial in enumerate(trials) if all(is_sufficient[index:]))
        return next(stable, trials[is_sufficient.index(True)]) if any(is_sufficient) else None

    active_trial = find_sufficient([get_score(trial.active) for trial in trials])
    random_trial = find_sufficient([get_score(trial.random) for trial in trials])
    baseline_text = f"always answering {baseline.label} gives {get_score(baseline):.1%}"
    if active_trial is None:
        advice = (
            f"No budget is recommended: the best tried gives {best:.1%} {metric_name}, "
            f"and {baseline_text}, which is as good within chance."
        )
        if random_trial is not None:
            advice += f" Random sampling does better at {format_percent(random_trial.budget)}."
        if metric == "accuracy" and baseline.accuracy > 1.5 * baseline.balanced_accuracy:
            advice += " If the rarer classes matter, try --metric balanced."
        return advice
    score, budget = get_score(active_trial.active), format_percent(active_trial.budget)
    if active_trial is trials[-1]:
        advice = (
            f"More labels still help at {budget}, the most tried, with {score:.1%} {metric_name}; "
            f"{format_percent(trials[-2].budget)} gives {get_score(trials[-2].active):.1%}, "
            f"and {baseline_text}."
        )
    else:
        advice = (
            f"A budget of {budget} ({active_trial.active.label_count:,} labels) gives "
            f"{score:.1%} {metric_name}, within a point of the best budget tried; {baseline_text}."
        )
    if random_trial is None:
        return f"{advice} Random sampling does not reach that at any budget tried."
    return f"{advice} Random sampling reaches that at {format_percent(random_trial.budget)}."
