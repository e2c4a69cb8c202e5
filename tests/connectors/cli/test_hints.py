"""Common typing mistakes get a message that says what to type."""

import pytest

from tests.connectors.cli.support import run_cli


def test_budget_may_be_a_percentage_and_a_likely_one_gets_a_warning(caplog):
    results = [
        run_cli("replay", "m.jsonl", "--json", "--features", "words", "--budget", budget).json()
        for budget in ("0.02", "2%", "2")
    ]
    assert results[0] == results[1] != results[2]
    assert caplog.text.count("did you mean 2%?") == 1


@pytest.mark.parametrize("arguments", ["export labels.csv", "rename-class spam"])
def test_extra_or_missing_argument_shows_the_example(arguments):
    error = run_cli(*arguments.split(), "--state", "s", check=False).err
    assert f"Example: stream-alp {arguments.split()[0]}" in error


def test_init_without_classes_and_correct_without_its_task_get_hints():
    assert "--classes" in run_cli("init", "--state", "s", "--features", "words").err
    run_cli("teach", "--state", "s", "-", stdin=b'{"id":1,"task":"shop","text":"a","label":1}')
    for task, hint in ("", "give TASK"), ("shpo", "did you mean 'shop'"):
        arguments = "correct", "--state", "s", task, "--id", 1, "--label", 0
        assert hint in run_cli(*arguments, check=False).err
