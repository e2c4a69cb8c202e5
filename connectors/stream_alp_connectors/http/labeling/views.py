"""Converts classes and features to the strings that the page shows."""

from typing import Any

from stream_alp.messages.records import encode
from stream_alp.settings import Settings
from stream_alp_connectors.http.labeling.schemas import ClassList, Guidance


def build_class_list(settings: Settings, group: str) -> ClassList:
    """Return the classes of `group`, with their guidance."""
    class_index = settings.class_catalog.get_index(group)
    classes, notes = [Guidance(format_value(label), "") for label in class_index.labels], []
    for name, text in settings.for_group(group).guidance.items():
        if (index := class_index.get_index(name)) is None:
            notes.append(Guidance(name, text))
        else:
            classes[index].text = text
    return ClassList(classes, notes)


def format_features(features: dict[str, Any] | None) -> list[tuple[str, str]]:
    """Return the name and the formatted value of each feature."""
    return [(name, format_value(value)) for name, value in (features or {}).items()]


def format_value(value: object) -> str:
    """Return a string as it is, and any other value as JSON."""
    return value if isinstance(value, str) else encode(value).decode()
