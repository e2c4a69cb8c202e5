"""Validates feedback requests, and stores those of a batch in one write."""

from itertools import accumulate, pairwise

from stream_alp.coordinator.label_ingestion import validate_label
from stream_alp.decoding.label_decoder import decode_label
from stream_alp.decoding.validation import ErrorsByIndex, find_event_errors
from stream_alp.errors import BadRecord, StreamAlpError
from stream_alp.messages.records import LabelRecord, SubmittedExample, encode
from stream_alp.settings import Settings
from stream_alp.state import JournalState
from stream_alp_connectors.http.auth import HttpError
from stream_alp_connectors.http.scoring.batcher import ApiRequest, Results
from stream_alp_connectors.http.scoring.bodies import convert_errors
from stream_alp_connectors.http.scoring.writer import ServiceWriter


def store_feedback(
    writer: ServiceWriter, state: JournalState, requests: list[ApiRequest]
) -> Results:
    """Block until the labels of every valid request are durable, and return the responses."""
    results: dict[int, bytes | HttpError] = {}
    accepted: dict[int, list[LabelRecord]] = {}
    for index, request in enumerate(requests):
        try:
            accepted[index] = _decode_labels(request, state.settings)
        except HttpError as error:
            results[index] = error
    labels = [label for request_labels in accepted.values() for label in request_labels]
    try:
        errors = writer.send_labels(labels) if labels else {}
    except (StreamAlpError, OSError) as error:
        results |= {index: create_unconfirmed_error(str(error)) for index in accepted}
    else:
        bounds = pairwise(accumulate(map(len, accepted.values()), initial=0))
        for index, (start, end) in zip(accepted, bounds, strict=True):
            rejected = {i - start: errors[i] for i in range(start, end) if i in errors}
            results[index] = (
                convert_errors(rejected, requests[index])
                if rejected
                else encode({"stored": end - start})
            )
    return [results[index] for index in range(len(requests))]


def create_unconfirmed_error(cause: str) -> HttpError:
    """Return the response to feedback whose write has failed or is still in progress."""
    return HttpError(503, f"the feedback may not be stored, so repeat it: {cause}", "unavailable")


def _decode_labels(request: ApiRequest, settings: Settings) -> list[LabelRecord]:
    """Raises HttpError if any label is invalid."""
    labels: dict[int, LabelRecord] = {}
    errors: ErrorsByIndex = {}
    for index, value in enumerate(request.values):
        try:
            labels[index] = label = decode_label(value, None)
            label.teacher = label.teacher or request.client_name
            task = label.task if isinstance(label, SubmittedExample) else None
            validate_label(label, settings, task)
        except BadRecord as error:
            errors[index] = error
    examples = {i: label for i, label in labels.items() if isinstance(label, SubmittedExample)}
    indices = list(examples)
    errors |= {indices[i]: error for i, error in find_event_errors(list(examples.values())).items()}
    if errors:
        raise convert_errors(errors, request)
    return list(labels.values())
