"""The result of a replay, as JSON and as text."""

from stream_alp.accuracy import estimate_accuracy
from stream_alp.replay import Replay
from stream_alp_connectors.cli.terminal import format_estimate
from stream_alp_connectors.report.warnings import list_warnings


def build_summary(run: Replay) -> dict[str, object]:
    """Return the object that `replay --json` prints."""
    estimate, baseline = estimate_accuracy(run.ledger), run.compute_baseline()
    return {
        "events": run.event_count,
        "requests": run.ledger.request_count,
        "learned": run.ledger.labeled_count,
        "accuracy": run.accuracy,
        "balanced_accuracy": run.balanced_accuracy,
        "estimate": {
            "accuracy": estimate and estimate.value,
            "low": estimate and estimate.low,
            "high": estimate and estimate.high,
        },
        "baseline": {
            "label": baseline.label,
            "accuracy": baseline.accuracy,
            "balanced_accuracy": baseline.balanced_accuracy,
        },
        "classes": run.compute_class_metrics(),
        "abstentions": run.abstention_count,
        "prediction_coverage": run.prediction_coverage,
        "covered_accuracy": run.covered_accuracy,
        "cost": run.mean_cost,
        "sorted_by_label": run.is_sorted_by_label,
        "warnings": list_warnings(run),
    }


def format_summary(run: Replay) -> dict[str, str]:
    """Return the rows that `replay` prints, by name."""
    request_count, baseline = run.ledger.request_count, run.compute_baseline()
    classes = run.compute_class_metrics()
    summary = {
        "Events": f"{run.event_count:,}",
        "Classes": ", ".join(f"{metrics.label} ({metrics.event_count:,})" for metrics in classes),
        "Labels requested": f"{request_count:,} ({request_count / run.event_count:.1%} of events)",
        "Abstentions": f"{run.abstention_count:,}, scored by the label that they were served",
        "Accuracy": f"{run.accuracy:.3f}",
        "Balanced accuracy": f"{run.balanced_accuracy:.3f}",
        "Constant baseline": (
            f"{baseline.accuracy:.3f} (balanced {baseline.balanced_accuracy:.3f}), "
            f"always answering {baseline.label}"
        ),
        "Estimate from audits": format_estimate(estimate_accuracy(run.ledger)),
    }
    if run.ledger.settings.min_probability:
        summary["Coverage"] = (
            f"{run.prediction_coverage:.1%} of predictions did not abstain; "
            f"their accuracy is {_format_fraction(run.covered_accuracy)}"
        )
    if run.ledger.settings.costs:
        summary["Cost of an event"] = f"{run.mean_cost:.4f}"
    for metrics in classes:
        precision, recall = map(_format_fraction, (metrics.precision, metrics.recall))
        summary[f"Class {metrics.label}"] = f"precision {precision}, recall {recall}"
    if warnings := list_warnings(run):
        summary["Warning"] = " ".join(warnings)
    return summary


def _format_fraction(fraction: float | None) -> str:
    return "undefined" if fraction is None else f"{fraction:.3f}"
