import json
import os
import socket
import subprocess
import threading
from datetime import timedelta

import pytest
from msgspec import Raw

from stream_alp.errors import InvalidSettingsError, StreamAlpError
from stream_alp.messages.commands import Configure, Retract
from stream_alp.messages.records import Event
from stream_alp_connectors.label_studio.bridge import Bridge, BridgeTiming
from stream_alp_connectors.label_studio.client import (
    LabelStudioClient,
    PermanentApiError,
    TransientApiError,
    UnreachableError,
)
from tests.connectors.cli.support import COMMAND
from tests.connectors.label_studio.fake import TOKEN
from tests.connectors.label_studio.proxy import DROP_RESPONSE
from tests.connectors.teacher.support import (
    FakeClock,
    generate_texts,
    get_votes,
    open_requests,
    run_kafka_service,
)
from tests.waiting import wait_until

ANNOTATOR = "label-studio-1"


def create_synced_bridge(service, client, annotator, *contents):
    """Return a bridge that has imported a request for each of `contents`, and their tasks."""
    open_requests(service, *contents)
    bridge = Bridge(service, client)
    assert bridge.sync() == (len(contents), 0)
    return bridge, annotator.list_tasks(bridge.project_id)


def get_labels(service):
    return {
        text: votes_by_teacher[ANNOTATOR] for text, votes_by_teacher in get_votes(service).items()
    }


def test_labels_skips_corrections_and_deletions_are_sent_once(service, client, annotator):
    bridge, tasks = create_synced_bridge(service, client, annotator, "a", "b", "c", "d")
    a, b, c = (annotator.annotate(task, "ham") for task in tasks[:3])
    annotator.annotate(tasks[3])
    assert bridge.sync() == (0, 4)
    assert get_labels(service) == {"a": "ham", "b": "ham", "c": "ham", "d": None}

    annotator.correct(a, "spam")
    annotator.correct(b)
    annotator.call("DELETE", f"annotations/{c['id']}/")
    annotator.annotate(tasks[3], "spam")
    assert bridge.sync() == (0, 4)
    assert get_labels(service) == {"a": "spam", "b": None, "c": None, "d": "spam"}
    assert bridge.sync() == Bridge(service, client).sync() == (0, 0)


def test_unknown_classes_are_dead_lettered_once(service, client, annotator):
    bridge, tasks = create_synced_bridge(service, client, annotator, "a", "b")
    banana = annotator.annotate(tasks[0], "banana")
    annotator.annotate(tasks[1], "ham", "spam")
    bridge.sync()
    Bridge(service, client).sync()
    dead_letters = (service.state_directory / "dead.jsonl").read_text().splitlines()
    assert [json.loads(line)["reason"] for line in dead_letters] == ["unknown_class"] * 2
    annotator.correct(banana, "Spam")
    bridge.sync()
    assert get_labels(service) == {"a": "spam"}


def test_restart_imports_no_duplicate_across_pages(service, client, annotator):
    first, tasks = create_synced_bridge(service, client, annotator, *generate_texts(230))
    for index in (0, 100, 229):
        annotator.annotate(tasks[index], "spam")
    open_requests(service, "later")
    second = Bridge(service, client)
    assert (second.project_id, second.sync()) == (first.project_id, (1, 3))
    assert first.sync() == (0, 0)
    assert annotator.list_texts(first.project_id) == [*generate_texts(230), "later"]


def test_polls_read_only_changed_tasks_until_a_full_scan(service, client, annotator):
    bridge, tasks = create_synced_bridge(service, client, annotator, "a", "b")
    annotator.annotate(tasks[1], "ham")
    [[_, changed]] = client.iter_task_pages(bridge.project_id)
    since = changed.annotations[0].updated_at - timedelta(microseconds=1)
    assert [
        [task.id for task in page] for page in client.iter_task_pages(bridge.project_id, since)
    ] == [[changed.id]]
    # With a negative overlap, only a full scan can find the annotation.
    timing = BridgeTiming(poll_overlap_seconds=-86_400, clock=FakeClock())
    bridge = Bridge(service, client, timing=timing)
    assert bridge.sync() == (0, 1)
    annotator.annotate(tasks[0], "ham")
    assert bridge.sync() == (0, 0)
    timing.clock.now += timing.full_scan_interval_seconds
    assert bridge.sync() == (0, 1)


def test_import_with_a_lost_response_is_not_repeated(service, client, annotator, proxy):
    open_requests(service, "a")
    bridge = Bridge(service, client, timing=BridgeTiming(import_timeout_seconds=0))
    proxy.fail_once("POST", "import", DROP_RESPONSE)
    with pytest.raises(TransientApiError):
        bridge.sync()
    assert bridge.sync() == (0, 0)
    assert annotator.list_texts(bridge.project_id) == ["a"]


def test_failed_import_is_retried_only_after_its_timeout(service, client, proxy):
    open_requests(service, "a")
    timing = BridgeTiming(clock=FakeClock())
    bridge = Bridge(service, client, timing=timing)
    proxy.fail_once("POST", "import", 504)
    with pytest.raises(TransientApiError):
        bridge.sync()
    assert bridge.sync() == (0, 0)
    timing.clock.now += timing.import_timeout_seconds
    assert bridge.sync() == (1, 0)


def test_duplicate_task_is_deleted_and_foreign_tasks_are_kept(service, client, annotator):
    bridge, [task] = create_synced_bridge(service, client, annotator, "a")
    foreign = task["data"] | {"request": "other-2", "text": "foreign"}
    client.import_tasks(bridge.project_id, [task["data"], foreign, foreign])
    bridge.sync()
    assert annotator.list_texts(bridge.project_id) == ["a", "foreign", "foreign"]


def test_transient_errors_are_retried_with_backoff(service_proxy, client, annotator, proxy):
    bridge, [task] = create_synced_bridge(service_proxy.inner, client, annotator, "a")
    annotator.annotate(task, "ham")
    open_requests(service_proxy.inner, "b")
    for fault in [("GET", "tasks", 502), ("GET", "tasks", 429), ("PATCH", "tasks", DROP_RESPONSE)]:
        proxy.fail_once(*fault)
    proxy.fail_once("POST", "import", 503)
    stop, delays = threading.Event(), []
    stop.wait = lambda delay: delays.append(delay) or (delay == 1 and stop.set())
    timing = BridgeTiming(import_timeout_seconds=0)
    Bridge(service_proxy, client, timing=timing).run(stop, poll_interval_seconds=1)
    assert delays == [2, 4, 8, 16, 1]
    assert len(service_proxy.sent_labels) == 1
    assert annotator.list_texts(bridge.project_id) == ["a", "b"]


def test_failure_before_meta_is_written_loses_no_answer(service_proxy, client, annotator, proxy):
    _, [task] = create_synced_bridge(service_proxy.inner, client, annotator, "a")
    annotation, bridge = annotator.annotate(task, "ham"), Bridge(service_proxy, client)

    def fail(labels):
        raise StreamAlpError("the broker is down")

    service_proxy.on_labels = fail
    with pytest.raises(StreamAlpError, match="broker"):
        bridge.sync()
    service_proxy.on_labels = service_proxy.inner.send_labels
    assert bridge.sync() == (0, 1)

    annotator.correct(annotation, "spam")
    proxy.fail_once("PATCH", "tasks", 503)
    with pytest.raises(TransientApiError):
        bridge.sync()
    annotator.correct(annotation, "ham")
    bridge.sync()
    assert get_labels(service_proxy) == {"a": "ham"}


def test_retracted_labels_are_not_sent_again(service, client, annotator):
    bridge, [task] = create_synced_bridge(service, client, annotator, "a")
    annotator.annotate(task, "ham")
    bridge.sync()
    service.submit_command(Retract("retract", ANNOTATOR))
    assert Bridge(service, client).sync() == (0, 0)
    assert get_votes(service) == {}


def test_teacher_option_attributes_the_project_to_one_teacher(service, client, annotator):
    service.submit_command(Configure("teachers", {"teachers": {"crew": {}, "bot": {}}}))
    open_requests(service, "theirs", teacher="crew")
    open_requests(service, "its", teacher="bot")
    with pytest.raises(InvalidSettingsError, match="give --teacher"):
        Bridge(service, client)
    bridge = Bridge(service, client, teacher="crew")
    bridge.sync()
    [task] = annotator.list_tasks(bridge.project_id)
    annotator.annotate(task, "spam")
    annotator.annotate(task)
    bridge.sync()
    assert get_votes(service) == {"theirs": {"crew": "spam"}}


def test_content_is_escaped_and_imports_are_size_limited(service, client, annotator, proxy):
    service.submit_command(Configure("classes", {"classes": ['"/><Image value="$text"/>', "ham"]}))
    features = Event(1, "t", None, Raw('{"amount":9.5,"city":"Köln"}'.encode()))
    long_texts = [letter * 500_000 for letter in "xyz"]
    bridge, _ = create_synced_bridge(service, client, annotator, features, "nul\0", *long_texts)
    project = annotator.call("GET", f"projects/{bridge.project_id}/")
    assert "Image" not in project["label_config"]
    assert "&lt;i&gt;Unwanted" in project["expert_instruction"]
    assert annotator.list_texts(bridge.project_id) == [
        'amount: 9.5\ncity: "Köln"',
        "nul\ufffd",
        *long_texts,
    ]
    assert max(size for _, _, size in proxy.calls) < 1_000_000


def test_incompatible_project_error_quotes_no_event(service, client):
    open_requests(service, "private words")
    config = '<View><Image name="image" value="$picture"/></View>'
    project = client.create_project({"title": "pictures", "label_config": config})
    with pytest.raises(PermanentApiError, match="picture") as error:
        Bridge(service, client, project.id).sync()
    assert "private" not in str(error.value)
    with pytest.raises(PermanentApiError, match="404"):
        Bridge(service, client, 10**6)


def test_personal_token_is_refreshed_after_401(service, client, annotator, proxy):
    open_requests(service, "a")
    with LabelStudioClient(proxy.url, annotator.call("POST", "token/")["token"]) as personal_client:
        bridge = Bridge(service, personal_client)
        proxy.fail_once("POST", "import", 401)
        assert bridge.sync() == (1, 0)
    assert sum("refresh" in url.path for _, url, _ in proxy.calls) == 2


@pytest.mark.parametrize("token", ["secret", "a.secret.token", "secret\n", "sécret"])
def test_invalid_token_error_quotes_no_token(service, client, token):
    with (
        pytest.raises(PermanentApiError, match="oken") as error,
        LabelStudioClient(client.url, token) as invalid_client,
    ):
        Bridge(service, invalid_client)
    assert "cret" not in str(error.value)


def test_invalid_url_raises_a_descriptive_error(service, client, proxy):
    with pytest.raises(PermanentApiError, match="http"):
        LabelStudioClient("localhost:8080", TOKEN)
    for status, message in [(302, "redirects"), (200, "not what Label Studio sends")]:
        proxy.fail_once("GET", "projects", status)
        with pytest.raises(PermanentApiError, match=message):
            Bridge(service, client)
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unlistening_socket.getsockname()[1]}"
        with LabelStudioClient(url, TOKEN) as unreachable_client, pytest.raises(UnreachableError):
            Bridge(service, unreachable_client)


@pytest.mark.broker
def test_bridge_on_kafka(broker, app, client, annotator):
    with run_kafka_service(broker, app) as (service, _):
        bridge = Bridge(service, client)
        assert bridge.sync() == (10, 0)
        annotator.annotate(annotator.list_tasks(bridge.project_id)[0], "spam")
        assert (bridge.sync(), bridge.sync()) == ((0, 1), (0, 0))
        wait_until(lambda: list(get_labels(service).values()) == ["spam"])


def test_command_syncs_once_and_logs_no_token(service, client, annotator):
    bridge, [task] = create_synced_bridge(service, client, annotator, "a")
    annotator.annotate(task, "spam")
    arguments = ["label-studio", "--state", service.state_directory, "--url", client.url, "--once"]
    environment = os.environ | {"STREAM_ALP_TOKEN": TOKEN}
    result = subprocess.run(
        [*COMMAND, *arguments], capture_output=True, text=True, timeout=300, env=environment
    )
    assert (result.returncode, result.stdout) == (
        0,
        f"{client.url}/projects/{bridge.project_id}/\n",
    )
    assert TOKEN not in result.stderr
    assert get_labels(service) == {"a": "spam"}
