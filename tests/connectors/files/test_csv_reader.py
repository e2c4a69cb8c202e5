import csv
import gzip
import io
import random

import pytest

from stream_alp_connectors.files import InvalidFileError, ReadLimits, write_csv

CSV = 'id,task,text,label\n7,a,"héllo, you",spam\n8,b,win now,ham\n'
EVENTS = [
    {"id": "7", "task": "a", "text": "héllo, you", "label": "spam"},
    {"id": "8", "task": "b", "text": "win now", "label": "ham"},
]
TSV = "id\ttask\ttext\tlabel\n7\ta\théllo, you\tspam\n8\tb\twin now\tham\n"
VARIANTS = {
    "plain": CSV,
    "windows": "\ufeff" + CSV.replace("\n", "\r\n"),
    "old mac": CSV.replace("\n", "\r"),
    "no last line end": CSV.rstrip(),
    "blank rows": CSV.replace("\n", "\n\n  \n,,,\n"),
    "title": "Text export, May,,,\nLabel:,all\n\n" + CSV,
    "header case": CSV.replace("id,task,text,label", "ID, Task ,TEXT,Label"),
    "usual names": CSV.replace("text,label", "message,class"),
    "semicolons": "sep=;\n" + TSV.replace("\t", ";"),
    "tabs": TSV,
    "quoted tabs": TSV.replace("win now", '"win now"'),
    "spaces": CSV.replace(',"', ', "').replace(",ham", ", ham "),
    "empty columns": CSV.replace("\n", ",,\n"),
    "joined files": CSV.replace("8,", "id,task,text,label\n8,"),
    "joined exports": CSV.replace("8,", '\ufeff"ID","Task","Text","Label"\n8,'),
    "decomposed": CSV.replace("é", "e\u0301"),
    "gzip": gzip.compress(CSV[:30].encode()) + gzip.compress(CSV[30:].encode()),
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("name", ["DATA.CSV", "no extension"])
def test_csv_variants_give_identical_events(read_file, variant, name):
    assert read_file(VARIANTS[variant], name) == EVENTS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_non_utf8_file_requires_encoding_option(read_file, encoding):
    with pytest.raises(InvalidFileError, match=r"line \d: .*--encoding"):
        read_file(CSV.encode(encoding))
    assert read_file(CSV.encode(encoding), encoding=encoding) == EVENTS


def test_ids_and_tasks_are_optional(read_file):
    events = read_file("text,label\na,1\n\nb,0\n")
    assert [(event["id"], event["task"]) for event in events] == [(1, "default"), (2, "default")]


def test_divider_and_total_rows_are_skipped(read_file, caplog):
    table = "task,x,label\n,-,-\na,1,1\nb,2,1\nTotal,3,2\n"
    assert [event["task"] for event in read_file(table + ",,\n")] == ["a", "b"]
    assert "Line 5" in caplog.text
    assert [event["task"] for event in read_file(table + "Total,4,1\n")] == [
        "a",
        "b",
        "Total",
        "Total",
    ]


@pytest.mark.parametrize(
    ("content", "expected_count"),
    [
        ("task,x,label\na,1,no\nb,2.5,yes\nTotal,3.5,\n", 2),
        ("task,x\na,1\nb,2\nTotal,3\n", 2),
        ("id,text,label\n7,hi,no\n8,ho,yes\nTotal,2,\n", 2),
        ("text,label\nhi,0\nho,1\ntotal,1\n", 3),
    ],
)
def test_total_row_may_have_one_number_that_is_no_label(read_file, content, expected_count):
    assert len(read_file(content, labelled=False)) == expected_count


def test_columns_are_selected_by_name_or_position(read_file):
    named = read_file("K,Who,V1,V2\n7,a,spam,hi\n", id="k", task="who", label="v1", text="v2")
    assert named == [{"id": "7", "task": "a", "text": "hi", "label": "spam"}]
    headerless = 'ham\t"Go on" he said to me\nspam\t"free entry\n'
    with pytest.raises(InvalidFileError, match="line 1 looks like data"):
        read_file(headerless, labelled=False)
    assert [e["text"] for e in read_file(headerless, label="1", text="2")] == [
        '"Go on" he said to me',
        '"free entry',
    ]


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        (CSV + "9,a,one, two,ham\n", {}, "line 4: this row has 5 cells"),
        (CSV + '9,a,"open,ham\n10,a,b,ham\n', {}, "line 4: a quote is not closed"),
        (CSV + "id,task,label,text\n", {}, "line 4 repeats the header in another order"),
        (CSV + "9,a\n", {}, "line 4: this row ends before"),
        (CSV + "Total,,two,\n", {}, "line 4: this row has no label"),
        (CSV + f"9,a,{'x' * 2_000_000},ham\n", {}, "line 4: a row may have 524,288 bytes"),
        (CSV, {"text": "txet"}, "did you mean 'text'"),
        (CSV, {"use": ("label",)}, "'label' is the label"),
        ("text,verdict\na,b\n", {}, "name it with --label"),
        ("text,label,label\na,b,c\n", {}, "2 columns are called 'label'"),
        ("x;label\n1,234;a\n", {}, "line 2: '1,234' in column 'x' may be 1234 or 1.234"),
        ("x;label\n1,5;a\n2,5;a\n2.5;b\n", {}, "line 4: .* decimal mark"),
        ("x,label\n1,a\n2,a\nabout 3,b\n", {}, "line 4: 'about 3' in column 'x' is not a number"),
        (b"PK\x03\x04...", {}, "not a readable .xlsx"),
        (gzip.compress(CSV.encode())[:-9], {}, "truncated"),
    ],
    ids=range(15),
)
def test_error_message_names_file_and_cause(read_file, content, columns, message):
    with pytest.raises(InvalidFileError, match=rf"data\.csv: .*{message}"):
        read_file(content, **columns)


@pytest.mark.parametrize(
    ("cells", "columns", "numbers"),
    [
        (["1,5", "1.234,5", "1.234", "1\u00a0234,5"], {}, [1.5, 1234.5, 1234, 1234.5]),
        (["1.5", "1,234", "$2", "5%", "(3)", "\u22124", "1E3"], {}, [1.5, 1234, 2, 5, -3, -4, 1e3]),
        (["1", "", "n/a", "NaN", "#DIV/0!"], {}, [1, None, None, None, None]),
        (["1.5-", "2-", "3"], {}, [-1.5, -2, 3]),
        (["1,234"], {"decimal": ","}, [1.234]),
    ],
)
def test_locale_and_spreadsheet_number_formats(read_file, cells, columns, numbers):
    events = read_file("x;label\n" + "".join(f"{cell};a\n" for cell in cells), **columns)
    assert [event["features"]["x"] for event in events] == numbers


@pytest.mark.parametrize("delimiter", ",;\t")
def test_quoted_text_round_trips_across_block_boundaries(read_file, delimiter):
    rng = random.Random(0)
    texts = ["".join(rng.choices('ab é,;\t"\n\r|', k=20)).strip() for _ in range(3000)]
    stream = io.StringIO(newline="")
    csv.writer(stream, delimiter=delimiter).writerows([("text", "label"), *((t, 1) for t in texts)])
    events = read_file(stream.getvalue(), limits=ReadLimits(block_bytes=101))
    assert [event["text"] for event in events] == texts


@pytest.mark.parametrize("seed", range(5))
def test_events_and_errors_do_not_depend_on_the_block_size(read_file, seed):
    rng, header = random.Random(seed), ["task", "size", "kind", "label"]
    unusual_cells = ["", "NA", " 3 ", ".5", "x y", 'two\n"lines"', "Total"]
    rows = [header]
    for _ in range(3000):
        row = [rng.choice("pq"), rng.gauss(0, 1), rng.choice("uv"), rng.choice(["yes", "no"])]
        row = [rng.choice(unusual_cells) if rng.random() < 0.01 else cell for cell in row]
        unusual_rows = [[], row[:-1], [*row, "z"], header, [""] * 4]
        rows.append(rng.choice(unusual_rows) if rng.random() < 0.01 else row)
    stream = io.StringIO(newline="")
    csv.writer(stream).writerows(rows)

    def read_with_block_size(block_bytes):
        invalid_rows, limits = [], ReadLimits(block_bytes=block_bytes)
        events = read_file(stream.getvalue(), on_bad_row=invalid_rows.append, limits=limits)
        return events, [(row.line, str(row.error), row.data) for row in invalid_rows]

    events, errors = read_with_block_size(2**20)
    assert len(events) > 2800
    assert len(errors) > 10
    assert read_with_block_size(700) == (events, errors)


def test_writer_escapes_formulas():
    stream = io.StringIO()
    formulas = ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)", "\t=1", " =1", "＝1"]
    write_csv(stream, ["=name"], [formulas, ["-1", -2.5, True, None, {"a": 1}, "a;=1"]])
    header, first, second = csv.reader(io.StringIO(stream.getvalue()))
    assert header + first == ["'" + cell for cell in ["=name", *formulas]]
    assert second == ["-1", "-2.5", "true", "", '{"a":1}', "a;=1"]
    assert '"a;=1"' in stream.getvalue()
