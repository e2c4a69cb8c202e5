"""A fake registry gives the responses that a real one cannot be made to give."""

import base64
import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from stream_alp.errors import InvalidSettingsError
from stream_alp_connectors.serialization.config import RegistryOptions, RegistryUnavailableError
from stream_alp_connectors.worker.event_decoder import EventDecoder
from tests.broker import find_free_ports
from tests.connectors.serialization.support import create_record_schema, decode, frame

SCHEMA = {"schema": json.dumps(create_record_schema("Mail", text="string"))}
NOT_FOUND = (404, {"error_code": 40403})
VALUE = frame(1, b"\x04hi")
EVENT = {"id": "0-0", "task": "default", "text": "hi"}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.authorizations.append(self.headers["Authorization"])
        status, body = self.server.responses.get(self.path.partition("?")[0], NOT_FOUND)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body if type(body) is bytes else json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def registry():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.responses, server.authorizations = {"/subjects": (200, ["a"])}, []
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def decode_avro(url, values=(VALUE,), decoder=None):
    return decode(values, url, decoder=decoder, value_format="avro")


@pytest.mark.parametrize(
    ("responses", "expected"),
    [
        ({"/schemas/ids/1": (500, {"error_code": 50001})}, "status 500"),
        ({"/schemas/ids/1": (429, b"")}, "status 429"),
        ({"/schemas/ids/1": (401, {"error_code": 401})}, "--schema-registry-auth"),
        ({"/schemas/ids/1": (404, b"<html>")}, "--schema-registry-url"),
        ({"/schemas/ids/1": (200, b"<html>Sign in")}, "no schema"),
        ({"/subjects": (200, [])}, "is empty"),
    ],
)
def test_outage_rejects_no_record_and_is_retried(registry, responses, expected):
    decoder = EventDecoder(RegistryOptions(unknown_id_grace_seconds=0))
    registry.responses |= responses
    with pytest.raises(RegistryUnavailableError, match=expected):
        decode_avro(registry.url, decoder=decoder)
    registry.responses["/schemas/ids/1"] = (200, SCHEMA)
    assert decode_avro(registry.url, decoder=decoder) == [EVENT]


def test_refused_connection_is_an_outage():
    with pytest.raises(RegistryUnavailableError, match="cannot reach"):
        decode_avro(f"http://127.0.0.1:{find_free_ports(1)[0]}")


def test_unknown_ids_share_one_grace_period_and_are_looked_up_again(registry):
    now = 0.0
    decoder = EventDecoder(RegistryOptions(get_time=lambda: now))
    with pytest.raises(RegistryUnavailableError, match="id 1 yet"):
        decode_avro(registry.url, decoder=decoder)
    now = 6.0
    errors = decode_avro(registry.url, [VALUE, frame(2, b"")], decoder)
    assert [error.partition(":")[0] for error in errors] == ["unknown_schema"] * 2
    registry.responses["/schemas/ids/1"] = (200, SCHEMA)
    assert decode_avro(registry.url, decoder=decoder) == [EVENT]
    now = 100.0
    with pytest.raises(RegistryUnavailableError, match="id 3 yet"):
        decode_avro(registry.url, [frame(3, b"")], decoder)


def test_avro_references_are_resolved_transitively(registry):
    def create_response(name, reference, **types):
        references = [{"name": reference, "subject": f"{reference}/v", "version": 2}]
        schema = json.dumps(create_record_schema(name, **types))
        return 200, {"schema": schema, "references": references}

    registry.responses |= {
        "/schemas/ids/1": create_response("Outer", "Inner", a="Inner"),
        "/subjects/Inner%2Fv/versions/2": create_response("Inner", "Mail", b="Mail"),
    }
    with pytest.raises(RegistryUnavailableError):
        decode_avro(registry.url)
    registry.responses["/subjects/Mail%2Fv/versions/2"] = (200, SCHEMA)
    assert decode([VALUE], registry.url, value_format="avro", text=["a.b.text"]) == [EVENT]


@pytest.mark.parametrize(
    ("value_format", "response", "expected"),
    [
        ("avro", {"schema": '{"type": "Missing"}'}, "schema 1 is invalid"),
        ("protobuf", {"schema": "message {", "schemaType": "PROTOBUF"}, "schema 1 is invalid"),
        ("protobuf", SCHEMA, "set --value-format avro"),
    ],
)
def test_unusable_schema_gives_dead_letters(registry, value_format, response, expected):
    registry.responses["/schemas/ids/1"] = (200, response)
    errors = decode([VALUE, VALUE], registry.url, value_format=value_format)
    assert all(expected in error for error in errors)
    assert len(registry.authorizations) == 1


def test_corrupt_payloads_do_not_affect_their_batch(registry):
    recursive = create_record_schema("Node", next=["null", "Node"], text="string")
    registry.responses["/schemas/ids/1"] = (200, SCHEMA)
    registry.responses["/schemas/ids/2"] = (200, {"schema": json.dumps(recursive)})
    corrupt = [VALUE[:-1], VALUE[:5], frame(1, b"\xfe" * 8 + b"\x01"), frame(1, b"\x02\xff")]
    corrupt += [b'{"a": 1}', b"", frame(2, b"\x02" * 500_000)]
    *errors, first, second = decode_avro(registry.url, [*corrupt, VALUE, frame(2, b"\0\x04hi")])
    assert [error.partition(":")[0] for error in errors] == ["malformed"] * len(corrupt)
    assert first["text"] == second["text"] == "hi"


def test_credentials_go_only_to_the_local_url(registry):
    registry.responses["/schemas/ids/1"] = (200, SCHEMA)
    decoder = EventDecoder(RegistryOptions(registry.url, "ana:se:cret"))
    assert decode_avro(f"{registry.url}/stored", decoder=decoder) == [EVENT]
    assert registry.authorizations == [f"Basic {base64.b64encode(b'ana:se:cret').decode()}"]
    with pytest.raises(InvalidSettingsError, match="needs --schema-registry-url"):
        RegistryOptions(auth="ana:secret")
