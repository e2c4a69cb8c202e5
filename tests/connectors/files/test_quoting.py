import csv
import io
import os
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from stream_alp_connectors.files import InvalidFileError, ReadLimits, read_events

HEADERS = [("label", "text"), ("text", "label"), ("id", "text"), ("id", "text", "label")]


def generate_rows(rng, row_count):
    words = ["parcel", "refund", "is", "late", "today", "thanks"]
    return [
        {"id": f"m{i}", "text": " ".join(rng.choices(words, k=5)), "label": rng.choice(["a", "b"])}
        for i in range(row_count)
    ]


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("names", HEADERS)
@pytest.mark.parametrize("seed", range(4))
def test_stray_quotes_lose_no_row(read_file, delimiter, names, seed):
    rng = random.Random(seed)
    limits = ReadLimits(block_bytes=rng.choice([900, 2**18]))
    rows, first = generate_rows(rng, 700), rng.choice([0, 3, 600])
    rows[first]["text"] = '"' + rows[first]["text"]
    rows[first + [1, 2, 5, 90][seed]]["text"] += rng.choice(['"', '"', '" wide', ""])
    lines = [names, *([row[name] for name in names] for row in rows)]
    line_end, bad_rows = rng.choice(["\n", "\r\n", "\r"]), []
    content = "".join(delimiter.join(line) + line_end for line in lines)
    events = read_file(content, labelled=False, on_bad_row=bad_rows.append, limits=limits)
    if delimiter != "\t":
        assert [row.line for row in bad_rows] == [first + 2]
        assert rows.pop(first)["text"].encode() in bad_rows[0].data
    assert [event["text"] for event in events] == [row["text"] for row in rows]


@pytest.mark.parametrize("names", [*HEADERS, ("text",)])
def test_multiline_text_is_one_cell(read_file, names):
    rng, stream = random.Random(0), io.StringIO()
    lines = ["Hello, Bob", "hi,how are you", "1, then 2", "Regards,", "", "It is late"]
    rows = generate_rows(rng, 500)
    for row in rows:
        row["text"] = "\n".join(rng.choices(lines, k=rng.randrange(1, 15))).strip() or "none"
    writer = csv.DictWriter(stream, names, extrasaction="ignore")
    writer.writeheader()
    writer.writerows(rows)
    events = read_file(stream.getvalue(), labelled=False)
    assert [event["text"] for event in events] == [row["text"] for row in rows]


def test_stray_quotes_in_a_single_column(read_file):
    content, bad_rows = 'text\n"open\n' + "plain\n" * 20 + 'closed"\n', []
    assert len(read_file(content, labelled=False, on_bad_row=bad_rows.append)) == 21
    assert [row.line for row in bad_rows] == [2]


def test_short_multiline_cell_in_a_single_column_is_logged(read_file, caplog):
    content = 'text\nplain\n"open\nplain\nclosed"\n'
    assert len(read_file(content, labelled=False, multiline=True)) == 2
    assert "read as one cell" not in caplog.text
    assert read_file(content, labelled=False)[1]["text"] == "open\nplain\nclosed"
    assert "Lines 3 to 5 are read as one cell" in caplog.text


def test_multiline_option_accepts_a_cell_that_looks_like_rows(read_file):
    content = 'label,text\na,"one\nb,two"\nb,three\n'
    with pytest.raises(InvalidFileError, match=r"line 2: .*line 3.*--multiline"):
        read_file(content)
    assert [event["text"] for event in read_file(content, multiline=True)] == [
        "one\nb,two",
        "three",
    ]


def test_stray_quote_does_not_stall_a_pipe(monkeypatch):
    reader, writer = os.pipe()
    with open(reader) as stdin, ThreadPoolExecutor(1) as pool, open(writer, "wb", 0) as pipe:
        monkeypatch.setattr(sys, "stdin", stdin)
        pipe.write(b'id\ttext\n1\t"open\n2\tnext\n')
        events = pool.submit(next, read_events("-", labelled=False)).result(timeout=20)
        assert [event.text for event in events] == ['"open', "next"]


@pytest.mark.parametrize("names", [",,", ",Unnamed: 2,Unnamed: 3"])
def test_text_in_unnamed_columns_is_not_truncated(read_file, names):
    content = f"label,text{names}\na,one,,\nb,two,three,\n"
    with pytest.raises(InvalidFileError, match=r"line 3: .*--text 'text,3,4' or --ignore 3,4"):
        read_file(content)
    assert [event["text"] for event in read_file(content, text="text,3,4")] == ["one", "two\nthree"]
    assert [event["text"] for event in read_file(content, ignore=("3", "4"))] == ["one", "two"]


def test_rows_that_hold_no_data_are_logged(read_file, caplog):
    assert len(read_file("Export\ntext,label\na,1\n-,-\ntext,label\nb,0\n")) == 2
    assert all(part in caplog.text for part in ("up to line 1", "Line 4", "Line 5"))
