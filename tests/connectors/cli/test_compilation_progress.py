import logging

from stream_alp_connectors.cli.compilation_progress import CompilationProgress


def report_counts(times, capsys):
    handler = CompilationProgress(interval_seconds=4)
    for time in times:
        handler.handle(logging.makeLogRecord({"created": 1e9 + time}))
    return [int(line.split()[-3]) for line in capsys.readouterr().err.splitlines()]


def test_long_compilation_is_reported_once_in_each_interval(capsys):
    assert report_counts(range(10), capsys) == [5, 9]


def test_short_compilations_are_silent(capsys):
    assert report_counts([0, 1, 2, 100, 101], capsys) == []
