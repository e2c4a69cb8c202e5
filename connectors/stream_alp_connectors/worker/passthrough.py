"""What a prediction copies from its event: the trace headers, and the `passthrough` sources."""

import logging
from collections.abc import Sequence
from itertools import chain, repeat
from operator import itemgetter
from typing import Any

from stream_alp.decoding.base import Headers
from stream_alp.messages.field_paths import parse_source
from stream_alp.messages.records import encode

log = logging.getLogger(__name__)

TRACE_HEADERS = ("traceparent", "tracestate")
# Of one event's fields, and of its headers. A record over the broker's limit would stop scoring.
MAX_COPIED_BYTES = 256 * 1024


def build_fields(
    sources: Sequence[str], columns: Sequence[Sequence[Any]]
) -> list[dict[str, Any] | None]:
    """Return each record's `fields` from a column for each source, or None where too large."""
    rows: list[Any] = list(map(dict, map(zip, repeat(sources), zip(*columns, strict=True))))
    if len(encode(rows)) > MAX_COPIED_BYTES:
        return _drop_oversized(rows, list(map(len, map(encode, rows))), "fields")
    return rows


def select_headers(
    headers: Sequence[Headers | None], sources: Sequence[str]
) -> list[Headers | None] | None:
    """Return the trace headers and those in `sources` of each record, or None if none has any."""
    if not any(headers):
        return None
    names = {path[0] for part, path in map(parse_source, sources) if part == "header"}
    names.update(TRACE_HEADERS)
    # Whole-batch checks run in C, and usually make a loop over the records needless.
    pairs = list(chain.from_iterable(filter(None, headers)))
    present_names = set(map(itemgetter(0), pairs))
    if present_names.isdisjoint(names):
        return None
    rows = list(headers)
    if not present_names <= names:
        rows = [row and [pair for pair in row if pair[0] in names] for row in rows]
    max_value_size = max(map(len, filter(None, map(itemgetter(1), pairs))), default=0)
    max_pair_size = max_value_size + max(map(len, names))
    if max_pair_size * max(map(len, filter(None, rows))) <= MAX_COPIED_BYTES:
        return rows
    sizes = [sum([len(name) + len(x or b"") for name, x in row or ()]) for row in rows]
    return _drop_oversized(rows, sizes, "headers")


def _drop_oversized(rows: list[Any], sizes: list[int], name: str) -> list[Any]:
    if max(sizes) <= MAX_COPIED_BYTES:
        return rows
    log.warning("a prediction omits its event's %s, which exceed %d bytes", name, MAX_COPIED_BYTES)
    return [x if size <= MAX_COPIED_BYTES else None for x, size in zip(rows, sizes, strict=True)]
