"""Raw addresses, CPython internals and private third-party APIs stay in a few listed modules."""

import ast
from collections.abc import Iterator
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for package in ("stream_alp", "connectors/stream_alp_connectors")
    for path in sorted((ROOT / package).rglob("*.py"))
}

NATIVE = "stream_alp/_native/"
FAST_PATH = "stream_alp/learners/mixture/_fast_path.py"
HEAP = "connectors/stream_alp_connectors/worker/heap.py"
# The path prefixes that may use each restricted API.
ALLOWED_PATHS = {
    "numba internals": (NATIVE,),
    "raw addresses": (NATIVE, "stream_alp/features/_kernels/", FAST_PATH, HEAP),
    "feature kernels": ("stream_alp/features/", FAST_PATH),
    "kafka-python internals": ("connectors/stream_alp_connectors/kafka/adapters/kafka_python.py",),
}
# The API that an import belongs to. The first matching prefix applies, and None is unrestricted.
IMPORT_PREFIXES = {
    "numba.experimental.structref": None,
    "numba.types.ExternalFunction": "numba internals",
    "numba.types": None,
    "numba": "numba internals",
    "llvmlite": "numba internals",
    "ctypes": "raw addresses",
    "cffi": "raw addresses",
    "stream_alp._native.cpython": "raw addresses",
    "stream_alp._native.pointers": "raw addresses",
    "stream_alp.features._kernels": "feature kernels",
    "kafka.partitioner": None,
    "kafka": "kafka-python internals",
}
ADDRESS_ATTRIBUTES = {"ctypes", "__array_interface__", "__basicsize__"}


def list_imported_names(node):
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        return [f"{node.module}.{alias.name}" for alias in node.names]
    return []


def find_restricted_uses(source) -> Iterator[tuple[str, int]]:
    """Yield the API and the line number of each restricted use in `source`."""
    for node in ast.walk(ast.parse(source)):
        for name in list_imported_names(node):
            apis = (api for p, api in IMPORT_PREFIXES.items() if f"{name}.".startswith(f"{p}."))
            if api := next(apis, None):
                yield api, node.lineno
        match node:
            case ast.Call(ast.Name("id")) | ast.Call(ast.Name("map"), [ast.Name("id"), *_]):
                yield "raw addresses", node.lineno
            case ast.Attribute(attr=name) if name in ADDRESS_ATTRIBUTES:
                yield "raw addresses", node.lineno
            case ast.Attribute(attr="ExternalFunction"):
                yield "numba internals", node.lineno


@pytest.mark.parametrize("api", ALLOWED_PATHS)
def test_restricted_api_is_used_only_in_allowed_modules(api):
    uses = [
        f"{path}:{line_number}"
        for path, source in SOURCES.items()
        for used_api, line_number in find_restricted_uses(source)
        if used_api == api
    ]
    assert [use for use in uses if not use.startswith(ALLOWED_PATHS[api])] == []
    for prefix in ALLOWED_PATHS[api]:
        assert any(use.startswith(prefix) for use in uses), f"{prefix} no longer needs {api}"


def test_kafka_modules_access_no_private_attribute_of_another_object():
    accesses = [
        f"{path}:{node.lineno}"
        for path, source in SOURCES.items()
        if "/kafka/" in path and path not in ALLOWED_PATHS["kafka-python internals"]
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Attribute)
        # confluent-kafka's public error codes are upper case, with a leading underscore.
        and node.attr.startswith("_")
        and not node.attr.isupper()
        and not node.attr.startswith(("__", "_replace", "_asdict", "_fields"))
        and ast.unparse(node.value) not in ("self", "cls", "super()")
    ]
    assert accesses == []


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("from numba.core import cgutils", ["numba internals"]),
        ("from numba import extending", ["numba internals"]),
        ("import llvmlite.ir", ["numba internals"]),
        ("types.ExternalFunction('f', signature)", ["numba internals"]),
        ("from stream_alp._native import cpython", ["raw addresses"]),
        ("kernel(id(texts))", ["raw addresses"]),
        ("set(map(id, events))", ["raw addresses"]),
        ("array.ctypes.data", ["raw addresses"]),
        ("from kafka.coordinator.base import BaseCoordinator", ["kafka-python internals"]),
        ("from numba import types", []),
        ("from stream_alp._native.jit import jit_kernel", []),
        ("event.id", []),
    ],
)
def test_checker_detects_restricted_uses(source, expected):
    assert [api for api, _ in find_restricted_uses(source)] == expected
