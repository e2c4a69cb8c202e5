import msgspec
import pytest

from stream_alp_connectors.files import Columns, ReadLimits, read_events


@pytest.fixture
def limits():
    return ReadLimits()


@pytest.fixture
def read_file(tmp_path, limits):
    """Return a function that writes `content` to a file and reads its events as dicts."""

    def read_file(
        content,
        name="data.csv",
        *,
        labelled=True,
        on_bad_row=None,
        classes=None,
        limits=limits,
        **columns,
    ):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        options = {"on_bad_row": on_bad_row, "classes": classes, "limits": limits}
        chunks = read_events(str(path), Columns(**columns), labelled=labelled, **options)
        return [msgspec.json.decode(msgspec.json.encode(e)) for chunk in chunks for e in chunk]

    return read_file
