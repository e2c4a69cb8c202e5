"""HTTP connections, on real sockets, with an application that echoes bodies."""

import asyncio
import random
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise

import pytest
import uvloop

from stream_alp_connectors.http.auth import HttpError
from stream_alp_connectors.http.scoring.config import ServeConfig
from stream_alp_connectors.http.scoring.connection import HttpServer
from stream_alp_connectors.http.scoring.request import BodyBudget, Route
from tests.waiting import DEFAULT_TIMEOUT_SECONDS, wait_until

CLOSE = "Connection: close"
CHUNKED = b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"


class EchoApp:
    """Its responses are `<STATUS BODY>`. It rejects the path /denied."""

    def __init__(self, config):
        self.requests, self.may_answer, self.stop = [], threading.Event(), threading.Event()
        self.may_answer.set()
        self.route = Route(("POST",), self.echo_body, BodyBudget(config))

    def admit_request(self, request):
        self.requests.append(request)
        request.route = self.route
        if request.path == "/denied":
            raise HttpError(401, "denied")

    def echo_body(self, request):
        body = bytes(request.body)
        return asyncio.create_task(asyncio.to_thread(lambda: self.may_answer.wait() and body))

    def encode_response(self, request, body, headers):
        return b"<%d %s>" % (request.error.status if request.error else 200, body)

    def connect(self):
        return socket.create_connection(self.address, DEFAULT_TIMEOUT_SECONDS)

    def exchange(self, *chunks):
        """Send `chunks`, and return what arrives until the server closes the connection."""
        with self.connect() as client:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for chunk in chunks:
                client.sendall(chunk)
            return read_to_end(client)


@contextmanager
def run_echo_server(**config_changes):
    config = ServeConfig(**config_changes)
    app = EchoApp(config)
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as executor:
        app.address, app.server = listener.getsockname(), HttpServer(app, config)
        future = executor.submit(uvloop.run, app.server.serve_until_stopped(listener, app.stop))
        try:
            yield app
        finally:
            app.may_answer.set()
            app.stop.set()
            future.result()


@pytest.fixture(scope="module")
def app():
    with run_echo_server(max_body_bytes=100, max_header_bytes=1000) as running:
        yield running


def encode_request(body, *headers, path="/"):
    lines = [f"POST {path} HTTP/1.1", *headers, f"Content-Length: {len(body)}", "", ""]
    return "\r\n".join(lines).encode() + body


def read_to_end(client):
    with client.makefile("rb") as file:
        return file.read()


@pytest.mark.parametrize("seed", range(20))
def test_responses_are_in_order_however_the_requests_are_split(app, seed):
    rng, data, expected = random.Random(seed), b"", b""
    for index in range(12):
        body = b"%d" % index
        request, response = rng.choice(
            [
                (encode_request(body), b"<200 %s>" % body),
                (encode_request(body, path="/denied?a=1"), b"<401 >"),
                (encode_request(body * 101), b"<413 >"),
                (encode_request(body, "Connection: Upgrade", "Upgrade: h2c"), b"<200 %s>" % body),
                (CHUNKED + b"1\r\na\r\n2\r\nbc\r\n0\r\n\r\n", b"<200 abc>"),
            ]
        )
        data, expected = data + request, expected + response
    data += encode_request(b"", CLOSE)
    offsets = [0, *sorted(rng.sample(range(len(data)), seed * 5)), len(data)]
    assert app.exchange(*(data[a:b] for a, b in pairwise(offsets))) == expected + b"<200 >"


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"\x16\x03\x01 a TLS handshake", b"<400 >"),
        (encode_request(b"a") + b"nonsense\r\n", b"<200 a><400 >"),
        (encode_request(b"a", CLOSE) + encode_request(b"b"), b"<200 a>"),
        (encode_request(b"a").replace(b"1.1", b"1.0"), b"<200 a>"),
        (encode_request(b"a", "Transfer-Encoding: chunked"), b"<400 >"),
        (encode_request(b"a", "Content-Length: 2"), b"<400 >"),
        (CHUNKED + b"1\r\na\r\nzz", b"<400 >"),
        (CHUNKED.replace(b" / ", b" /denied ") + b"zz", b"<401 >"),
        (b"CONNECT localhost:1 HTTP/1.1\r\n\r\n", b"<400 >"),
        (b"POST / HTTP/1.1\r\nCookie: " + b"a" * 1000, b"<431 >"),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_connection_closes_after_its_last_response(app, data, expected):
    assert app.exchange(data) == expected


def test_many_pipelined_upgrade_offers_are_answered(app):
    offer = encode_request(b"", "Connection: Upgrade", "Upgrade: h2c", path="/denied")
    assert app.exchange(offer * 1000 + encode_request(b"", CLOSE)) == b"<401 >" * 1000 + b"<200 >"


def test_trailer_does_not_replace_a_header(app):
    start = CHUNKED.replace(b"\r\n\r\n", b"\r\nX-Tenant: a \r\nConnection: close\r\n\r\n")
    assert app.exchange(start + b"0\r\nX-Tenant: b\r\n\r\n") == b"<200 >"
    assert app.requests[-1].headers["x-tenant"] == "a"


def test_only_an_admitted_request_is_told_to_continue(app):
    for path, expected in ("/", b"HTTP/1.1 100 Continue\r\n\r\n"), ("/denied", b"<401 >"):
        with app.connect() as client:
            client.sendall(encode_request(b"a", "Expect: 100-continue", path=path)[:-1])
            assert client.recv(100) == expected


def test_rejection_reaches_a_client_that_sends_a_large_body_first(app):
    assert app.exchange(encode_request(bytes(2**23), CLOSE)) == b"<413 >"


def test_stalled_and_idle_clients_are_disconnected():
    with run_echo_server(body_timeout_seconds=0.01, idle_timeout_seconds=2) as app:
        assert app.exchange(encode_request(b"ab")[:-1]) == b"<408 >"
        assert app.exchange(encode_request(b"a") + b"POST / HT") == b"<200 a>"


def test_memory_is_bounded_and_no_failed_request_leaks_it():
    with run_echo_server(max_body_bytes=10, max_buffered_bodies=2) as app:
        full_request = encode_request(b"a" * 10, CLOSE)
        assert app.exchange(CHUNKED + b"6\r\naaaaaa\r\n5\r\naaaaa\r\nzz") == b"<413 >"
        app.may_answer.clear()
        with app.connect() as handled, app.connect() as incomplete:
            handled.sendall(full_request)
            incomplete.sendall(full_request[:-1])
            wait_until(lambda: sum(len(request.body) for request in app.requests) == 19)
            assert app.exchange(full_request) == b"<503 >"
        app.may_answer.set()
        wait_until(lambda: not any(request.body for request in app.requests))
        app.route.budget.reserve_bytes(20)
        with pytest.raises(HttpError, match="hold 20 bytes"):
            app.route.budget.reserve_bytes(1)


def test_client_that_does_not_read_delays_its_own_requests():
    body, count = bytes(2**20), 40
    with run_echo_server() as app, ThreadPoolExecutor(1) as executor, app.connect() as client:
        data = encode_request(body) * count + encode_request(b"", CLOSE)
        sending = executor.submit(client.sendall, data)
        wait_until(lambda: any(x._is_writing_paused for x in list(app.server.connections)))
        assert app.exchange(encode_request(b"a", CLOSE)) == b"<200 a>"
        assert len(app.requests) < count
        assert len(re.findall(b"<200 ", read_to_end(client))) == count + 1
        sending.result()


def test_stop_answers_open_requests_and_closes_idle_connections():
    with run_echo_server() as app, app.connect() as idle, app.connect() as busy:
        app.may_answer.clear()
        busy.sendall(encode_request(b"a"))
        wait_until(lambda: app.requests)
        app.stop.set()
        assert read_to_end(idle) == b""
        app.may_answer.set()
        assert read_to_end(busy) == b"<200 a>"
