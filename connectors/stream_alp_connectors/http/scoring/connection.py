"""HTTP/1.1 connections, parsed by httptools. An ASGI server would cost more than a prediction."""

import asyncio
import socket
import time
from collections import deque
from email.utils import formatdate
from threading import Event
from typing import Protocol, cast

import httptools

from stream_alp_connectors.http.auth import HttpError
from stream_alp_connectors.http.scoring.config import ServeConfig
from stream_alp_connectors.http.scoring.request import HttpRequest

_TICK_SECONDS = 0.1
_BACKLOG = 2_048


class Application(Protocol):
    """What a connection calls for each request, in this order."""

    def admit_request(self, request: HttpRequest) -> None:
        """Set the `route` of `request` from its headers, or raise its error."""

    def encode_response(self, request: HttpRequest, body: bytes, headers: bytes) -> bytes:
        """Return the response with `request.error`, or else `body`, and the extra `headers`."""


class HttpServer:
    """The connections of one listener."""

    def __init__(self, app: Application, config: ServeConfig) -> None:
        self.app = app
        self.config = config
        self.connections: set[HttpConnection] = set()
        self.is_stopping = False
        self.date_header = _format_date_header()

    async def serve_until_stopped(self, listener: socket.socket, stop: Event) -> None:
        """Accept connections until `stop` is set, and then answer the open requests."""
        loop = asyncio.get_running_loop()
        server = await loop.create_server(
            lambda: HttpConnection(self), sock=listener, backlog=_BACKLOG
        )
        while not stop.is_set():
            await self._check_timeouts()
        server.close()
        self.is_stopping = True
        deadline = time.monotonic() + self.config.shutdown_timeout_seconds
        while self.connections:
            for connection in list(self.connections):
                connection.close(force=time.monotonic() > deadline)
            await self._check_timeouts()

    async def _check_timeouts(self) -> None:
        """One periodic check costs less than a timer for each request."""
        await asyncio.sleep(_TICK_SECONDS)
        self.date_header, now = _format_date_header(), time.monotonic()
        for connection in [x for x in self.connections if x.deadline < now]:
            connection.expire()


class HttpConnection(asyncio.Protocol):
    """Handles one request at a time, in order. The `on_` methods are the parser's callbacks."""

    def __init__(self, server: HttpServer) -> None:
        self._server = server
        self._app = server.app
        self._config = server.config
        self._parser: httptools.HttpRequestParser | None = httptools.HttpRequestParser(self)
        self._url = b""
        self._headers: dict[str, str] = {}
        # The bytes since the last body or request, which the parser may be buffering.
        self._header_bytes = 0
        # The request whose body is arriving. It may have been rejected already.
        self._incoming: HttpRequest | None = None
        self._unanswered: deque[HttpRequest] = deque()
        self._is_handling = False
        self._is_reading_paused = self._is_writing_paused = False
        self._has_last_response = False
        self.deadline = time.monotonic() + self._config.idle_timeout_seconds

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._server.connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._server.connections.discard(self)
        self._parser = None
        # A request that is being handled keeps its share of the budget until it is done.
        while len(self._unanswered) > self._is_handling:
            self._unanswered.pop().release_body()

    def pause_writing(self) -> None:
        self._is_writing_paused = True

    def resume_writing(self) -> None:
        self._is_writing_paused = False
        self._handle_requests()

    def data_received(self, data: bytes) -> None:
        self._header_bytes += len(data)
        while parser := self._parser:
            try:
                parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as upgrade:
                data = self._decline_upgrade(parser) + data[upgrade.args[0] :]
            except httptools.HttpParserError as error:
                self._reject_input(HttpError(400, f"invalid HTTP: {error.__context__ or error}"))
        if self._header_bytes > (limit := self._config.max_header_bytes) and self._parser:
            self._reject_input(HttpError(431, f"the headers are over {limit} bytes", "too_large"))
        self._handle_requests()

    def on_message_begin(self) -> None:
        self._url, self._headers = b"", {}

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        # A trailer must not replace a header that a proxy has set.
        if self._incoming is None:
            self._headers[name.decode().lower()] = value.rstrip(b" \t").decode("latin-1")

    def on_headers_complete(self) -> None:
        parser, now = self._parser, time.monotonic()
        if parser is None or parser.should_upgrade():
            return
        path = (httptools.parse_url(self._url).path or b"/").decode("latin-1")
        keeps_connection = parser.should_keep_alive() and parser.get_http_version() == "1.1"
        method = parser.get_method().decode()
        request = self._incoming = HttpRequest(method, path, self._headers, now, keeps_connection)
        self._unanswered.append(request)
        self.deadline = now + self._config.body_timeout_seconds
        try:
            self._app.admit_request(request)
        except Exception as error:
            request.error = error

    def on_body(self, chunk: bytes) -> None:
        self._header_bytes = 0
        if self._incoming:
            self._incoming.append_body(chunk)

    def on_message_complete(self) -> None:
        self._header_bytes, self._incoming = 0, None
        if not self._unanswered:
            self.deadline = time.monotonic() + self._config.idle_timeout_seconds

    def close(self, force: bool) -> None:
        """Close the connection if it has no unanswered request, or if `force` is set."""
        if force:
            self._transport.abort()
        elif not self._unanswered:
            self._transport.close()

    def expire(self) -> None:
        """End a connection that has waited for its client until `deadline`."""
        if self._is_handling:
            return
        if self._unanswered and not self._is_writing_paused:
            seconds = self._config.body_timeout_seconds
            self._reject_input(HttpError(408, f"the body did not arrive in {seconds:g} s"))
            self._handle_requests()
        else:
            self._transport.abort()

    def _decline_upgrade(self, parser: httptools.HttpRequestParser) -> bytes:
        """Return the headers without `Upgrade`, to parse again: httptools skipped the body.

        Java's HttpClient offers HTTP/2 this way by default.
        """
        if self._headers.pop("upgrade", None) is None:
            self._reject_input(HttpError(400, "the CONNECT method is not supported"))
            return b""
        version = parser.get_http_version().encode()
        lines = [b"%s %s HTTP/%s" % (parser.get_method(), self._url, version)]
        lines += [f"{name}: {value}".encode("latin-1") for name, value in self._headers.items()]
        self._parser = httptools.HttpRequestParser(self)
        return b"\r\n".join([*lines, b"", b""])

    def _reject_input(self, error: HttpError) -> None:
        """Read no more, and close the connection after the earlier requests and `error`."""
        if (request := self._incoming) is None:
            self._unanswered.append(request := HttpRequest("", "", {}, time.monotonic()))
        elif not self._unanswered:
            self._has_last_response = True
        request.error, request.keeps_connection = request.error or error, False
        self._parser = self._incoming = None

    def _handle_requests(self) -> None:
        """Answer rejected requests, and start the handler of the first complete one."""
        unanswered, transport = self._unanswered, self._transport
        while unanswered and not (
            self._is_handling or self._is_writing_paused or self._has_last_response
        ):
            request = unanswered[0]
            if request.error or request.route is None:
                self._send_response(b"")
            elif request is self._incoming:
                if request.headers.pop("expect", "").lower() == "100-continue":
                    transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                break
            else:
                try:
                    request.route.handle(request).add_done_callback(self._finish_request)
                    self._is_handling = True
                except Exception as error:
                    request.error = error
        # Closing during a body would reset the connection before the client reads the response.
        if self._has_last_response and not self._incoming:
            transport.close()
        must_pause = len(unanswered) > 1 or self._is_writing_paused
        if must_pause != self._is_reading_paused and not transport.is_closing():
            self._is_reading_paused = must_pause
            (transport.pause_reading if must_pause else transport.resume_reading)()

    def _finish_request(self, future: asyncio.Future[bytes]) -> None:
        self._is_handling = False
        if future.cancelled():
            return
        error = self._unanswered[0].error = future.exception()
        self._send_response(b"" if error else future.result())
        self._handle_requests()

    def _send_response(self, body: bytes) -> None:
        request, headers, config = (
            self._unanswered.popleft(),
            self._server.date_header,
            self._config,
        )
        request.release_body()
        # A client that waits for `100 Continue` may never send the rejected body.
        is_body_optional = request is self._incoming and "expect" in request.headers
        if is_body_optional or not request.keeps_connection or self._server.is_stopping:
            self._has_last_response = True
            headers += b"connection: close\r\n"
        response = self._app.encode_response(request, body, headers)
        if not self._transport.is_closing():
            self._transport.write(response)
        timeout = config.body_timeout_seconds if self._incoming else config.idle_timeout_seconds
        self.deadline = time.monotonic() + timeout


def _format_date_header() -> bytes:
    return b"date: %s\r\n" % formatdate(usegmt=True).encode()
