"""An option that a command would ignore is rejected before any side effect."""

import pytest

from tests.connectors.cli.support import run_cli

KAFKA = "--bootstrap 127.0.0.1:1 --app inbox"
STATE = "--state missing"


@pytest.mark.parametrize(
    ("command", "option"),
    [
        (f"run {KAFKA}", "--text body"),
        (f"run {KAFKA}", "--task tenant"),
        (f"run {KAFKA}", "--follow"),
        (f"run {STATE}", "--snapshots directory"),
        (f"run {STATE}", "--worker-name a"),
        (f"run {STATE}", "--commit-interval 0.1"),
        (f"run {STATE}", "--metrics-host 127.0.0.1"),
        (f"init {STATE}", "--partitions 3"),
        (f"status {STATE}", "--topic events=mail"),
        (f"erase a {STATE}", "--sasl-username ana"),
        (f"status {KAFKA}", "--sasl-mechanism SCRAM-SHA-256"),
        (f"status {KAFKA}", "--tls-key-password secret"),
    ],
)
def test_unused_option_is_rejected(command, option, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run_cli(*command.split(), *option.split(), check=False)
    assert result.status == 2
    assert f"{option.split()[0]} would have no effect" in result.err


def test_variables_may_hold_options_for_other_commands(tmp_path, monkeypatch):
    monkeypatch.setenv("STREAM_ALP_PARTITIONS", "3")
    run_cli("init", "--state", tmp_path)


def test_optional_setting_can_be_unset(tmp_path):
    state_options = ("--state", tmp_path)
    run_cli("init", *state_options, "--label-retention-days", 90, "--sample-retention-days", 7)
    run_cli(
        "configure",
        *state_options,
        "--unset",
        "sample-retention-days",
        "--unset",
        "label_retention_days",
    )
    settings = run_cli("configure", *state_options).json()
    assert settings["sample_retention_days"] is settings["label_retention_days"] is None
    assert (
        "cannot be unset"
        in run_cli("configure", *state_options, "--unset", "seed", check=False).err
    )
