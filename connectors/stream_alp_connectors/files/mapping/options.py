"""The options and size limits for reading a file."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from stream_alp.limits import MAX_RECORD_BYTES
from stream_alp.settings import Settings
from stream_alp_connectors.files.errors import InvalidFileError
from stream_alp_connectors.files.mapping.names import find_column, normalize_name

# The default column names of each role, in order of preference.
DEFAULT_NAMES = {
    "text": ("text", "message", "body", "content", "review", "tweet", "sentence", "comment"),
    "label": ("label", "labels", "class", "target"),
    "task": ("task",),
    "id": ("id",),
    "features": ("features",),
    "teachers": ("teachers",),
}


class ReadLimits(NamedTuple):
    """Size limits for reading files, in bytes."""

    # Below MAX_RECORD_BYTES, so that only the first line of a block can exceed that.
    block_bytes: int = MAX_RECORD_BYTES // 2
    # A JSON array, and the strings of an unpacked workbook, are held in memory.
    max_array_bytes: int = 2**28
    max_workbook_bytes: int = 2**30


@dataclass(frozen=True)
class Columns:
    """Options for `read_events`. A role that is None is looked up under `DEFAULT_NAMES`."""

    # One or more columns, as a tuple or separated by commas.
    text: str | tuple[str, ...] | None = None
    label: str | None = None
    task: str | None = None
    id: str | None = None
    # The feature columns. Empty selects them automatically.
    use: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    # The decimal mark. None infers it from the file's numbers.
    decimal: str | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    # Whether a quoted cell is one cell even if its lines look like rows.
    multiline: bool = False
    # Returns the settings whose field mapping replaces the roles that are None.
    read_settings: Callable[[], Settings | None] = field(default=lambda: None, compare=False)
    # Whether `read_settings` is costly, so that a file of native events should not call it.
    is_remote: bool = False

    def split_text(self, header: Iterable[str] = ()) -> list[str]:
        """Return the names in `text`, split at commas unless `header` has the whole value."""
        values = [self.text] if isinstance(self.text, str) else self.text or ()
        groups = ([x] if find_column(x, header) else x.split(",") for x in values)
        return [name.strip() for names in groups for name in names if name.strip()]

    def list_given_names(self) -> list[str]:
        """Return every column that an option names, as it is spelled there."""
        names = (*self.split_text(), self.label, self.task, self.id, *self.use, *self.ignore)
        return list(filter(None, names))

    def list_names(self) -> list[str]:
        """Return the normalized name of every column that an option names."""
        return list(map(normalize_name, self.list_given_names()))

    def get_expected_names(self) -> set[str]:
        """Return the normalized names that identify a header row."""
        return set(self.list_names()).union(*DEFAULT_NAMES.values())

    def reject_unsupported(self, file_format: str, *supported: str) -> None:
        """Raise InvalidFileError if a format option outside `supported` is set."""
        for name in {"encoding", "sheet", "multiline"}.difference(supported):
            if getattr(self, name) != getattr(Columns, name):
                raise InvalidFileError(f"--{name} does not apply to {file_format}")
