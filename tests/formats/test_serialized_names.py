"""Serialized names are explicit, and new entries stay readable by released workers."""

import ast
import inspect
import json

import msgspec
import pytest

from stream_alp import settings
from stream_alp.errors import InvalidSettingsError
from stream_alp.journal import entries as journal_entries
from stream_alp.messages import commands, proposals, table_chunks
from stream_alp.messages.commands import Configure
from stream_alp.settings import Settings
from stream_alp_connectors.kafka import backup
from stream_alp_connectors.kafka import journal as kafka_journal
from tests.connectors.cli.support import run_cli
from tests.harness import EngineHarness, generate_rows

STORED_STRUCTS = [
    value
    for module in (
        journal_entries,
        proposals,
        commands,
        table_chunks,
        settings,
        backup,
        kafka_journal,
    )
    for value in vars(module).values()
    if isinstance(value, type)
    and issubclass(value, msgspec.Struct)
    and value.__module__ == module.__name__
]
VERSION_1_SETTINGS = {
    *("classes", "guidance", "learner", "learner_options", "features", "embedding_model"),
    *("metric", "groups", "teachers", "labels_per_hour", "task_labels_per_hour"),
    *("open_requests_max", "request_seconds", "audit", "samples_per_hour", "seed"),
}
# An entry that omits one of these means this value, in every release.
OMITTED_DEFAULTS = {
    "default_class": None,
    "sample_retention_days": 30,
    "label_retention_days": None,
    "embedding_pin": None,
    "static_model": "minishlab/potion-base-8M",
    "static_pin": None,
    **dict.fromkeys(("id", "task", "text", "use")),
    **dict.fromkeys(("value_format", "key_format", "schema_registry_url")),
    **dict.fromkeys(("passthrough", "feedback_window_seconds", "event_retention_days")),
    **{name: {} for name in ("costs", "group_classes", "class_aliases")},
    **dict.fromkeys(("min_probability", "shadow")),
}


@pytest.mark.parametrize("struct", STORED_STRUCTS, ids=lambda struct: struct.__name__)
def test_no_serialized_name_is_derived_from_an_identifier(struct):
    [definition] = ast.parse(inspect.getsource(struct)).body
    config = struct.__struct_config__
    if config.tag is not None and not struct.__subclasses__():
        keywords = {keyword.arg: keyword.value for keyword in definition.keywords}
        assert isinstance(keywords.get("tag"), ast.Constant)
    for statement in definition.body:
        if isinstance(statement, ast.AnnAssign) and not config.array_like:
            keywords = getattr(statement.value, "keywords", [])
            assert "name" in [keyword.arg for keyword in keywords], statement.target.id


def test_omitted_settings_keep_their_defaults():
    defaults = msgspec.to_builtins(Settings())
    assert {k: v for k, v in defaults.items() if k not in VERSION_1_SETTINGS} == OMITTED_DEFAULTS


def test_entries_have_version_2_only_while_a_new_setting_is_used():
    harness = EngineHarness()
    harness.answer(harness.score(generate_rows(50)))
    harness.execute_command(Configure, {"labels_per_hour": 5})
    harness.execute_command(Configure, {"default_class": "ham"})
    harness.execute_command(Configure, {"default_class": None})
    entries = list(map(json.loads, harness.journal.values()))
    stored = [(entry[0], set(entry[3]["settings"])) for entry in entries if "settings" in entry[3]]
    assert stored == [
        (1, VERSION_1_SETTINGS),
        (1, VERSION_1_SETTINGS),
        (2, VERSION_1_SETTINGS | {"default_class"}),
        (1, VERSION_1_SETTINGS),
    ]
    assert sum(entry[0] != 1 for entry in entries) == 1


@pytest.mark.parametrize(
    ("classes", "given", "expected"),
    [(("ham", "spam"), " HAM", "ham"), ((False, True), "no", False), ((1, 2, 3), "2.0", 2)],
)
def test_default_class_is_matched_like_an_answer(classes, given, expected):
    actual = Settings(classes).apply_changes({"default_class": given}).default_class
    assert repr(actual) == repr(expected)


def test_default_class_must_be_one_of_the_classes(tmp_path):
    run_cli("init", "--state", tmp_path, "--classes", "ham,spam", "--default-class", "Ham")
    assert run_cli("configure", "--state", tmp_path).json()["default_class"] == "ham"
    with pytest.raises(InvalidSettingsError, match=r"default_class must be one of .*got 'ham'"):
        Settings(("ham", "spam"), default_class="ham").apply_changes({"classes": ["a", "b"]})
