import gzip
import sys

import click
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from stream_alp.errors import MissingExtraError
from stream_alp.messages.records import DatasetRow
from stream_alp_connectors.cli.options.files import file_options
from stream_alp_connectors.files import Columns, InvalidFileError, read_events

FORMATS = {
    "csv": lambda frame: frame.to_csv(),
    "german": lambda frame: frame.to_csv(sep=";", decimal=","),
    "json": lambda frame: frame.to_json(orient="records", lines=True, date_format="iso"),
    "parquet": lambda frame: frame.to_parquet(),
    "parquet.gz": lambda frame: gzip.compress(frame.to_parquet()),
}


def create_leaking_table(row_count=1500):
    rng = np.random.default_rng(0)
    label = rng.integers(2, size=row_count)
    inputs = {
        "amount": (rng.normal(size=row_count) + label).round(4),
        "country": rng.choice(["fr", "de"], row_count),
    }
    leaks = {
        "labelNoisy": label ^ (rng.random(row_count) < 0.1),
        "is_spam": label == 1,
        "stars": 1 + 3 * label + rng.integers(2, size=row_count),
        "jittered": label + rng.normal(0, 0.05, row_count),
        "score": (label + rng.random(row_count)) / 2,
        "refund": np.where(label, rng.random(row_count), np.nan),
        "user_id": rng.integers(10**6, size=row_count),
        "time": pd.Timestamp("2020-01-01 00:00:00.000000001"),
    }
    return pd.DataFrame(inputs | leaks | {"label": label})


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("order", ["amount", "label"])
def test_leaking_columns_are_excluded_with_and_without_labels(
    read_file, file_format, order, caplog
):
    frame = create_leaking_table().sort_values(order)
    events = read_file(FORMATS[file_format](frame), "data")
    assert [event["features"] for event in events] == frame[["amount", "country"]].to_dict(
        "records"
    )
    assert "'stars'" in caplog.text
    assert read_file(FORMATS[file_format](frame), "data", labelled=False) == events


def test_column_that_thresholds_to_the_label_is_kept_with_warning(read_file, caplog):
    frame = create_leaking_table(200)[["amount", "country"]].assign(label=lambda f: f.amount > 0)
    assert "amount" in read_file(frame.to_csv())[0]["features"]
    assert "'amount' alone splits the labels" in caplog.text


def test_table_with_text_has_features_only_with_use_option(read_file, caplog):
    caplog.set_level("INFO")
    content = "text,STARS,length,label\nfine,5,4,good\n"
    assert "features" not in read_file(content)[0]
    assert "text 'text'; label 'label'; not read 'STARS', 'length'" in caplog.text
    assert read_file(content, use=("stars",))[0]["features"] == {"stars": 5}
    assert read_file(content, ignore=("text", "stars"))[0]["features"] == {"length": 4}


def test_single_free_text_column_is_the_text(read_file):
    assert (
        read_file("n,what,label\n1,it broke on day one,bad\n")[0]["text"] == "it broke on day one"
    )
    with pytest.raises(
        InvalidFileError, match="--text 'why' or --text 'what' or --text 'why,what'"
    ):
        read_file("why,what,label\nit was dropped in water,it broke on day one,bad\n")


@pytest.mark.parametrize("file_format", ["csv", "parquet"])
def test_features_and_teachers_columns_hold_objects(read_file, file_format):
    row = {"features": {"x": 1.5}, "teachers": {"ann": True}}
    assert read_file(FORMATS[file_format](pd.DataFrame([row]))) == [
        row | {"id": 1, "task": "default"}
    ]


def test_parquet_with_blank_rows_missing_text_binary_ids_and_vectors(read_file):
    rows = [{"id": b"\xff\x01", "text": None, "features": [0.5, 2.0], "label": 1}, {}]
    assert read_file(pd.DataFrame(rows).to_parquet()) == [
        {"id": "ff01", "task": "default", "text": "", "features": {"0": 0.5, "1": 2}, "label": 1}
    ]


def test_binary_parquet_column_is_a_category_only_if_it_is_text(read_file):
    rows = [{"plan": b"pro", "digest": b"\xff", "label": label} for label in (0, 1)]
    assert read_file(pd.DataFrame(rows).to_parquet())[0]["features"] == {"plan": "pro"}


def test_partitioned_parquet_directory_is_one_table(tmp_path):
    rows = [{"id": n, "task": "ab"[n // 2], "text": f"words {n}", "label": n % 2} for n in range(4)]
    pd.DataFrame(rows).to_parquet(tmp_path / "table", partition_cols=["task"])
    (tmp_path / "table" / "_SUCCESS").touch()
    chunks = read_events(str(tmp_path / "table"), labelled=True)
    assert [event for chunk in chunks for event in chunk] == [DatasetRow(**x) for x in rows]
    (tmp_path / "empty").mkdir()
    with pytest.raises(InvalidFileError, match="no Parquet file"):
        list(read_events(str(tmp_path / "empty"), labelled=True))
    (tmp_path / "notes.txt").write_text("not a table")
    with pytest.raises(InvalidFileError, match="Parquet cannot be read"):
        list(read_events(str(tmp_path), labelled=True))


def test_corrupt_parquet_and_missing_extra_raise(read_file, monkeypatch):
    with pytest.raises(InvalidFileError, match="Parquet cannot be read"):
        read_file(b"PAR1 and no more")
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(MissingExtraError, match=r"stream-alp\[parquet\]"):
        read_file(b"PAR1")


def test_file_options_are_passed_as_columns():
    received = []
    command = click.command("c")(file_options(lambda columns: received.append(columns)))
    CliRunner().invoke(command, "--text body --use a,b --use c --decimal ,")
    assert received == [Columns(text="body", use=("a", "b", "c"), decimal=",")]
    assert "no text encoding" in CliRunner().invoke(command, "--encoding klingon").output


@pytest.mark.parametrize("variant", ["Pro", "pro.", "ｐｒｏ"])
@pytest.mark.parametrize(("column", "description"), [("task", "tasks"), ("plan", "categories")])
def test_name_variant_is_kept_and_logged_once(read_file, caplog, variant, column, description):
    def create_csv(names):
        rows = (f"{name},{index * 7 % 11},{index % 3 > 0}\n" for index, name in enumerate(names))
        return f"{column},size,label\n" + "".join(rows)

    read_file(create_csv(["pro", "free"] * 20))
    assert "count as two" not in caplog.text
    events = read_file(create_csv(["pro", "free"] * 20 + [variant, variant]))
    assert variant in (events[-1]["task"], events[-1]["features"].get("plan"))
    [warning] = [line for line in caplog.messages if f"count as two {description}" in line]
    assert repr(variant) in warning
    assert "'pro'" in warning
