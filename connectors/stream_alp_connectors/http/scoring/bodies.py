"""Splits request bodies into JSON documents."""

from functools import cache

import msgspec

from stream_alp.decoding.json_parsing import parse_json
from stream_alp.decoding.validation import ErrorsByIndex
from stream_alp.errors import BadRecord
from stream_alp.limits import MAX_RECORD_BYTES
from stream_alp_connectors.http.auth import HttpError
from stream_alp_connectors.http.scoring.batcher import ApiRequest

_MAX_DETAIL_LENGTH = 1_024
_LIST_DECODER = msgspec.json.Decoder(list[msgspec.Raw])


def split_body(body: bytes, max_list_length: int) -> tuple[list[bytes], bool]:
    """Return the documents of `body`, and whether it is a list. Raises HttpError 413 or 422."""
    # Some Windows tools write a byte order mark.
    body = body.removeprefix(b"\xef\xbb\xbf").lstrip()
    if body[:1] == b"{":
        return [body], False
    if not body.startswith(b"["):
        raise HttpError(422, "the body must be a JSON object, or a list of them", "malformed")
    try:
        if body.count(b",") >= max_list_length and _has_more_items(body, max_list_length):
            raise HttpError(413, f"the list has over {max_list_length} items", "too_large")
        return list(map(bytes, parse_json(_LIST_DECODER, body))), True
    except BadRecord as error:
        raise HttpError(422, error.detail, error.reason) from None


def _has_more_items(body: bytes, item_count: int) -> bool:
    try:
        return bool(parse_json(_create_prefix_decoder(item_count + 1), body))
    except BadRecord as error:
        if error.reason == "malformed":
            raise
        return False


@cache
def _create_prefix_decoder(item_count: int) -> msgspec.json.Decoder[msgspec.Struct]:
    """It requires `item_count` items and skips the rest, where a list would allocate millions."""
    fields = [(f"item_{index}", msgspec.Raw) for index in range(item_count)]
    return msgspec.json.Decoder(msgspec.defstruct("Prefix", fields, array_like=True))


def convert_errors(errors: ErrorsByIndex, request: ApiRequest) -> HttpError:
    """Return the response to `request`, whose invalid documents are in `errors`."""
    indices = sorted(errors)
    error, size = errors[indices[0]], len(request.values[indices[0]])
    # A long id or name has this reason too, but is an invalid field.
    status = 413 if error.reason == "too_large" and size > MAX_RECORD_BYTES else 422
    detail = error.detail[:_MAX_DETAIL_LENGTH]
    if not request.is_list:
        return HttpError(status, detail, error.reason)
    return HttpError(status, f"item {indices[0]}: {detail}", error.reason, indices)
