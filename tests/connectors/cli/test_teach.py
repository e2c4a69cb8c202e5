import csv
import json
import re
import stat
from pathlib import Path

import pytest

from tests.connectors.cli.support import encode_json_lines, run_cli
from tests.harness import generate_rows

RIVER_LEARNER = "river:river.linear_model:LogisticRegression"
EDGE_CASE_EVENTS = [
    {"id": "-a", "task": "@t", "text": "@ana hello"},
    {"id": "007", "task": "t", "text": "  e\u0301\r\nnext "},
    {"id": 3, "task": "t", "text": "'=quoted"},
    {"id": 4, "task": "t", "features": {"b": 1.50, "a": "x"}},
]


def write_rows(name, records):
    with open(name, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(records[0]))
        writer.writeheader()
        writer.writerows(records)


def read_rows(name):
    with open(name, newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def run_teach(state_options, *arguments, **options):
    """Return the outcomes that occurred, with their counts."""
    out = run_cli("teach", *state_options, *arguments, **options).out.partition(":")[2]
    return {name: int(count) for count, name in re.findall(r"(\d+) (\w+)", out) if count != "0"}


def test_teach_reports_each_outcome(state_options):
    table = [{"id": f"m{i}", "text": f"text {i}", "label": "ham"} for i in range(6)]
    write_rows("a.csv", table[:4])
    assert run_teach(state_options, "a.csv", "--teacher", "ben") == {"new": 4}
    table[0]["label"], table[5]["label"] = "spam", "NULL"
    write_rows("a.csv", table)
    expected = {"new": 1, "repeated": 3, "corrected": 1, "without": 1}
    assert run_teach(state_options, "a.csv", "--teacher", "ben") == expected
    assert run_teach(state_options, "a.csv", "--teacher", "ana") == {"repeated": 5, "without": 1}
    write_rows("a.csv", [table[1] | {"label": "spam"}])
    result = run_cli("teach", *state_options, "a.csv", "--teacher", "owner", check=False)
    assert (result.status, "1 outvoted" in result.out, "id m1" in result.err) == (1, True, True)


def test_edited_export_corrects_the_stored_events(state_options):
    events = [event | {"label": "ham"} for event in [*EDGE_CASE_EVENTS, {"id": 5, "text": "kept"}]]
    run_teach(state_options, "-", "--teacher", "ben", stdin=encode_json_lines(events))
    before = run_cli("export", *state_options).lines()
    run_cli("export", *state_options, "--labels", "l.csv")
    *edited, kept = read_rows("l.csv")
    edited[1]["id"] = "7"
    write_rows("l.csv", [*(row | {"label": "spam"} for row in edited), kept])
    assert run_teach(state_options, "l.csv") == {"corrected": 4, "repeated": 1}
    after = run_cli("export", *state_options).lines()
    assert [(x["id"], x.get("text")) for x in after] == [(x["id"], x.get("text")) for x in before]
    assert [x["label"] for x in after] == ["spam"] * 4 + ["ham"]
    assert after[-1] == before[-1]

    run_cli("init", "--state", "t", "--classes", "ham,spam")
    run_teach(("--state", "t"), "l.csv")
    copied = run_cli("export", "--state", "t").lines()
    for index in (0, 2):
        assert [copied[index][key] for key in ("task", "text")] == [
            before[index][key] for key in ("task", "text")
        ]


def test_rows_without_ids_match_by_content(state_options):
    write_rows("a.csv", [{"text": text, "label": "ham"} for text in ("one", "two", "two")])
    assert run_teach(state_options, "a.csv") == {"new": 3}
    assert run_teach(state_options, "a.csv") == {"repeated": 3}
    write_rows("b.csv", [{"text": text, "label": "spam"} for text in ("other", "one")])
    assert run_teach(state_options, "b.csv") == {"new": 1, "corrected": 1}
    write_rows("c.csv", [{"text": "one", "label": "spam"}] * 2)
    assert run_teach(state_options, "c.csv") == {"new": 1, "repeated": 1}


@pytest.mark.parametrize("id_name", ["position", "id"])
def test_oracle_does_not_match_another_file_by_row_number(state_options, id_name):
    def write_numbered(name, events):
        records = ({"text": x.text, "label": x.label} for x in events)
        write_rows(name, [{id_name: i} | record for i, record in enumerate(records)])

    write_numbered("events.csv", generate_rows(600))
    run_cli("run", *state_options, "events.csv")
    write_numbered("other.csv", [*generate_rows(600, seed=1), *reversed(generate_rows(600)[::2])])
    assert "Skipped" in run_cli("oracle", *state_options, "other.csv", "--until-idle", 0).out
    labels = {(x["text"], x["label"]) for x in run_cli("export", *state_options).lines()}
    assert labels
    assert labels <= {(x.text, x.label) for x in generate_rows(600)[::2]}


def test_oracle_matches_by_id_if_the_file_has_no_content(state_options):
    run_cli("run", *state_options, "m.jsonl")
    labels = [{"id": x.id, "task": x.task, "label": x.label} for x in generate_rows(600)]
    result = run_cli(
        "oracle", *state_options, "-", "--until-idle", 0, stdin=encode_json_lines(labels)
    )
    assert re.fullmatch(r"Answered [1-9]\d* requests.\n", result.out)


def test_export_all_lists_unlabeled_events_and_round_trips(state_options):
    run_cli("run", *state_options, "m.jsonl")
    assert run_cli("export", *state_options).lines() == []
    records = run_cli("export", *state_options, "--all").lines()
    assert {record["label"] for record in records} == {None}
    assert {"sample", "unsure"} <= {record["reason"] for record in records}
    assert {x["id"] for x in run_cli("requests", *state_options).lines()} <= {
        x["id"] for x in records
    }
    records[0]["label"] = "ham"
    assert run_teach(state_options, "-", stdin=encode_json_lines(records)) == {
        "new": 1,
        "without": len(records) - 1,
    }


def test_export_all_lists_queued_events(state_options):
    run_cli("send", *state_options, "-", stdin=encode_json_lines([{"id": 1, "text": "waiting"}]))
    [record] = run_cli("export", *state_options, "--all").lines()
    assert (record["text"], record["reason"]) == ("waiting", "queued")


def test_invalid_row_is_reported_with_its_line(state_options):
    bad_row = {"id": 1, "features": {"a": []}, "label": "ham"}
    Path("bad.jsonl").write_bytes(
        encode_json_lines(generate_rows(600)) * 5 + json.dumps(bad_row).encode()
    )
    for command in (("send", *state_options), ("teach", *state_options), ("replay",)):
        assert "line 3001: " in run_cli(*command, "bad.jsonl", check=False).err


def test_late_minus_one_is_not_replayed_as_zero():
    Path("late.csv").write_text(
        "text,label\n" + "some words,0\nother words,1\n" * 20_000 + "c,-1\n"
    )
    assert "0 and -1 cannot be one class" in run_cli("replay", "late.csv", check=False).err


def test_failed_command_keeps_previous_outputs(state_options, working_directory):
    names = ["predictions", "requests", "labels", "report", "model"]
    for name in names:
        Path(name).write_text("previous")
    options = [part for name in names for part in (f"--{name}", name)]
    assert run_cli("replay", "missing.csv", *options[:8], check=False).status == 1

    # The labels are written first, and then the model fails, because it would need pickle.
    run_cli(
        "configure", *state_options, "--learner", RIVER_LEARNER, "--allow-learner", RIVER_LEARNER
    )
    result = run_cli("export", *state_options, *options[4:6], *options[8:], check=False)
    assert (result.status, "pickle" in result.err) == (1, True)
    assert {Path(name).read_text() for name in names} == {"previous"}
    assert {path.name for path in working_directory.iterdir()} == {*names, "s", "m.jsonl"}


def test_outputs_with_text_are_private(state_options):
    run_cli("replay", "m.jsonl", "--requests", "r")
    run_cli("export", *state_options, "--labels", "l.csv", "--model", "m.zip")
    assert {stat.S_IMODE(Path(name).stat().st_mode) for name in ("r", "l.csv", "m.zip")} == {0o600}
