import signal
import subprocess
import sys
from pathlib import Path

import pytest

from stream_alp_connectors.cli import create_command_group
from tests.connectors.cli.support import encode_json_lines, run_cli, start_cli
from tests.harness import generate_rows

FILES = {
    "typo.toml": "lables_per_hour = 3",
    "half.toml": "labels_per_hour = 2.5",
    "broken.toml": "audit = ",
    "empty.csv": "",
    "one.csv": "text,label\na,ham\nb,ham\n",
    "typo.csv": "text,label\n" + "a,ham\nb,spam\n" * 20 + "c,spam.\n",
    "unknown_class.csv": "text,label\na,banana\n",
}


@pytest.mark.parametrize(
    ("command_line", "cause"),
    [
        ("replya m.jsonl", "replay"),
        ("replay m.jsonl --budgte 0.1", "--budget"),
        ("replay m.jsonl --budget nan", "budget"),
        ("replay m.jsonl --learner peersum", "peer-sum"),
        ("replay m.jsonl --predictions m.jsonl", "different files"),
        ("replay m.jsonl --predictions no/such/directory", "no/such/directory"),
        ("replay m.jsonl --teachers", "teachers"),
        ("replay missing.csv", "missing.csv"),
        ("replay empty.csv", "no events"),
        ("replay typo.csv", "typo for 'spam'"),
        ("replay one.csv", "--classes"),
        ("init --state t --config typo.toml", "labels_per_hour"),
        ("init --state t --config half.toml", "2.5"),
        ("init --state t --config broken.toml", "broken.toml"),
        ("init --state t --classes ham", "classes"),
        ("init --state t --set teachers.ana.prise=1", "prise"),
        ("replay m.jsonl --sheet Data", "--sheet does not apply"),
        ("replay m.jsonl --set labels_per_hour=5", "--budget"),
        ("replay m.jsonl --embedding-model other", "--features embeddings"),
        ("export --state s --all --model m.zip", "--all"),
        ("export --state s --labels l.xlsx", ".csv"),
        ("export --state s --labels same --model same", "different files"),
        ("status", "--state"),
        ("status --state nowhere", "init"),
        ("teach --state s unknown_class.csv", "banana"),
        ("erase --state s --id 1", "TASK"),
        ("retract --state s --since yesterday", "2027-01-31"),
    ],
)
def test_error_is_one_line_that_names_its_cause(state_options, command_line, cause):
    for name, text in FILES.items():
        Path(name).write_text(text)
    result = run_cli(*command_line.split(), check=False)
    assert result.status != 0
    assert (result.out, result.err.count("\n")) == ("", 1)
    assert cause in result.err
    assert Path("m.jsonl").read_bytes() == encode_json_lines(generate_rows(600))


def test_misspelled_variable_is_rejected(monkeypatch):
    monkeypatch.setenv("STREAM_ALP_LABELS_PER_HUOR", "3")
    assert "STREAM_ALP_LABELS_PER_HOUR" in run_cli("init", "--state", "s", check=False).err


@pytest.mark.parametrize("name", create_command_group().commands)
def test_every_help_has_an_example(name):
    assert f"stream-alp {name}" in run_cli(name, "--help").out.partition("Example")[2]


def test_help_imports_no_heavy_module():
    code = "import sys, stream_alp_connectors.cli as c; c.create_command_group()"
    code += "; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "numba", "river", "kafka", "rich"} & set(loaded)


@pytest.fixture
def default_sigint_handler():
    """A background job ignores SIGINT, and its subprocesses would inherit that."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


@pytest.mark.usefixtures("default_sigint_handler")
@pytest.mark.parametrize("command_line", ["generate", "run --state s --follow big.jsonl"])
@pytest.mark.parametrize("interruption", ["closed pipe", "Ctrl-C"])
def test_interrupted_command_prints_no_error(state_options, command_line, interruption):
    Path("big.jsonl").write_bytes(encode_json_lines(generate_rows(600)) * 20)
    with start_cli(*command_line.split()) as process:
        process.stdout.readline()
        if interruption == "Ctrl-C":
            process.send_signal(signal.SIGINT)
            process.stdout.read()
        process.stdout.close()
        assert process.stderr.read().strip() == b""
    assert process.returncode in (0, 1, 130)
