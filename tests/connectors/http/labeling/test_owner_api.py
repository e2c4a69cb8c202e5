import threading

import pytest
from starlette.testclient import TestClient

from stream_alp.analytics.label_index import LabelIndex
from stream_alp.errors import StreamAlpError
from stream_alp.messages.commands import Configure, Erase
from stream_alp.messages.records import SubmittedExample
from stream_alp_connectors.http.auth import Authenticator
from stream_alp_connectors.http.labeling.review import ReviewRequest
from stream_alp_connectors.http.labeling.routes import create_app
from stream_alp_connectors.http.labeling.stored_labels import Correction, ItemReference, LabelQuery
from tests.connectors.http.labeling.support import teach_texts
from tests.connectors.http.support import OWNER_TOKEN, TOKENS, create_authenticator, open_console
from tests.connectors.teacher.support import get_votes, open_requests
from tests.harness import generate_rows, to_example
from tests.waiting import wait_until

PUBLIC_PATHS = {"/api/session", "/api/sync", "/api/overview", "/api/tasks"}


def create_client(console, authenticator, token=OWNER_TOKEN):
    headers = {"Authorization": f"Bearer {token}"}
    return TestClient(create_app(console, authenticator), "http://localhost", headers=headers)


@pytest.fixture
def call(console):
    client = create_client(console, create_authenticator())
    return lambda path, **body: client.post(f"/api/{path}", json=body)


def find_item_id(console):
    return console.stored_labels.search(LabelQuery()).items[0].item_id


@pytest.mark.parametrize(
    "authenticator", [create_authenticator(), Authenticator(owner_tokens=[OWNER_TOKEN])]
)
def test_only_an_owner_can_call_the_other_routes(service, console, authenticator):
    teach_texts(service, {"a": "ham"})
    client = create_client(console, authenticator, TOKENS["ana"])
    paths = {x.path for x in client.app.routes if x.path.startswith("/api/")} - PUBLIC_PATHS
    body = {"item_id": find_item_id(console), "label": "spam"}
    assert "/api/owner/erase" in paths
    assert {client.post(path, json=body).status_code for path in paths} == {403}
    assert get_votes(service) == {"a": {"ben": "ham"}}


@pytest.mark.parametrize("name", ["lead", " lead ", "(correction)"])
def test_authoritative_name_needs_a_token(service, console, name):
    teachers = {"lead": {"authoritative": True}}
    service.submit_command(Configure("teachers", {"teachers": teachers}))
    [request_id] = open_requests(service, "a", teacher="lead")
    wait_until(lambda: console.shared.settings.teachers)
    answers = [{"request_id": request_id, "label": "ham"}]
    body = {"client_id": "c", "teacher": name, "answers": answers}
    authenticator = Authenticator(owner_tokens=[OWNER_TOKEN])
    assert (
        create_client(console, authenticator, "x").post("/api/sync", json=body).status_code == 401
    )
    assert get_votes(service) == {}
    assert create_client(console, authenticator).post("/api/sync", json=body).status_code == 200


def test_bad_input_is_rejected_with_its_cause(service, console, call):
    teach_texts(service, {"a": "ham"})
    item_id = find_item_id(console)
    for response, status, message in [
        (call("owner/correct", item_id=item_id, label="banana"), 422, "not a class"),
        (call("owner/correct", item_id=10**30, label="ham"), 404, "erased"),
        (call("owner/labels", conditions={"text": "x" * 501}), 400, "500 characters"),
        (call("owner/labels", offset=-1), 400, "offset"),
        (call("owner/predict", features="{"), 422, "JSON object"),
    ]:
        assert response.status_code == status
        assert message in response.json()["error"]


def test_erasure_counts_and_removes_the_events_that_share_an_id(service, console, call):
    rows = ("shop", "first"), ("other", "kept"), ("shop", "second")
    service.send_labels([SubmittedExample(7, task, text, label="ham") for task, text in rows])
    item_id = find_item_id(console)
    assert call("owner/count-erasable", item_id=item_id).json() == {"event_count": 2}
    assert call("owner/erase", item_id=item_id).status_code == 200
    assert [x["text"] for x in call("owner/labels").json()["items"]] == ["kept"]
    assert call("owner/item", item_id=item_id).status_code == 404


def test_without_a_worker_changes_are_reported_as_pending(service):
    teach_texts(service, {"a": "ham"})
    with open_console(service, correction_timeout_seconds=0, journal_timeout_seconds=0) as console:
        client, item_id = console.shared.client, find_item_id(console)
        client.on_labels = client.send_proposals = lambda records: None
        result = console.stored_labels.correct(Correction(item_id, "spam"))
        assert (result.is_applied, result.item.label) == (False, "ham")
        with pytest.raises(StreamAlpError, match="no worker has executed the erasure"):
            console.stored_labels.erase(ItemReference(item_id))


def test_erasure_elsewhere_reaches_the_cached_task_list(service):
    teach_texts(service, {"a": "ham"}, task="clinic")
    with open_console(service, overview_ttl_factor=1e9, follow_interval_seconds=0.05) as console:
        client = create_client(console, create_authenticator())

        def count_tasks():
            return client.post("/api/tasks", json={}).json().get("total_count")

        wait_until(lambda: count_tasks() == 1)
        service.submit_command(Erase("erase", "clinic"))
        wait_until(lambda: count_tasks() == 0)


def test_prediction_reports_a_learner_that_is_not_allowed(service, call):
    service.submit_command(Configure("learner", {"learner": "river:river.dummy:PriorClassifier"}))
    wait_until(lambda: "--allow-learner" in call("owner/predict", text="a").json()["error"])


def test_labelers_do_not_wait_for_the_index_and_a_search_sees_later_labels(service, monkeypatch):
    teach_texts(service, {"a": "ham"})
    is_started, is_released = threading.Event(), threading.Event()
    build = LabelIndex._rebuild

    def build_slowly(index, state):
        is_started.set()
        is_released.wait()
        build(index, state)

    monkeypatch.setattr(LabelIndex, "_rebuild", build_slowly)
    with open_console(service, index_timeout_seconds=0.01) as console:
        client = create_client(console, create_authenticator())
        try:
            is_started.wait()
            teach_texts(service, {"b": "ham"})
            assert client.post("/api/sync", json={"client_id": "c"}).status_code == 200
            assert client.post("/api/owner/labels", json={}).json()["reason"] == "indexing"
        finally:
            is_released.set()
        wait_until(lambda: client.post("/api/owner/labels", json={}).json().get("total_count") == 2)


def test_full_review_replaces_its_preview(service):
    service.send_labels(list(map(to_example, generate_rows(200))))
    rankings = []
    for preview_size in 25, 1000:
        with open_console(service, review_preview_size=preview_size) as console:
            console.review.get_progress(ReviewRequest(starts_assessment=True))
            wait_until(lambda x=console: not x.review.get_progress(ReviewRequest()).is_running)
            rankings.append(console.review.search(LabelQuery()))
    assert rankings[0].total_count > 0
    assert rankings[0] == rankings[1]
