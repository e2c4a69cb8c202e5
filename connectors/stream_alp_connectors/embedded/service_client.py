"""The client of a service in a state directory.

Any process can run one coordinator step, because SQLite's write lock makes it the only writer. So
labels and commands take effect whether or not a worker is running.
"""

import logging
import platform
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import cache
from math import inf
from pathlib import Path
from threading import RLock

import msgspec

from stream_alp.budget import HourlyBudget
from stream_alp.coordinator import LabelCoordinator, StepResult
from stream_alp.coordinator.erasure import get_expiry_interval
from stream_alp.coordinator.label_ingestion import LabelInput
from stream_alp.decoding.json_decoder import create_dead_letter
from stream_alp.errors import BadRecord, StreamAlpError
from stream_alp.formats.snapshot import Snapshot
from stream_alp.journal import ItemsErased, decode_entry
from stream_alp.messages.commands import Command, EraseEvents, get_erasure
from stream_alp.messages.event_blocks import EventBlock
from stream_alp.messages.proposals import Proposal
from stream_alp.messages.records import DeadLetter, Event, Feedback, LabelRecord, Request, encode
from stream_alp.runtime.replica import Replica
from stream_alp.settings import Settings
from stream_alp.state import JournalState, JournalTime, apply_encoded_entries
from stream_alp_connectors.client import RequestSubscription, ServiceClient
from stream_alp_connectors.embedded.dead_letters import DeadLetterFile
from stream_alp_connectors.embedded.event_lookup import resolve_feedback
from stream_alp_connectors.embedded.retained_events import EventFilter, remove_events
from stream_alp_connectors.embedded.store import Store
from stream_alp_connectors.initialization import create_initial_entries, require_same_settings
from stream_alp_connectors.worker.config import DEFAULT_CONFIG, WorkerConfig
from stream_alp_connectors.worker.snapshot_store import SnapshotStore

log = logging.getLogger(__name__)

# Other processes can acquire the write lock between steps.
_MAX_LABELS_PER_STEP = 1_000
_POLL_INTERVAL_SECONDS = 0.05


def create_service(
    state_directory: Path,
    settings: Settings,
    config: WorkerConfig = DEFAULT_CONFIG,
    uses_default_features: bool = False,
) -> None:
    """See `ServiceLocation.create_service`."""
    if not _has_service(state_directory):
        clock = config.clock
        entries = create_initial_entries(settings, uses_default_features, clock.time)
        state_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with closing(Store(state_directory, create=True)) as store, store.begin_transaction():
            if not any(store.read_entries_after(0)):
                store.append(entries)
                store.set_metadata("clock", [len(entries), _read_boot_id(), clock.monotonic()])
    with closing(Store(state_directory)) as store:
        first_entry = next(store.read_entries_after(0), None)
    with EmbeddedServiceClient(state_directory, config) as service:
        name = str(state_directory)
        require_same_settings(service, settings, uses_default_features, name, first_entry)


def _has_service(state_directory: Path) -> bool:
    with suppress(StreamAlpError), closing(Store(state_directory)) as store:
        return any(store.read_entries_after(0))
    return False


def _create_filter(erasure: EraseEvents) -> EventFilter:
    return lambda event, time: erasure.matches(event.task, event.id, time)


@cache
def _read_boot_id() -> str:
    """Return an id that is equal for processes that share a monotonic clock.

    Without a boot id, a reading from before a reboot only understates the elapsed time.
    """
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return platform.node()


class EmbeddedServiceClient(ServiceClient):
    """Opens `state_directory`. Raises StreamAlpError if it holds no service."""

    def __init__(self, state_directory: Path, config: WorkerConfig = DEFAULT_CONFIG) -> None:
        self.state_directory = state_directory
        self.config = config
        # The journal's wall clock, and the clock that detects its steps. To simulate the passage
        # of time, replace the first and set the second to None.
        self.clock: Callable[[], float] = config.clock.time
        self.monotonic_clock: Callable[[], float] | None = config.clock.monotonic
        self.store = Store(state_directory)
        self.snapshots = SnapshotStore(state_directory, config, self._is_erased_after)
        self._dead_letters = DeadLetterFile(state_directory)
        # None while the state may differ from the journal, so that an error forces a reload.
        self._loaded: tuple[Replica, LabelCoordinator] | None = None
        # Held while the state changes, for `copy_state`.
        self._state_lock = RLock()
        self._scrub_retry_time = -inf

    def load_replica(self) -> Replica:
        """Return the replica, with its state at the journal's end. It is not trained."""
        return self._catch_up()[0]

    def copy_state(self) -> JournalState | None:
        """Return a reporting copy of the committed state, or None on timeout. It is thread-safe."""
        if not self._state_lock.acquire(timeout=self.config.state_copy_timeout_seconds):
            return None
        try:
            return self._loaded[0].state.copy_for_reporting() if self._loaded else None
        finally:
            self._state_lock.release()

    def step(
        self,
        proposals: Sequence[Proposal | Command] = (),
        labels: Sequence[LabelRecord] = (),
        *,
        last_row_id: int | None = None,
        queue_dead_letters: Mapping[int, DeadLetter] = {},
        last: bool = False,
    ) -> StepResult:
        """Run one coordinator step, and block until its result is durable.

        The same transaction dequeues the events up to `last_row_id`, and writes their
        `queue_dead_letters`, which are keyed by row id. `last` marks a worker's final step.
        """
        # Most of the reading happens before other processes are locked out.
        inputs = self._resolve_labels(self.read_state(), labels)
        with self._state_lock:
            with self.store.begin_transaction():
                replica, coordinator = self._catch_up()
                state, self._loaded, now = replica.state, None, self.clock()
                result = self._run_coordinator(coordinator, now, proposals, inputs, last)
                dead_letters = [
                    create_dead_letter(error, encode(labels[index]), "labels", 0, index)
                    for index, error in sorted(result.rejected_labels.items())
                ]
                if last_row_id is not None:
                    # An event that is no longer queued was erased after the worker read it.
                    row_ids = self.store.dequeue(last_row_id) & queue_dead_letters.keys()
                    dead_letters += map(queue_dead_letters.__getitem__, sorted(row_ids))
                self._dead_letters.append(dead_letters, now)
                self._expire_dead_letters(state, now)
                with self.store.open_blocks() as blocks:
                    blocks.delete_before(int((now - state.event_retention_seconds) * 1000))
                for erasure in filter(None, map(get_erasure, proposals)):
                    if state.command_log.get_error(erasure.command_id) is None:
                        self._erase_copies(erasure)
            self._loaded = replica, coordinator
        self._resume_scrub(state.erasure_position)
        self.snapshots.save_if_due(replica, last=last)
        if self.on_step is not None:
            self.on_step(result)
        return result

    def write_dead_letters(self, dead_letters: Sequence[DeadLetter]) -> None:
        if dead_letters:
            with self.store.begin_transaction():
                self._dead_letters.append(dead_letters, self.clock())

    def read_state(self) -> JournalState:
        return self.load_replica().state

    def send_events(self, events: Sequence[Event]) -> None:
        with self.store.begin_transaction():
            self.store.enqueue(events, self.clock())

    def send_labels(self, labels: Sequence[LabelRecord]) -> dict[int, BadRecord]:
        errors: dict[int, BadRecord] = {}
        for start in range(0, len(labels), _MAX_LABELS_PER_STEP):
            result = self.step(labels=labels[start : start + _MAX_LABELS_PER_STEP])
            errors |= {start + index: error for index, error in result.rejected_labels.items()}
        return errors

    def store_blocks(
        self, blocks: Sequence[EventBlock], read_after: JournalTime | None = None
    ) -> None:
        """`read_after` is the journal's end from before the events were read from the queue."""
        if not blocks:
            return
        with self._state_lock, self.store.begin_transaction(), self.store.open_blocks() as table:
            state, max_time = self.read_state(), inf
            if read_after is not None and state.erasure_position > read_after.position:
                max_time = read_after.time
            if state.erasure_log.has_cutoff_after(min(max_time, blocks[0].time_ms / 1000)):
                blocks = [
                    remove_events(block, lambda x, time: state.is_erased(x, min(time, max_time)))
                    for block in blocks
                ]
            table.insert(blocks, self.config.max_retained_bytes)

    def send_proposals(self, proposals: Sequence[Proposal | Command], last: bool = False) -> None:
        self.step(proposals, last=last)

    def submit_command(self, command: Command) -> None:
        self.step([command])
        state, clock = self.read_state(), self.config.clock
        if message := state.command_log.get_error(command.command_id):
            raise StreamAlpError(message)
        deadline = clock.monotonic() + self.config.scrub_timeout_seconds
        while get_erasure(command) and not self._scrub(state.erasure_position):
            if clock.monotonic() > deadline:
                raise StreamAlpError(
                    f"the events are deleted, but an open reader keeps their text in the files of "
                    f"{self.state_directory}; close that reader and repeat the command"
                )
            clock.sleep(_POLL_INTERVAL_SECONDS)

    def read_queued_events(self) -> list[Event]:
        events = []
        for _, value in self.store.read_queue(sys.maxsize):
            with suppress(msgspec.ValidationError):
                events.append(msgspec.json.decode(value, type=Event))
        return events

    def iter_retained_events(self, state: JournalState) -> Iterator[Event]:
        return self._find_retained_events(state, lambda event, time: True)

    def count_queued(self, erasure: EraseEvents) -> int:
        retained_events = self._find_retained_events(self.read_state(), _create_filter(erasure))
        retained_count = sum(1 for _ in retained_events)
        with self.store.begin_transaction():
            return retained_count + len(self.store.find_queued(erasure))

    def subscribe_to_requests(self, reader: str) -> RequestSubscription:
        return _OpenRequestSubscription(self)

    def close(self) -> None:
        self.store.close()

    def _catch_up(self) -> tuple[Replica, LabelCoordinator]:
        with self._state_lock:
            loaded, self._loaded = self._loaded, None
            replica = loaded[0] if loaded else self.snapshots.load(self._matches_journal)[0]
            state = replica.state
            apply_encoded_entries(state, self.store.read_entries_after(state.position))
            state.validate_complete()
            self._loaded = loaded or (
                replica,
                LabelCoordinator(state, HourlyBudget(), replica.models.load_embedder),
            )
            return self._loaded

    def _resolve_labels(
        self, state: JournalState, labels: Sequence[LabelRecord]
    ) -> list[LabelInput]:
        feedback = {i: label for i, label in enumerate(labels) if isinstance(label, Feedback)}
        resolved = resolve_feedback(self.store, state, feedback, self.clock()) if feedback else {}
        return [resolved.get(index, label) for index, label in enumerate(labels)]

    def _find_retained_events(
        self, state: JournalState, is_selected: EventFilter
    ) -> Iterator[Event]:
        """Yield the selected events, except those that the journal holds too."""
        with self.store.open_blocks() as blocks:
            for block in blocks.iter_newest_first():
                for event in filter(None, block.decode_events()):
                    if is_selected(event, block.time_ms / 1000):
                        items = state.item_store.iter_event_items(event.task, str(event.id))
                        if all(item.event.text != event.text for _, item in items):
                            yield event

    def _erase_copies(self, erasure: EraseEvents) -> None:
        self.store.delete_queued(self.store.find_queued(erasure))
        self._dead_letters.erase(erasure)
        with self.store.open_blocks() as blocks:
            blocks.remove_events(_create_filter(erasure))

    def _run_coordinator(
        self,
        coordinator: LabelCoordinator,
        now: float,
        proposals: Sequence[Proposal | Command],
        labels: Sequence[LabelInput],
        last: bool,
    ) -> StepResult:
        """Store one step's entries, and the monotonic time that the next step measures from."""
        state, monotonic_time, elapsed = coordinator.state, None, None
        if self.monotonic_clock is not None:
            monotonic_time = self.monotonic_clock()
            *origin, previous_time = self.store.get_metadata("clock", [0, "", 0.0])
            is_comparable = origin == [state.position, _read_boot_id()]
            elapsed = max(monotonic_time - previous_time, 0.0) if is_comparable else 0.0
        result = coordinator.step(now, proposals, labels, last=last, elapsed_seconds=elapsed)
        self.store.append(result.entries)
        self.store.delete(result.tombstones)
        if result.entries and monotonic_time is not None:
            self.store.set_metadata("clock", [state.position, _read_boot_id(), monotonic_time])
        return result

    def _expire_dead_letters(self, state: JournalState, now: float) -> None:
        elapsed_seconds = abs(now - self.store.get_metadata("dead_letters_expired_at", 0.0))
        is_due = elapsed_seconds >= get_expiry_interval(state.settings)
        if is_due and (cutoff := state.get_sample_cutoff(now)) > -inf:
            self._dead_letters.delete_before(cutoff)
            self.store.set_metadata("dead_letters_expired_at", now)

    def _scrub(self, erasure_position: int) -> bool:
        """Remove erased text from the files. Return False while a reader prevents it."""
        if self.store.is_scrubbed(erasure_position):
            return True
        self.snapshots.delete()
        return self.store.scrub(erasure_position)

    def _resume_scrub(self, erasure_position: int) -> None:
        """Complete the latest erasure, even one whose process was killed."""
        clock = self.config.clock
        if erasure_position and clock.monotonic() >= self._scrub_retry_time:
            try:
                self._scrub(erasure_position)
            except (StreamAlpError, OSError) as error:
                log.warning("erased text is still on disk: %s", error)
                retry_interval = self.config.scrub_retry_interval_seconds
                self._scrub_retry_time = clock.monotonic() + retry_interval

    def _is_erased_after(self, position: int) -> bool:
        """Runs on the snapshot writer's thread, which needs its own connection."""
        with closing(Store(self.state_directory)) as store:
            entries = list(map(decode_entry, store.read_entries_after(position)))
        return any(isinstance(entry.payload, ItemsErased) for entry in entries)

    def _matches_journal(self, snapshot: Snapshot) -> bool:
        state = snapshot.state
        entry = next(map(decode_entry, self.store.read_entries_after(state.position - 1)), None)
        return entry is not None and (entry.position, entry.time) == (state.position, state.time)


class _OpenRequestSubscription(RequestSubscription):
    """An answer closes its request, so a restarted reader needs no stored position."""

    def __init__(self, service: EmbeddedServiceClient) -> None:
        self._service = service
        self._position = 0

    def poll(self, timeout_seconds: float) -> list[Request]:
        clock = self._service.config.clock
        deadline = clock.monotonic() + timeout_seconds
        while True:
            state = self._service.read_state()
            requests = state.request_log.list_open(after_position=self._position)
            self._position = state.position
            remaining_seconds = deadline - clock.monotonic()
            if requests or remaining_seconds <= 0:
                return [state.build_request(request.position) for request in requests]
            clock.sleep(min(remaining_seconds, _POLL_INTERVAL_SECONDS))

    def acknowledge(self) -> None:
        pass
