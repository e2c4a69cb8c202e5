import os

import httpx2
import pytest

from stream_alp_connectors.label_studio.client import LabelStudioClient
from tests.connectors.label_studio.fake import TOKEN, FakeLabelStudio
from tests.connectors.label_studio.proxy import create_forwarder, run_proxy
from tests.connectors.label_studio.real import URL_VARIABLE
from tests.connectors.teacher.support import ServiceProxy, create_test_service


class Annotator:
    """Simulates a Label Studio user through the API."""

    def __init__(self, http):
        self.http = http

    def call(self, method, path, **options):
        response = self.http.request(method, f"/api/{path}", **options).raise_for_status()
        return response.content and response.json()

    def list_tasks(self, project_id):
        query = {"project": project_id, "fields": "all", "page_size": 1000}
        return self.call("GET", "tasks/", params=query)["tasks"]

    def list_texts(self, project_id):
        return [task["data"]["text"] for task in self.list_tasks(project_id)]

    def annotate(self, task, *choices):
        """Add an annotation, which is a skip if `choices` is empty."""
        return self.call(
            "POST", f"tasks/{task['id']}/annotations/", json=_build_annotation(choices)
        )

    def correct(self, annotation, *choices):
        self.call("PATCH", f"annotations/{annotation['id']}/", json=_build_annotation(choices))


def _build_annotation(choices):
    part = {"from_name": "label", "to_name": "text", "type": "choices"}
    result = [part | {"value": {"choices": choices}}] if choices else []
    return {"result": result, "was_cancelled": not choices}


@pytest.fixture
def proxy():
    real_url = os.environ.get(URL_VARIABLE)
    with (
        httpx2.Client(base_url=real_url or "", timeout=120, trust_env=False) as http,
        run_proxy(create_forwarder(http) if real_url else FakeLabelStudio()) as opened,
    ):
        yield opened


@pytest.fixture
def annotator(proxy):
    headers = {"Authorization": f"Token {TOKEN}"}
    with httpx2.Client(base_url=proxy.url, headers=headers, timeout=120, trust_env=False) as http:
        yield Annotator(http)


@pytest.fixture
def client(proxy, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with LabelStudioClient(proxy.url, TOKEN) as opened:
        yield opened


@pytest.fixture
def service(tmp_path):
    with create_test_service(tmp_path, guidance={"spam": "<i>Unwanted</i> mail"}) as opened:
        yield opened


@pytest.fixture
def service_proxy(service):
    return ServiceProxy(service)
