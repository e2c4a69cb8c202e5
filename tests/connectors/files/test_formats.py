import gzip
import io
import json
import re
import zipfile

import openpyxl
import pandas as pd
import pytest

from stream_alp_connectors.files import InvalidFileError, ReadLimits, read_events

ROWS = [
    {"id": 7, "text": "héllo,\nyou", "label": "spam"},
    {"id": 8, "text": "=1+1", "label": "ham"},
]
TABLE = [list(ROWS[0]), *(list(row.values()) for row in ROWS)]


def create_workbook(**sheets):
    book, stream = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for cell in (cell for row in sheet.rows for cell in row if cell.data_type == "f"):
            cell.data_type = "s"
    book.save(stream)
    return stream.getvalue()


def test_workbook_matches_equivalent_csv(read_file):
    content = create_workbook(About=[["Exported in May"]], Data=[["Inbox"], [], *TABLE])
    expected = read_file(pd.DataFrame(ROWS).to_csv(index=False))
    assert read_file(content, "data.xlsx") == read_file(gzip.compress(content), "data") == expected


def test_workbook_note_beside_the_table_is_not_read(read_file):
    rows = [TABLE[0], [*TABLE[1], None, "checked"], TABLE[2]]
    assert read_file(create_workbook(Data=rows)) == read_file(create_workbook(Data=TABLE))


def test_workbook_numbers_and_booleans(read_file):
    rows = [["size", "paid", "label"], [1.234, True, 1], [2, False, 0], ["#N/A", None, 0]]
    features = [event["features"] for event in read_file(create_workbook(Data=rows))]
    assert [list(row.values()) for row in features] == [[1.234, True], [2, False], [None, None]]


def test_decimal_comma_does_not_apply_to_numeric_cells(read_file):
    rows = [["size", "label"], ["1,5", "a"], ["2,5", "b"], [1.234, "a"]]
    events = read_file(create_workbook(Data=rows))
    assert [event["features"]["size"] for event in events] == [1.5, 2.5, 1.234]


def test_formula_without_a_saved_value_is_read_as_text(read_file, caplog):
    stream = io.BytesIO()
    pd.DataFrame(ROWS).to_excel(stream, index=False)
    assert read_file(stream.getvalue())[1]["text"] == "=1+1"
    assert "read as text: line 3" in caplog.text


def test_formula_gives_its_saved_value(read_file):
    original, stream = io.BytesIO(), io.BytesIO()
    pd.DataFrame(ROWS).to_excel(original, index=False, engine="openpyxl")
    with zipfile.ZipFile(original) as source, zipfile.ZipFile(stream, "w") as target:
        for name in source.namelist():
            data = source.read(name).replace(b'fullCalcOnLoad="1"', b"")
            target.writestr(name, re.sub(rb"<v ?/>|<v></v>", b"<v>2</v>", data))
    assert read_file(stream.getvalue())[1]["text"] == "2"


def test_several_tables_need_the_sheet_option(read_file):
    content = create_workbook(May=TABLE, June=[*TABLE, [], [9, "no label"]])
    with pytest.raises(InvalidFileError, match="--sheet, one of 'May', 'June'"):
        read_file(content)
    assert len(read_file(content, sheet="may")) == 2
    with pytest.raises(InvalidFileError, match="line 5: this row has no label"):
        read_file(content, sheet="June")
    with pytest.raises(InvalidFileError, match="no sheet is called 'July'"):
        read_file(content, sheet="July")


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_json_array_matches_equivalent_json_lines(read_file, indent, encoding):
    rows = ROWS * 8000
    content = json.dumps(rows, indent=indent, ensure_ascii=False).encode(encoding)
    assert read_file(content, "data", encoding=encoding) == [
        row | {"task": "default"} for row in rows
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps([*ROWS, {"text": "a"}], indent=1), "line 12: this row has no label"),
        (json.dumps([*ROWS, 3]), "line 3: each row must be a JSON object"),
        (json.dumps(ROWS)[:-1], "item 3 of the array"),
        (json.dumps(ROWS) * 2, "item 3 of the array"),
        ('[{"a":' * 9999, "item 1 of the array"),
    ],
    ids=range(5),
)
def test_json_array_errors_give_the_position(read_file, content, message):
    with pytest.raises(InvalidFileError, match=message):
        read_file(content, "data.json")


def test_oversized_array_and_workbook_are_rejected(read_file):
    limits = ReadLimits(max_array_bytes=50, max_workbook_bytes=50)
    for content in (json.dumps(ROWS), create_workbook(Data=TABLE)):
        with pytest.raises(InvalidFileError, match=" 50 bytes"):
            read_file(content, limits=limits)


def test_fasttext_labels_and_invalid_lines(read_file):
    content = (
        '__label__a "one, two\n\nthree __label__b\n__label__2 , four\n__label__a __label__b x\ny\n'
    )
    bad_rows = []
    events = read_file(content, "data.txt", on_bad_row=bad_rows.append)
    pairs = [(event["label"], event["text"]) for event in events]
    assert pairs == [("a", '"one, two'), ("b", "three"), ("2", "four")]
    assert [(row.line, row.error.reason) for row in bad_rows] == [(5, "bad_label"), (6, "no_label")]


def test_parquet_parts_keep_their_order_names_and_columns(tmp_path):
    parts = {
        "task=007/part.2.parquet": {"text": [None], "label": ["a"]},
        "task=007/part.10.parquet": {"text": ["b"], "label": ["b"], "id": ["x"]},
        "task=7/part.1.parquet": {"label": ["c"], "text": ["c"]},
    }
    for name, table in parts.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        pd.DataFrame(table).to_parquet(tmp_path / name)
    events = [event for chunk in read_events(str(tmp_path), labelled=True) for event in chunk]
    assert [(event.id, event.task, event.text) for event in events] == [
        ("row-1", "007", ""),
        ("x", "007", "b"),
        ("row-3", "7", "c"),
    ]
