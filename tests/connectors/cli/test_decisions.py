"""Costs, corrections, shadows and class changes, through the commands of an embedded service."""

import pytest

from tests.connectors.cli.support import encode_json_lines, run_cli
from tests.harness import generate_rows, to_event
from tests.static_models import write_model

ROWS = generate_rows(150)


@pytest.fixture
def run(tmp_path):
    """Runs a command on a service that has learned `ROWS`."""

    def run_command(name, *arguments, rows=(), **keywords):
        stdin = encode_json_lines(rows)
        return run_cli(name, "--state", tmp_path / "state", *arguments, stdin=stdin, **keywords)

    run_command("init", "--classes", "ham,spam", "--features", "words")
    run_command("teach", "-", "--teacher", "ben", rows=ROWS)
    return run_command


def test_correct_overrides_the_votes_and_the_next_predictions(run):
    row = next(row for row in ROWS if row.label == "spam")
    assert "1 events as ham" in run("correct", row.task, "--id", row.id, "--label", "HAM").out
    [prediction] = run("run", rows=[{"id": "new", "task": row.task, "text": row.text}]).lines()
    assert (prediction["label"], prediction["source"]) == ("ham", "label")
    assert [x["label"] for x in run("export").lines() if x["id"] == row.id] == ["ham"]
    assert "'nope'" in run("correct", row.task, "--id", "nope", "--label", "ham", check=False).err
    assert "'eggs'" in run("correct", row.task, "--id", row.id, "--label", "eggs", check=False).err


def test_correct_finds_an_event_within_the_feedback_window(run):
    run("configure", "--feedback-window-seconds", 600, "--labels-per-hour", 0)
    run("configure", "--samples-per-hour", 0)
    run("run", rows=[{"id": 7, "task": "t", "text": "win a prize"}])
    result = run("correct", "t", "--id", 7, "--id", 8, "--label", "ham", check=False)
    assert ("1 events" in result.out, "id 8 is not" in result.err, result.status) == (True, True, 1)


def test_a_shadow_with_another_table_is_compared_promoted_and_dropped(run, tmp_path):
    write_model(model := tmp_path / "model")
    run("configure", "--shadow", "--features", "static", "--static-model", model)
    run("run", rows=map(to_event, generate_rows(50, seed=1)))
    assert run("configure").json()["features"] == "words"
    assert run("status", "--json").json()["shadow"]["changes"]["features"] == "static"
    assert "undecided" in run("status").out
    assert 'features: "words" -> "static"' in run("promote").out
    assert len(run("run", rows=map(to_event, ROWS[:5])).lines()) == 5
    run("promote")
    assert run("configure").json()["features"] == "words"
    run("configure", "--drop-shadow")
    assert run("status", "--json").json()["shadow"] is None
    assert "no shadow" in run("promote", check=False).err
    assert "cannot change audit" in run("configure", "--shadow", "--audit", 1, check=False).err


def test_groups_get_classes_that_can_be_merged_and_taught_by_a_former_name(run):
    run("configure", "--set", 'groups.support=["support"]', "--set", "group_classes.support=a,b,c")
    rows = [{"id": x, "task": "support", "text": f"about {x}", "label": x} for x in "abc"]
    run("teach", "-", rows=rows)
    assert "'ham'" in run("teach", "-", rows=[rows[0] | {"label": "ham"}], check=False).err
    assert "merges b, c" in run("rename-class", "c", "b", "--group", "support", check=False).err
    run("rename-class", "c", "b", "--group", "support", "--yes")
    run("rename-class", "spam", "junk")
    assert "3 repeated" in run("teach", "-", rows=rows).out
    labels = [x["label"] for x in run("export").lines()]
    assert labels == [row.label.replace("spam", "junk") for row in ROWS] + list("abb")


def test_status_lists_every_task(run):
    rows = [{"id": i, "task": f"task-{i}", "text": "x", "label": "ham"} for i in range(70)]
    run("teach", "-", rows=rows)
    assert len(run("status", "--json").json()["tasks"]) == 50
    assert len(run("status", "--json", "--all-tasks").json()["tasks"]) == 78
    assert run("status", "--all-tasks").out.count("task-") == 70


def test_replay_reports_cost_and_coverage_with_classes_from_the_file():
    options = "--set", "costs.ham.spam=5", "--min-probability", 0.7, "--features", "words"
    stdin = encode_json_lines(generate_rows(1000))
    summary = run_cli("replay", "-", *options, "--json", stdin=stdin).json()
    assert summary["cost"] >= 1 - summary["accuracy"]
    assert summary["prediction_coverage"] == 1 - summary["abstentions"] / 1000
    assert "did not abstain" in run_cli("replay", "-", *options, stdin=stdin).out
