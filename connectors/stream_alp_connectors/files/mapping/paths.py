"""Applies dotted paths, and a service's stored field mapping, to a file's columns."""

import logging
from dataclasses import replace

from stream_alp.messages.field_paths import parse_source, split_path
from stream_alp.settings import Settings
from stream_alp_connectors.files.mapping.names import find_column, format_names, normalize_name
from stream_alp_connectors.files.mapping.options import DEFAULT_NAMES, Columns

log = logging.getLogger(__name__)

# A column of the file, and a path inside its cells.
ColumnPath = tuple[str, tuple[str, ...]]


def find_path(name: str, header: list[str]) -> ColumnPath | None:
    """Return the location of `name`. A column with the whole name takes precedence over a path."""
    if column := find_column(name, header):
        return column, ()
    first, *rest = split_path(name)
    return (column, tuple(rest)) if (column := find_column(first, header)) else None


def read_settings(columns: Columns, header: list[str]) -> Settings | None:
    """Return the service's settings, unless there is none or this file can do without them."""
    return None if columns.is_remote and _is_native(header) else columns.read_settings()


def is_mapped(settings: Settings | None, header: list[str]) -> bool:
    """Return whether a stored mapping applies. To native events, only a path into one does."""
    if settings is None or not _is_native(header):
        return settings is not None and settings.has_paths
    paths = (find_path(source, header) for source in settings.list_sources())
    return any(path and path[1] for path in paths)


def locate_source(source: str, header: list[str]) -> ColumnPath | None:
    """As `find_path`, but a field that `header` lacks may be in later rows."""
    part, path = parse_source(source)
    return find_path(source, header) or ((path[0], path[1:]) if part == "value" else None)


def _is_native(header: list[str]) -> bool:
    return DEFAULT_NAMES.keys() >= set(map(normalize_name, header))


def apply_stored_mapping(
    columns: Columns, settings: Settings, header: list[str], *, is_json: bool
) -> Columns:
    """Return `columns` with the sources in `settings` for each role that no option names.

    A source that the file lacks is left out with a warning, so that its role has the default.
    """
    missing: list[str] = []

    def select(*sources: str | None, is_optional: bool = False) -> tuple[str, ...]:
        given = list(filter(None, sources))
        found = [
            source
            for source in given
            if find_path(source, header) or (is_optional and parse_source(source).part == "value")
        ]
        missing.extend(source for source in given if source not in found)
        return tuple(found)

    # Later JSON rows may have a field that the first ones lack.
    texts = settings.text or (("text",) if "text" in header else ())
    has_text = any(find_path(source, header) for source in texts)
    is_text_optional = is_json and (has_text or "text" not in header)
    mapped = replace(
        columns,
        id=columns.id or next(iter(select(settings.id)), None),
        task=columns.task or next(iter(select(settings.task)), None),
        text=columns.text or select(*texts, is_optional=is_text_optional) or None,
        use=columns.use or select(*settings.use or (), is_optional=is_json),
    )
    if missing:
        log.warning("The file lacks %s of the service's field mapping.", format_names(missing))
    return mapped
