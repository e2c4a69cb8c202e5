import os
import stat
import subprocess
import sys

import pytest

from stream_alp_connectors.atomic_file import remove_partial_files, write_atomically

WRITER = """
import os, sys
from stream_alp_connectors.atomic_file import write_atomically
with write_atomically(sys.argv[1]) as file:
    file.write(b"new")
    if sys.argv[2:]:
        os._exit(1)
"""


def write_bytes(path, data, **options):
    with write_atomically(path, **options) as file:
        file.write(data)


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "out[1].csv"
    path.write_bytes(b"old")
    path.chmod(0o644)
    return path


@pytest.mark.parametrize(("private", "expected_mode"), [(True, 0o600), (False, 0o644)])
def test_content_is_replaced_only_on_exit(path, private, expected_mode):
    with write_atomically(path, private=private) as file:
        file.write(b"new")
        file.flush()
        assert path.read_bytes() == b"old"
    assert path.read_bytes() == b"new"
    assert stat.S_IMODE(path.stat().st_mode) == expected_mode


def test_exception_keeps_previous_content(path):
    with pytest.raises(TypeError):
        write_bytes(path, "not bytes")
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


def test_partial_file_of_killed_writer_is_removed(path):
    unrelated = path.with_name(f".{path.name}.mine.partial")
    unrelated.touch()
    subprocess.run([sys.executable, "-c", WRITER, path, "kill"])
    assert (path.read_bytes(), len(list(path.parent.iterdir()))) == (b"old", 3)
    remove_partial_files(path)
    assert set(path.parent.iterdir()) == {path, unrelated}


def test_symbolic_link_is_kept(path):
    link = path.with_name("link")
    link.symlink_to(path.name)
    write_bytes(link, b"new")
    assert (link.is_symlink(), path.read_bytes()) == (True, b"new")


def test_named_pipe_is_written_directly(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_bytes(pipe, b"new")
        assert reader.read() == b"new"


@pytest.mark.parametrize("name", ["-", "/dev/stdout", "/dev/fd/1"])
def test_standard_output_is_appended_to(path, name):
    with path.open("ab") as output:
        subprocess.run([sys.executable, "-c", WRITER, name], stdout=output, check=True)
    assert path.read_bytes() == b"oldnew"


def test_error_names_the_target(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"missing/out\.csv'"):
        write_bytes(tmp_path / "missing" / "out.csv", b"new")
