"""The Enterprise edition queues imports. The fake follows its API reference."""

import pytest

from stream_alp_connectors.label_studio.bridge import Bridge, BridgeTiming
from stream_alp_connectors.label_studio.client import PermanentApiError
from tests.connectors.label_studio.fake import FakeLabelStudio
from tests.connectors.label_studio.proxy import run_proxy
from tests.connectors.label_studio.test_bridge import FakeClock, open_requests


class FakeEnterprise(FakeLabelStudio):
    def __init__(self):
        super().__init__()
        self.imports, self._queue = {}, {}

    def post_projects_one_import(self, tasks, project):
        import_id = next(self.ids)
        self.imports[import_id] = {"status": "created", "error": None}
        self._queue[import_id] = tasks, project
        return 201, {"import": import_id}

    def get_projects_one_imports_one(self, _, project, import_id):
        return 200, self.imports[import_id]

    def run_queued_imports(self):
        while self._queue:
            import_id, arguments = self._queue.popitem()
            status, body = super().post_projects_one_import(*arguments)
            error = None if status == 201 else str(body["validation_errors"])
            self.imports[import_id] = {"status": "failed" if error else "completed", "error": error}


@pytest.fixture
def server():
    return FakeEnterprise()


@pytest.fixture
def proxy(server):
    with run_proxy(server) as opened:
        yield opened


def test_slow_import_is_reported_once_and_not_repeated(service, client, annotator, server, caplog):
    open_requests(service, "a")
    timing = BridgeTiming(clock=FakeClock())
    bridge = Bridge(service, client, timing=timing)
    assert [bridge.sync(), bridge.sync()] == [(1, 0), (0, 0)]
    assert "not finished" not in caplog.text
    timing.clock.now += timing.import_timeout_seconds
    assert bridge.sync() == bridge.sync() == (0, 0)
    assert caplog.text.count("not finished") == 1
    server.run_queued_imports()
    annotator.annotate(*annotator.list_tasks(bridge.project_id), "ham")
    assert bridge.sync() == (0, 1)


def test_failed_import_raises_its_cause_without_the_event(service, client, server):
    open_requests(service, "private words")
    config = '<View><Image name="image" value="$picture"/></View>'
    project = client.create_project({"title": "pictures", "label_config": config})
    bridge = Bridge(service, client, project.id)
    bridge.sync()
    server.run_queued_imports()
    with pytest.raises(PermanentApiError, match=r"failed: .*picture") as error:
        bridge.sync()
    assert "private" not in str(error.value)


@pytest.mark.parametrize("was_stored", [False, True])
def test_forgotten_import_is_repeated_only_if_needed(service, client, server, was_stored):
    open_requests(service, "a")
    bridge = Bridge(service, client)
    bridge.sync()
    if was_stored:
        server.run_queued_imports()
    server.imports.clear()
    assert bridge.sync() == (not was_stored, 0)
