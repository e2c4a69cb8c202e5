"""Writes samples of the stored formats to a new directory: `python -m tests.formats PATH`.

Do this for each release that changes a format. A sample that is released is never written again.
"""

import json
import lzma
import sys
import tempfile
from pathlib import Path

from tests.connectors.cli.support import encode_json_lines, run_cli
from tests.formats.sample_journal import write_journal_samples
from tests.formats.sample_models import write_model_samples
from tests.harness import generate_rows


def write_samples(output_directory, state_directory):
    service = ("--state", state_directory)
    settings = ("--labels-per-hour", 100, "--samples-per-hour", 10, "--set", "teachers.ana.price=2")
    run_cli("init", *service, "--classes", "ham,spam", *settings)
    for teacher, rows in ("old", generate_rows(60, seed=1)), ("wrong", generate_rows(5, seed=2)):
        run_cli("teach", *service, "-", "--teacher", teacher, stdin=encode_json_lines(rows))
    run_cli("run", *service, stdin=encode_json_lines(generate_rows(100)))
    answers = [
        {"request": r["request"], "label": "ham"} for r in run_cli("requests", *service).lines()
    ]
    run_cli("answer", *service, "-", stdin=encode_json_lines(answers[:-2]))
    run_cli("configure", *service, "--labels-per-hour", 50)
    run_cli("retract", *service, "--teacher", "wrong", "--yes")
    run_cli("erase", *service, "garage", "--yes")

    output_directory.mkdir()
    run_cli(
        "export",
        *service,
        "--labels",
        output_directory / "labels.jsonl",
        "--model",
        output_directory / "model.zip",
    )
    expected = {
        "status": run_cli("status", *service, "--json").json(),
        "requests": run_cli("requests", *service).lines(),
        "predictions": run_cli(
            "run", *service, stdin=encode_json_lines(generate_rows(10, seed=3))
        ).lines(),
        "texts": [row.text for row in generate_rows(10, seed=3)],
    }
    expected["status"] = {k: expected["status"][k] for k in ("requests", "answers", "learned")}
    (output_directory / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    journal = (state_directory / "journal.sqlite").read_bytes()
    (output_directory / "journal.sqlite.xz").write_bytes(lzma.compress(journal))
    write_journal_samples(output_directory)
    write_model_samples(output_directory / "models")


with tempfile.TemporaryDirectory() as temporary_directory:
    write_samples(Path(sys.argv[1]), Path(temporary_directory) / "state")
