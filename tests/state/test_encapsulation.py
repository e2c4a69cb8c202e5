"""Outside `stream_alp.state`, code uses only the query methods of the state's parts."""

import ast
import inspect
import re
from pathlib import Path

import msgspec
import pytest

from stream_alp.state import JournalState
from stream_alp.state.base import Part

ROOT = Path(__file__).parents[2]
PARTS = {
    field.name: field.type
    for field in msgspec.structs.fields(JournalState)
    if inspect.isclass(field.type) and issubclass(field.type, Part)
}
MUTATORS = {
    name: set(re.findall(r"def (\w+)", inspect.getsource(part).partition("# Mutators")[2]))
    for name, part in PARTS.items()
}
PRIVATE_FIELDS = {
    name for part in PARTS.values() for name in part.__struct_fields__ if name.startswith("_")
}


def find_violations(source):
    """Return each use of a part's private field, through any receiver, or of its mutator."""
    violations = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute):
            receiver = ast.unparse(node.value).rpartition(".")[2]
            is_private = node.attr in PRIVATE_FIELDS and receiver != "self"
            if is_private or node.attr in MUTATORS.get(receiver, ()):
                violations.append(ast.unparse(node))
    return violations


@pytest.mark.parametrize("part", [JournalState, *PARTS.values()])
def test_no_public_attribute_is_a_mutable_container(part):
    instance = part()
    for name in dir(instance):
        if not name.startswith("_"):
            assert not isinstance(getattr(instance, name), dict | list | set), name


def test_no_other_module_uses_a_private_field_or_a_mutator():
    paths = [*ROOT.glob("connectors/stream_alp_connectors/**/*.py")]
    paths += [path for path in ROOT.glob("stream_alp/**/*.py") if path.parent.name != "state"]
    assert len(paths) > 100
    violations = {str(path): find_violations(path.read_text("utf-8")) for path in paths}
    assert {path: found for path, found in violations.items() if found} == {}


def test_violations_are_detected():
    source = "log._open_requests; self._state.item_store.remove(1); state.item_store.get(1)"
    assert find_violations(source) == ["log._open_requests", "self._state.item_store.remove"]
