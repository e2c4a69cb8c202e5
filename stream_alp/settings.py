"""A service's settings. The journal stores them, so every worker has the same ones."""

import re
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Meta, Struct, field
from msgspec.structs import force_setattr, replace

from stream_alp.errors import InvalidSettingsError, format_suggestion
from stream_alp.messages.class_catalog import SHARED_LIST, ClassCatalog
from stream_alp.messages.class_index import ClassIndex
from stream_alp.messages.field_paths import parse_source
from stream_alp.messages.records import CORRECTION_TEACHER, Label
from stream_alp.messages.task_patterns import GroupMatcher

DEFAULT_GROUP = "default"
DEFAULT_STATIC_MODEL = "minishlab/potion-base-8M"
STATIC_SOURCE_PREFIX = "static:"
REGISTRY_FORMATS = ("avro", "protobuf")

Count = Annotated[int, Meta(ge=0, le=10**9)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Positive = Annotated[float, Meta(gt=0, le=1e12)]
Duration = Annotated[float, Meta(ge=0, le=1e9)]
Cost = Annotated[float, Meta(ge=0, le=1e9)]

_GROUP_CACHE_SIZE = 2**17
_MODEL_SETTINGS = (
    "learner",
    "learner_options",
    "features",
    "embedding_model",
    "embedding_pin",
    "static_model",
    "static_pin",
    "metric",
    "seed",
)
# What a shadow may change: whatever decides the served label, except the classes.
SHADOW_SETTINGS = (
    *_MODEL_SETTINGS,
    *("groups", "guidance", "costs", "default_class", "min_probability"),
)

# The serialized names that readers of journal version 1 know. They reject any other.
_VERSION_1_NAMES = frozenset(
    {
        *("classes", "guidance", "learner", "learner_options", "features", "embedding_model"),
        *("metric", "groups", "teachers", "labels_per_hour", "task_labels_per_hour"),
        *("open_requests_max", "request_seconds", "audit", "samples_per_hour", "seed"),
    }
)
_VERSION_1_MAX_CLASSES = 100


def is_plain_http_url(url: str) -> bool:
    """Return whether `url` is an HTTP URL with no credentials, query or fragment."""
    return re.fullmatch(r"https?://[^\s/@?#]+(/[^\s@?#]*)?", url) is not None


def validate_registry_url(url: str) -> None:
    """Raise InvalidSettingsError unless `url` is an HTTP URL with no credentials."""
    if not is_plain_http_url(url):
        raise InvalidSettingsError(
            "schema_registry_url must be http(s)://HOST[:PORT][/PATH]; give any credentials to "
            "workers with --schema-registry-auth"
        )


class Teacher(Struct, frozen=True, forbid_unknown_fields=True):
    """An addressee of requests. `tasks` holds shell patterns; if empty, it accepts every task."""

    price: Positive = field(name="price", default=1.0)
    labels_per_hour: Count | None = field(name="labels_per_hour", default=None)
    tasks: tuple[str, ...] = field(name="tasks", default=())
    # The journal omits these two at their defaults.
    authoritative: bool = field(name="authoritative", default=False)
    # None allows audits, unless they are confined to the teachers who have True.
    audits: bool | None = field(name="audits", default=None)


class Settings(Struct, frozen=True, forbid_unknown_fields=True, dict=True):
    """The settings in docs/reference.md. Raises InvalidSettingsError for invalid classes."""

    classes: tuple[Label, ...] = field(name="classes", default=(False, True))
    guidance: dict[str, str] = field(name="guidance", default_factory=dict)
    learner: str = field(name="learner", default="mixture")
    learner_options: dict[str, bool | int | float | str] = field(
        name="learner_options", default_factory=dict
    )
    features: Literal["words", "static", "embeddings"] = field(name="features", default="words")
    embedding_model: str = field(name="embedding_model", default="Xenova/all-MiniLM-L6-v2")
    metric: Literal["accuracy", "balanced"] = field(name="metric", default="accuracy")
    groups: dict[str, tuple[str, ...]] = field(name="groups", default_factory=dict)
    teachers: dict[str, Teacher] = field(name="teachers", default_factory=dict)
    labels_per_hour: Count = field(name="labels_per_hour", default=600)
    task_labels_per_hour: Count | None = field(name="task_labels_per_hour", default=None)
    open_requests_max: Count = field(name="open_requests_max", default=10_000)
    request_seconds: Positive = field(name="request_seconds", default=4 * 3600.0)
    audit: Fraction = field(name="audit", default=0.2)
    samples_per_hour: Count = field(name="samples_per_hour", default=20_000)
    seed: Count = field(name="seed", default=0)
    # The journal omits the following settings at their defaults, so those defaults cannot change.
    default_class: Label | None = field(name="default_class", default=None)
    # None is unlimited.
    sample_retention_days: Positive | None = field(name="sample_retention_days", default=30.0)
    label_retention_days: Positive | None = field(name="label_retention_days", default=None)
    # Which weights `embedding_model` resolved to. The embedder defines its format.
    embedding_pin: str | None = field(name="embedding_pin", default=None)
    static_model: str = field(name="static_model", default=DEFAULT_STATIC_MODEL)
    # The content hash of the table that `static_model` resolved to.
    static_pin: str | None = field(name="static_pin", default=None)
    # The field mapping. `parse_source` defines the syntax of the first four.
    id: str | None = field(name="id", default=None)
    task: str | None = field(name="task", default=None)
    text: tuple[str, ...] | None = field(name="text", default=None)
    use: tuple[str, ...] | None = field(name="use", default=None)
    value_format: Literal["json", "avro", "protobuf"] | None = field(
        name="value_format", default=None
    )
    key_format: Literal["string", "integer", "json", "avro", "protobuf"] | None = field(
        name="key_format", default=None
    )
    schema_registry_url: str | None = field(name="schema_registry_url", default=None)
    # Sources, as in the field mapping, that each prediction copies from its event.
    passthrough: tuple[str, ...] | None = field(name="passthrough", default=None)
    feedback_window_seconds: Duration | None = field(name="feedback_window_seconds", default=None)
    # How long feedback can find a scored event that is in no events topic. 0 stores none.
    event_retention_days: Duration | None = field(name="event_retention_days", default=None)
    # By true class, and then by predicted class.
    costs: dict[str, dict[str, Cost]] = field(name="costs", default_factory=dict)
    min_probability: Fraction | None = field(name="min_probability", default=None)
    group_classes: dict[str, tuple[Label, ...]] = field(name="group_classes", default_factory=dict)
    # The `aliases` of `ClassCatalog`, which let a late label use a class's former name.
    class_aliases: dict[str, dict[str, Label]] = field(name="class_aliases", default_factory=dict)
    # The changes to these settings that give the shadow's.
    shadow: dict[str, Any] | None = field(name="shadow", default=None)

    def __post_init__(self) -> None:
        self._validate_mapping()
        self._validate_classes()
        self._validate_shadow()
        if self.teachers and not any(map(self.may_answer_audits, self.teachers)) and self.audit:
            raise InvalidSettingsError("no teacher may answer audits; allow one, or set audit to 0")

    def __copy__(self) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Settings, msgspec.structs.astuple(self)

    def _validate_classes(self) -> None:
        for group in self.group_classes.keys() - (set(self.group_names) - {SHARED_LIST}):
            raise InvalidSettingsError(
                f"group_classes names the group {group!r}, which `groups` does not define"
                f"{format_suggestion(group, self.group_names)}"
            )
        catalog = self.class_catalog

        def require_class(setting: str, name: Label) -> Label:
            if (label := catalog.find_label(name)) is None:
                raise InvalidSettingsError(
                    f"{setting} must be one of the classes {list(catalog.labels)}, got {name!r}"
                )
            return label

        if self.default_class is not None:
            force_setattr(self, "default_class", require_class("default_class", self.default_class))
        for name in {name for true, row in self.costs.items() for name in (true, *row)}:
            require_class("each name in costs", name)

    def _validate_shadow(self) -> None:
        for name in (self.shadow or {}).keys() - set(SHADOW_SETTINGS):
            raise InvalidSettingsError(
                f"a shadow cannot change {name}; it can change {', '.join(SHADOW_SETTINGS)}"
            )
        shadow = self.shadow_settings
        if shadow and self.group_classes and not self.has_same_groups(shadow):
            raise InvalidSettingsError("a shadow cannot change groups while group_classes is set")

    def _validate_mapping(self) -> None:
        for name in ("text", "use", "passthrough"):
            force_setattr(self, name, tuple(dict.fromkeys(getattr(self, name) or ())) or None)
        for text in (*self.list_sources(), *(self.passthrough or ())):
            part, path = parse_source(text)
            if part == "key" and path and self.key_format in ("string", "integer"):
                raise InvalidSettingsError(
                    f"{text!r} needs a key with fields, but key_format is {self.key_format}"
                )
        if self.schema_registry_url is None:
            for format_name in {self.value_format, self.key_format}.intersection(REGISTRY_FORMATS):
                raise InvalidSettingsError(f"the {format_name} format needs --schema-registry-url")
        else:
            validate_registry_url(self.schema_registry_url)

    def list_sources(self) -> list[str]:
        """Return the sources that `id`, `task`, `text` and `use` name."""
        sources = (self.id, self.task, *(self.text or ()), *(self.use or ()))
        return [source for source in sources if source is not None]

    @property
    def has_paths(self) -> bool:
        """Whether any of `id`, `task`, `text` and `use` is set."""
        return bool(self.id or self.task or self.text or self.use)

    @property
    def has_mapping(self) -> bool:
        """Whether records are decoded by a field mapping, and not as native events."""
        return self.has_paths or bool(self.value_format or self.key_format)

    @property
    def format_version(self) -> int:
        """The oldest journal version that can hold these settings."""
        has_new_names = not self.to_stored_dict().keys() <= _VERSION_1_NAMES or any(
            teacher.authoritative or teacher.audits is not None
            for teacher in self.teachers.values()
        )
        has_new_values = self.features == "static" or len(self.classes) > _VERSION_1_MAX_CLASSES
        return 2 if has_new_names or has_new_values else 1

    def to_stored_dict(self) -> dict[str, Any]:
        """Return the settings by serialized name, omitting post-version-1 settings at defaults.

        `embedding_pin` is stored beside them, where a version 1 reader ignores it.
        """
        defaults, values = msgspec.to_builtins(Settings()), msgspec.to_builtins(self)
        for teacher in values["teachers"].values():
            for name, default in ("authoritative", False), ("audits", None):
                if teacher[name] is default:
                    del teacher[name]
        return {
            name: value
            for name, value in values.items()
            if name in _VERSION_1_NAMES or (value != defaults[name] and name != "embedding_pin")
        }

    @property
    def embedding_source(self) -> str | None:
        """The argument of a `LoadEmbedder`, or None if these settings use no embedder.

        It is `static:MODEL`, or else `embedding_model` with `#` and the pin if there is one.
        """
        if self.features != "embeddings":
            return STATIC_SOURCE_PREFIX + self.static_model if self.features == "static" else None
        return "#".join(filter(None, (self.embedding_model, self.embedding_pin)))

    @property
    def group_names(self) -> list[str]:
        return list(dict.fromkeys([DEFAULT_GROUP, *self.groups]))

    @cached_property
    def get_group(self) -> Callable[[str], str]:
        """Maps a task to the first sharing group that matches it, or to `DEFAULT_GROUP`."""
        return lru_cache(_GROUP_CACHE_SIZE)(GroupMatcher(self.groups, DEFAULT_GROUP).find_group)

    @cached_property
    def class_catalog(self) -> ClassCatalog:
        return ClassCatalog({SHARED_LIST: self.classes} | self.group_classes, self.class_aliases)

    @property
    def all_classes(self) -> tuple[Label, ...]:
        """`classes`, followed by the other classes of the groups that have their own."""
        return self.class_catalog.labels

    @property
    def shared_classes(self) -> tuple[Label, ...] | None:
        """`classes`, if they are all that a label can name, whatever its task."""
        return None if self.group_classes or any(self.class_aliases.values()) else self.classes

    def get_class_index(self, task: str) -> ClassIndex:
        """Return the classes of the group of `task`."""
        group = self.get_group(task) if self.group_classes else DEFAULT_GROUP
        return self.class_catalog.get_index(group)

    def get_classes(self, task: str) -> tuple[Label, ...]:
        return self.get_class_index(task).labels

    def for_group(self, group: str) -> "Settings":
        """Return the settings of the learner of `group`: its classes, and no other's guidance."""
        if not self.group_classes:
            return self
        catalog = self.class_catalog
        classes = catalog.get_index(group)
        guidance = {
            name: text
            for name, text in self.guidance.items()
            if classes.get_index(name) is not None or catalog.find_label(name) is None
        }
        cleared: dict[str, Any] = {"group_classes": {}, "class_aliases": {}, "costs": {}}
        cleared |= {"default_class": None, "shadow": None}
        return replace(self, classes=classes.labels, guidance=guidance, **cleared)

    @cached_property
    def shadow_settings(self) -> "Settings | None":
        return None if self.shadow is None else self.apply_changes(self.shadow | {"shadow": None})

    @property
    def static_pins(self) -> set[str | None]:
        """The pins of the tables that the serving and the shadow models need."""
        return {self.static_pin, (self.shadow_settings or self).static_pin}

    @cached_property
    def authoritative_teachers(self) -> frozenset[str]:
        names = (name for name, teacher in self.teachers.items() if teacher.authoritative)
        return frozenset({CORRECTION_TEACHER, *names})

    def is_authoritative(self, teacher: str | None) -> bool:
        """Return whether a label by `teacher` overrides other votes."""
        return teacher in self.authoritative_teachers

    @cached_property
    def audit_flags(self) -> frozenset[bool]:
        """The values that teachers have for `audits`. Empty if anyone may answer audits."""
        return frozenset(x.audits for x in self.teachers.values() if x.audits is not None)

    def may_answer_audits(self, teacher: str | None) -> bool:
        """Return whether audits are addressed to `teacher`, and scored against their label."""
        configured = self.teachers.get(teacher or "")
        if configured is not None and configured.audits is not None:
            return configured.audits
        return teacher == CORRECTION_TEACHER or True not in self.audit_flags

    def has_same_groups(self, other: "Settings") -> bool:
        """Return whether the groups are equal, also in their order, which decides overlaps."""
        return list(self.groups.items()) == list(other.groups.items())

    def has_same_classes(self, other: "Settings") -> bool:
        """Return whether every task has the same classes, by value and type, under both."""
        # Predictions must not name the classes 0 and 1 as False and True, which equal them.
        encode = msgspec.json.encode
        lists, other_lists = (encode((x.classes, x.group_classes)) for x in (self, other))
        return lists == other_lists and (not self.group_classes or self.has_same_groups(other))

    def has_same_model_spec(self, other: "Settings") -> bool:
        """Return whether the same training examples give the same models under both settings."""
        return (
            all(getattr(self, name) == getattr(other, name) for name in _MODEL_SETTINGS)
            and self.has_same_classes(other)
            and self.has_same_groups(other)
            # The order of teachers decides their index in a model.
            and list(self.teachers) == list(other.teachers)
            # Only an embedder reads the guidance.
            and (self.embedding_source is None or self.guidance == other.guidance)
        )

    def has_same_predictions(self, other: "Settings") -> bool:
        """Return whether the same training examples give the same labels under both settings."""
        names = "costs", "default_class", "min_probability"
        is_same_rule = all(getattr(self, name) == getattr(other, name) for name in names)
        return is_same_rule and self.has_same_model_spec(other)

    def apply_changes(self, changes: dict[str, Any]) -> "Settings":
        """Return a copy with `changes`. Raises InvalidSettingsError for a bad name or value."""
        current = msgspec.to_builtins(self)
        for name in changes.keys() - current.keys():
            raise InvalidSettingsError(
                f"unknown setting {name!r}{format_suggestion(name, current)}"
            )
        if isinstance(lists := changes.get("group_classes"), dict):
            lists = {SHARED_LIST, *lists}
            current["class_aliases"] = {k: v for k, v in self.class_aliases.items() if k in lists}
        if changes.get("embedding_model", self.embedding_model) != self.embedding_model:
            current["embedding_pin"] = None
        if changes.get("static_model", self.static_model) != self.static_model:
            current["static_pin"] = None
        try:
            return msgspec.convert(current | changes, Settings)
        except msgspec.ValidationError as error:
            raise InvalidSettingsError(f"bad setting: {error}") from None
