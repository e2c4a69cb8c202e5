"""Downloads of a static model, from a local server that acts as the hub."""

import threading
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from huggingface_hub import constants

from stream_alp.errors import InvalidSettingsError
from stream_alp_connectors import load_static_table
from tests.hub import configure_hub
from tests.static_models import write_model


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.request_count += 1
        path = self.server.directory / self.path.split("/", 5)[5]
        self.body = path.read_bytes() if path.is_file() else b""
        self.send_response(self.server.status or (200 if path.is_file() else 404))
        self.send_header("Content-Length", self.server.size or len(self.body))
        self.send_header("ETag", sha256(self.body).hexdigest())
        self.send_header("X-Repo-Commit", "a" * 40)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), HubHandler) as server, configure_hub(False, tmp_path / "c"):
        server.directory, server.request_count = write_model(tmp_path / "model"), 0
        server.status = server.size = None
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_model_is_downloaded_once(hub):
    pin, request_count = load_static_table("owner/name").pin, hub.request_count
    assert pin == load_static_table("owner/name").pin == load_static_table(hub.directory).pin
    assert hub.request_count == request_count > 0


def test_a_failing_hub_is_not_retried(hub):
    hub.status = 503
    with pytest.raises(InvalidSettingsError, match=r"cannot download owner/name.*503"):
        load_static_table("owner/name")
    assert hub.request_count == 1


def test_an_oversized_or_absent_model_is_not_downloaded(hub):
    hub.size = 2**34
    with pytest.raises(InvalidSettingsError, match="17,179,869,184 bytes"):
        load_static_table("owner/name")
    (hub.directory / "model.safetensors").unlink()
    with pytest.raises(InvalidSettingsError, match=r"no model\.safetensors"):
        load_static_table("owner/name")
