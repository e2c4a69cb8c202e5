"""The `explain` command."""

from dataclasses import replace
from typing import TYPE_CHECKING

import click

from stream_alp.errors import BadRecord, StreamAlpError
from stream_alp.limits import DEFAULT_EXPLANATION_LIMIT, MAX_EXPLANATION_LIMIT
from stream_alp.messages.records import encode
from stream_alp_connectors.cli.options.files import file_options
from stream_alp_connectors.cli.options.service import service_options
from stream_alp_connectors.cli.terminal import escape_control_characters
from stream_alp_connectors.location import ServiceLocation

if TYPE_CHECKING:
    from stream_alp.explanation import Explanation
    from stream_alp_connectors.files import Columns

_NAMES_BY_KIND = {"other": "(all else in the event)", "baseline": "(an empty event)"}


@click.command(epilog="Example: stream-alp explain --state inbox messages.csv")
@click.argument("file", default="-")
@click.option(
    "--limit",
    type=click.IntRange(0, MAX_EXPLANATION_LIMIT),
    default=DEFAULT_EXPLANATION_LIMIT,
    show_default=True,
    help="The most words and features to name.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")
@file_options
@service_options
def explain(
    location: ServiceLocation, file: str, columns: "Columns", limit: int, as_json: bool
) -> None:
    """Explain the label of each event in FILE, or in standard input. Nothing is stored."""
    from stream_alp.decoding.validation import validate_events
    from stream_alp.scoring.explainer import Explainer
    from stream_alp_connectors.files import read_events
    from stream_alp_connectors.training import load_trainer

    with location.open_client() as service:
        trainer = load_trainer(service)
    trainer.catch_up()
    state = trainer.state
    explainer = Explainer(state, trainer.models)
    columns = replace(columns, read_settings=lambda: state.settings)
    for rows in read_events(file, columns, labelled=False, validate=validate_events):
        for row in rows:
            try:
                explanation = explainer.explain(row, limit)
            except BadRecord as error:
                raise StreamAlpError(f"event {row.id!r}: {error}") from None
            click.echo(encode(explanation) if as_json else _format_explanation(explanation))


def _format_explanation(explanation: "Explanation") -> str:
    x = explanation
    note = " (by an authoritative label)" if x.source == "label" else " (abstains)" * x.abstain
    lines = [
        f"{x.id} in {x.task}: {x.label}{note}, against {x.alternative}",
        "  margin     task    peers",
        *(
            f"{part.value:+8.2f} {part.from_task:+8.2f} {part.from_peers:+8.2f}  "
            + _NAMES_BY_KIND.get(part.kind, part.name)
            for part in x.contributions
        ),
        f"{x.margin:+8.2f} {x.from_task:+8.2f} {x.from_peers:+8.2f}  (total)",
    ]
    return "\n".join(map(escape_control_characters, lines)) + "\n"
