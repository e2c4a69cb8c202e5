import pytest

from tests.connectors.cli.support import encode_json_lines, run_cli
from tests.harness import generate_rows


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """A working directory with 600 labeled messages in m.jsonl."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.jsonl").write_bytes(encode_json_lines(generate_rows(600)))
    return tmp_path


@pytest.fixture
def state_options():
    run_cli("init", "--state", "s", "--classes", "ham,spam")
    return ("--state", "s")
