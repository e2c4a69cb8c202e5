import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from stream_alp_connectors.files import InvalidFileError, ReadLimits, read_events

NAME = "data.jsonl"


def encode_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.fixture
def limits():
    """Small blocks, so that short files reach the fast path that decodes a whole block."""
    return ReadLimits(block_bytes=500)


def test_events_pass_through_and_other_fields_are_ignored(read_file):
    rows = [
        {"id": i, "task": "a", "features": {"x": i}, "label": True, "teachers": {"ann": False}}
        for i in range(100)
    ]
    assert (
        read_file(encode_lines(row | {"message": "hi", "stars": 5} for row in rows), NAME) == rows
    )


@pytest.mark.parametrize(
    ("irregular_row", "expected"),
    [
        ({"text": "a", "label": 1.0, "task": 7}, {"text": "a", "label": 1, "task": "7"}),
        ({"Text": "a", "LABEL": "x"}, {"text": "a", "label": "x"}),
        ({"text": "\ud83d", "label": 1, "id": "k"}, {"text": "?", "label": 1, "id": "k"}),
        ({"features": {"x": float("nan")}, "label": 1}, {"features": {"x": None}, "label": 1}),
    ],
)
@pytest.mark.parametrize("index", [0, 60, 1060])
def test_irregular_row_is_converted_at_any_index(read_file, irregular_row, expected, index):
    rows = [{"text": "plain", "label": 0}] * 1099
    events = read_file(encode_lines([*rows[:index], irregular_row, *rows[index:]]), NAME)
    assert events[index] == {"id": index + 1, "task": "default"} | expected
    assert events[-1]["id"] in (1100, "row-1100")


def test_label_column_is_excluded_from_task_and_features(read_file):
    row = {"id": 1, "task": "spam", "features": {"x": 1, "task": "spam"}}
    expected = {"id": 1, "task": "default", "features": {"x": 1}, "label": "spam"}
    assert read_file(encode_lines([row] * 50), NAME, label="task") == [expected] * 50


@pytest.mark.parametrize("row", [{"text": "a", "label": 0}, {"size": 1, "label": 0}])
def test_key_that_first_appears_late_is_logged_once(read_file, caplog, row):
    events = read_file(encode_lines([row] * 1100 + [row | {"subject": "b"}] * 100), NAME)
    assert len(events) == 1200
    assert caplog.text.count("are not read: 'subject'") == 1


@pytest.mark.parametrize("key", ["label", "LaBeL", r"\u006cabel", r"la\u0042el"])
@pytest.mark.parametrize("labelled", [False, True])
def test_label_key_that_first_appears_late_in_features_is_removed(read_file, key, labelled):
    clean = encode_lines([{"features": {"x": 1}, "label": 1}] * 1100)
    leaking = f'{{"features": {{"x": 1, "{key}": 1}}, "label": 1}}\n'
    events = read_file(clean + leaking + clean, NAME, labelled=labelled)
    assert [event["features"] for event in events] == [{"x": 1}] * 2201


def test_features_that_only_resemble_the_label_key_are_kept(read_file):
    features = {"label_count": 2, "kind": "label"}
    events = read_file(encode_lines([{"features": features, "label": 1}] * 1200), NAME)
    assert [event["features"] for event in events] == [features] * 1200


def test_flat_objects_are_a_table(read_file):
    assert read_file('{"a": 1, "b": "x", "label": 0}', NAME)[0]["features"] == {"a": 1, "b": "x"}


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b"{", "bad_json"),
        (b"[1]", "bad_json"),
        (b'{"a":' * 9999, "bad_json"),
        (b'{"id":1,"text":"\xe9","label":1}', "bad_encoding"),
        (b'{"id":1,"text":"a"}', "no_label"),
        (b'{"id":1,"text":"a","label":0.5}', "bad_label"),
        (b'{"id":1,"text":[],"label":1}', "bad_field"),
        (b'{"id":1,"label":1,"text":"%b"}' % (b"x" * 600_000), "too_large"),
    ],
    ids=range(8),
)
def test_invalid_row_raises_or_is_passed_to_callback(read_file, line, reason):
    valid_lines = encode_lines([{"id": 1, "text": "a", "label": 1}] * 50).encode()
    content = valid_lines + b"\r\n" + line + b"\n" + valid_lines
    with pytest.raises(InvalidFileError, match="line 52: "):
        read_file(content, NAME)
    invalid_rows = []
    assert len(read_file(content, NAME, on_bad_row=invalid_rows.append)) == 100
    assert [(row.line, row.error.reason, row.data[:99]) for row in invalid_rows] == [
        (52, reason, line[:99])
    ]


@pytest.mark.parametrize(
    ("head", "row"),
    [(b"", b'{"text":"%b"}\n'), (b"oops\n", b'{"text":"%b"}\n'), (b"text\n", b"%b\n")],
)
def test_pipe_rows_are_yielded_without_buffering(monkeypatch, head, row):
    reader, writer = os.pipe()
    with open(reader) as stdin, ThreadPoolExecutor(1) as pool, open(writer, "wb", 0) as pipe:
        monkeypatch.setattr(sys, "stdin", stdin)
        chunks = read_events("-", labelled=False, on_bad_row=lambda row: None)
        pipe.write(head)
        for text in (b"one", b"two", b"three"):
            future = pool.submit(next, chunks)
            pipe.write(row % text)
            assert [event.text for event in future.result(timeout=20)] == [text.decode()]


def test_progress_counts_bytes_and_missing_file_raises(tmp_path, limits):
    path, progress = tmp_path / NAME, []
    with pytest.raises(InvalidFileError, match=r"data\.jsonl: No such file"):
        next(read_events(str(path), labelled=False))
    size = path.write_bytes(b'{"text":"a"}\n' * 100)
    options = {"on_progress": lambda *counts: progress.append(counts), "limits": limits}
    list(read_events(str(path), labelled=False, **options))
    assert progress == [(500, size), (1000, size), (size, size)]
