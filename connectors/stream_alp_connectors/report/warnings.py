"""The warnings that a replay's summary and its report share."""

from stream_alp.replay import Replay


def get_metric_name(replay: Replay) -> str:
    """Return the name of the attribute that holds the score which `replay` optimized."""
    return "balanced_accuracy" if replay.ledger.settings.metric == "balanced" else "accuracy"


def list_warnings(replay: Replay) -> list[str]:
    """Return the reasons to distrust the scores of a finished `replay`."""
    warnings = []
    if replay.is_sorted_by_label:
        warnings.append(
            "The rows are sorted or grouped by label, so these figures do not show how the model "
            "does on mixed traffic. Unless events really arrive in this order, add --shuffle."
        )
    metric, baseline = get_metric_name(replay), replay.compute_baseline()
    if not baseline.is_beaten_by(getattr(replay, metric), metric):
        warnings.append(
            f"The {metric.replace('_', ' ')} does not beat the constant baseline, always answering "
            f"{baseline.label}, by more than chance."
        )
    return warnings
