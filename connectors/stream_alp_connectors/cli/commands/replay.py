"""The `replay` command."""

import gc
import logging
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stream_alp_connectors.cli.options.files import file_options
from stream_alp_connectors.cli.options.settings import SettingsChanges, settings_options
from stream_alp_connectors.cli.terminal import print_table, show_progress

if TYPE_CHECKING:
    from stream_alp.settings import Settings
    from stream_alp_connectors.files import Columns

log = logging.getLogger(__name__)

_OUTPUT_OPTION: dict[str, Any] = {
    "type": click.Path(dir_okay=False, path_type=Path),
    "metavar": "OUT",
}


class _Fraction(click.FloatRange):
    """Also accepts a percentage, such as `5%`."""

    name = "fraction"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if isinstance(value, str) and value.endswith("%"):
            with suppress(ValueError):
                value = float(value[:-1]) / 100
        return super().convert(value, param, ctx)


@click.command(epilog="Example: stream-alp replay messages.csv --shuffle --budget 0.05")
@click.argument("file")
@click.option(
    "--budget",
    type=_Fraction(0, 1000),
    default=0.05,
    show_default=True,
    metavar="FRACTION",
    help="After n events, at most FRACTION * n + 10 requests, audits included.",
)
@click.option(
    "--delay",
    type=click.IntRange(min=0),
    default=0,
    metavar="EVENTS",
    help="The latency of each answer.",
)
@click.option("--shuffle", is_flag=True, help="Shuffle first. This holds the file in memory.")
@click.option("--teachers", is_flag=True, help="Answer from each row's `teachers` map.")
@settings_options(hourly=False)
@click.option("--predictions", **_OUTPUT_OPTION, help="Write every prediction, as JSON Lines.")
@click.option("--requests", **_OUTPUT_OPTION, help="Write every request.")
@click.option(
    "--labels", **_OUTPUT_OPTION, help="Write the resolved label of each requested event."
)
@click.option(
    "--report", **_OUTPUT_OPTION, help="Write an HTML report that compares several budgets."
)
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@file_options
def replay(
    file: str,
    columns: "Columns",
    changes: SettingsChanges,
    budget: float,
    delay: int,
    shuffle: bool,
    teachers: bool,
    predictions: Path | None,
    requests: Path | None,
    labels: Path | None,
    report: Path | None,
    as_json: bool,
) -> None:
    """Simulate the service on a labeled FILE, or on - for standard input.

    A row's label is revealed only when the service requests it.
    """
    from stream_alp.messages.records import encode
    from stream_alp.replay import Plan, Replay
    from stream_alp.settings import Settings
    from stream_alp_connectors.cli.commands import replay_files
    from stream_alp_connectors.cli.commands.replay_summary import build_summary, format_summary
    from stream_alp_connectors.embeddings import load_embedder
    from stream_alp_connectors.files import read_events
    from stream_alp_connectors.initialization import select_default_features
    from stream_alp_connectors.report import Recorder, render_report, sweep_budgets

    if budget > 1 and not teachers:
        log.warning("--budget %g allows a label for every event; did you mean %g%%?", *[budget] * 2)
    values = changes.resolve(Settings())
    # These name classes, which may still have to be read from the file.
    deferred_names = (
        () if values.keys() & {"classes", "group_classes"} else ("costs", "default_class")
    )
    settings, uses_default_features = changes.create_settings(deferred_names)
    _reject_unused_settings(values, settings)
    plan = Plan(budget, delay, use_teacher_votes=teachers, has_fixed_classes=not deferred_names)
    with (
        replay_files.open_outputs(file, predictions, requests, labels, report) as files,
        replay_files.locate_bad_record(file, columns),
        show_progress("Replaying") as on_progress,
    ):
        fixed_classes = settings.shared_classes if plan.has_fixed_classes else None
        chunks = read_events(
            file, columns, labelled=True, classes=fixed_classes, on_progress=on_progress
        )
        row_count = None
        if shuffle:
            chunks, row_count = replay_files.shuffle_rows(chunks, settings.seed)
        if not plan.has_fixed_classes:
            chunks, classes = replay_files.sample_classes(chunks)
            deferred = {name: values[name] for name in deferred_names if name in values}
            settings = settings.apply_changes({"classes": classes} | deferred)
        if uses_default_features:
            chunks, has_text = replay_files.detect_text(chunks)
            settings = select_default_features(settings) if has_text else settings
        run = Replay(settings, plan, load_embedder)
        # Excludes the objects created at start-up from garbage collection.
        gc.freeze()
        recorder = Recorder()
        for batch in run.run(recorder.capture_rows(chunks) if report else chunks):
            if report:
                recorder.record(batch, run.ledger.request_count)
            files.write_predictions(batch.scored)
            if row_count:
                on_progress(run.event_count, row_count)
        files.write_requests_and_labels(run.ledger)
        if files.report:
            trials = sweep_budgets(run, recorder.rows, on_progress)
            page = render_report(Path(file).name, run, recorder, trials)
            files.report.write(page.encode(errors="replace"))
    if as_json:
        click.echo(encode(build_summary(run)))
    else:
        print_table(format_summary(run).items())


def _reject_unused_settings(values: dict[str, Any], settings: "Settings") -> None:
    for name in values.keys() & {"labels_per_hour", "request_seconds"}:
        raise click.UsageError(
            f"a replay has no clock, so {name} does not apply; use --budget and --delay"
        )
    source = click.get_current_context().get_parameter_source("embedding_model")
    if source is click.core.ParameterSource.COMMANDLINE and settings.features != "embeddings":
        raise click.UsageError("--embedding-model needs --features embeddings")
