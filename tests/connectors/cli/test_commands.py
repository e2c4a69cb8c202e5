import csv
import json
from pathlib import Path

import pytest

from stream_alp_connectors import load_model
from tests.connectors.cli.support import encode_json_lines, run_cli
from tests.harness import generate_rows


def get_status(state_options):
    return run_cli("status", *state_options, "--json").json()


def read_lines(name):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def test_demo_declares_generated_data_and_learns():
    result = run_cli("demo")
    assert "generated" in result.err
    figures = dict(line.split("  ", 1) for line in result.out.splitlines() if "  " in line)
    assert float(figures["Accuracy"]) > 0.9
    assert result.out.endswith("label --demo\n")


def test_replay_summary_matches_its_output_files():
    outputs = ["--predictions", "p", "--requests", "r", "--labels", "l"]
    report = run_cli("replay", "m.jsonl", "--json", "--budget", 0.2, "--shuffle", *outputs).json()
    true_labels = {row.id: row.label for row in generate_rows(600)}
    predictions = read_lines("p")
    assert sorted(p["id"] for p in predictions) == sorted(true_labels)
    assert report["accuracy"] == sum(p["label"] == true_labels[p["id"]] for p in predictions) / 600
    assert report["requests"] == len(read_lines("r")) == len(read_lines("l")) <= 130
    assert all(line["label"] == true_labels[line["id"]] for line in read_lines("l"))
    assert all("label" not in request for request in read_lines("r"))
    assert report["estimate"]["low"] <= report["estimate"]["accuracy"] <= report["estimate"]["high"]


def test_replay_is_deterministic_and_reads_standard_input():
    from_file = run_cli("replay", "m.jsonl", "--json", "--seed", 3)
    assert (
        run_cli("replay", "-", "--json", "--seed", 3, stdin=encode_json_lines(generate_rows(600)))
        == from_file
    )
    assert (
        run_cli("replay", "m.jsonl", "--json", "--audit", 0).json()["estimate"]["accuracy"] is None
    )


def test_embedded_service_learns_across_restarts(state_options):
    run_cli("send", *state_options, "m.jsonl")
    first = run_cli("run", *state_options).lines()
    assert [p["id"] for p in first] == [row.id for row in generate_rows(600)]
    assert run_cli("run", *state_options).lines() == []
    request_count = get_status(state_options)["open"]
    assert len(run_cli("requests", *state_options).lines()) == request_count > 0

    run_cli("oracle", *state_options, "m.jsonl", "--until-idle", 0)
    report = get_status(state_options)
    assert [report[key] for key in ("requests", "answers", "learned", "open")] == [
        request_count
    ] * 3 + [0]
    second = run_cli("run", *state_options, "m.jsonl").lines()
    assert sum(p["label"] == r.label for p, r in zip(second, generate_rows(600), strict=True)) > 450
    assert "Labels learned" in run_cli("status", *state_options).out


def test_status_reports_abstention_and_low_coverage(state_options):
    assert all(
        prediction["abstain"] for prediction in run_cli("run", *state_options, "m.jsonl").lines()
    )
    assert all(
        part in run_cli("status", *state_options).out
        for part in ("Abstaining", "low coverage (0%)")
    )
    run_cli("oracle", *state_options, "m.jsonl", "--until-idle", 0)
    assert not any(
        part in run_cli("status", *state_options).out for part in ("Abstaining", "low coverage")
    )


def test_answer_command_reads_json_lines(state_options):
    run_cli("run", *state_options, "m.jsonl")
    answers = [
        {"request": r["request"], "label": "Spam"}
        for r in run_cli("requests", *state_options).lines()
    ]
    run_cli(
        "answer",
        *state_options,
        "-",
        stdin=encode_json_lines([*answers, {"request": "lost", "label": "ham"}]),
    )
    assert get_status(state_options)["learned"] == len(answers)
    assert [record["reason"] for record in read_lines("s/dead.jsonl")] == ["unknown_request"]


def test_run_dead_letters_invalid_lines_and_continues(state_options):
    lines = (
        b'{"id": 1, "text": "a"}\n{oops\n{"id": 2, "features": {"x": []}}\n{"id": 3, "text": ""}'
    )
    assert [p["id"] for p in run_cli("run", *state_options, stdin=lines).lines()] == [1, 3]
    assert len(read_lines("s/dead.jsonl")) == 2


def test_teach_is_idempotent_and_export_round_trips(state_options):
    for _ in range(2):
        run_cli("teach", *state_options, "m.jsonl", "--teacher", "=ana")
    assert get_status(state_options)["learned"] == 600
    run_cli("export", *state_options, "--labels", "l.jsonl")
    assert read_lines("l.jsonl")[0]["votes"][0]["teacher"] == "=ana"
    run_cli("init", "--state", "t", "--classes", "ham,spam")
    run_cli("teach", "--state", "t", "l.jsonl")
    copied, original = (
        [x | {"event_ref": None} for x in run_cli("run", *options, "m.jsonl").lines()]
        for options in (("--state", "t"), state_options)
    )
    assert copied == original


def test_exported_csv_escapes_formulas(state_options):
    run_cli(
        "teach",
        *state_options,
        "-",
        stdin=encode_json_lines([{"text": "=cmd()", "task": "@t", "label": "ham"}]),
    )
    run_cli("export", *state_options, "--labels", "l.csv")
    [row] = csv.DictReader(Path("l.csv").read_text("utf-8-sig").splitlines())
    assert "=cmd()" in row["text"]
    assert not any(cell.startswith(("=", "@")) for cell in row.values())


def test_exported_model_matches_served_predictions(state_options):
    run_cli("teach", *state_options, "m.jsonl")
    run_cli("export", *state_options, "--model", "model.zip")
    model, test_rows = load_model("model.zip"), generate_rows(20, seed=4)
    served = run_cli("run", *state_options, stdin=encode_json_lines(test_rows)).lines()
    for row, prediction in zip(test_rows, served, strict=True):
        probabilities = model.predict_proba_one({"text": row.text}, task=row.task)
        expected = pytest.approx(prediction["probability"], abs=1e-5)
        assert probabilities[prediction["label"]] == expected


@pytest.mark.parametrize("arguments", [("retract", "--teacher", "ana"), ("erase", "bakery")])
def test_retract_and_erase_require_confirmation(state_options, arguments):
    run_cli("teach", *state_options, "m.jsonl", "--teacher", "ana")
    removed_count = sum(
        arguments[0] == "retract" or row.task == "bakery" for row in generate_rows(600)
    )
    for stdin in (b"", b"n\n"):
        result = run_cli(*arguments, *state_options, stdin=stdin, check=False)
        assert (result.status, f"{removed_count} labels" in result.err) == (1, True)
        assert get_status(state_options)["learned"] == 600
    run_cli(*arguments, *state_options, stdin=b"y\n")
    assert get_status(state_options)["learned"] == 600 - removed_count


def test_erase_reports_a_row_number_that_several_files_share(state_options):
    for name in ("a", "b", "c"):
        Path(name).write_text(f"text,label\nfirst of {name},ham\nsecond of {name},spam\n")
    run_cli("teach", *state_options, "a")
    result = run_cli("erase", *state_options, "default", "--id", 2, check=False)
    assert "This erases 1 events" in result.err
    assert "share id" not in result.err

    run_cli("teach", *state_options, "b")
    run_cli("send", *state_options, "c")
    result = run_cli("erase", *state_options, "default", "--id", 2, stdin=b"y\n")
    before_prompt = result.err.partition("[y/N]")[0]
    assert "Several events share id 2 (3 events)" in before_prompt
    assert "This erases 3 events and 2 labels" in before_prompt
    assert result.out.startswith("Erased 3 events")
    remaining = run_cli("export", *state_options, "--all").lines()
    assert [record["text"] for record in remaining] == ["first of a", "first of b", "first of c"]


def test_status_tables_print_names_literally_and_align_wide_characters(state_options):
    tasks = ["[bold]a[/]:smile:", "\x1b[31m", "東京"]
    rows = [{"task": task, "text": "a", "label": "ham"} for task in tasks]
    run_cli("teach", *state_options, "-", stdin=encode_json_lines(rows))
    lines = run_cli("status", *state_options).out.splitlines()
    assert all(line == line.rstrip() for line in lines)
    for prefix in ("[bold]a[/]:smile:  1", "\\x1b[31m           1", "東京               1"):
        assert any(line.startswith(prefix) for line in lines)


def test_flags_override_variables_which_override_the_config_file(monkeypatch):
    text = (
        'state = "s"\r\nclasses = ["a", "b"]\r\nlabels-per-hour = 1\r\nseed = 1\r\naudit = 0.1\r\n'
    )
    Path("c.toml").write_text(text + "[teachers.ana]\r\nprice = 2\r\n", "utf-8-sig", newline="")
    monkeypatch.setenv("STREAM_ALP_SEED", "2")
    monkeypatch.setenv("STREAM_ALP_AUDIT", "0.2")
    run_cli("init", "--config", "c.toml", "--audit", 0.3)
    for name in ("SEED", "AUDIT"):
        monkeypatch.delenv(f"STREAM_ALP_{name}")
    run_cli(
        "configure", "--state", "s", "--set", "teachers.ben.price=3", "--set", "guidance.a=Be kind"
    )
    report = run_cli("configure", "--state", "s").json()
    assert [report[name] for name in ("labels_per_hour", "seed", "audit")] == [1, 2, 0.3]
    assert (report["classes"], report["guidance"]) == (["a", "b"], {"a": "Be kind"})
    assert {name: teacher["price"] for name, teacher in report["teachers"].items()} == {
        "ana": 2,
        "ben": 3,
    }


def test_repeated_init_requires_identical_settings(state_options):
    run_cli("teach", *state_options, "m.jsonl")
    run_cli("init", *state_options, "--classes", "ham,spam")
    assert "configure" in run_cli("init", *state_options, check=False).err
    assert get_status(state_options)["learned"] == 600
