"""A label function that asks a language model, through an OpenAI-compatible endpoint."""

import logging
import re
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from itertools import count
from typing import Any

import httpx2
import msgspec
from msgspec import Struct

from stream_alp.errors import StreamAlpError
from stream_alp.messages.records import Label, Request
from stream_alp.settings import is_plain_http_url
from stream_alp_connectors.closeable import Closeable
from stream_alp_connectors.teacher.prompt import build_request_body, parse_reply

log = logging.getLogger(__name__)

_TIMEOUT = httpx2.Timeout(300.0, connect=10.0)
_MAX_BACKOFF_SECONDS, _MAX_RETRY_AFTER_SECONDS = 30.0, 3600.0
_MAX_DETAIL_CHARACTERS = 200
# One event can cause these statuses, as by its length or a content filter.
_EVENT_STATUSES = frozenset({400, 413, 422, 500})
_RETRIED_STATUSES = frozenset({408, 409, 425, 429, *range(500, 600)})


class StoppedError(Exception):
    """The stop event was set while a call waited for its retry."""


class _Message(Struct):
    content: str | None = None


class _Choice(Struct):
    message: _Message


class _Completion(Struct):
    choices: list[_Choice]


class LlmTeacher(Closeable):
    """Asks `model` at `base_url`, with `parameters` added to each request body. Thread-safe.

    `clock` returns Unix seconds. `wait` sleeps for some seconds, and returns whether to stop.
    """

    def __init__(
        self,
        base_url: str,
        model: str,
        api_key: str | None,
        parameters: Mapping[str, Any],
        wait: Callable[[float], bool],
        clock: Callable[[], float] = time.time,
    ) -> None:
        if not is_plain_http_url(base_url):
            raise StreamAlpError("--base-url must be http(s)://HOST[:PORT][/PATH], with no login")
        if api_key and not re.fullmatch(r"[!-~]+", api_key):
            raise StreamAlpError("--api-key has a space or a character outside ASCII")
        self.guidance: Mapping[str, str] = {}
        self._parameters = {"model": model, **parameters}
        self._api_key, self._wait, self._clock = api_key, wait, clock
        # A delay applies to all threads, because a rate limit does.
        self._resume_time, self._lock = 0.0, threading.Lock()
        headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        try:
            self._http = httpx2.Client(base_url=base_url, headers=headers, timeout=_TIMEOUT)
        except httpx2.InvalidURL as error:
            raise StreamAlpError(f"--base-url is not a URL: {error}") from None

    def request_label(self, request: Request) -> Label | None:
        """Return the model's class, or None for a skip. It retries for as long as an outage lasts.

        Raises StreamAlpError if the endpoint rejects every event, and StoppedError.
        """
        is_event_suspect = False
        for attempt in count():
            response = self._post(request, attempt)
            if response is not None and response.is_success:
                return parse_reply(self._read_content(response), request.classes)
            if response is None or response.status_code not in _EVENT_STATUSES:
                is_event_suspect = False
            elif is_event_suspect:
                log.warning("skipping %s: HTTP %d", request.request, response.status_code)
                break
            else:
                is_event_suspect = self._accepts_probe(request, attempt)
        return None

    def close(self) -> None:
        self._http.close()

    def _accepts_probe(self, request: Request, attempt: int) -> bool:
        """Return whether a harmless event succeeds, which tells a bad event from a bad set-up."""
        probe = msgspec.structs.replace(request, task="test", text="Hello.", features=None)
        response = self._post(probe, attempt)
        if response is not None and response.status_code in _EVENT_STATUSES - _RETRIED_STATUSES:
            raise self._create_error(response)
        return response is not None and response.is_success

    def _post(self, request: Request, attempt: int) -> httpx2.Response | None:
        """Send `request` once any delay has passed. Return None after a network error."""
        while (delay_seconds := self._resume_time - self._clock()) > 0:
            if self._wait(delay_seconds):
                raise StoppedError
        body = build_request_body(request, self.guidance) | self._parameters
        delay_seconds = min(2.0 ** min(attempt, 10), _MAX_BACKOFF_SECONDS)
        try:
            response = self._http.post("chat/completions", json=body)
        except httpx2.RequestError as error:
            self._delay_calls(delay_seconds, type(error).__name__)
            return None
        if response.status_code in _RETRIED_STATUSES:
            retry_after_seconds = self._parse_retry_after(response.headers.get("Retry-After", ""))
            self._delay_calls(retry_after_seconds or delay_seconds, f"HTTP {response.status_code}")
        elif not response.is_success and response.status_code not in _EVENT_STATUSES:
            raise self._create_error(response)
        return response

    def _delay_calls(self, seconds: float, cause: str) -> None:
        log.warning("the model's endpoint failed (%s); retrying in %.0f s", cause, seconds)
        with self._lock:
            self._resume_time = max(self._resume_time, self._clock() + seconds)

    def _parse_retry_after(self, value: str) -> float | None:
        for parse in (float, lambda x: parsedate_to_datetime(x).timestamp() - self._clock()):
            with suppress(ValueError):
                if (seconds := parse(value)) > 0:
                    return min(seconds, _MAX_RETRY_AFTER_SECONDS)
        return None

    def _read_content(self, response: httpx2.Response) -> str:
        try:
            choices = msgspec.json.decode(response.content, type=_Completion).choices
        except ValueError:
            raise StreamAlpError(
                f"{response.url} did not return a chat completion: check --base-url"
            ) from None
        return (choices[0].message.content or "") if choices else ""

    def _create_error(self, response: httpx2.Response) -> StreamAlpError:
        # Some servers quote the key, whole or in part, when they reject it.
        detail = "check --api-key" if response.status_code in (401, 403) else response.text
        if self._api_key:
            detail = detail.replace(self._api_key, "[key]")
        detail = " ".join(detail.split())[:_MAX_DETAIL_CHARACTERS]
        return StreamAlpError(f"{response.url} answered HTTP {response.status_code}: {detail}")
