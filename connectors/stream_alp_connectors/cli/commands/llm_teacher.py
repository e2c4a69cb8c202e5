"""The `llm-teacher` command."""

import logging
from contextlib import suppress
from typing import Any

import click
import msgspec

from stream_alp.errors import TransientError
from stream_alp.messages.records import Label, Request
from stream_alp_connectors.cli.commands.teacher import until_idle_option
from stream_alp_connectors.cli.options.service import service_options
from stream_alp_connectors.cli.terminal import install_stop_handler, require_web_extra
from stream_alp_connectors.location import ServiceLocation

log = logging.getLogger(__name__)

_RETRY_INTERVAL_SECONDS = 2.0


@click.command(
    "llm-teacher",
    epilog="Example: stream-alp llm-teacher --state inbox --base-url http://localhost:8080/v1 "
    "--model my-model",
)
@click.option("--base-url", required=True, help="The URL that /chat/completions is added to.")
@click.option("--model", required=True, help="The model's name at that endpoint.")
@click.option("--api-key", help="A bearer token. Safer as STREAM_ALP_API_KEY.")
@click.option("--teacher", default="llm", help="The name on the answers. [default: llm]")
@click.option(
    "--concurrency", type=click.IntRange(1, 100), default=4, help="Calls at once. [default: 4]"
)
@click.option(
    "--parameters", metavar="JSON", help='More fields for each call, such as {"temperature": 0}.'
)
@until_idle_option
@service_options
def llm_teacher(
    location: ServiceLocation,
    base_url: str,
    model: str,
    api_key: str | None,
    teacher: str,
    concurrency: int,
    parameters: str | None,
    until_idle: float | None,
) -> None:
    """Answer requests with a language model, through an OpenAI-compatible endpoint.

    The task, text and features of each requested event are sent to that endpoint.
    """
    require_web_extra("httpx2")
    from stream_alp_connectors.teacher import answer_requests
    from stream_alp_connectors.teacher.llm import LlmTeacher, StoppedError

    try:
        fields = msgspec.json.decode(parameters or "{}", type=dict[str, Any])
    except ValueError as error:
        raise click.UsageError(f"--parameters must be a JSON object: {error}") from None
    stop = install_stop_handler()
    # Its length counts the skips, and appending is thread-safe.
    skips: list[None] = []
    answer_count, has_connected = 0, False

    def request_label(request: Request) -> Label | None:
        if (label := llm.request_label(request)) is None:
            skips.append(None)
        return label

    def record_answers(count: int) -> None:
        nonlocal answer_count
        answer_count += count
        llm.guidance = service.read_state().settings.guidance

    api_key = api_key and api_key.strip()
    with LlmTeacher(base_url, model, api_key, fields, stop.wait) as llm, suppress(StoppedError):
        while not stop.is_set():
            try:
                with location.open_client() as service:
                    record_answers(0)
                    has_connected = True
                    answer_requests(
                        service,
                        request_label,
                        teacher=teacher,
                        idle_seconds=until_idle,
                        stop=stop,
                        on_answers=record_answers,
                        concurrency=concurrency,
                    )
                break
            except TransientError as error:
                if not has_connected:
                    raise
                log.warning("%s; retrying", error)
                stop.wait(_RETRY_INTERVAL_SECONDS)
    click.echo(f"Sent {answer_count:,} answers. The model skipped {len(skips):,} requests.")
