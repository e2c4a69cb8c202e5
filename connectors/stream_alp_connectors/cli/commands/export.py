"""The `export` command."""

from contextlib import ExitStack
from itertools import chain
from pathlib import Path

import click

from stream_alp_connectors.atomic_file import write_atomically
from stream_alp_connectors.cli.options.service import service_options
from stream_alp_connectors.location import ServiceLocation

_OUTPUT_PATH = click.Path(dir_okay=False, path_type=Path)
_UNSUPPORTED_SUFFIXES = (".xlsx", ".xls", ".tsv", ".parquet", ".gz")


@click.command(epilog="Example: stream-alp export --state inbox --labels labels.csv --model m.zip")
@click.option(
    "--labels", type=_OUTPUT_PATH, metavar="OUT", help="As CSV if it ends in .csv, else JSON Lines."
)
@click.option(
    "--model", type=_OUTPUT_PATH, metavar="OUT", help="For stream_alp_connectors.load_model."
)
@click.option(
    "--all", "include_unlabeled", is_flag=True, help="Also list the stored events with no label."
)
@service_options
def export(
    location: ServiceLocation, labels: Path | None, model: Path | None, include_unlabeled: bool
) -> None:
    """Export the labels with their provenance, or the model.

    With neither option, the labels go to standard output as JSON Lines.
    """
    from stream_alp_connectors.export import (
        iter_labeled,
        iter_unlabeled,
        write_labels_csv,
        write_labels_json,
        write_model,
    )
    from stream_alp_connectors.training import load_trainer

    if include_unlabeled and model and not labels:
        raise click.UsageError("--all applies to --labels, and not to --model")
    if labels and model and labels.resolve() == model.resolve():
        raise click.UsageError("--labels and --model must be different files")
    if labels and labels.suffix.lower() in _UNSUPPORTED_SUFFIXES:
        raise click.UsageError(f"--labels writes .csv or .jsonl, and not {labels.suffix}")
    # Neither file is replaced until both are written.
    with location.open_client() as service, ExitStack() as stack:
        queued_events = service.read_queued_events() if include_unlabeled else []
        state = service.read_state()
        records = iter_labeled(state)
        if include_unlabeled:
            retained_events = service.iter_retained_events(state)
            records = chain(records, iter_unlabeled(state, queued_events, retained_events))
        if labels or not model:
            is_csv = labels is not None and labels.suffix.lower() == ".csv"
            write_labels = write_labels_csv if is_csv else write_labels_json
            file = stack.enter_context(write_atomically(labels or "-"))
            write_labels(records, file)
            file.flush()
        if model:
            write_model(load_trainer(service), stack.enter_context(write_atomically(model)))
