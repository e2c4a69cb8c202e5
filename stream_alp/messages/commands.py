"""Administrative commands. The journal records each `command_id` once it is handled."""

from typing import Any

from msgspec import Struct, field

from stream_alp.messages.records import EventId, Label
from stream_alp.messages.table_chunks import TableChunk


class _Command(Struct, tag_field="type"):
    command_id: str = field(name="command")


class Configure(_Command, tag="configure"):
    """Apply `changes`, which maps setting names to new values."""

    changes: dict[str, Any] = field(name="changes")


class Promote(_Command, tag="promote"):
    """Exchange the serving and the shadow settings, if their comparison began at `position`."""

    position: int = field(name="position")


class ClassRenaming(Struct, frozen=True):
    """The classes `old` become the class `new`, in the list of `group` or else in `classes`."""

    old: tuple[Label, ...] = field(name="old")
    new: Label = field(name="new")
    group: str | None = field(name="group", default=None)


class RenameClasses(_Command, tag="rename_classes"):
    """Rename or merge classes, in the settings and in every stored label."""

    renaming: ClassRenaming = field(name="renaming")


class UploadTableChunk(_Command, tag="upload_table_chunk"):
    """Store part of a static table, which a later `Configure` can name as `static_pin`."""

    chunk: TableChunk = field(name="chunk")


class Retract(_Command, tag="retract", omit_defaults=True):
    """Withdraw the votes that match every given condition. Times are Unix seconds."""

    teacher: str | None = field(name="teacher", default=None)
    since: float | None = field(name="since", default=None)
    until: float | None = field(name="until", default=None)
    # The sender's clock, which `since` and `until` refer to.
    sent_time: float | None = field(name="sent_time", default=None)


class Erase(_Command, tag="erase"):
    """Erase every event of `task`."""

    task: str = field(name="task")


class EraseEvents(_Command, tag="erase_events", forbid_unknown_fields=True):
    """Erase the events that match every given condition.

    It has its own tag, because an older coordinator would ignore new fields of `Erase` and erase
    the whole task.
    """

    task: str | None = field(name="task", default=None)
    ids: frozenset[str] | None = field(name="ids", default=None)
    before: float | None = field(name="before", default=None)

    def matches(self, task: str | None, event_id: EventId | None, time: float | None) -> bool:
        """An argument of None is unknown, and matches."""
        return (
            (self.task is None or task in (None, self.task))
            and (self.ids is None or event_id is None or str(event_id) in self.ids)
            and (self.before is None or time is None or time < self.before)
        )


Command = Configure | Promote | RenameClasses | UploadTableChunk | Retract | Erase | EraseEvents


def get_erasure(message: object) -> EraseEvents | None:
    """Return the conditions of an erase command of either kind, or None for another message."""
    if isinstance(message, Erase):
        return EraseEvents(message.command_id, message.task)
    return message if isinstance(message, EraseEvents) else None
