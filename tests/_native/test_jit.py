import os
import shutil
import subprocess
import sys
from pathlib import Path

import stream_alp

KERNEL = """
import logging, sys
from stream_alp._native.jit import jit_kernel

logging.basicConfig(stream=sys.stdout, format="%(message)s")
logging.getLogger("stream_alp").setLevel(logging.DEBUG)

@jit_kernel
def double(x):
    return 2 * x

assert double(2) == 4
"""


def test_read_only_install_compiles_only_once(tmp_path):
    (tmp_path / "module.py").write_text(KERNEL)
    # Root ignores permissions, so a regular file blocks the cache directory instead.
    (tmp_path / "__pycache__").touch()
    home = {"HOME": str(tmp_path / "home"), "XDG_CACHE_HOME": str(tmp_path / "home" / "cache")}
    environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"} | home
    command = [sys.executable, tmp_path / "module.py"]
    outputs = [subprocess.check_output(command, env=environment).strip() for _ in range(2)]
    assert outputs == [b"compiling double", b""]


def test_concurrent_processes_share_one_compilation(tmp_path):
    (tmp_path / "module.py").write_text(KERNEL)
    command = [sys.executable, tmp_path / "module.py"]
    options = {"stdout": subprocess.PIPE, "env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}}
    processes = [subprocess.Popen(command, **options) for _ in range(2)]
    outputs = [process.communicate()[0].strip() for process in processes]
    assert sorted(outputs) == [b"", b"compiling double"]
    assert [process.returncode for process in processes] == [0, 0]


def test_kernel_is_recompiled_when_another_file_changes(tmp_path):
    package = tmp_path / "stream_alp"
    ignore_caches = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(stream_alp.__file__).parent, package, ignore=ignore_caches)
    (package / "caller.py").write_text(
        "from stream_alp._native.jit import jit_kernel\n"
        "from stream_alp.callee import CONSTANT\n"
        "print(jit_kernel(lambda: CONSTANT)())\n"
    )
    for constant in (1, 20):
        (package / "callee.py").write_text(f"CONSTANT = {constant}")
        command = [sys.executable, "-m", "stream_alp.caller"]
        assert int(subprocess.check_output(command, cwd=tmp_path)) == constant


def test_kernels_run_without_a_cache_directory(tmp_path):
    (tmp_path / "module.py").write_text(KERNEL)
    (tmp_path / "__pycache__").touch()
    unwritable_directory = str(tmp_path / "__pycache__" / "home")
    environment = os.environ | dict.fromkeys(
        ["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], unwritable_directory
    )
    process = subprocess.run(
        [sys.executable, tmp_path / "module.py"], env=environment, capture_output=True
    )
    assert process.stdout.strip() == b"compiling double"
    assert b"NUMBA_CACHE_DIR" in process.stderr


def test_cached_kernels_load_without_compiler_imports():
    # Array methods such as `sum` and `any` in a kernel would import them again.
    script = """
import sys
from itertools import islice
from stream_alp.replay import Plan, Replay
from stream_alp.settings import Settings
from stream_alp.synthetic import CLASSES, messages

list(Replay(Settings(classes=CLASSES), Plan()).run([list(islice(messages(), 500))]))
print("scipy.linalg" in sys.modules)
"""
    outputs = [subprocess.check_output([sys.executable, "-c", script]) for _ in range(2)]
    assert outputs[1].strip() == b"False"
