"""Executes the commands that change the settings: configure, promote and rename."""

from typing import Any

import msgspec

from stream_alp import journal
from stream_alp.coordinator.journal_writer import JournalWriter
from stream_alp.errors import InvalidSettingsError
from stream_alp.features.embedding import pin_embedding_model
from stream_alp.learners.registry import validate_model_spec
from stream_alp.messages.class_catalog import SHARED_LIST
from stream_alp.messages.class_index import ClassIndex, normalize_label
from stream_alp.messages.commands import ClassRenaming, Configure, Promote, RenameClasses
from stream_alp.messages.records import Label, encode
from stream_alp.settings import SHADOW_SETTINGS, Settings
from stream_alp.state import JournalState

# One journal entry holds them, and must fit a broker's default message size.
MAX_SETTINGS_BYTES = 900_000


def change_settings(writer: JournalWriter, command: Configure) -> None:
    """Write the changed settings. Raises InvalidSettingsError, as do the other two commands."""
    settings = _validate_models(writer, writer.state.settings.apply_changes(command.changes))
    if not settings.has_same_classes(writer.state.settings):
        _validate_stored_labels(writer.state, settings)
    writer.write(journal.SettingsChanged(command.command_id, settings))


def promote_shadow(writer: JournalWriter, command: Promote) -> None:
    """The former serving settings become the shadow, so that a second promotion goes back."""
    serving = writer.state.settings
    if (shadow := serving.shadow_settings) is None:
        raise InvalidSettingsError("there is no shadow; `stream-alp configure --shadow` adds one")
    if command.position != writer.state.comparison_position:
        raise InvalidSettingsError("the serving or the shadow settings have just changed")
    values = msgspec.to_builtins(serving)
    names = [name for name in SHADOW_SETTINGS if getattr(serving, name) != getattr(shadow, name)]
    # Another model's name clears its pin, even if both resolve to the same weights.
    names += [name.replace("_model", "_pin") for name in names if name.endswith("_model")]
    reversal = {name: values[name] for name in names}
    settings = _validate_models(writer, shadow.apply_changes({"shadow": reversal}))
    writer.write(journal.SettingsChanged(command.command_id, settings))


def rename_classes(writer: JournalWriter, command: RenameClasses) -> None:
    """Write the settings with the new class names, and the renaming of the stored labels."""
    settings, renaming = apply_renaming(writer.state.settings, command.renaming)
    settings = _validate_models(writer, settings)
    writer.write(journal.SettingsChanged(command.command_id, settings, renaming=renaming))


def apply_renaming(settings: Settings, renaming: ClassRenaming) -> tuple[Settings, ClassRenaming]:
    """Return the new settings, and `renaming` with every class that becomes its `new` one."""
    group, new = renaming.group, renaming.new
    if group is not None and group not in settings.group_names:
        raise InvalidSettingsError(f"there is no group {group!r}")
    list_name, catalog = SHARED_LIST if group is None else group, settings.class_catalog
    # Without the aliases, which must not make a new name denote an existing class.
    classes = ClassIndex(catalog.get_index(list_name).labels)
    for name in renaming.old:
        if classes.get_index(name) is None:
            hint = "; --group selects a group's own classes" if settings.group_classes else ""
            raise InvalidSettingsError(
                f"{name!r} is not one of the classes {list(classes.labels)}{hint}"
            )
    indices = set(map(classes.get_index, renaming.old))
    indices |= {
        i for i, x in enumerate(classes.labels) if normalize_label(x) == normalize_label(new)
    }
    old = tuple(label for index, label in enumerate(classes.labels) if index in indices)

    def rename(name: Label) -> Label:
        return new if classes.get_index(name) in indices else name

    labels = list({normalize_label(x): x for x in map(rename, classes.labels)}.values())
    aliases = settings.class_aliases.get(catalog.get_list_name(list_name), {})
    aliases = {alias: rename(label) for alias, label in aliases.items()}
    aliases |= dict.fromkeys(map(normalize_label, old), new)
    aliases.pop(normalize_label(new), None)
    changes: dict[str, Any] = {"class_aliases": settings.class_aliases | {list_name: aliases}}
    if group is None:
        changes["classes"] = labels
    else:
        changes["group_classes"] = settings.group_classes | {group: labels}
    other_lists = [index for name, index in catalog.indices.items() if name != list_name]
    renamer = _NameRewriter(classes, indices, new, other_lists)
    changes |= renamer.rewrite(msgspec.to_builtins(settings))
    if settings.shadow is not None:
        changes["shadow"] = settings.shadow | renamer.rewrite(settings.shadow)
    return settings.apply_changes(changes), ClassRenaming(old, new, group)


class _NameRewriter:
    """Renames classes in the settings that all lists share. A name that another list has stays."""

    def __init__(
        self, classes: ClassIndex, indices: set[int | None], new: Label, others: list[ClassIndex]
    ) -> None:
        self._classes, self._indices, self._new, self._others = classes, indices, new, others

    def rewrite(self, values: dict[str, Any]) -> dict[str, Any]:
        changes: dict[str, Any] = {}
        if "guidance" in values:
            changes["guidance"] = self._rewrite_keys(values["guidance"])
        if "costs" in values:
            rows = self._rewrite_keys(values["costs"])
            costs = {true: self._rewrite_keys(row) for true, row in rows.items()}
            # A mistake between two merged classes is now a correct prediction.
            costs.get(str(self._new), {}).pop(str(self._new), None)
            changes["costs"] = costs
        default = values.get("default_class")
        if default is not None and self._is_old(default) and not self._is_shared(default):
            changes["default_class"] = self._new
        return changes

    def _rewrite_keys(self, table: dict[str, Any]) -> dict[str, Any]:
        """Of merged classes, the value of the one that keeps its name prevails."""
        new_name = normalize_label(self._new)
        values = {normalize_label(name): x for name, x in table.items() if self._is_old(name)}
        kept = {
            name: value
            for name, value in table.items()
            if not self._is_old(name)
            or (self._is_shared(name) and normalize_label(name) != new_name)
        }
        if not values:
            return kept
        return {str(self._new): values.get(new_name, next(iter(values.values())))} | kept

    def _is_old(self, name: Label) -> bool:
        return self._classes.get_index(name) in self._indices

    def _is_shared(self, name: Label) -> bool:
        return any(classes.get_index(name) is not None for classes in self._others)


def _validate_models(writer: JournalWriter, settings: Settings) -> Settings:
    """Return `settings` with its embedding models pinned, if its new models can be built."""
    previous = writer.state.settings
    if (size := len(encode(settings))) > max(MAX_SETTINGS_BYTES, len(encode(previous))):
        raise InvalidSettingsError(
            f"the settings would take {size:,} bytes; the limit is {MAX_SETTINGS_BYTES:,}"
        )
    settings = _validate_model(writer, settings, previous)
    if (shadow := settings.shadow_settings) is not None:
        pinned = _validate_model(writer, shadow, previous.shadow_settings or previous, previous)
        if pinned.embedding_pin != shadow.embedding_pin:
            pin = {"embedding_pin": pinned.embedding_pin}
            return settings.apply_changes({"shadow": (settings.shadow or {}) | pin})
    return settings


def _validate_model(writer: JournalWriter, settings: Settings, *existing: Settings) -> Settings:
    # A model that cannot be built must not block other changes, such as to the budget.
    if any(map(settings.has_same_model_spec, existing)):
        return settings
    table = _find_table(writer.state, settings)
    validate_model_spec(settings, writer.load_embedder, writer.allowed_factories, table)
    return pin_embedding_model(settings, writer.load_embedder)


def _find_table(state: JournalState, settings: Settings) -> bytes | None:
    """Return the stored table of `settings`. Workers could load different files by its name."""
    table = state.table_store.find(settings.static_pin)
    # Only a replay has static features without a stored table.
    is_replay = state.settings.features == "static" and state.table is None
    if settings.features == "static" and table is None and not is_replay:
        raise InvalidSettingsError(
            f"the service does not hold the table of {settings.static_model}; "
            "`stream-alp configure --features static` uploads it"
        )
    return table


def _validate_stored_labels(state: JournalState, settings: Settings) -> None:
    labels_by_group: dict[str, set[Label]] = {}
    for item in state.item_store.iter_items():
        labels = labels_by_group.setdefault(settings.get_group(item.event.task), set())
        labels.update(
            x for x in (item.label, *(vote.label for vote in item.votes)) if x is not None
        )
    for group, labels in labels_by_group.items():
        classes = ClassIndex(settings.class_catalog.get_index(group).labels)
        if omitted := sorted(str(label) for label in labels if classes.get_index(label) is None):
            setting = f"group_classes.{group}" if group in settings.group_classes else "classes"
            raise InvalidSettingsError(
                f"{setting} omits {omitted}, which stored labels use; "
                "`stream-alp rename-class` renames or merges classes"
            )
