import csv
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stream_alp.settings import Settings
from stream_alp_connectors.files.errors import InvalidFileError

ROWS = [
    {
        "meta": {"n": index, "tenant": "acme", "verdict": "spam"},
        "mail": {"body": "Claim it", "tags": ["a", "b"], "zip": "007"},
    }
    for index in range(3)
]
MAPPING = {
    "id": "meta.n",
    "task": "meta.tenant",
    "text": ("mail.body",),
    "use": ("mail.tags", "mail.zip"),
}
FEATURES = {"mail.tags=a": True, "mail.tags=b": True, "mail.zip": "007"}
EVENT = {"id": 2, "task": "acme", "text": "Claim it", "features": FEATURES, "label": "spam"}


def encode_lines(rows):
    return "\n".join(map(json.dumps, rows))


def encode_parquet(rows):
    pq.write_table(pa.Table.from_pylist(rows), buffer := io.BytesIO())
    return buffer.getvalue()


def store_mapping(**mapping):
    return {"read_settings": lambda: Settings(**mapping)}


@pytest.mark.parametrize("options", [MAPPING, store_mapping(**MAPPING)], ids=["given", "stored"])
@pytest.mark.parametrize("encode", [encode_lines, json.dumps, encode_parquet])
def test_paths_read_nested_rows(read_file, encode, options):
    assert read_file(encode(ROWS), "data", label="meta.verdict", **options)[2] == EVENT


def test_csv_may_have_flattened_names_or_json_cells(read_file):
    csv.writer(buffer := io.StringIO()).writerows(
        [["meta.tenant", "mail", "label"], ["acme", '{"body": "Claim it"}', "spam"]]
    )
    [event] = read_file(buffer.getvalue(), **store_mapping(task="meta.tenant", text=("mail.body",)))
    assert event == {"id": 1, "task": "acme", "text": "Claim it", "label": "spam"}


def test_option_overrides_the_stored_mapping_and_a_missing_source_is_reported(read_file, caplog):
    options = store_mapping(id="key", task="meta.tenant", text=("mail.body",))
    events = read_file(encode_lines(ROWS), "a.jsonl", labelled=False, text="mail.zip", **options)
    assert events[0] == {"id": 1, "task": "acme", "text": "007"}
    assert "lacks 'key'" in caplog.text


def test_file_of_native_events_is_not_mapped(read_file):
    event = {"id": 1, "task": "t", "text": "x", "label": "ham"}
    assert read_file(json.dumps(event), "a.jsonl", **store_mapping(**MAPPING)) == [event]


def test_stored_mapping_infers_no_text_that_a_topic_would_lack(read_file):
    row, options = {"n": 1, "subject": "Hello there", "body": "x"}, store_mapping(use=("n",))
    [event] = read_file(json.dumps(row), "a.jsonl", labelled=False, **options)
    assert "text" not in event
    [event] = read_file(json.dumps(row | {"text": "y"}), "a.jsonl", labelled=False, **options)
    assert event["text"] == "y"


def test_label_inside_an_object_never_becomes_a_feature(read_file):
    content = json.dumps({"features": {"a": 1, "b": 2, "y": "spam"}})
    assert read_file(content, "a.jsonl", label="features.y")[0]["features"] == {"a": 1, "b": 2}
    [event] = read_file(content, "a.jsonl", label="features.y", use=("features.a",))
    assert event["features"] == {"features.a": 1}
    with pytest.raises(InvalidFileError, match="cannot be an input"):
        read_file(encode_lines(ROWS), "a.jsonl", label="meta.verdict", use=("meta",))


def test_misspelled_path_is_rejected(read_file):
    with pytest.raises(InvalidFileError, match=r"no value at 'meta\.tenat'"):
        read_file(encode_lines(ROWS), "a.jsonl", labelled=False, **MAPPING | {"task": "meta.tenat"})


@pytest.mark.parametrize("encode", [encode_lines, json.dumps])
def test_only_the_fields_that_are_read_count_toward_the_size_limit(read_file, encode):
    rows = [{"text": "x", "features": {"a": ["b"]}, "file": "x" * 600_000}, {"text": "x" * 600_000}]
    invalid = []
    [event] = read_file(encode(rows), "data", labelled=False, on_bad_row=invalid.append)
    assert event["features"] == {"a=b": True}
    assert [row.error.reason for row in invalid] == ["too_large"]


def test_passthrough_column_is_copied_and_is_not_a_feature(read_file):
    options = store_mapping(passthrough=("order", "header:trace"))
    events = read_file("order,amount\n7,1.5\n2,2.5\n", labelled=False, **options)
    assert events[0]["features"] == {"amount": 1.5}
    assert events[0]["fields"] == {"order": "7", "header:trace": None}


def test_passthrough_path_is_read_from_rows_that_first_have_it_late(read_file):
    rows = [{"text": "x"}] * 30_000 + [{"text": "x", "a": {"b": ["\ud83d"]}}]
    events = read_file(
        encode_lines(rows), labelled=False, name="a.jsonl", **store_mapping(passthrough=("a.b",))
    )
    assert [event["fields"] for event in events[-2:]] == [{"a.b": None}, {"a.b": ["?"]}]


def test_stored_path_into_native_features_applies(read_file):
    content = json.dumps({"features": {"a": 1, "b": 2}})
    [event] = read_file(content, "a.jsonl", labelled=False, **store_mapping(use=("features.a",)))
    assert event["features"] == {"features.a": 1}
