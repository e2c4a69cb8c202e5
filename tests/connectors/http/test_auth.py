import signal
import subprocess
import sys

import httpx2
import pytest
from click.testing import CliRunner
from starlette.testclient import TestClient

from stream_alp.errors import InvalidSettingsError, StreamAlpError
from stream_alp_connectors.cli import create_command_group
from stream_alp_connectors.http.auth import Authenticator, read_tokens, read_tokens_with_owners
from stream_alp_connectors.http.labeling.routes import MAX_BODY_BYTES, create_app
from stream_alp_connectors.http.server import open_listener
from tests.connectors.cli.support import COMMAND
from tests.connectors.http.support import TOKENS, open_console
from tests.connectors.teacher.support import get_votes, open_requests


@pytest.fixture
def create_client(service):
    with open_console(service) as console:
        yield lambda x: TestClient(create_app(console, x), base_url="http://localhost:8077")


def build_sync_body(request_id, teacher="ana"):
    answers = [{"request_id": request_id, "label": "ham"}]
    return {"client_id": "t", "teacher": teacher, "answers": answers}


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.example"},
        {"Origin": "http://localhost:9000"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "other.example:8077", "Sec-Fetch-Site": "same-origin"},
        {"Host": "localhost.other.example"},
        {"Host": "127.0.0.1.other.example"},
    ],
)
def test_cross_origin_requests_are_forbidden(service, create_client, headers):
    [request_id] = open_requests(service, "a")
    client = create_client(Authenticator())
    assert (
        client.post("/api/sync", json=build_sync_body(request_id), headers=headers).status_code
        == 403
    )
    assert client.post("/api/overview", json={}, headers=headers).status_code == 403
    assert get_votes(service) == {}


@pytest.mark.parametrize("host", ["localhost:9", "127.0.0.1:8077", "[::1]:8077", "LOCALHOST"])
def test_same_origin_post_is_accepted(service, create_client, host):
    [request_id] = open_requests(service, "a")
    headers = {"Host": host, "Origin": f"http://{host}"}
    create_client(Authenticator()).post(
        "/api/sync", json=build_sync_body(request_id), headers=headers
    )
    assert get_votes(service) == {"a": {"ana": "ham"}}


def test_invalid_sync_requests_are_rejected(service, create_client):
    [request_id] = open_requests(service, "a")
    client, as_json = create_client(Authenticator()), {"Content-Type": "application/json"}
    for status, body in [
        (400, b"{"),
        (400, b'{"client_id":"\xff"}'),
        (413, b" " * (MAX_BODY_BYTES + 1)),
    ]:
        assert client.post("/api/sync", content=body, headers=as_json).status_code == status
    as_form = {"Content-Type": "text/plain"}
    assert (
        client.post("/api/sync", json=build_sync_body(request_id), headers=as_form).status_code
        == 415
    )
    assert (
        client.post("/api/sync", json=build_sync_body(request_id, teacher=" ")).status_code == 401
    )
    assert get_votes(service) == {}


def test_token_is_required_and_identifies_the_teacher(service, create_client):
    [request_id] = open_requests(service, "a")
    client = create_client(Authenticator(TOKENS))
    for headers in ({}, {"Authorization": "Bearer wrong"}):
        assert (
            client.post("/api/sync", json=build_sync_body(request_id), headers=headers).status_code
            == 401
        )
        assert client.post("/api/overview", json={}, headers=headers).status_code == 401
    headers = {"Authorization": f"Bearer {TOKENS['ben']}", "Host": "labels.example"}
    client.post("/api/sync", json=build_sync_body(request_id, teacher="ana"), headers=headers)
    assert get_votes(service) == {"a": {"ben": "ham"}}


@pytest.mark.parametrize(
    "text",
    [
        "",
        'ana = "secret"',
        "ana = secret-0123456789abc",
        'ana.b = "secret-0123456789abc"',
        'ana = "secret-0123456789abc"\nben = "secret-0123456789abc"',
    ],
)
def test_invalid_token_file_error_quotes_no_token(tmp_path, text):
    (path := tmp_path / "tokens.toml").write_text(text)
    with pytest.raises(InvalidSettingsError) as error:
        read_tokens(path)
    assert "secret" not in str(error.value).replace(str(path), "")


def test_token_file_can_have_owners(tmp_path):
    ana, ben = (f'{name} = "{token}"\n' for name, token in TOKENS.items())
    (path := tmp_path / "tokens.toml").write_text(f"{ana}[owners]\n{ben}")
    assert read_tokens_with_owners(path) == (TOKENS, [TOKENS["ben"]])
    path.write_text(ana.replace("ana =", "owners ="))
    assert read_tokens_with_owners(path) == ({"owners": TOKENS["ana"]}, [])
    for owner in ana.replace("ana =", "olga ="), ben.replace("ben =", "ana ="):
        path.write_text(f"{ana}[owners]\n{owner}")
        with pytest.raises(InvalidSettingsError):
            read_tokens_with_owners(path)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", ""])
def test_non_loopback_host_requires_tokens(host):
    with pytest.raises(InvalidSettingsError, match="needs --tokens"):
        open_listener(host, 0, Authenticator(teacher="ana"))


def test_port_in_use_error_suggests_port_zero():
    with (
        open_listener("127.0.0.1", 0, Authenticator()) as listener,
        pytest.raises(StreamAlpError, match="--port 0"),
    ):
        open_listener("127.0.0.1", listener.getsockname()[1], Authenticator())


def test_missing_extra_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    with pytest.raises(StreamAlpError, match=r"stream-alp\[web\]"):
        CliRunner().invoke(create_command_group(), ["label", "--demo"], catch_exceptions=False)


def test_label_command_prints_url_logs_no_token_and_exits_on_sigterm(service, tmp_path):
    [request_id] = open_requests(service, "a")
    (tokens := tmp_path / "tokens.toml").write_text(f'ana = "{TOKENS["ana"]}"')
    options = ["--state", service.state_directory, "--port", "0", "--tokens", tokens]
    command = [*COMMAND, "label", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            url = process.stdout.readline().decode().strip()
            headers = {"Authorization": f"Bearer {TOKENS['ana']}"}
            with httpx2.Client(headers=headers, timeout=120, trust_env=False) as http:
                http.post(f"{url}api/sync", json=build_sync_body(request_id))
        finally:
            process.send_signal(signal.SIGTERM)
        log = b"".join(process.communicate(timeout=60)).decode()
    assert url.startswith("http://127.0.0.1:")
    assert (process.returncode, get_votes(service)) == (0, {"a": {"ana": "ham"}})
    assert TOKENS["ana"] not in log
