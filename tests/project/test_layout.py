"""The architecture, checked on the imports and the directory tree."""

import ast
import graphlib
from pathlib import Path

ROOT = Path(__file__).parents[2]
PACKAGE_DIRECTORIES = {
    "stream_alp": ROOT / "stream_alp",
    "stream_alp_connectors": ROOT / "connectors" / "stream_alp_connectors",
}
MODULES = {
    ".".join(path.relative_to(directory.parent).with_suffix("").parts).removesuffix(".__init__"): (
        ast.parse(path.read_text("utf-8"))
    )
    for directory in PACKAGE_DIRECTORIES.values()
    for path in directory.rglob("*.py")
}
CORE = {name: tree for name, tree in MODULES.items() if name.split(".")[0] == "stream_alp"}
IO_MODULES = {
    *("asyncio", "click", "confluent_kafka", "datetime", "http", "kafka", "os"),
    *("pathlib", "pickle", "prometheus_client", "secrets", "shutil", "socket", "sqlite3"),
    *("stream_alp_connectors", "subprocess", "tempfile", "time", "urllib"),
}
# A package imports only from later rows, and from packages to its right in its own row.
CORE_LAYERS = (
    ("replay", "classifiers", "runtime", "analytics", "status"),
    ("coordinator", "scoring", "formats"),
    ("models", "budget", "accuracy", "teachers"),
    ("state", "journal"),
    ("decoding", "explanation", "learners", "features"),
    ("synthetic", "settings", "messages", "_native", "errors", "limits", "array_types"),
)
# Test directories that cover no single package.
CROSS_CUTTING_TESTS = {"broker", "deploy", "install", "project", "scenarios", "simulation"}


def list_imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in MODULES else node.module


def test_the_core_does_no_io_and_reads_no_clock():
    assert len(CORE) > 20
    for name, tree in CORE.items():
        # Numba's cache is on disk in any case, and must detect changes to our sources.
        allowed = {"pathlib"} if name == "stream_alp._native.kernel_cache" else set()
        imported = {module.split(".")[0] for module in list_imports(tree)}
        assert imported & IO_MODULES <= allowed, name
        called = {getattr(node.func, "id", "") for node in ast.walk(tree) if type(node) is ast.Call}
        assert not called & {"open", "print", "input"}, name


def test_imports_have_no_cycle():
    graph = {name: set(list_imports(tree)) & MODULES.keys() for name, tree in MODULES.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == MODULES.keys()


def test_core_packages_import_only_from_lower_layers():
    order = [package for layer in CORE_LAYERS for package in layer]
    packages = {name: name.split(".")[1] for name in CORE if "." in name}
    assert set(packages.values()) == set(order)
    upward_imports = [
        f"{name} imports {imported}"
        for name, package in packages.items()
        for imported in list_imports(CORE[name])
        if imported in packages and order.index(packages[imported]) < order.index(package)
    ]
    assert not upward_imports


def test_test_directories_mirror_the_packages():
    for path in (ROOT / "tests").rglob("test_*.py"):
        parts = path.parent.relative_to(ROOT / "tests").parts
        if parts[:1] == ("connectors",):
            assert PACKAGE_DIRECTORIES["stream_alp_connectors"].joinpath(*parts[1:]).is_dir(), path
        elif not CROSS_CUTTING_TESTS.intersection(parts[:1]):
            assert PACKAGE_DIRECTORIES["stream_alp"].joinpath(*parts).is_dir(), path


def test_public_classes_and_functions_have_docstrings():
    undocumented = [
        f"{name}.{node.name}"
        for name, tree in MODULES.items()
        for node in tree.body
        if isinstance(node, ast.ClassDef | ast.FunctionDef)
        and not node.name.startswith("_")
        and not ast.get_docstring(node)
    ]
    assert not undocumented
