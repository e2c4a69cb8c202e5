"""Builds the dashboard with Grafana's SDK.

python deploy/grafana/dashboard.py > deploy/grafana/dashboards/stream-alp.json
"""

from string import ascii_uppercase

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import BigValueColorMode, LegendDisplayMode
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    DataSourceRef,
    DynamicConfigValue,
    Threshold,
    ThresholdsMode,
    ValueMap,
    ValueMappingResult,
    VariableRefresh,
)

SOURCE = DataSourceRef(type_val="prometheus", uid="${source}")
PERCENT_UNIT = "percentunit"


def build_selector(name: str, labels: str = "") -> str:
    return f'stream_alp_{name}{{job="$job"{labels}}}'


def build_coordinator_query(name: str, by: str = "job") -> str:
    """During a change of coordinator, two workers may briefly export the same series."""
    return f"max by ({by}) ({build_selector(name)})"


def build_rate_query(name: str, by: str = "job", labels: str = "") -> str:
    return f"sum by ({by}) (rate({build_selector(name, labels)}[$__rate_interval]))"


def build_fraction_query(name: str, labels: str = "") -> str:
    return f"{build_rate_query(name, labels=labels)} / {build_rate_query('events_total')}"


def build_quantile_query(name: str, quantile: float, window: str = "$__rate_interval") -> str:
    buckets = build_selector(f"{name}_bucket")
    return f"histogram_quantile({quantile}, sum by (le) (rate({buckets}[{window}])))"


def build_quantile_queries(name: str, *percentiles: int) -> dict[str, str]:
    return {
        "median" if x == 50 else f"{x}th percentile": build_quantile_query(name, x / 100)
        for x in percentiles
    }


def create_target(expression: str, legend: str = "", ref: str = "A") -> prometheus.Dataquery:
    return prometheus.Dataquery().expr(expression).legend_format(legend).ref_id(ref)


def create_stat_panel(title: str, expression: str, unit: str = "short") -> stat.Panel:
    return (
        stat.Panel()
        .title(title)
        .datasource(SOURCE)
        .unit(unit)
        .color_mode(BigValueColorMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["last"]))
        # A range query would keep showing the last value of a dead worker.
        .with_target(create_target(expression).instant())
        .span(4)
        .height(4)
    )


def create_chart(
    title: str, description: str, unit: str, queries: dict[str, str]
) -> timeseries.Panel:
    legend = common.VizLegendOptions().show_legend(True).display_mode(LegendDisplayMode.LIST)
    targets = [
        create_target(expression, name, ref)
        for ref, (name, expression) in zip(ascii_uppercase, queries.items(), strict=False)
    ]
    return (
        timeseries.Panel()
        .title(title)
        .description(description)
        .datasource(SOURCE)
        .unit(unit)
        .min(0)
        .legend(legend)
        .targets(targets)
        .span(8)
        .height(8)
    )


def create_interval_chart(
    title: str, name: str, source: str = "From recent random audits", unit: str = PERCENT_UNIT
) -> timeseries.Panel:
    queries = {
        "estimate": build_coordinator_query(name),
        "low": build_coordinator_query(f"{name}_low"),
        "high": build_coordinator_query(f"{name}_high"),
    }
    no_line = DynamicConfigValue("custom.lineWidth", 0)
    band = [
        DynamicConfigValue("custom.fillBelowTo", "low"),
        DynamicConfigValue("custom.fillOpacity", 15),
    ]
    chart = create_chart(title, f"{source}, with its 95% interval.", unit, queries)
    chart = chart.max(1) if unit == PERCENT_UNIT else chart
    return chart.override_by_name("high", [no_line, *band]).override_by_name("low", [no_line])


READY_WORKERS = (
    f"count({build_selector('ready')} == 1 and {build_selector('stalled')} == 0) or vector(0)"
)


def create_workers_panel() -> stat.Panel:
    steps = [Threshold(color="red"), Threshold(value=1, color="green")]
    return (
        create_stat_panel("Workers ready", READY_WORKERS)
        .color_mode(BigValueColorMode.BACKGROUND)
        .thresholds(dashboard.ThresholdsConfig().mode(ThresholdsMode.ABSOLUTE).steps(steps))
        .mappings([ValueMap(options={"0": ValueMappingResult(text="None")})])
    )


SUMMARY = [
    create_workers_panel(),
    create_stat_panel("Events a second", build_rate_query("events_total")),
    # Not the estimate, which runs high when teachers skip the hard audits.
    create_stat_panel("Accuracy, at least", build_coordinator_query("accuracy_low"), PERCENT_UNIT),
    create_stat_panel("Query rate", build_coordinator_query("query_rate"), PERCENT_UNIT),
    create_stat_panel("Open requests", build_coordinator_query("open_requests")),
    create_stat_panel("Labels learned", build_coordinator_query("learned_labels")),
]

PREDICTIONS = [
    create_chart(title, description, unit, queries).span(span)
    for title, description, unit, queries, span in (
        (
            "Class shares",
            "The fraction of predictions with each of the 20 most frequent labels.",
            PERCENT_UNIT,
            {
                "{{class}}": f"topk(20, {build_rate_query('class_predictions_total', 'class')}) "
                f"/ scalar({build_rate_query('class_predictions_total')})"
            },
            8,
        ),
        (
            "Abstentions",
            "The fraction of predictions that abstain: with no evidence, or under min_probability.",
            PERCENT_UNIT,
            {"abstained": build_fraction_query("abstentions_total")},
            8,
        ),
        (
            "Confidence",
            "The probability of the predicted class. It falls when events are unfamiliar.",
            PERCENT_UNIT,
            build_quantile_queries("prediction_confidence", 10, 50, 90),
            8,
        ),
        (
            "Prediction latency",
            "From an event's timestamp in Kafka to the commit of its prediction.",
            "s",
            build_quantile_queries("prediction_latency_seconds", 50, 99),
            12,
        ),
        (
            "Busiest tasks",
            "Events a second over the last one to two minutes, estimated from a sample.",
            "short",
            {"{{task}}": f"topk(10, sum by (task) ({build_selector('task_events_per_second')}))"},
            12,
        ),
    )
]

QUALITY = [
    create_interval_chart("Accuracy", "accuracy"),
    create_interval_chart("Balanced accuracy", "balanced_accuracy"),
    create_chart(
        "Audit coverage",
        "The fraction of events that answered audits represent. Under 90% it is low: the "
        "unanswered audits may be right or wrong, and they widen the intervals.",
        PERCENT_UNIT,
        {"coverage": build_coordinator_query("audit_coverage")},
    ),
    create_chart(
        "Precision and recall",
        "From recent random audits.",
        PERCENT_UNIT,
        {
            "precision of {{class}}": build_coordinator_query("class_precision", "class"),
            "recall of {{class}}": build_coordinator_query("class_recall", "class"),
        },
    ),
    create_chart(
        "Least accurate tasks",
        "Among the tasks with the most audits, over their whole history.",
        PERCENT_UNIT,
        {"{{task}}": f"bottomk(10, {build_coordinator_query('task_accuracy', 'task')})"},
    ),
    create_chart(
        "Drift",
        "Each step up is a concept drift that the models detected.",
        "short",
        {"drifts": build_coordinator_query("drifts")},
    ),
]

DECISIONS = [
    create_interval_chart("Cost of an event", "expected_cost", "By the costs setting", "short"),
    create_chart(
        "Coverage beside accuracy",
        "The fraction of predictions that did not abstain, and their accuracy, from recent audits.",
        PERCENT_UNIT,
        {
            "coverage": build_coordinator_query("prediction_coverage"),
            "accuracy of those": build_coordinator_query("covered_accuracy"),
        },
    ),
    create_chart(
        "Overridden predictions",
        "The fraction of predictions that have an authoritative teacher's label.",
        PERCENT_UNIT,
        {"overridden": build_fraction_query("predictions_total", ', source="label"')},
    ),
    create_chart(
        "Serving and shadow",
        "On the same audits: the cost if costs are set, and otherwise the configured metric.",
        "short",
        {
            "serving": build_coordinator_query("shadow_serving_score"),
            "shadow": build_coordinator_query("shadow_score"),
        },
    ),
    create_interval_chart(
        "Shadow less serving", "shadow_difference", "The paired difference", "short"
    ).min(None),
    create_chart(
        "Shadow's verdict",
        "1 if the interval shows that the shadow is better, -1 if worse, and 0 if undecided.",
        "short",
        {
            "verdict": build_coordinator_query("shadow_verdict"),
            "workers where it has failed": f"sum({build_selector('shadow_error')})",
        },
    ).min(-1),
]

REQUESTS = [
    create_chart(
        "Query rate against budget",
        "Requests per event in the last hour, and the most that the budget would pay for.",
        PERCENT_UNIT,
        {
            "query rate": build_coordinator_query("query_rate"),
            "budget": (
                f"clamp_max({build_coordinator_query('budget_per_hour')} / "
                f"{build_coordinator_query('events_last_hour')}, 1)"
            ),
        },
    ),
    create_chart(
        "Requests in the last hour",
        "The budget is a hard cap on every sliding hour.",
        "short",
        {
            "requests": build_coordinator_query("requests_last_hour"),
            "budget": build_coordinator_query("budget_per_hour"),
        },
    ),
    create_chart(
        "Own, peer and teacher shares",
        "Own and peers add up to 100%. An event that goes to a teacher is predicted as well.",
        PERCENT_UNIT,
        {
            "own": build_fraction_query("predictions_total", ', source="self"'),
            "peers": build_fraction_query("predictions_total", ', source="peers"'),
            "teacher": build_fraction_query("label_requests_total"),
        },
    ),
    create_chart(
        "Open requests",
        "Requests that wait for an answer.",
        "short",
        {"open": build_coordinator_query("open_requests")},
    ),
    create_chart(
        "Label latency",
        "From request to first answer, over half an hour.",
        "s",
        {
            "median": build_quantile_query("label_latency_seconds", 0.5, "30m"),
            "95th percentile": build_quantile_query("label_latency_seconds", 0.95, "30m"),
            "oldest open request": build_coordinator_query("oldest_open_request_age_seconds"),
        },
    ),
    create_chart(
        "Tasks with the most requests",
        "Requests in the last hour.",
        "short",
        {"{{task}}": f"topk(10, {build_coordinator_query('task_requests_last_hour', 'task')})"},
    ),
    create_chart(
        "Requests by reason",
        "Per minute.",
        "short",
        {"{{reason}}": f"60 * {build_rate_query('label_requests_total', 'reason')}"},
    ).span(12),
    create_chart(
        "Labels by outcome",
        "Per minute.",
        "short",
        {"{{outcome}}": f"60 * {build_rate_query('labels_total', 'outcome')}"},
    ).span(12),
]

TEACHERS = [
    create_chart(
        title,
        description,
        unit,
        {"{{teacher}}": build_coordinator_query(f"teacher_{name}", "teacher")},
    )
    for title, description, unit, name in (
        ("Labels by teacher", "Their current labels.", "short", "votes"),
        (
            "Reliability",
            "The estimated fraction of labels that are correct.",
            PERCENT_UNIT,
            "reliability",
        ),
        ("Spend by teacher", "Requests addressed to them, times their price.", "short", "spend"),
    )
]

WORKERS = [
    create_chart(title, description, unit, queries)
    for title, description, unit, queries in (
        (
            "Throughput",
            "Committed predictions a second.",
            "short",
            {
                "all": build_rate_query("events_total"),
                "{{instance}}": build_rate_query("events_total", "instance"),
            },
        ),
        ("Lag", "Unread events.", "short", {"{{instance}}": build_selector("lag_events")}),
        (
            "Dead letters",
            "Invalid records per minute.",
            "short",
            {"{{reason}}": f"60 * {build_rate_query('dead_letters_total', 'reason')}"},
        ),
        (
            "Learning lag",
            "Journal entries that a worker has read and not yet learned.",
            "short",
            {
                "{{instance}}": f"{build_selector('journal_position')} - "
                f"{build_selector('model_position')}"
            },
        ),
        (
            "Quota pauses",
            "The fraction of time that scoring waits to stay within a broker quota.",
            PERCENT_UNIT,
            {"{{instance}}": build_rate_query("throttled_seconds_total", "instance")},
        ),
        (
            "Blocked readers",
            "The wait for partitions, or the age of the oldest open transaction.",
            "s",
            {"{{topic}}": build_coordinator_query("blocked_seconds", "topic")},
        ),
        (
            "Workers",
            "Those that are ready. A dead worker exports nothing.",
            "short",
            {"ready": READY_WORKERS},
        ),
        (
            "CPU",
            "Cores in use.",
            "short",
            {"{{instance}}": 'rate(process_cpu_seconds_total{job="$job"}[$__rate_interval])'},
        ),
        (
            "Memory",
            "Every worker holds every model.",
            "bytes",
            {"{{instance}}": 'process_resident_memory_bytes{job="$job"}'},
        ),
    )
]

HTTP = [
    create_chart(title, description, unit, queries)
    for title, description, unit, queries in (
        (
            "HTTP requests",
            "Requests a second to `stream-alp serve`.",
            "short",
            {"{{path}} {{status}}": build_rate_query("http_requests_total", "path, status")},
        ),
        (
            "HTTP latency",
            "Of all requests to `stream-alp serve`.",
            "s",
            build_quantile_queries("http_request_seconds", 50, 99),
        ),
        (
            "HTTP backlog",
            "Requests that wait, and events per minute that could not be written to the service.",
            "short",
            {
                "queued for {{path}}": f"sum by (path) ({build_selector('http_queued_requests')})",
                "dropped events": f"60 * {build_rate_query('http_dropped_events_total')}",
            },
        ),
    )
]


def build_dashboard() -> str:
    source = dashboard.DatasourceVariable("source").label("Data source").type("prometheus")
    job = (
        dashboard.QueryVariable("job")
        .label("Service")
        .datasource(SOURCE)
        .query("label_values(stream_alp_events_total, job)")
        .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
    )
    builder = (
        dashboard.Dashboard("stream-alp")
        .uid("stream-alp")
        .refresh("30s")
        .time("now-1h", "now")
        .tooltip(DashboardCursorSync.CROSSHAIR)
        .with_variable(source)
        .with_variable(job)
    )
    rows = {
        "Now": SUMMARY,
        "Predictions": PREDICTIONS,
        "Quality": QUALITY,
        "Decisions": DECISIONS,
        "Requests": REQUESTS,
        "Teachers": TEACHERS,
        "Workers": WORKERS,
        "HTTP API": HTTP,
    }
    for title, panels in rows.items():
        builder.with_row(dashboard.Row(title))
        for panel in panels:
            builder.with_panel(panel)
    built = builder.build()
    for panel_id, item in enumerate(built.panels or [], 1):
        item.id_val = panel_id
    return str(JSONEncoder(sort_keys=True, indent=1).encode(built))


if __name__ == "__main__":
    print(build_dashboard())
