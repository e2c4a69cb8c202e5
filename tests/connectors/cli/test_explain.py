from itertools import islice
from math import log

import pytest

from stream_alp.messages.records import Event, encode_lines
from stream_alp.synthetic import messages
from tests.connectors.cli.support import run_cli
from tests.connectors.kafka.support import generate_examples
from tests.connectors.teacher.support import create_test_service


def test_explanations_match_the_served_predictions_and_store_nothing(tmp_path):
    rows = islice(messages(seed=1), 10)
    events = encode_lines([Event(row.id, row.task, row.text) for row in rows])
    events += b'{"id": 1, "task": "clinic", "features": {"\\u001b[2J": 2, "tags": ["a"]}}\n'
    with create_test_service(tmp_path) as service:
        untrained = run_cli("explain", "--state", tmp_path, "--json", stdin=events).lines()
        assert all(explanation["abstain"] for explanation in untrained)
        service.send_labels(generate_examples(200))
        position = service.read_state().position
        explanations = run_cli("explain", "--state", tmp_path, "--json", stdin=events).lines()
        table = run_cli("explain", "--state", tmp_path, "--limit", 2, stdin=events).out
        assert service.read_state().position == position
    assert table.count("(total)") == 11
    assert "\x1b" not in table
    predictions = run_cli("run", "--state", tmp_path, "-", stdin=events).lines()
    for explanation, prediction in zip(explanations, predictions, strict=True):
        assert [explanation[x] for x in ("id", "task", "label")] == [
            prediction[x] for x in ("id", "task", "label")
        ]
        odds = prediction["probability"] / (1 - prediction["probability"])
        total = sum(part["value"] for part in explanation["contributions"])
        assert total == pytest.approx(log(odds), abs=0.05)


def test_an_event_over_the_limit_is_refused_by_id(tmp_path):
    create_test_service(tmp_path).close()
    events = encode_lines([Event("long", "shop", "word " * 30_000)])
    result = run_cli("explain", "--state", tmp_path, stdin=events, check=False)
    assert result.status == 1
    assert "event 'long': an explained event may have 100,000 characters" in result.err
