"""`stream-alp serve` as a process."""

from contextlib import contextmanager

import pytest

from tests.connectors.cli.support import run_cli, start_cli
from tests.connectors.http.scoring.support import create_client
from tests.connectors.teacher.support import create_test_service, get_votes


@contextmanager
def start_server(state_directory):
    with start_cli("serve", "--state", state_directory, "--port", 0) as process:
        try:
            url = process.stdout.readline().decode().strip()
            assert url.startswith("http://127.0.0.1:"), process.stderr.read()
            with create_client(url) as api:
                yield process, api
        finally:
            process.kill()


def test_references_survive_a_stop_and_acknowledged_feedback_survives_a_kill(tmp_path):
    with create_test_service(tmp_path, labels_per_hour=0, samples_per_hour=0) as service:
        with start_server(tmp_path) as (process, api):
            event_ref = api.predict({"id": 1, "task": "shop", "text": "hello"})["event_ref"]
            process.terminate()
            assert (process.wait(), process.stderr.read()) == (0, b"")
        assert service.read_state().event_count == 1
        with start_server(tmp_path) as (process, api):
            api.send_feedback({"event_ref": event_ref, "label": "spam"}).raise_for_status()
            process.kill()
        assert get_votes(service) == {"hello": {None: "spam"}}


@pytest.mark.parametrize(
    ("options", "cause"),
    [("--host 0.0.0.0", "--tokens"), ("--port 0", "init"), ("--snapshots s", "--state")],
)
def test_invalid_start_names_its_cause(tmp_path, options, cause):
    result = run_cli("serve", "--state", tmp_path, *options.split(), check=False)
    assert result.status != 0
    assert cause in result.err
