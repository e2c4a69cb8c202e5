"""The routes of the console's static files and private JSON API."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route

from stream_alp.decoding.json_parsing import parse_json
from stream_alp.errors import BadRecord, StreamAlpError
from stream_alp.messages.records import encode
from stream_alp_connectors.http.auth import Authenticator, HttpError
from stream_alp_connectors.http.labeling.console import Console
from stream_alp_connectors.http.labeling.overview import OverviewQuery, TaskQuery
from stream_alp_connectors.http.labeling.prediction import PredictionQuery
from stream_alp_connectors.http.labeling.review import ReviewRequest
from stream_alp_connectors.http.labeling.schemas import SyncRequest
from stream_alp_connectors.http.labeling.stored_labels import Correction, ItemReference, LabelQuery

T = TypeVar("T")
Headers = Mapping[str, str]

MAX_BODY_BYTES = 1024 * 1024
_STATIC_DIRECTORY = Path(__file__).with_name("static")
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    # Trusted types make the browser reject any string that a script would parse as markup.
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class _Empty(msgspec.Struct):
    pass


class _SessionRequest(msgspec.Struct):
    # The name that the client claims, if it has one.
    teacher: str | None = None


def create_app(
    console: Console,
    authenticator: Authenticator,
    get_demo_metrics: Callable[[], object] | None = None,
) -> Starlette:
    """Return the console's app. `get_demo_metrics` reports a generated stream's true accuracy."""
    shared, labels = console.shared, console.stored_labels

    def resolve_teacher(headers: Headers, claimed_name: str) -> str:
        reserved_names = shared.settings.authoritative_teachers
        return authenticator.resolve_teacher(headers, claimed_name, reserved_names)

    def get_session(headers: Headers, body: _SessionRequest) -> object:
        settings, is_owner = shared.settings, authenticator.is_owner(headers)
        given_name = authenticator.authenticate(headers)
        names = [x for x in settings.teachers if is_owner or not settings.is_authoritative(x)]
        return {
            "teacher": given_name
            if body.teacher is None
            else resolve_teacher(headers, body.teacher),
            "teachers": names if given_name is None else [],
            "can_sign_out": authenticator.uses_tokens or given_name is None,
            "uses_tokens": authenticator.uses_tokens,
            "is_owner": is_owner,
            "is_demo": get_demo_metrics is not None,
            "service": shared.service_name,
        }

    def sync_client(headers: Headers, body: SyncRequest) -> object:
        return console.labeling.sync_client(resolve_teacher(headers, body.teacher), body)

    def for_anyone(path: str, body_type: type[T], handle: Callable[[T], object]) -> Route:
        return _create_api_route(
            path, authenticator.authenticate, body_type, lambda _, x: handle(x)
        )

    def for_owners(path: str, body_type: type[T], handle: Callable[[T], object]) -> Route:
        check = authenticator.require_owner
        return _create_api_route(f"owner/{path}", check, body_type, lambda _, x: handle(x))

    routes = [
        _create_api_route("session", authenticator.authenticate, _SessionRequest, get_session),
        _create_api_route("sync", authenticator.authenticate, SyncRequest, sync_client),
        for_anyone("overview", OverviewQuery, console.overview.get_overview),
        for_anyone("tasks", TaskQuery, console.overview.search_tasks),
        for_owners("filters", _Empty, lambda _: labels.list_filter_options()),
        for_owners("labels", LabelQuery, labels.search),
        for_owners("item", ItemReference, labels.get_details),
        for_owners("correct", Correction, labels.correct),
        for_owners("count-erasable", ItemReference, labels.count_erasable),
        for_owners("erase", ItemReference, labels.erase),
        for_owners("review", LabelQuery, console.review.search),
        for_owners("review-progress", ReviewRequest, console.review.get_progress),
        for_owners("load-models", _Empty, lambda _: console.prediction.load_models()),
        for_owners("predict", PredictionQuery, console.prediction.predict),
        _create_file_route("/", _STATIC_DIRECTORY / "index.html"),
        *(
            _create_file_route(f"/{file.relative_to(_STATIC_DIRECTORY).as_posix()}", file)
            for file in _STATIC_DIRECTORY.rglob("*")
            if file.suffix in _MEDIA_TYPES
        ),
    ]
    if get_demo_metrics is not None:
        routes.append(for_anyone("demo", _Empty, lambda _: get_demo_metrics()))
    return Starlette(
        routes=routes,
        exception_handlers={StreamAlpError: _handle_error},
        max_body_size=MAX_BODY_BYTES,
    )


def _create_api_route(
    path: str,
    check_access: Callable[[Headers], object],
    body_type: type[T],
    handle: Callable[[Headers, T], object],
) -> Route:
    """Every call is a POST, so that no search text is in a URL that a proxy might log."""
    decoder = msgspec.json.Decoder(body_type)

    async def endpoint(request: Request) -> Response:
        check_access(request.headers)
        # A cross-origin request with this type needs a CORS preflight, which always fails.
        if request.headers.get("content-type", "").partition(";")[0] != "application/json":
            raise HttpError(415, "send application/json")
        try:
            body = parse_json(decoder, await request.body())
        except (BadRecord, ClientDisconnect) as error:
            raise HttpError(400, f"invalid request: {error}") from None
        return _create_json_response(await run_in_threadpool(handle, request.headers, body))

    return Route(f"/api/{path}", endpoint, methods=["POST"])


def _create_file_route(path: str, file: Path) -> Route:
    def endpoint(_: Request) -> Response:
        return FileResponse(file, headers=_HEADERS, media_type=_MEDIA_TYPES[file.suffix])

    return Route(path, endpoint)


def _create_json_response(content: object, status: int = 200) -> Response:
    return Response(encode(content), status, _HEADERS, "application/json")


def _handle_error(_: Request, error: Exception) -> Response:
    status, reason = (error.status, error.reason) if isinstance(error, HttpError) else (503, None)
    return _create_json_response({"error": str(error), "reason": reason}, status)
