"""An HTTP request, from its headers to its response."""

from asyncio import Future
from collections.abc import Callable

from msgspec import Struct

from stream_alp_connectors.http.auth import HttpError
from stream_alp_connectors.http.scoring.config import ServeConfig


class BodyBudget:
    """Bounds each body, and the total of the bodies that are received and not yet answered."""

    def __init__(self, config: ServeConfig) -> None:
        self._max_body_bytes = config.max_body_bytes
        self._max_total_bytes = config.max_buffered_bodies * config.max_body_bytes
        self._total_bytes = 0

    def validate_size(self, body_bytes: int) -> None:
        """Raise HttpError 413 if `body_bytes` is too many for one body."""
        if body_bytes > (limit := self._max_body_bytes):
            raise HttpError(413, f"the body is over --max-body-bytes {limit}", "too_large")

    def reserve_bytes(self, byte_count: int) -> None:
        """Raise HttpError 503 unless `byte_count` more bytes fit."""
        if self._total_bytes + byte_count > (limit := self._max_total_bytes):
            raise HttpError(503, f"unanswered requests hold {limit} bytes", "overloaded")
        self._total_bytes += byte_count

    def release_bytes(self, byte_count: int) -> None:
        self._total_bytes -= byte_count


class Route(Struct, frozen=True):
    """`handle` returns the future body of a 200 response. With no `budget`, a body is ignored."""

    methods: tuple[str, ...]
    handle: Callable[["HttpRequest"], Future[bytes]]
    budget: BodyBudget | None = None
    media_type: bytes = b"application/json"
    is_public: bool = False


class HttpRequest(Struct):
    """Header names are in lower case. `start_time` is from `time.monotonic`."""

    method: str
    path: str
    headers: dict[str, str]
    start_time: float
    keeps_connection: bool = False
    route: Route | None = None
    # The name of the request's token, if the server has tokens.
    client_name: str | None = None
    body: bytearray = bytearray()
    # Once this is set, it is the response, and the rest of the body is discarded.
    error: BaseException | None = None

    def append_body(self, chunk: bytes) -> None:
        """Add `chunk` to the body, or reject the request if that exceeds the route's budget."""
        if self.error is None and self.route and (budget := self.route.budget):
            try:
                budget.validate_size(len(self.body) + len(chunk))
                budget.reserve_bytes(len(chunk))
                self.body += chunk
            except HttpError as error:
                self.error = error

    def release_body(self) -> None:
        if self.route and self.route.budget:
            self.route.budget.release_bytes(len(self.body))
            self.body.clear()
