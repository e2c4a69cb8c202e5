import json

import pandas as pd
import pytest

from stream_alp_connectors.files import InvalidFileError

ROW_COUNT = 40
TEXTS = [f"order {i} has not arrived yet" for i in range(ROW_COUNT)]
HEADINGS = [f"ticket {i}" for i in range(ROW_COUNT)]
SPARSE = ["seen", *[""] * 9] * 4
LABELS = ["open", "closed"] * 20
TOPICS = ["tax", "tax", "rail", "rail"] * 10
JOINED = [f"{heading}\n{body}" for heading, body in zip(HEADINGS, TEXTS, strict=True)]


@pytest.fixture(params=["csv", "jsonl", "parquet"])
def read_table(request, read_file):
    def read_table(table, **options):
        frame = pd.DataFrame(table)
        content = {
            "csv": lambda: frame.to_csv(index=False),
            "jsonl": lambda: frame.to_json(orient="records", lines=True),
            "parquet": frame.to_parquet,
        }[request.param]()
        return read_file(content, f"data.{request.param}", **options)

    return read_table


@pytest.mark.parametrize(
    ("table", "options", "expected"),
    [
        ({"Body": TEXTS, "Subject": HEADINGS}, {}, JOINED),
        ({"title": HEADINGS, "text": TEXTS}, {}, JOINED),
        ({"title": HEADINGS, "details": TEXTS}, {}, JOINED),
        ({"subject": TEXTS, "message": [""] * ROW_COUNT}, {}, TEXTS),
        ({"subject": TOPICS, "text": TEXTS}, {}, TEXTS),
        ({"subject": HEADINGS, "body": TEXTS}, {"text": "body"}, TEXTS),
        ({"subject": HEADINGS, "body": TEXTS}, {"ignore": ("subject",)}, TEXTS),
        ({"b": TEXTS, "a": HEADINGS}, {"text": "a, b"}, JOINED),
        ({"b": TEXTS, "a": HEADINGS}, {"text": ("a", "b")}, JOINED),
        ({"comment": SPARSE, "ticket_text": TEXTS}, {}, TEXTS),
        ({"正文": [f"{'明天上午开会' * 9}{i}" for i in range(ROW_COUNT)]}, {}, None),
    ],
)
def test_text_columns(read_table, table, options, expected):
    events = read_table(table | {"label": LABELS}, **options)
    assert [event["text"] for event in events] == (expected or next(iter(table.values())))


def test_use_option_disables_text_inference(read_table):
    [event, *_] = read_table({"name": TEXTS, "kind": TOPICS, "label": LABELS}, use=("kind",))
    assert ("text" in event, event["features"]) == (False, {"kind": "tax"})


def test_column_name_may_hold_a_comma(read_file):
    assert (
        read_file('"Why, exactly?",label\nbroken,a\n', text="Why, exactly?")[0]["text"] == "broken"
    )


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"message": TEXTS, "body": TEXTS}, "--text 'message' or --text 'body' or --text 'mess"),
        ({"comment": SPARSE, "details": TEXTS}, "--text 'comment' or --text 'details'"),
        ({"text": [""] * ROW_COUNT}, "'text' is filled in 0 of the first 40 rows"),
        ({"comment": SPARSE, "size": range(0, 80, 2)}, "filled in 4 of .* --use"),
    ],
)
def test_ambiguous_text_is_rejected(read_table, table, message):
    with pytest.raises(InvalidFileError, match=message):
        read_table(table | {"label": LABELS})


def test_target_is_the_label_only_without_an_alternative(read_table):
    table = {"tweet": TEXTS, "Target": TOPICS, "Verdict": LABELS}
    with pytest.raises(InvalidFileError, match=r"(?i)--label, one of 'Verdict', 'Target'"):
        read_table(table)
    assert read_table(table, label="Verdict")[0]["label"] == "open"
    assert len(read_table(table, labelled=False)) == ROW_COUNT
    assert read_table({"tweet": TEXTS, "target": TOPICS})[0]["label"] == "tax"
    assert str(read_table(table | {"Target": [1, 0] * 20})[0]["label"]) == "1"


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ([range(500, 540), TEXTS, LABELS], "--label 3 --text 2"),
        ([["review", "comment"] * 20, HEADINGS], "--label 1 --text 2"),
        ([range(0, 80, 2), range(0, 120, 3), LABELS], "--label 3 --use 1,2"),
    ],
)
def test_hint_for_a_headerless_table_fits_the_file(read_file, columns, options):
    content = "".join(",".join(map(str, row)) + "\n" for row in zip(*columns, strict=True))
    with pytest.raises(InvalidFileError, match=f"line 1 looks like data.* {options}$"):
        read_file(content)
    _, label, option, value = options.split()
    columns = {"text": value} if option == "--text" else {"use": tuple(value.split(","))}
    assert len(read_file(content, label=label, **columns)) == ROW_COUNT


@pytest.mark.parametrize("missing", ["NULL", "NaN", "N/A", "\\N", "#N/A"])
def test_missing_value_is_no_class(read_file, missing):
    content = f"text,label\na,none\nb,{missing}\n"
    with pytest.raises(InvalidFileError, match="line 3: this row has no label"):
        read_file(content)
    assert len(read_file(content, classes=("none", missing))) == 2


@pytest.mark.parametrize(
    ("classes", "labels", "bad_line"),
    [
        ((0, 1), [1, -1, 0], 2),
        ((False, True), [0, 1, -1], 3),
        ((-1, 1), [-1, 1, 0], 3),
        ((False, True), [-1, 1, -1], None),
        ((-1, 0, 1), [0, 1, -1], None),
    ],
)
def test_minus_one_and_zero_are_never_one_class(read_file, classes, labels, bad_line):
    content = "".join(json.dumps({"text": "a", "label": label}) + "\n" for label in labels)
    bad_rows = []
    read_file(content, "data.jsonl", classes=classes, on_bad_row=bad_rows.append)
    assert [row.line for row in bad_rows] == ([bad_line] if bad_line else [])


def test_label_list_and_null_text(read_file):
    rows = [{"text": None, "label": ["a"]}, {"text": "b", "label": ["a", "b"]}, {"label": "a"}]
    content, bad_rows = "\n".join(map(json.dumps, rows)), []
    [event] = read_file(content, "data.jsonl", on_bad_row=bad_rows.append)
    assert (event["text"], event["label"]) == ("", "a")
    assert [(row.line, row.error.reason) for row in bad_rows] == [(2, "bad_label"), (3, "invalid")]
    assert len(read_file(content, "data.jsonl", labelled=False, on_bad_row=bad_rows.append)) == 2
