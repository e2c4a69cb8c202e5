"""A client for the part of Label Studio's HTTP API that the bridge uses."""

import json
import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

import httpx2
import msgspec
from msgspec import Struct

from stream_alp.errors import StreamAlpError, TransientError
from stream_alp_connectors.closeable import Closeable

T = TypeVar("T")

_PAGE_SIZE = 100
_TIMEOUT = httpx2.Timeout(60.0, connect=10.0)
_MAX_DETAIL_CHARACTERS = 200


class PermanentApiError(StreamAlpError):
    """Label Studio rejected a call, and a retry would fail too."""


class NotFoundError(PermanentApiError):
    """The project or the task does not exist."""


class TransientApiError(TransientError):
    """A call failed, and a retry may succeed. The call may have taken effect."""


class UnreachableError(TransientApiError):
    """A call was never sent."""


class Annotation(Struct):
    """One user's answer to a Label Studio task."""

    result: list[dict[str, Any]] | None
    was_cancelled: bool
    updated_at: datetime
    completed_by: int | None = None


class Task(Struct):
    """One item to label. It is unrelated to an event's `task`."""

    id: int
    data: dict[str, Any]
    annotations: list[Annotation]
    meta: dict[str, Any] | None = None


class Project(Struct):
    """A Label Studio project."""

    id: int
    title: str | None


class _TaskPage(Struct):
    total: int
    tasks: list[Task]


class _ProjectPage(Struct):
    results: list[Project]


class _ImportResponse(Struct):
    id: int | None = msgspec.field(name="import", default=None)


class _ImportStatus(Struct):
    status: str
    error: str | None = None


class _TokenResponse(Struct):
    access: str


class LabelStudioClient(Closeable):
    """`token` is a personal access token or a legacy token.

    Every method may raise PermanentApiError or TransientApiError.
    """

    def __init__(self, url: str, token: str) -> None:
        if not re.fullmatch(r"[!-~]+", token):
            raise PermanentApiError("the Label Studio token is empty or has invalid characters")
        try:
            self._http = httpx2.Client(base_url=url, timeout=_TIMEOUT)
        except httpx2.InvalidURL as error:
            raise PermanentApiError(f"the Label Studio address is not a URL: {error}") from None
        base = self._http.base_url
        if base.scheme not in ("http", "https") or not base.host or base.userinfo:
            raise PermanentApiError(
                "the Label Studio URL must be http(s)://HOST:PORT, with no login"
            )
        self.url = str(base).rstrip("/")
        # A personal access token is a JWT, which is exchanged for short-lived access tokens.
        self._personal_token = token if token.count(".") == 2 else None
        self._auth_headers = {} if self._personal_token else {"Authorization": f"Token {token}"}
        # The Date header of the last response.
        self.server_time: datetime | None = None

    def close(self) -> None:
        self._http.close()

    def get_project(self, project_id: int) -> Project:
        return _decode_response(self._call("GET", f"projects/{project_id}/"), Project)

    def find_project(self, title: str) -> Project | None:
        """Return the oldest project with exactly this `title`. The server matches substrings."""
        response = self._call("GET", "projects/", params={"title": title, "page_size": 100})
        projects = _decode_response(response, _ProjectPage).results
        matches = [project for project in projects if project.title == title]
        return min(matches, key=lambda project: project.id, default=None)

    def create_project(self, fields: dict[str, Any]) -> Project:
        return _decode_response(self._call("POST", "projects/", json=fields), Project)

    def update_project(self, project_id: int, fields: dict[str, Any]) -> None:
        self._call("PATCH", f"projects/{project_id}/", json=fields)

    def iter_task_pages(
        self, project_id: int, since: datetime | None = None
    ) -> Iterator[list[Task]]:
        """Yield pages of the tasks updated after `since` (UTC), in ascending id order.

        This uses keyset pagination. Numbered pages would shift when a task is deleted, and the
        page after the last returns the same 404 as a missing project.
        """
        time_filters = []
        if since is not None:
            timestamp = since.strftime("%Y-%m-%dT%H:%M:%S.%fZ")
            time_filters.append(_build_greater_filter("updated_at", "Datetime", timestamp))
        last_id = 0
        while True:
            id_filter = _build_greater_filter("id", "Number", last_id)
            filters = {"conjunction": "and", "items": [id_filter, *time_filters]}
            parameters = {
                "project": project_id,
                "fields": "all",
                "resolve_uri": "false",
                "page_size": _PAGE_SIZE,
                "query": json.dumps({"filters": filters, "ordering": ["tasks:id"]}),
            }
            page = _decode_response(self._call("GET", "tasks/", params=parameters), _TaskPage)
            yield page.tasks
            if not 0 < len(page.tasks) < page.total:
                return
            if page.tasks[-1].id <= last_id:
                raise PermanentApiError("Label Studio ignored a task id filter; it may be too old")
            last_id = page.tasks[-1].id

    def import_tasks(self, project_id: int, data: Sequence[dict[str, Any]]) -> int | None:
        """Return None if the tasks exist, or the id of an import that has only been queued.

        The Enterprise edition responds with 201 before it has validated or stored any task.
        """
        tasks = [{"data": item} for item in data]
        response = self._call("POST", f"projects/{project_id}/import", json=tasks)
        return _decode_response(response, _ImportResponse).id

    def is_import_complete(self, project_id: int, import_id: int) -> bool:
        """Raises PermanentApiError if the import has failed."""
        response = self._call("GET", f"projects/{project_id}/imports/{import_id}/")
        result = _decode_response(response, _ImportStatus)
        if result.status == "failed":
            detail = _remove_task_data(result.error or "no cause given")
            raise PermanentApiError(f"Label Studio's import {import_id} failed: {detail}")
        return result.status == "completed"

    def set_meta(self, task_id: int, meta: dict[str, Any]) -> None:
        self._call("PATCH", f"tasks/{task_id}/", json={"meta": meta})

    def delete_task(self, task_id: int) -> None:
        self._call("DELETE", f"tasks/{task_id}/")

    def _call(self, method: str, path: str, **options: Any) -> httpx2.Response:
        if self._auth_headers:
            response = self._send(method, path, headers=self._auth_headers, **options)
            if response.status_code != 401 or self._personal_token is None:
                return _raise_for_status(response)
        response = self._send("POST", "token/refresh/", json={"refresh": self._personal_token})
        access_token = _decode_response(_raise_for_status(response), _TokenResponse).access
        self._auth_headers = {"Authorization": f"Bearer {access_token}"}
        return _raise_for_status(self._send(method, path, headers=self._auth_headers, **options))

    def _send(self, method: str, path: str, **options: Any) -> httpx2.Response:
        try:
            response = self._http.request(method, f"api/{path}", **options)
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            raise UnreachableError(f"cannot reach Label Studio at {self.url}: {error}") from None
        except httpx2.RequestError as error:
            raise TransientApiError(
                f"Label Studio gave no response: {type(error).__name__}"
            ) from None
        if "date" in response.headers:
            self.server_time = parsedate_to_datetime(response.headers["date"])
        return response


def _build_greater_filter(field: str, value_type: str, value: int | str) -> dict[str, Any]:
    return {
        "filter": f"filter:tasks:{field}",
        "operator": "greater",
        "type": value_type,
        "value": value,
    }


def _raise_for_status(response: httpx2.Response) -> httpx2.Response:
    if response.is_success:
        return response
    status, request = response.status_code, response.request
    message = f"Label Studio returned {status} for {request.method} {request.url.path}"
    if status >= 500 or status in (408, 429):
        raise TransientApiError(message)
    if response.is_redirect:
        raise PermanentApiError(f"{message}: give the address that it redirects to")
    error_type = NotFoundError if status == 404 else PermanentApiError
    raise error_type(f"{message}: {_extract_detail(response)}")


def _extract_detail(response: httpx2.Response) -> str:
    try:
        body = response.json()
        detail = str(body.get("validation_errors") or body["detail"])
    except (ValueError, KeyError, AttributeError):
        return response.reason_phrase
    return _remove_task_data(detail)


def _remove_task_data(detail: str) -> str:
    """The error for a rejected import quotes the task, and event text must not be logged."""
    return re.split(r" :: |data\[", detail)[0][:_MAX_DETAIL_CHARACTERS]


def _decode_response(response: httpx2.Response, value_type: type[T]) -> T:
    try:
        return msgspec.json.decode(response.content, type=value_type)
    except msgspec.DecodeError as error:
        path = response.request.url.path
        raise PermanentApiError(
            f"the response to {path} is not what Label Studio sends: {error}"
        ) from None
