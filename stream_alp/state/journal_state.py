"""JournalState: the parts of the state, and the queries that join them."""

from collections.abc import Iterator
from copy import copy
from itertools import chain, takewhile
from math import inf
from typing import Self

import msgspec
from msgspec import field
from msgspec.structs import replace

from stream_alp.errors import JournalError
from stream_alp.messages.commands import EraseEvents
from stream_alp.messages.records import Event, Label, Request
from stream_alp.settings import Settings
from stream_alp.state.audit_log import AuditLog
from stream_alp.state.base import Part, Row
from stream_alp.state.budget_usage import BudgetUsage
from stream_alp.state.change_log import ChangeLog
from stream_alp.state.clock import DAY, ClockStep, Timeline
from stream_alp.state.erasure_log import ErasureLog
from stream_alp.state.items import ItemStore, StoredItem, Vote
from stream_alp.state.paged_dict import DEFAULT_PAGE_SPAN
from stream_alp.state.requests import RequestLog, RequestState
from stream_alp.state.table_store import TableStore
from stream_alp.state.training_log import TrainingExample, TrainingLog

# An example's index in the training log, the example, and its item.
IndexedExample = tuple[int, TrainingExample, StoredItem]

DEFAULT_EVENT_RETENTION_DAYS = 7.0
_MAX_POSITION_DIGITS = 18


class JournalTime(Row, frozen=True):
    """An entry's position and time."""

    position: int
    time: float


class CommandLog(Part):
    """The ids of the commands that were executed or rejected."""

    _errors: dict[str, str | None] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self._errors)

    def __contains__(self, command_id: str) -> bool:
        return command_id in self._errors

    def get_error(self, command_id: str) -> str | None:
        """Return why the command was rejected, or None. Raises KeyError if it is not handled."""
        return self._errors[command_id]

    # Mutators

    def add(self, command_id: str, error: str | None = None) -> None:
        self._errors[command_id] = error


class JournalState(Part):
    """The result of applying the journal up to `position`, equal in every process.

    Only `apply_entry` changes it. It is not thread-safe: give another thread a `copy`.
    """

    position: int = 0
    time: float = 0.0
    settings: Settings = field(default_factory=Settings)
    # The prefix of new request ids.
    service: str = ""
    # For each restore, its position and the name that the service had before it.
    former_services: tuple[tuple[int, str], ...] = ()

    page_span: int = DEFAULT_PAGE_SPAN
    item_store: ItemStore = field(default_factory=ItemStore)
    request_log: RequestLog = field(default_factory=RequestLog)
    training_log: TrainingLog = field(default_factory=TrainingLog)
    audit_log: AuditLog = field(default_factory=AuditLog)
    command_log: CommandLog = field(default_factory=CommandLog)
    change_log: ChangeLog = field(default_factory=ChangeLog)
    erasure_log: ErasureLog = field(default_factory=ErasureLog)
    budget_usage: BudgetUsage = field(default_factory=BudgetUsage)
    table_store: TableStore = field(default_factory=TableStore)

    # Totals over the whole journal, which erasure does not lower.
    event_count: int = 0
    request_count: int = 0
    answer_count: int = 0
    submitted_example_count: int = 0
    # The labeled and the unlabeled examples that are now in the training log.
    labeled_count: int = 0
    unlabeled_count: int = 0

    # The latest erasure or expiry, and the latest that may have covered a submitted example.
    erasure: JournalTime | None = None
    example_erasure: JournalTime | None = None
    # None until a release that has retention writes to the journal.
    retention_start: JournalTime | None = None
    # The time of the latest expiry under the current settings.
    expiry_time: float | None = None
    clock_steps: tuple[ClockStep, ...] = ()
    # Where the serving or the shadow settings last changed, which starts a new comparison.
    comparison_position: int = 0
    # Where classes were last renamed or merged.
    renaming_position: int = 0

    @classmethod
    def create(cls, page_span: int) -> Self:
        """Return an empty state that compresses its rows in pages of `page_span` positions."""
        return cls(
            page_span=page_span,
            item_store=ItemStore.create(page_span),
            request_log=RequestLog.create(page_span),
            training_log=TrainingLog.create(page_span),
        )

    def copy(self) -> Self:
        """Return a state that shares nothing mutable with this one."""
        return copy(self)

    def copy_for_reporting(self) -> Self:
        """Return a cheaper copy for another thread, which must not apply entries to it.

        Its per-task request counts may include later requests.
        """
        state = copy(replace(self, budget_usage=BudgetUsage()))
        state.budget_usage = self.budget_usage.copy_for_reporting()
        return state

    @property
    def vote_count(self) -> int:
        return self.answer_count + self.submitted_example_count

    @property
    def original_service(self) -> str:
        """The name that the service was created with, which a restore does not change."""
        return self.get_service_name(0)

    @property
    def erasure_position(self) -> int:
        """The position of the latest erasure or expiry, or 0."""
        return 0 if self.erasure is None else self.erasure.position

    @property
    def event_retention_seconds(self) -> float:
        """How long to retain a scored event that is in no events topic, for feedback."""
        settings, start = self.settings, self.retention_start
        if (days := settings.event_retention_days) is None:
            # Release 0.1.0 promised that this setting stores no unrequested event.
            is_opted_out = settings.samples_per_hour == 0 and (not start or start.position > 1)
            limits = settings.sample_retention_days or inf, settings.label_retention_days or inf
            days = 0.0 if is_opted_out else min(DEFAULT_EVENT_RETENTION_DAYS, *limits)
        return max(days * DAY, settings.feedback_window_seconds or 0.0)

    @property
    def table(self) -> bytes | None:
        """The stored form of the pinned static table, if the journal holds one."""
        return self.table_store.find(self.settings.static_pin)

    @property
    def is_table_missing(self) -> bool:
        """Whether the settings need a pinned table that is not stored, or not yet read."""
        settings = self.settings
        return settings.features == "static" and bool(settings.static_pin) and self.table is None

    def validate_complete(self) -> None:
        """Call at the journal's end. Raises JournalError if it is empty or has lost entries."""
        if self.position == 0:
            raise JournalError("the journal is empty; run `stream-alp init`, or restore a backup")
        if missing_ids := self.item_store.missing_ids:
            raise JournalError(
                f"the journal has lost {len(missing_ids)} entries, the first at position "
                f"{min(missing_ids)}; restore it from a backup"
            )
        if self.is_table_missing:
            raise JournalError("the journal's static table is damaged; restore it from a backup")

    def get_service_name(self, position: int) -> str:
        """Return the service's name at `position`. Each restore gives it a new one."""
        return next((name for end, name in self.former_services if position < end), self.service)

    def format_request_id(self, position: int) -> str:
        return f"{self.get_service_name(position)}-{position}"

    def find_request_position(self, request_id: str) -> int | None:
        """Return the position of the request, or None if it is foreign, unknown or erased."""
        service, _, digits = request_id.rpartition("-")
        if not digits.isdecimal() or len(digits) > _MAX_POSITION_DIGITS:
            return None
        position = int(digits)
        is_known = service == self.get_service_name(position) and position in self.request_log
        return position if is_known else None

    def is_future_request(self, request_id: str) -> bool:
        """Return whether `request_id` names a position that this state has not yet reached."""
        digits = request_id.rpartition("-")[2]
        is_position = digits.isdecimal() and len(digits) <= _MAX_POSITION_DIGITS
        return is_position and int(digits) > self.position

    def build_request(self, position: int) -> Request:
        """Return the record that teachers receive for the request at `position`."""
        request = self.request_log.get(position)
        event = self.item_store.get(request.item_id).event
        return Request(
            request=self.format_request_id(position),
            id=event.id,
            task=event.task,
            text=event.text,
            features=msgspec.json.decode(event.features),
            classes=self.settings.get_classes(event.task),
            expires=request.expires,
            teacher=request.teacher,
        )

    def get_requested_item(self, position: int) -> StoredItem:
        """Return the item of the request at `position`."""
        return self.item_store.get(self.request_log.get(position).item_id)

    def list_replies(self, position: int) -> list[Vote]:
        """Return the current votes, including skips, that reply to the request at `position`."""
        votes = self.get_requested_item(position).votes
        return [vote for vote in votes if vote.request_position == position]

    def needs_answer(self, position: int) -> bool:
        """Return whether the request is open, or has expired with no reply and no label."""
        if self.request_log.is_open(position):
            return True
        return self.get_requested_item(position).label is None and not self.list_replies(position)

    def find_first_request(self, item: StoredItem) -> RequestState | None:
        positions = item.request_positions
        return self.request_log.get(positions[0]) if positions else None

    def has_open_request(self, item: StoredItem) -> bool:
        return any(map(self.request_log.is_open, item.request_positions))

    def is_voted_or_awaited(self, item_id: int) -> bool:
        """Return whether the item has a vote or an open request, or awaits aggregation."""
        item = self.item_store.get(item_id)
        return bool(
            item.votes or self.has_open_request(item) or self.item_store.is_pending(item_id)
        )

    def find_audit_label(self, item: StoredItem) -> Label | None:
        """Return the label that an audit of `item` is scored against, or None."""
        settings = self.settings
        if not settings.audit_flags:
            return item.label
        votes = (vote for vote in item.votes if settings.may_answer_audits(vote.teacher))
        labels = [vote.label for vote in votes if vote.label is not None]
        return item.label if item.label in labels else next(reversed(labels), None)

    def find_requested_duplicate(self, fingerprint: str) -> int | None:
        """Return the id of the latest item with this content, if it has a vote or awaits one."""
        item_id = self.item_store.find_latest_id(fingerprint)
        return item_id if item_id is not None and self.is_voted_or_awaited(item_id) else None

    def iter_training_examples(self, start_index: int = 0) -> Iterator[IndexedExample]:
        """Yield the examples from `start_index`, except those that are withdrawn or missing."""
        items = self.item_store
        for index in range(start_index, len(self.training_log)):
            example = self.training_log.get(index)
            if example is not None and not items.is_missing(example.item_id):
                yield index, example, items.get(example.item_id)

    def iter_training_batches(
        self, start_index: int, batch_size: int
    ) -> Iterator[list[IndexedExample]]:
        """Return `iter_training_examples` in lists that each span `batch_size` indices.

        Entries that are applied after this call do not change the result.
        """
        indices = range(start_index, len(self.training_log))
        if len(indices) <= batch_size:
            return iter([list(self.iter_training_examples(start_index))] if indices else [])
        items, missing_ids = self.item_store.copy_items(), self.item_store.missing_ids
        examples = self.training_log.copy_examples()

        def read_batch(batch_indices: range) -> list[IndexedExample]:
            pairs = [
                (index, example)
                for index, example in zip(
                    batch_indices, examples.find_many(batch_indices), strict=True
                )
                if example is not None and example.item_id not in missing_ids
            ]
            rows = items.find_many([example.item_id for _, example in pairs])
            return [(*pair, item) for pair, item in zip(pairs, rows, strict=True) if item]

        offsets = range(0, len(indices), batch_size)
        return (read_batch(indices[offset : offset + batch_size]) for offset in offsets)

    def find_votes(
        self, teacher: str | None, since: float | None, until: float | None, clock_step: float = 0.0
    ) -> Iterator[tuple[int, Vote]]:
        """Yield the item id and vote for each vote that matches every condition that is not None.

        `clock_step` is the seconds from the journal's clock to that of `since` and `until`.
        """
        timeline = Timeline(self.clock_steps, clock_step)
        for item_id, item in self.item_store.search(teacher):
            for vote in item.votes:
                if teacher in (None, vote.teacher):
                    earliest, latest = timeline.get_bounds(vote.position, vote.time)
                    if (since is None or latest >= since) and (until is None or earliest < until):
                        yield item_id, vote

    def find_items_to_erase(self, erasure: EraseEvents) -> list[int]:
        """Return the ids of the items that match `erasure`."""
        # The empty task is the default, which a page omits.
        timeline, items = Timeline(self.clock_steps), self.item_store.search(erasure.task or None)
        if (task := erasure.task) is not None and erasure.ids is not None:
            found = (self.item_store.iter_event_items(task, event_id) for event_id in erasure.ids)
            items = iter(sorted(dict(chain.from_iterable(found)).items()))
        return [
            item_id
            for item_id, item in items
            if erasure.matches(
                item.event.task, item.event.id, timeline.get_bounds(item_id, item.time)[0]
            )
        ]

    def iter_items_before(
        self, time: float, is_unanswered: bool
    ) -> Iterator[tuple[int, StoredItem]]:
        """Yield at least the items that were stored before `time`, or only the unanswered ones."""
        if time == -inf:
            return iter(())
        items = (
            self.item_store.iter_unanswered() if is_unanswered else self.item_store.iter_with_ids()
        )
        # Without a clock step, times ascend.
        return items if self.clock_steps else takewhile(lambda pair: pair[1].time < time, items)

    def is_erased(self, event: Event, time: float) -> bool:
        """Return whether an erasure covered `event`, a copy that existed elsewhere at `time`."""
        return self.erasure_log.covers(self.original_service, event.task, event.id, time)

    def get_sample_cutoff(self, now: float) -> float:
        """Return the time before which stored unlabeled events have expired, or -inf."""
        cutoff = now - (self.settings.sample_retention_days or inf) * DAY
        if (start := self.retention_start) is None:
            return -inf
        _, start_time = Timeline(self.clock_steps).get_bounds(start.position, start.time)
        return cutoff if start_time < cutoff else -inf
