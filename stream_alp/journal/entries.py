"""The journal's entries: the coordinator's decisions, each at its own position.

Positions count from 1 and do not depend on the storage, so a backup restores anywhere. An entry's
key is its position. Only `ItemStored` holds users' data, so an erasure deletes only those entries.

Every tag and field has an explicit serialized name, so Python identifiers can be renamed freely.
In an `array_like` struct the field order is the format. Readers ignore unknown fields, so a new
optional field that they can do without needs no new version.
"""

from typing import Literal

from msgspec import Struct, field
from msgspec.structs import force_setattr, replace

from stream_alp.messages.commands import ClassRenaming
from stream_alp.messages.records import Embedding, Event, Label, ModelPrediction, ShadowPrediction
from stream_alp.messages.table_chunks import TableChunk
from stream_alp.settings import Settings

Reason = Literal["unsure", "audit", "second_opinion", "rerouted"]


class _Payload(Struct, tag_field="is", omit_defaults=True, frozen=True, gc=False):
    pass


class ServiceCreated(_Payload, tag="created", frozen=True):
    """The first entry: the name of the service and its settings."""

    service: str = field(name="service")
    settings: Settings = field(name="settings")
    starts_retention: bool = field(name="starts_retention", default=False)
    embedding_pin: str | None = field(name="embedding_pin", default=None)

    def __post_init__(self) -> None:
        _synchronize_pin(self)


class ServiceRestored(_Payload, tag="restored", frozen=True):
    """The journal was restored from a backup, and may reuse the positions of a lost tail.

    Later request ids have this new prefix, so that an answer to a lost request matches none.
    """

    service: str = field(name="service")


class SettingsChanged(_Payload, tag="configured", frozen=True):
    """The command `command_id` replaced the settings, and applied `renaming` to stored labels."""

    command_id: str = field(name="command")
    settings: Settings = field(name="settings")
    embedding_pin: str | None = field(name="embedding_pin", default=None)
    renaming: ClassRenaming | None = field(name="renaming", default=None)

    def __post_init__(self) -> None:
        _synchronize_pin(self)


SettingsPayload = ServiceCreated | SettingsChanged


def _synchronize_pin(payload: SettingsPayload) -> None:
    """The pin is a setting in memory, and a field of the payload when stored."""
    if payload.embedding_pin is None:
        force_setattr(payload, "embedding_pin", payload.settings.embedding_pin)
    else:
        force_setattr(
            payload, "settings", replace(payload.settings, embedding_pin=payload.embedding_pin)
        )


class TableChunkStored(_Payload, tag="table_chunk", frozen=True):
    """Part of a static table, from the command `command_id` or from the service's creation."""

    chunk: TableChunk = field(name="chunk")
    command_id: str | None = field(name="command", default=None)


class ItemStored(_Payload, tag="content", frozen=True):
    """Stores an event as an item, whose id is this entry's position."""

    event: Event = field(name="event")
    # Equal for equal task and content. An unlabeled sample has none.
    fingerprint: str | None = field(name="fingerprint", default=None)
    embedding: Embedding | None = field(name="embedding", default=None)
    prediction: ModelPrediction | None = field(name="guess", default=None)


class LabelRequested(_Payload, tag="requested", frozen=True):
    """A request, charged to the budget. Later entries identify it by this entry's position."""

    item_id: int = field(name="item")
    reason: Reason = field(name="reason")
    expires: float = field(name="expires")
    teacher: str | None = field(name="teacher", default=None)
    # If so, the coordinator requests no second opinion.
    is_teacher_chosen_by_learner: bool = field(name="picked", default=False)


class AuditRecorded(_Payload, tag="audited", frozen=True):
    """A served prediction, sampled to represent `weight` events.

    `item_id` is None if no label could be requested for the sampled event.
    """

    item_id: int | None = field(name="item")
    predicted: Label = field(name="predicted")
    confidence: float = field(name="confidence")
    weight: float = field(name="weight")
    abstained: bool = field(name="abstained", default=False)
    shadow: ShadowPrediction | None = field(name="shadow", default=None)


class VoteRecorded(_Payload, tag="voted", frozen=True):
    """A teacher's label, or a skip. It replaces that teacher's earlier vote on the item."""

    item_id: int = field(name="item")
    label: Label | None = field(name="label")
    teacher: str | None = field(name="teacher", default=None)
    request_position: int | None = field(name="request", default=None)


class RequestExpired(_Payload, tag="expired", frozen=True):
    """The request at `request_position` closed without an answer."""

    request_position: int = field(name="request")


class LabelResolved(_Payload, tag="settled", frozen=True):
    """The aggregate of an item's votes, which models train on. None withdraws the label."""

    item_id: int = field(name="item")
    label: Label | None = field(name="label")
    # Models keep the item's former label until an entry that `applies_corrections`.
    is_deferred: bool = field(name="deferred", default=False)


class UnlabeledItemAdded(_Payload, tag="studied", frozen=True):
    """An item that models train on without a label."""

    item_id: int = field(name="item")
    # A sample whose index in the training log this item takes over when that one is erased.
    replaced_item_id: int | None = field(name="replaces", default=None)


class EventsCounted(_Payload, tag="counted", frozen=True):
    """Events scored since the last count, for the query rate.

    It also carries other metadata, because a new tag would stop workers of release 0.1.0.
    """

    event_count: int = field(name="events")
    # The seconds by which the wall clock has moved, beyond those known to have passed.
    clock_step: float | None = field(name="clock_step", default=None)
    # Unlabeled items that are already stored count their retention from here.
    starts_retention: bool = field(name="starts_retention", default=False)
    # The deferred labels reach the training examples here.
    applies_corrections: bool = field(name="applies_corrections", default=False)


class VotesRetracted(_Payload, tag="retracted", frozen=True):
    """The votes of `teacher` from `since` to `until`, in Unix seconds, no longer count."""

    command_id: str = field(name="command")
    teacher: str | None = field(name="teacher", default=None)
    since: float | None = field(name="since", default=None)
    until: float | None = field(name="until", default=None)
    # The step from the coordinator's clock to the one that `since` and `until` refer to.
    clock_step: float | None = field(name="clock_step", default=None)


class ItemsErased(_Payload, tag="erased", frozen=True):
    """The items `item_ids` were deleted, by a command or because they `expired`."""

    command_id: str = field(name="command")
    group: str = field(name="group")
    item_ids: list[int] = field(name="items")
    # The items' retention ended, and `command_id` is empty.
    expired: bool = field(name="expired", default=False)
    # The command covers events up to this time, also outside the journal. Releases without
    # feedback wrote neither field.
    cutoff: float | None = field(name="cutoff", default=None)
    # The `compute_digest` of the task or of each id that it covers. None covers all.
    digests: list[str] | None = field(name="digests", default=None)


class CommandRejected(_Payload, tag="refused", frozen=True):
    """The command `command_id` had no effect, for the reason in `detail`."""

    command_id: str = field(name="command")
    detail: str = field(name="detail")


EntryPayload = (
    ServiceCreated
    | ServiceRestored
    | SettingsChanged
    | TableChunkStored
    | ItemStored
    | LabelRequested
    | AuditRecorded
    | VoteRecorded
    | RequestExpired
    | LabelResolved
    | UnlabeledItemAdded
    | EventsCounted
    | VotesRetracted
    | ItemsErased
    | CommandRejected
)


class JournalEntry(Struct, array_like=True, gc=False):
    """`time` is in Unix seconds, or in events in a replay."""

    version: int
    position: int
    time: float
    payload: EntryPayload


def find_settings(payload: EntryPayload) -> Settings | None:
    """Return the settings that `payload` holds. A failing `isinstance` is slow for a Struct."""
    return getattr(payload, "settings", None)


def create_entry(position: int, time: float, payload: EntryPayload) -> JournalEntry:
    """Return an entry with the oldest version whose readers apply `payload` correctly."""
    version = 2 if type(payload) is TableChunkStored else 1
    if (settings := find_settings(payload)) is not None:
        version = 2 if getattr(payload, "renaming", None) else settings.format_version
    return JournalEntry(version, position, time, payload)


def create_initial_entry(service: str, settings: Settings, now: float) -> JournalEntry:
    """Return entry 1. `service` is a short random name, the prefix of the service's request ids."""
    return create_entry(1, now, ServiceCreated(service, settings, starts_retention=True))
