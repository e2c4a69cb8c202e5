"""Separate commands on one state directory, of which one has a wrong clock."""

import time
from datetime import UTC, datetime

import pytest

from stream_alp.state.clock import DAY, HOUR
from tests.connectors.cli.support import encode_json_lines, run_cli
from tests.harness import generate_rows, to_event

START = 1_800_000_000.0


@pytest.fixture
def run_at(tmp_path, monkeypatch):
    """Run a command at a true time, with an error in the wall clock."""

    def run(true_seconds, error, *arguments, records=(), has_monotonic_clock=True):
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: START + true_seconds + error)
            real_monotonic, offset = time.monotonic, true_seconds * has_monotonic_clock
            origin = real_monotonic()
            patch.setattr(time, "monotonic", lambda: offset + (real_monotonic() - origin) / 1000)
            return run_cli(*arguments, "--state", tmp_path, stdin=encode_json_lines(records))

    return run


@pytest.mark.parametrize("error", [DAY, -DAY])
@pytest.mark.parametrize("has_monotonic_clock", [True, False])
def test_requests_continue_after_one_run_with_a_wrong_clock(run_at, error, has_monotonic_clock):
    run_at(0, 0, "init", "--classes", "ham,spam", "--learner", "random")
    totals = [0]
    for hour in range(4):
        options = {
            "records": map(to_event, generate_rows(99, hour)),
            "has_monotonic_clock": has_monotonic_clock,
        }
        run_at(hour * HOUR, error * (hour == 0), "run", **options)
        totals.append(run_at(hour * HOUR, 0, "status", "--json").json()["requests"])
        assert totals[-1] > totals[-2]


@pytest.mark.parametrize("error", [DAY, -DAY])
def test_wrong_clock_does_not_reset_the_hourly_budget(run_at, error):
    run_at(0, 0, "init", "--classes", "ham,spam", "--learner", "random", "--labels-per-hour", 10)
    for seconds, run_error, expected in (1, 0, 10), (60, error, 10), (120, 0, 10), (3660, 0, 11):
        run_at(seconds, run_error, "run", records=map(to_event, generate_rows(99, seconds)))
        total = run_at(seconds, 0, "status", "--json").json()["requests"]
        assert min(total, 11) == expected


@pytest.mark.parametrize("error", [DAY, -DAY])
def test_retract_finds_labels_that_were_taught_with_a_wrong_clock(run_at, error):
    run_at(0, 0, "init", "--classes", "ham,spam")
    run_at(100, 0, "teach", "-", records=generate_rows(3))
    run_at(200, error, "teach", "-", records=generate_rows(5, seed=1))
    since, until = (datetime.fromtimestamp(START + x, UTC).isoformat() for x in (150, 250))
    result = run_at(300, 0, "retract", "--since", since, "--until", until, "--yes")
    assert result.out == "Withdrew 5 labels.\n"
    assert run_at(300, 0, "status", "--json").json()["learned"] == 3
