"""Leases a service's open requests to the page's clients, and submits their answers."""

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from hashlib import sha256
from math import ceil
from pathlib import Path
from typing import NamedTuple

from stream_alp.messages.records import Answer, encode
from stream_alp.settings import Settings
from stream_alp.state import JournalState
from stream_alp_connectors.http.labeling.leases import GracePeriod, LeaseTable
from stream_alp_connectors.http.labeling.schemas import (
    ClassList,
    Notice,
    PageAnswer,
    RequestView,
    SyncRequest,
    SyncResponse,
)
from stream_alp_connectors.http.labeling.shared_state import SharedState
from stream_alp_connectors.http.labeling.views import build_class_list, format_features

_MAX_REMEMBERED_SEQUENCES = 10_000


class _PendingAnswer(NamedTuple):
    """A durable answer whose request is still open in the state."""

    time: float
    teacher: str
    has_label: bool


class LabelingService:
    """The labeling view's server-side state. Thread-safe. See `GracePeriod` for `lease_marker`."""

    def __init__(self, shared: SharedState, lease_marker: Path | None) -> None:
        self._shared = shared
        self._config = config = shared.config
        self._leases = LeaseTable(config.lease_ttl_seconds)
        with shared.read() as state:
            self._grace_period = GracePeriod(state.position, lease_marker, config)
            self._load_class_lists(state.settings)
        self._pending_answers: dict[int, _PendingAnswer] = {}
        # By teacher and request position. A delayed retry must not undo a later correction.
        self._sequences = OrderedDict[tuple[str, int], int]()

    def sync_client(self, teacher: str, sync: SyncRequest) -> SyncResponse:
        """Submit the answers in `sync` as `teacher`, and renew the client's lease."""
        with self._shared.read() as state:
            rejections, duplicate_ids = self._submit_answers(state, teacher, sync.answers)
            if sync.answers:
                state = self._shared.refresh()
            if state.settings is not self._settings:
                self._load_class_lists(state.settings)
            history = _find_positions(state, (x for x in sync.answered_ids if x not in rejections))
            self._update_pending_answers(state, teacher, history.values())
            requests, pending = state.request_log.list_open_for(teacher), self._pending_answers
            available = [x.position for x in requests if x.position not in pending]
            claimed = _find_positions(state, sync.leased_ids)
            positions = self._renew_lease(sync, list(claimed.values()), available)
            leased = {state.format_request_id(position): position for position in positions}
            is_current = sync.classes_version == self._classes_version
            return SyncResponse(
                new_requests=[_build_view(state, p) for x, p in leased.items() if x not in claimed],
                revocations={
                    request_id: self._explain_revocation(state, claimed.get(request_id))
                    for request_id in sync.leased_ids
                    if request_id not in leased
                },
                rejections=rejections,
                duplicate_ids=duplicate_ids,
                class_list_names={
                    x: _get_list_name(state, p) for x, p in (history | leased).items()
                },
                classes_version=self._classes_version,
                class_lists=None if is_current else self._class_lists,
                answer_window_seconds=self._config.answer_window_seconds,
                open_count=len(available),
                labeled_count=state.item_store.vote_counts.get(teacher, 0)
                + sum(x.teacher == teacher and x.has_label for x in pending.values()),
                idle_notice=None if leased else self._explain_idleness(state, len(available)),
                warning=self._get_warning(state.settings, teacher),
            )

    def _load_class_lists(self, settings: Settings) -> None:
        self._settings = settings
        self._class_lists: dict[str, ClassList] = {
            name: build_class_list(settings, name) for name in settings.class_catalog.indices
        }
        self._classes_version = sha256(encode(self._class_lists)).hexdigest()[:16]

    def _submit_answers(
        self, state: JournalState, teacher: str, page_answers: Sequence[PageAnswer]
    ) -> tuple[dict[str, str], list[str]]:
        """Make the valid answers durable. Return the `rejections` and the `duplicate_ids`."""
        rejections, duplicate_ids = {}, []
        accepted: dict[int, tuple[int, Answer]] = {}
        for given in page_answers:
            position = state.find_request_position(given.request_id)
            if position is None:
                rejections[given.request_id] = "its item no longer exists"
                continue
            classes = state.settings.get_class_index(state.get_requested_item(position).event.task)
            label = None if given.label is None else classes.find_label(given.label)
            if not state.request_log.get(position).accepts_teacher(teacher):
                rejections[given.request_id] = "its request is for another teacher"
            elif label is None and given.label is not None:
                rejections[given.request_id] = "its label is no longer one of the classes"
            elif given.sequence >= self._sequences.get((teacher, position), 0):
                answer = Answer(given.request_id, label, label is None, teacher)
                accepted[position] = given.sequence, answer
                if self._find_respondents(state, position) - {teacher}:
                    duplicate_ids.append(given.request_id)
        if accepted:
            self._shared.client.send_labels([answer for _, answer in accepted.values()])
        now = self._config.clock.monotonic()
        for position, (sequence, answer) in accepted.items():
            self._pending_answers[position] = _PendingAnswer(now, teacher, not answer.skip)
            self._sequences[teacher, position] = sequence
            self._sequences.move_to_end((teacher, position))
        while len(self._sequences) > _MAX_REMEMBERED_SEQUENCES:
            self._sequences.popitem(last=False)
        return rejections, duplicate_ids

    def _find_respondents(self, state: JournalState, position: int) -> set[str | None]:
        teachers = {vote.teacher for vote in state.list_replies(position)}
        pending = self._pending_answers.get(position)
        return teachers if pending is None else teachers | {pending.teacher}

    def _update_pending_answers(
        self, state: JournalState, teacher: str, answered_positions: Iterable[int]
    ) -> None:
        """A tab's history restores the pending answers that the previous server accepted."""
        restored = _PendingAnswer(self._config.clock.monotonic(), teacher, False)
        answers = dict.fromkeys(answered_positions, restored) | self._pending_answers
        self._pending_answers = {p: x for p, x in answers.items() if state.request_log.is_open(p)}

    def _renew_lease(
        self, sync: SyncRequest, claimed: list[int], available: list[int]
    ) -> list[int]:
        if sync.is_closing:
            self._leases.release(sync.client_id)
            return []
        grace_period, now = self._grace_period, self._config.clock.monotonic()
        if grace_period.remaining_seconds:
            available = [x for x in available if x > grace_period.position or x in claimed]
        if positions := self._leases.renew(sync.client_id, claimed, available, now):
            grace_period.record_lease()
        return positions

    def _explain_revocation(self, state: JournalState, position: int | None) -> str:
        if position is None:
            return "was erased"
        if self._find_respondents(state, position):
            return "was answered elsewhere"
        return "went to another labeller" if state.request_log.is_open(position) else "expired"

    def _explain_idleness(self, state: JournalState, open_count: int) -> Notice:
        budget = state.settings.labels_per_hour
        if open_count and (seconds := ceil(self._grace_period.remaining_seconds)):
            detail = "Pages that were already open are reclaiming their items."
            return Notice("The server has just started", f"{detail} Yours come in {seconds} s.")
        if open_count:
            detail = "Keep this page open: a new item, or one that they release, will appear here."
            return Notice("Other labellers have every waiting item", detail)
        if not budget:
            detail = "An owner can resume it with `stream-alp configure --labels-per-hour N`."
            return Notice("Labelling is paused, because the budget is 0", detail)
        if state.budget_usage.count_requests(self._config.clock.time()) >= budget:
            detail = (
                f"All {budget:,} requests are made. Keep this page open: more come within an hour."
            )
            return Notice("This hour's budget is spent", detail)
        if not state.event_count and not state.request_count:
            detail = "Items appear here once `stream-alp run` or `stream-alp serve` scores events."
            return Notice("No events have arrived yet", detail)
        detail = "Keep this page open: the next item appears when a running worker asks for one."
        return Notice("Nothing to label right now", detail)

    def _get_warning(self, settings: Settings, teacher: str) -> str | None:
        if settings.teachers and teacher not in settings.teachers:
            return (
                f"This service addresses requests to named teachers, and {teacher} is not one. "
                "Sign in under such a name, or ask an owner to add yours."
            )
        now = self._config.clock.monotonic()
        oldest_time = min((x.time for x in self._pending_answers.values()), default=now)
        if now - oldest_time > self._config.journal_timeout_seconds:
            return "Answers are saved, but no worker is reading them. Is `stream-alp run` running?"
        return None


def _find_positions(state: JournalState, request_ids: Iterable[str]) -> dict[str, int]:
    return {x: p for x in request_ids if (p := state.find_request_position(x)) is not None}


def _get_list_name(state: JournalState, position: int) -> str:
    settings, task = state.settings, state.get_requested_item(position).event.task
    return settings.class_catalog.get_list_name(settings.get_group(task))


def _build_view(state: JournalState, position: int) -> RequestView:
    request = state.build_request(position)
    features = format_features(request.features)
    return RequestView(request.request, request.task, request.text, features)
