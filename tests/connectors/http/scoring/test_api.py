"""The API of an embedded service."""

import json
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import msgspec
import pytest

from stream_alp.messages.commands import Configure, Erase
from stream_alp_connectors.embedded.worker import EmbeddedWorker
from stream_alp_connectors.location import EmbeddedLocation
from tests.connectors.http.scoring.support import generate_bodies, run_test_server
from tests.connectors.http.support import TOKENS
from tests.connectors.kafka.support import generate_events, generate_examples
from tests.connectors.teacher.support import create_test_service, get_votes
from tests.waiting import wait_until

EVENT = {"id": "e", "task": "shop", "text": "hello"}
NO_BUDGET = {"labels_per_hour": 0, "samples_per_hour": 0}


@contextmanager
def serve_new_service(state_directory, settings=NO_BUDGET, **options):
    with create_test_service(state_directory, **settings) as service:
        service.send_labels(generate_examples(200))
        with run_test_server(EmbeddedLocation(state_directory), **options) as api:
            yield service, api


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    state_directory = tmp_path_factory.mktemp("state")
    with serve_new_service(state_directory, max_body_bytes=2**20, max_list_length=500) as opened:
        yield opened


@pytest.fixture
def service(shared):
    return shared[0]


@pytest.fixture
def api(shared):
    return shared[1]


def wait_for_model(api, service):
    position = service.read_state().position
    wait_until(lambda: api.read_metric("model_position") >= position, "the model to catch up")


def test_head_response_is_sent_although_it_has_no_body(api):
    response = api.head("/healthz")
    assert (response.status_code, response.headers["content-length"]) == (200, "3")
    assert api.get("/healthz").text == "ok\n"


def test_predictions_equal_those_of_a_worker(service, api):
    wait_for_model(api, service)
    expected = []
    EmbeddedWorker(service, expected.extend).score(generate_events(400, seed=1)[0])
    bodies = generate_bodies(400, seed=1)
    predictions = [api.predict(bodies[0]), *api.predict(bodies[1:5]), *api.predict(bodies[5:])]
    names = ("id", "task", "label", "probability", "probabilities", "source")
    assert [[x[name] for name in names] for x in predictions] == [
        [x[name] for name in names] for x in msgspec.to_builtins(expected)
    ]
    assert len({prediction["event_ref"] for prediction in predictions}) == 400
    assert [len(api.predict([EVENT] * count)) for count in (0, 500)] == [0, 500]


def test_invalid_request_does_not_affect_those_in_its_batch(api):
    def post_list(index):
        body = [EVENT | {"id": f"{index}-{position}"} for position in range(index % 4)]
        return api.post("/v1/predict", json=[*body, {"id": 1}] if index % 3 == 0 else body)

    with ThreadPoolExecutor(16) as executor:
        responses = list(executor.map(post_list, range(160)))
    for index, response in enumerate(responses):
        if index % 3 == 0:
            assert (response.status_code, response.json()["indices"]) == (422, [index % 4])
        else:
            assert [x["id"] for x in response.json()] == [f"{index}-{i}" for i in range(index % 4)]


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("predict", b"", 422, "JSON object"),
        ("predict", b'{"id": 1,', 422, "truncated"),
        ("predict", b"[" * 100_000, 422, "recursion"),
        ("predict", b'{"id":1,"task":"a","text":"\xff"}', 422, "UTF-8"),
        ("predict", [EVENT, 3], 422, "item 1"),
        ("predict", {"id": 1, "text": "a"}, 422, "`task`"),
        ("predict", {"id": 1, "task": "a"}, 422, "`text` or `features`"),
        ("predict", EVENT | {"features": {"a": {"b": 1}}}, 422, "feature"),
        ("predict", EVENT | {"text": "a" * 600_000}, 413, "524288"),
        ("predict", EVENT | {"unused": "a" * 2**20}, 413, "--max-body-bytes"),
        ("predict", iter([b" " * 2**19] * 3), 413, "--max-body-bytes"),
        ("predict", [EVENT] * 501, 413, "over 500 items"),
        ("feedback", EVENT, 422, "`label`"),
        ("feedback", EVENT | {"label": "eggs"}, 422, "['ham', 'spam']"),
        ("feedback", EVENT | {"label": "ham", "teacher": "a" * 600}, 422, "`teacher`"),
        ("feedback", {"event_ref": "x", "label": "ham"}, 422, "`event_ref`"),
        (
            "feedback",
            {"id": "unseen", "task": "shop", "label": "ham"},
            422,
            "feedback_window_seconds",
        ),
        ("feedback", [EVENT | {"label": "ham"}, {"label": "ham"}], 422, "item 1"),
        ("explain", [EVENT], 422, "one event"),
        ("explain", {"id": 1, "task": "a"}, 422, "`text` or `features`"),
        ("explain", EVENT | {"text": "a " * 60_000}, 413, "characters"),
        ("other", EVENT, 404, "/v1/predict"),
    ],
    ids=lambda value: str(value)[:20] if isinstance(value, bytes | dict | list) else None,
)
def test_invalid_request_is_rejected_with_its_cause(service, api, path, body, status, cause):
    content = json.dumps(body) if isinstance(body, dict | list) else body
    response = api.post(f"/v1/{path}", content=content)
    assert response.status_code == status
    assert cause in response.json()["error"]
    assert EVENT["text"] not in get_votes(service)


def test_feedback_is_in_the_journal_when_acknowledged_and_is_learned_once(service, api):
    events = [{"id": i, "task": "garden", "text": f"tulip bulbs {i} arrived"} for i in range(30)]
    predictions, labeled_count = api.predict(events), service.read_state().labeled_count
    label = "ham" if predictions[0]["label"] == "spam" else "spam"
    feedback = [
        {"event_ref": x["event_ref"], "label": label, "teacher": "ana"} for x in predictions
    ]
    for _ in range(2):
        assert api.send_feedback(feedback).json() == {"stored": 30}
        assert service.read_state().labeled_count == labeled_count + 30
    assert get_votes(service)[events[0]["text"]] == {"ana": label}
    wait_for_model(api, service)
    assert api.predict(events[0] | {"text": "tulip bulbs arrived"})["label"] == label


def test_explanation_has_the_served_label_and_stores_nothing(service, api):
    event = generate_bodies(1, seed=3)[0]
    unstored = event | {"id": "explained"}
    explanation = api.post("/v1/explain", json=unstored).raise_for_status().json()
    assert (explanation["id"], explanation["label"]) == ("explained", api.predict(event)["label"])
    words = [item["name"] for item in explanation["contributions"] if item["kind"] == "word"]
    assert words
    assert all(word in event["text"].lower() for word in words)

    def list_retained_ids():
        return {x.id for x in service.iter_retained_events(service.read_state())}

    api.predict(event | {"id": "predicted"})
    assert "explained" not in wait_until(
        lambda: "predicted" in (ids := list_retained_ids()) and ids
    )
    assert api.read_metric("http_requests_total", path="/v1/explain", status="200") == 1


def test_erasure_reaches_served_events(service, api):
    prediction = api.predict({"id": 1, "task": "leaver", "text": "a private zebra"})
    api.send_feedback({"id": 0, "task": "leaver", "text": "x", "label": "ham"}).raise_for_status()
    service.submit_command(Erase("erase-leaver", "leaver"))
    response = api.send_feedback({"event_ref": prediction["event_ref"], "label": "ham"})
    assert response.status_code == 422
    assert not [x for x in service.state_directory.iterdir() if b"private zebra" in x.read_bytes()]


def test_trace_headers_are_returned_and_other_origins_are_rejected(api):
    trace = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01", "tracestate": "vendor=1"}
    assert trace.items() <= dict(api.post("/v1/predict", json=EVENT, headers=trace).headers).items()
    for headers in ({"origin": "https://other.test"}, {"host": "other.test"}):
        assert api.post("/v1/predict", json=EVENT, headers=headers).status_code == 403


def test_pipelined_requests_are_answered_in_order_before_the_connection_closes(api):
    requests = ""
    for index, header in enumerate(["Expect: 100-continue", "Accept: */*", "Connection: close"]):
        body = json.dumps(EVENT | {"id": index})
        requests += f"POST /v1/predict HTTP/1.1\r\nHost: localhost\r\n{header}\r\n"
        requests += f"Content-Length: {len(body)}\r\n\r\n{body}"
    with socket.create_connection((api.base_url.host, api.base_url.port)) as connection:
        connection.sendall(requests.encode())
        with connection.makefile() as file:
            assert re.findall(r'"id":(\d)', file.read()) == ["0", "1", "2"]


def test_events_share_the_budget_and_the_audits_with_a_worker(tmp_path):
    # About ten audits an hour, so most of the open requests are queries.
    settings = {"labels_per_hour": 36_000, "open_requests_max": 60, "audit": 0.0003}
    with serve_new_service(tmp_path, settings | {"samples_per_hour": 0}) as (service, api):
        worker, seeds = EmbeddedWorker(service, lambda _: None), iter(range(2, 10**6))
        worker.score(generate_events(5, next(seeds))[0])

        def send_traffic():
            api.predict([x | {"task": "http"} for x in generate_bodies(20, next(seeds))])
            return service.read_state().request_count >= 60 and all(
                api.read_metric("label_requests_total", reason=x) for x in ("audit", "unsure")
            )

        wait_until(send_traffic, "the limit of open requests")
        worker.score(generate_events(5, next(seeds))[0])
        served_count = api.read_metric("http_requests_total", status="200") * 20
        wait_until(lambda: api.read_metric("events_total") == served_count)
    with EmbeddedLocation(tmp_path).open_client() as client:
        state = client.read_state()
    tasks = [state.build_request(x.position).task for x in state.request_log.list_open()]
    assert 0 < tasks.count("http") < len(tasks) == 60
    assert state.event_count >= served_count


def test_blocked_database_delays_feedback_but_no_prediction(tmp_path):
    options = {"feedback_timeout_seconds": 1, "slow_write_seconds": 0.05, "max_queued_requests": 1}
    with serve_new_service(tmp_path, **options) as (service, api):
        with service.store.begin_transaction():
            wait_until(lambda: api.get("/readyz").text == "degraded\n")
            feedback = {"event_ref": api.predict(EVENT)["event_ref"], "label": "ham"}
            with ThreadPoolExecutor(4) as executor:
                responses = list(executor.map(api.send_feedback, [feedback] * 4))
            assert {(x.status_code, x.headers["retry-after"]) for x in responses} == {(503, "1")}
            assert {x.json()["reason"] for x in responses} == {"overloaded", "unavailable"}
            assert api.read_metric("http_degraded") == 1
        wait_until(lambda: api.send_feedback(feedback).is_success)
        assert get_votes(service)["hello"] == {None: "ham"}


def test_tokens_and_a_changed_mapping(tmp_path):
    with serve_new_service(tmp_path, tokens=TOKENS) as (service, api):
        for headers in ({}, {"authorization": "Bearer wrong"}):
            for method, path in [
                *(("POST", "/v1/predict"), ("POST", "/v1/feedback"), ("POST", "/v1/explain")),
                *(("GET", "/metrics"), ("GET", "/openapi.json")),
            ]:
                assert api.request(method, path, headers=headers).status_code == 401
        assert [api.get(path).text for path in ("/healthz", "/readyz")] == ["ok\n"] * 2

        api.headers["authorization"] = f"Bearer {TOKENS['ben']}"
        mapping = {"task": "header:x-tenant", "text": ["mail.subject", "mail.body"]}
        passthrough = ["mail.from", "header:authorization"]
        service.submit_command(Configure("map", mapping | {"passthrough": passthrough}))
        wait_for_model(api, service)
        mail = {"mail": {"subject": "Hi", "body": "there", "from": "a@b.test"}}
        first, second = api.predict([mail, mail], headers={"X-Tenant": "acme"})
        assert (first["task"], first["fields"]["mail.from"]) == ("acme", "a@b.test")
        assert first["id"] != second["id"]
        assert TOKENS["ben"] not in json.dumps(first)
        assert "header:x-tenant" in api.post("/v1/predict", json=mail).json()["error"]
        api.send_feedback({"event_ref": first["event_ref"], "label": "ham"}).raise_for_status()
        assert get_votes(service)["Hi\nthere"] == {"ben": "ham"}


@pytest.mark.slow
def test_schemathesis_finds_no_fault(tmp_path):
    # No schema can say which events and requests exist.
    (tmp_path / "schemathesis.toml").write_text(
        '[[operations]]\ninclude-path = "/v1/feedback"\n'
        "checks.positive_data_acceptance.expected-statuses = [200, 422]\n"
    )
    with serve_new_service(tmp_path / "state", tokens=TOKENS) as (_, api):
        result = subprocess.run(
            [
                *(sys.executable, "-m", "schemathesis.cli", "run", f"{api.base_url}openapi.json"),
                *("--header", f"Authorization: Bearer {TOKENS['ana']}"),
                *("--max-examples", "25", "--seed", "1"),
            ],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
    assert result.returncode == 0, result.stdout + result.stderr
