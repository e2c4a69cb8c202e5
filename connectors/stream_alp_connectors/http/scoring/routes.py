"""The endpoints. They use no framework, whose routing would cost as much as a prediction."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Mapping
from functools import partial
from http import HTTPStatus

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from stream_alp.errors import StreamAlpError
from stream_alp.messages.records import encode
from stream_alp.state import JournalState
from stream_alp_connectors.http.auth import Authenticator, HttpError
from stream_alp_connectors.http.scoring.batcher import ApiRequest, RequestBatcher
from stream_alp_connectors.http.scoring.bodies import split_body
from stream_alp_connectors.http.scoring.config import ServeConfig
from stream_alp_connectors.http.scoring.feedback import create_unconfirmed_error
from stream_alp_connectors.http.scoring.metrics import EndpointMetrics
from stream_alp_connectors.http.scoring.openapi import build_document
from stream_alp_connectors.http.scoring.request import BodyBudget, HttpRequest, Route
from stream_alp_connectors.metrics import create_registry
from stream_alp_connectors.worker.context import WorkerContext
from stream_alp_connectors.worker.passthrough import TRACE_HEADERS

log = logging.getLogger(__name__)

PREDICT_PATH, FEEDBACK_PATH, EXPLAIN_PATH = "/v1/predict", "/v1/feedback", "/v1/explain"
_JSON = b"application/json"
_STATUS_LINES = {x.value: b"HTTP/1.1 %d %s\r\n" % (x.value, x.phrase.encode()) for x in HTTPStatus}
_HEADERS_BY_STATUS = {401: b"www-authenticate: Bearer\r\n", 503: b"retry-after: 1\r\n"}
_RESPONSE = b"%s%scontent-type: %s\r\ncontent-length: %d\r\n\r\n%s"


class ScoringApp:
    """`get_write_problem` returns why the service cannot be written to, or None."""

    def __init__(
        self,
        *,
        predictions: RequestBatcher,
        feedback: RequestBatcher,
        explanations: RequestBatcher,
        get_write_problem: Callable[[], str | None],
        state: JournalState,
        authenticator: Authenticator,
        config: ServeConfig,
        context: WorkerContext,
    ) -> None:
        self._feedback = feedback
        self._get_write_problem = get_write_problem
        self._state = state
        self._authenticator = authenticator
        self._config = config
        self._health = context.health
        self._registry = create_registry(context)
        self.endpoint_metrics = {
            PREDICT_PATH: EndpointMetrics(predictions),
            FEEDBACK_PATH: EndpointMetrics(feedback),
            EXPLAIN_PATH: EndpointMetrics(explanations),
        }
        get, post, plain_text = ("GET", "HEAD"), ("POST",), b"text/plain; charset=utf-8"
        # Each has its own budget, so that the waiting bodies of one cannot block another.
        self._routes = {
            PREDICT_PATH: Route(post, partial(self._score, predictions), BodyBudget(config)),
            FEEDBACK_PATH: Route(post, _run_as_task(self._store_feedback), BodyBudget(config)),
            EXPLAIN_PATH: Route(post, partial(self._score, explanations), BodyBudget(config)),
            "/openapi.json": Route(get, _run_as_task(self._get_document)),
            "/metrics": Route(
                get, _run_as_task(self._get_metrics), media_type=CONTENT_TYPE_PLAIN_0_0_4.encode()
            ),
            "/healthz": Route(
                get, _run_as_task(self._check_liveness), media_type=plain_text, is_public=True
            ),
            "/readyz": Route(
                get, _run_as_task(self._check_readiness), media_type=plain_text, is_public=True
            ),
        }

    def admit_request(self, request: HttpRequest) -> None:
        """Set the `route` of `request`, before its body is read. Raises HttpError."""
        if (route := self._routes.get(request.path)) is None:
            raise HttpError(404, f"the paths are {', '.join(self._routes)}")
        request.route = route
        if request.method not in route.methods:
            raise HttpError(405, f"{request.path} takes {route.methods[0]}")
        if not route.is_public:
            request.client_name = self._authenticator.authenticate(request.headers)
        if route.budget:
            route.budget.validate_size(int(request.headers.get("content-length", 0)))

    def encode_response(self, request: HttpRequest, body: bytes, headers: bytes) -> bytes:
        """Return the response with `request.error`, or else `body`, and the extra `headers`."""
        route = request.route
        if route and not request.error:
            status, media_type = 200, route.media_type
        else:
            (status, body), media_type = _encode_error(request.error), _JSON
            headers += _HEADERS_BY_STATUS.get(status, b"")
            if route and status == 405:
                headers += b"allow: %s\r\n" % ", ".join(route.methods).encode()
        if "traceparent" in request.headers:
            headers += _copy_trace_headers(request.headers)
        if metrics := self.endpoint_metrics.get(request.path):
            metrics.record_request(status, time.monotonic() - request.start_time)
        content = b"" if request.method == "HEAD" else body
        return _RESPONSE % (_STATUS_LINES[status], headers, media_type, len(body), content)

    def _score(self, batcher: RequestBatcher, request: HttpRequest) -> asyncio.Future[bytes]:
        if not (self._health.is_started and self._health.has_model):
            self._require_start()
            cause = self._health.model_error or "the model is still being trained"
            raise HttpError(503, cause, "no_model")
        return self._submit(batcher, request)

    def _submit(self, batcher: RequestBatcher, request: HttpRequest) -> asyncio.Future[bytes]:
        values, is_list = split_body(bytes(request.body), self._config.max_list_length)
        return batcher.submit(
            ApiRequest(values, is_list, len(request.body), request.headers, request.client_name)
        )

    async def _store_feedback(self, request: HttpRequest) -> bytes:
        self._require_start()
        timeout_seconds = self._config.feedback_timeout_seconds
        try:
            return await asyncio.wait_for(self._submit(self._feedback, request), timeout_seconds)
        except TimeoutError:
            self._feedback.discard_cancelled()
            cause = self._get_write_problem() or f"no acknowledgement in {timeout_seconds:g} s"
            raise create_unconfirmed_error(cause) from None

    async def _get_document(self, _: HttpRequest) -> bytes:
        self._require_start()
        uses_tokens = self._authenticator.uses_tokens
        return encode(build_document(self._state.settings, self._config, uses_tokens))

    async def _get_metrics(self, _: HttpRequest) -> bytes:
        return await asyncio.to_thread(generate_latest, self._registry)

    async def _check_liveness(self, *_: object) -> bytes:
        if stall_reason := self._health.get_stall_reason():
            raise HttpError(503, stall_reason, "stalled")
        # The cause may name hosts and paths, and probes have no token.
        is_degraded = self._get_write_problem() or self._health.model_error
        return b"degraded\n" if is_degraded else b"ok\n"

    async def _check_readiness(self, *_: object) -> bytes:
        """A degraded server is ready. Otherwise one outage would take every replica out of use."""
        if not self._health.is_ready:
            raise HttpError(503, "there is no model yet", "starting")
        return await self._check_liveness()

    def _require_start(self) -> None:
        if not self._health.is_started:
            raise HttpError(503, "the server is still reading the journal", "starting")


def _run_as_task(
    handle: Callable[[HttpRequest], Coroutine[None, None, bytes]],
) -> Callable[[HttpRequest], asyncio.Future[bytes]]:
    return lambda request: asyncio.create_task(handle(request))


def _copy_trace_headers(headers: Mapping[str, str]) -> bytes:
    return "".join(
        f"{name}: {value}\r\n"
        for name in TRACE_HEADERS
        if (value := headers.get(name)) and value.isascii() and value.isprintable()
    ).encode()


def _encode_error(error: BaseException | None) -> tuple[int, bytes]:
    """Return the status and the body of the response."""
    if isinstance(error, HttpError):
        rejection = error
    elif isinstance(error, StreamAlpError):
        rejection = HttpError(503, str(error), "unavailable")
    else:
        log.error("a request failed", exc_info=error)
        rejection = HttpError(500, "an internal error; the server's log has the cause")
    fields = {"error": str(rejection), "reason": rejection.reason, "indices": rejection.indices}
    return rejection.status, encode({name: value for name, value in fields.items() if value})
