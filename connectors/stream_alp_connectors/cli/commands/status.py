"""The `status` command."""

import time
from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

import click

from stream_alp.messages.records import encode
from stream_alp_connectors.cli.options.service import service_options
from stream_alp_connectors.cli.terminal import format_comparison, format_estimate, print_table
from stream_alp_connectors.location import KafkaLocation, ServiceLocation

if TYPE_CHECKING:
    from stream_alp.accuracy import ClassificationMetrics
    from stream_alp.status import Status
    from stream_alp.teachers import TeacherSummary

_MAX_TABLE_ROWS = 15


@click.command(epilog="Example: stream-alp status --state inbox --json")
@click.option("--json", "as_json", is_flag=True, help="Print the complete status as JSON.")
@click.option("--all-tasks", is_flag=True, help="List every task that has a stored event.")
@click.option("--exact", is_flag=True, help="On Kafka, read the journal and not a recent report.")
@service_options
def status(location: ServiceLocation, as_json: bool, all_tasks: bool, exact: bool) -> None:
    """Show budget usage, open requests, accuracy, tasks and teachers."""
    from stream_alp.status import MAX_LISTED_TASKS, get_status

    report = None
    if isinstance(location, KafkaLocation) and not (exact or all_tasks):
        from stream_alp_connectors.kafka.published_status import find_published_status

        report = find_published_status(location.kafka_config)
    if report is None:
        with location.open_client() as service:
            max_tasks = None if all_tasks else MAX_LISTED_TASKS
            report = get_status(service.read_state(), time.time(), max_tasks)
    if as_json:
        click.echo(encode(report))
    else:
        _print_summary(report)
        _print_breakdowns(report, all_tasks)


def _print_summary(report: "Status") -> None:
    whole_run, groups = report.whole_run, ", ".join(report.abstaining_groups)
    summary = {
        "Learner": f"{report.learner}, at journal position {report.position:,}",
        "As of": report.published and _format_age(time.time() - report.published),
        "Events": f"{report.events:,}",
        "Last hour": f"{report.requests_last_hour:,} of {report.labels_per_hour:,} requests",
        "Requests": f"{report.requests:,}, of which {report.open:,} are open",
        "Answers": f"{report.answers:,}, and {report.examples:,} examples",
        "Labels learned": f"{report.learned:,}, in {report.tasks_with_labels:,} tasks",
        "Abstaining": groups and f"group {groups}, until it has labels of two classes",
        "Audits": f"{whole_run.answered:,} answered, of {whole_run.drawn:,}",
        "Recent accuracy": _format_accuracy(report.recent),
        "Accuracy": _format_accuracy(whole_run),
        "Balanced accuracy": format_estimate(whole_run.balanced_accuracy),
        "Coverage": _format_coverage(whole_run),
        "Cost of an event": whole_run.expected_cost and format_estimate(whole_run.expected_cost),
    }
    if (shadow := report.shadow) is not None:
        summary["Shadow"] = encode(shadow.changes).decode()
        summary["Shadow's verdict"] = format_comparison(shadow)
        if shadow.serving and shadow.shadow:
            summary["Serving, same audits"] = format_estimate(shadow.serving)
            summary["Shadow, same audits"] = format_estimate(shadow.shadow)
    print_table((name, value) for name, value in summary.items() if value)


def _print_breakdowns(report: "Status", all_tasks: bool) -> None:
    classes = [
        (x.label, format_estimate(x.precision), format_estimate(x.recall))
        for x in report.whole_run.classes
    ]
    groups = [(name, _format_accuracy(metrics)) for name, metrics in report.groups.items()]
    tasks = [
        (x.task, x.learned, x.requests_last_hour, format_estimate(x.accuracy)) for x in report.tasks
    ]
    teachers = [
        (x.name or "(unnamed)", x.votes, x.open, f"{x.spend:g}", _format_reliability(x))
        for x in report.teachers
    ]
    _print_first_rows(classes, ("Class", "Precision", "Recall"))
    _print_first_rows(groups if len(groups) > 1 else [], ("Group", "Accuracy"))
    header, max_count = ("Task", "Labels", "Last hour", "Accuracy"), len(tasks) * all_tasks
    _print_first_rows(tasks, header, max_count or _MAX_TABLE_ROWS, "--all-tasks")
    _print_first_rows(teachers, ("Teacher", "Votes", "Open", "Spend", "Reliability"))


def _print_first_rows(
    rows: Sequence[Sequence[object]],
    header: Sequence[str],
    max_count: int = _MAX_TABLE_ROWS,
    option: str = "--json",
) -> None:
    if rows:
        click.echo()
        print_table(rows[:max_count], header)
    if len(rows) > max_count:
        click.echo(f"... more with {option}")


def _format_age(seconds: float) -> str:
    return f"{timedelta(seconds=max(round(seconds), 0))} ago; --exact reads the whole journal"


def _format_coverage(metrics: "ClassificationMetrics") -> str | None:
    coverage = metrics.prediction_coverage
    if coverage is None or coverage.value == 1:
        return None
    accuracy = format_estimate(metrics.covered_accuracy)
    return f"{coverage.value:.1%} of predictions did not abstain; their accuracy is {accuracy}"


def _format_accuracy(metrics: "ClassificationMetrics") -> str:
    if not metrics.low_coverage:
        return format_estimate(metrics.accuracy)
    unanswered_count = metrics.drawn - metrics.answered
    return (
        f"{format_estimate(metrics.accuracy)}; low coverage ({metrics.coverage:.0%}): "
        f"{unanswered_count:,} audits are unanswered, of which {metrics.waiting:,} are new"
    )


def _format_reliability(teacher: "TeacherSummary") -> str:
    if teacher.reliability is None:
        return "authoritative" if teacher.authoritative else "unknown"
    return f"{teacher.reliability:.2f}"
