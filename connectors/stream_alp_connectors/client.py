"""The client interface of a service, on Kafka or in a state directory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from stream_alp.errors import BadRecord
from stream_alp.messages.commands import Command, EraseEvents
from stream_alp.messages.event_blocks import EventBlock
from stream_alp.messages.proposals import Proposal
from stream_alp.messages.records import Event, LabelRecord, Request
from stream_alp.settings import Settings
from stream_alp.state import JournalState
from stream_alp_connectors.closeable import Closeable

if TYPE_CHECKING:
    from stream_alp.coordinator import StepResult


class RequestSubscription(ABC):
    """One reader's position in the stream of label requests."""

    @abstractmethod
    def poll(self, timeout_seconds: float) -> list[Request]:
        """Return the requests not yet returned, or an empty list after `timeout_seconds`."""

    @abstractmethod
    def acknowledge(self) -> None:
        """Mark all polled requests as handled, so that a restarted reader may skip them."""


class ServiceClient(Closeable):
    """Reads a service's state, and sends it events, labels and commands. It is not thread-safe."""

    # Called with the result of each coordinator step that this client runs itself.
    on_step: "Callable[[StepResult], None] | None" = None

    @abstractmethod
    def read_state(self) -> JournalState:
        """Return the state at the journal's end. Later calls read only the new entries.

        Raises JournalError if the journal is empty, incomplete or of a newer format.
        """

    def read_settings(self) -> Settings:
        """Return the settings of `read_state`, without reading the whole journal if possible."""
        return self.read_state().settings

    @abstractmethod
    def send_events(self, events: Sequence[Event]) -> None:
        """Block until `events` are durable."""

    @abstractmethod
    def send_labels(self, labels: Sequence[LabelRecord]) -> dict[int, BadRecord]:
        """Block until `labels` are durable. The state may include them only later.

        Return, by index, the errors that are known by then. Each has a dead letter too.
        """

    @abstractmethod
    def store_blocks(self, blocks: Sequence[EventBlock]) -> None:
        """Block until feedback can find the events of `blocks`. It is safe to repeat."""

    @abstractmethod
    def send_proposals(self, proposals: Sequence[Proposal | Command], last: bool = False) -> None:
        """Block until the coordinator can read `proposals`, which may be empty.

        `last` marks a scorer's final call.
        """

    @abstractmethod
    def submit_command(self, command: Command) -> None:
        """Block until `command` is executed. Raises StreamAlpError if it is rejected."""

    @abstractmethod
    def subscribe_to_requests(self, reader: str) -> RequestSubscription:
        """Subscribe to the requests that the reader named `reader` has not acknowledged."""

    def read_queued_events(self) -> list[Event]:
        """Return the events that are queued for a worker in this service's own storage."""
        return []

    def iter_retained_events(self, state: JournalState) -> Iterator[Event]:
        """Yield the events that the service's own storage holds for feedback and `state` lacks."""
        return iter(())

    def count_queued(self, erasure: EraseEvents) -> int:
        """Return the number of queued and retained events that `erasure` would delete."""
        return 0

    def describe_remaining_copies(self) -> list[str]:
        """Return one line for each location that an erasure does not clear immediately."""
        return []
