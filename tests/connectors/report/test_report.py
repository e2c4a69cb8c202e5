import json
from html.parser import HTMLParser
from itertools import islice

import numpy as np
import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from stream_alp.messages.records import encode
from stream_alp.replay import Plan, Replay
from stream_alp.replay.evaluation import compute_baseline
from stream_alp.settings import Settings
from stream_alp.synthetic import CLASSES, messages
from stream_alp_connectors.cli.commands.replay import replay as replay_command
from stream_alp_connectors.report import Recorder, render_report, sweep_budgets
from stream_alp_connectors.report.advice import recommend_budget
from stream_alp_connectors.report.budget_sweep import Outcome, Trial

MARKUP_NAME = '<img src="x" onerror="alert(1)">'


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.texts.append(data)


def record_replay(rows, plan, **limits):
    replay, recorder = Replay(Settings(CLASSES), plan), Recorder(**limits)
    for batch in replay.run(recorder.capture_rows([rows])):
        recorder.record(batch, replay.ledger.request_count)
    return replay, recorder


def test_report_is_self_contained_and_escapes_names(tmp_path):
    rows = [
        replace(
            row, task=MARKUP_NAME * (row.task == "clinic") or row.task, teachers={"<b>": row.label}
        )
        for row in islice(messages(), 400)
    ]
    source, report_path = tmp_path / "<i>.jsonl", tmp_path / "report.html"
    source.write_bytes(b"\n".join(map(encode, rows)))
    result = CliRunner().invoke(
        replay_command, [str(source), "--teachers", "--report", str(report_path)]
    )
    assert result.exit_code == 0, result.output
    page = ParsedPage(report_path.read_text())
    assert {MARKUP_NAME, "<b>", "Replay of <i>.jsonl", "5% (this run)"} <= set(page.texts)
    assert {"What budget do I need?", "Query rate", "Who trusts whom", "Recall"} <= set(page.texts)
    assert not {"img", "script", "link", "i"} & set(page.tags)
    assert not {"src", "href"} & page.attributes
    assert page.tags.count("polyline") == 7


@pytest.mark.parametrize(("events", "budget"), [(1, 0.05), (30, 0), (30, 3)])
def test_tiny_replays_render(events, budget):
    replay, recorder = record_replay(list(islice(messages(tenants=1), events)), Plan(budget))
    html = render_report("tiny", replay, recorder, sweep_budgets(replay, recorder.rows))
    assert "One task has no peers." in html
    assert "nan" not in html


def test_recorder_and_report_are_bounded_for_many_tasks():
    rows = list(islice(messages(tenants=3000), 6000))
    replay, recorder = record_replay(rows, Plan(0.02), max_rows=200, max_checkpoints=50)
    assert len(recorder.checkpoints) <= 50
    assert recorder.checkpoints[-1][:2] == (6000, replay.confusion.trace())
    trials = sweep_budgets(replay, recorder.rows)
    assert all(t.random.label_count <= t.budget * 200 + 10 for t in trials)
    assert any(t.active.accuracy != t.random.accuracy for t in trials)
    html = render_report("long", replay, recorder, trials)
    assert "the first 200 events" in html
    visible, collapsed = html.split("<details>")
    assert visible.count("<tr>") < 60
    assert collapsed.count("<tr>") == 1 + len({row.task for row in rows}) - 20


@pytest.mark.parametrize(
    ("active_scores", "random_scores", "expected_phrases"),
    [
        ((0.8, 0.895, 0.9), (0.7, 0.8, 0.9), ["A budget of 2% (20 labels)", "reaches that at 3%"]),
        ((0.7, 0.8, 0.9), (0.6, 0.7, 0.8), ["still help at 3%", "does not reach that"]),
        ((0.895, 0.88, 0.9), (0.6, 0.7, 0.8), ["still help at 3%"]),
        ((0.9, 0.895, 0.88), (0.6, 0.7, 0.8), ["A budget of 1%"]),
        # Random sampling has the same tolerance.
        ((0.8, 0.9, 0.9), (0.7, 0.892, 0.892), ["A budget of 2%", "reaches that at 2%"]),
    ],
)
def test_advice_names_the_smallest_sufficient_budget(
    active_scores, random_scores, expected_phrases
):
    advice = recommend_budget(build_trials(active_scores, random_scores, [1500, 1500]), "accuracy")
    assert all(part in advice for part in expected_phrases)


def build_trials(active_scores, random_scores, class_counts):
    baseline = compute_baseline(CLASSES, np.diag(class_counts))
    return [
        Trial(n / 100, Outcome(10 * n, a, a, baseline), Outcome(10 * n, b, b, baseline))
        for n, a, b in zip((1, 2, 3), active_scores, random_scores, strict=True)
    ]


@pytest.mark.parametrize(
    ("class_counts", "metric", "scores", "expected"),
    [
        ([2370, 630], "accuracy", (0.79, 0.788, 0.795), "No budget is recommended"),
        ([2910, 90], "accuracy", (0.969, 0.971, 0.972), "--metric balanced"),
        # The first two are within a point of the best, but only match the baseline.
        ([29100, 900], "accuracy", (0.969, 0.97, 0.978), "still help at 3%"),
        ([2910, 90], "balanced_accuracy", (0.5, 0.51, 0.52), "No budget is recommended"),
        ([2910, 90], "balanced_accuracy", (0.5, 0.8, 0.8), "A budget of 2%"),
    ],
)
def test_a_recommended_budget_beats_the_constant_baseline(class_counts, metric, scores, expected):
    advice = recommend_budget(build_trials(scores, scores, class_counts), metric)
    assert expected in advice
    assert "always answering ham" in advice


def run_replay_command(tmp_path, rows, *options):
    source = tmp_path / "rows.jsonl"
    source.write_bytes(b"\n".join(map(encode, rows)))
    result = CliRunner().invoke(replay_command, [str(source), *options])
    assert result.exit_code == 0, result.output
    return result.stdout


def test_the_summary_matches_the_predictions_file(tmp_path):
    rows, path = list(islice(messages(), 600)), tmp_path / "predictions.jsonl"
    summary = json.loads(run_replay_command(tmp_path, rows, "--json", "--predictions", str(path)))
    predictions = list(map(json.loads, path.read_text().splitlines()))
    pairs = [
        (row.label, prediction["label"]) for row, prediction in zip(rows, predictions, strict=True)
    ]
    actual, predicted = zip(*pairs, strict=True)
    assert summary["accuracy"] == sum(a == b for a, b in pairs) / 600
    assert summary["abstentions"] == sum("abstain" in prediction for prediction in predictions) > 0
    expected = {"label": "ham", "accuracy": actual.count("ham") / 600, "balanced_accuracy": 0.5}
    assert summary["baseline"] == expected
    assert summary["classes"] == [
        {
            "label": label,
            "event_count": actual.count(label),
            "predicted_count": predicted.count(label),
            "precision": pairs.count((label, label)) / predicted.count(label),
            "recall": pairs.count((label, label)) / actual.count(label),
        }
        for label in CLASSES
    ]
    assert summary["warnings"] == []
    text = run_replay_command(tmp_path, rows)
    assert all(part in text for part in ("always answering ham", "Class spam", "recall"))


@pytest.mark.parametrize("fields", [["label"], ["task", "label"]])
def test_every_output_warns_of_a_sorted_file(tmp_path, fields):
    rows = sorted(islice(messages(), 300), key=lambda row: [getattr(row, f) for f in fields])
    report = tmp_path / "report.html"
    assert "--shuffle" in run_replay_command(tmp_path, rows, "--report", str(report))
    assert "--shuffle" in report.read_text()
    assert json.loads(run_replay_command(tmp_path, rows, "--json"))["sorted_by_label"]
    assert "--shuffle" not in run_replay_command(tmp_path, rows, "--shuffle")


def test_the_summary_warns_when_the_model_only_matches_the_baseline(tmp_path):
    rows = [replace(row, text="see attached") for row in islice(messages(), 500)]
    assert "does not beat the constant baseline" in run_replay_command(tmp_path, rows)
