"""Imports open requests into a Label Studio project, and submits its annotations as answers.

The bridge stores nothing locally. The project's tasks record what was imported, and each task's
`meta` records which answers were sent, so a retracted label is not sent again.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from stream_alp.errors import InvalidSettingsError, TransientError
from stream_alp.messages.class_index import ClassIndex
from stream_alp.messages.records import Answer, encode
from stream_alp.settings import Settings
from stream_alp.state import JournalState
from stream_alp_connectors.client import ServiceClient
from stream_alp_connectors.label_studio import conversion
from stream_alp_connectors.label_studio.client import (
    Annotation,
    LabelStudioClient,
    NotFoundError,
    Task,
    TransientApiError,
    UnreachableError,
)

log = logging.getLogger(__name__)

# With one maximal request added, this stays below the 1 MB that proxies commonly allow.
_IMPORT_BATCH_BYTES = 400_000
_MAX_RETRY_INTERVAL_SECONDS = 60.0
_MAX_TITLE_CHARACTERS = 50
_ANNOTATOR_PREFIX = "label-studio-"
_SENT_LABELS_KEY = "stream_alp_sent"

# The labels of one request. None is a skip.
LabelsByTeacher = dict[str, str | None]


class BridgeTiming(NamedTuple):
    """The bridge's intervals, and the monotonic clock that measures them."""

    # A change can be committed long after its timestamp, so consecutive polls overlap.
    poll_overlap_seconds: float = 60.0
    # Bulk actions in Label Studio can change a task without updating its timestamp.
    full_scan_interval_seconds: float = 3600.0
    # How long an import that got no response may still be running.
    import_timeout_seconds: float = 120.0
    clock: Callable[[], float] = time.monotonic


class Bridge:
    """Synchronizes `service` with `project_id`, or with a project that it finds or creates.

    With a `teacher`, all annotations are that teacher's. Otherwise each annotator is a teacher.
    Raises InvalidSettingsError if the service has named teachers and `teacher` is not one.
    """

    def __init__(
        self,
        service: ServiceClient,
        client: LabelStudioClient,
        project_id: int | None = None,
        teacher: str | None = None,
        timing: BridgeTiming = BridgeTiming(),  # noqa: B008 - It is immutable.
    ) -> None:
        teachers = service.read_state().settings.teachers
        if teachers and teacher not in teachers:
            raise InvalidSettingsError(
                f"every request is addressed to a teacher; give --teacher, one of {list(teachers)}"
            )
        self._service, self._client, self._teacher, self._timing = service, client, teacher, timing
        self.project_id = (
            client.get_project(project_id).id if project_id else self._ensure_project()
        )
        self._imported_ids: set[str] = set()
        # When each request whose import got no response may be imported again.
        self._retry_times: dict[str, float] = {}
        # The request ids and the warning time of each import that Label Studio has queued.
        self._queued_imports: dict[int, tuple[list[str], float]] = {}
        self._changed_since: datetime | None = None
        self._next_full_scan_time = -math.inf
        # Whether answers may have been sent without being recorded in `meta`.
        self._was_interrupted = True

    def run(self, stop: threading.Event, poll_interval_seconds: float) -> None:
        """Call `sync` until `stop` is set, with exponential backoff after a TransientError."""
        delay = poll_interval_seconds
        while not stop.is_set():
            try:
                self.sync()
                delay = poll_interval_seconds
            except TransientError as error:
                delay = max(poll_interval_seconds, min(2 * delay, _MAX_RETRY_INTERVAL_SECONDS))
                log.warning("%s; retrying in %.0f s", error, delay)
            stop.wait(delay)

    def sync(self) -> tuple[int, int]:
        """Synchronize once. Return the counts of imported requests and of sent answers."""
        self._check_queued_imports()
        sent_count = self._scan_project()
        imported_count = self._import_open_requests()
        if imported_count or sent_count:
            log.info("imported %d requests and sent %d answers", imported_count, sent_count)
        return imported_count, sent_count

    def _ensure_project(self) -> int:
        state = self._service.read_state()
        # The service's original name, which a restore does not change.
        title = f"stream-alp {state.get_service_name(1)}"
        if self._teacher is not None:
            title = f"{title} {self._teacher}"
        if len(title) > _MAX_TITLE_CHARACTERS:
            raise InvalidSettingsError("the teacher's name is too long for a title; give --project")
        guidance = conversion.format_instructions(state.settings)
        fields = {"expert_instruction": guidance, "show_instruction": True} if guidance else {}
        project = self._client.find_project(title)
        if project is None:
            fields |= {"title": title, "label_config": conversion.LABEL_CONFIG}
            return self._client.create_project(fields).id
        if fields:
            self._client.update_project(project.id, fields)
        return project.id

    def _scan_project(self) -> int:
        """Read the changed tasks, send their new answers, and return the count of those."""
        start_time, server_time = self._timing.clock(), self._client.server_time
        is_full_scan = start_time >= self._next_full_scan_time
        was_interrupted, self._was_interrupted = self._was_interrupted, True
        since = None if is_full_scan else self._changed_since
        seen_ids: set[str] = set()
        sent_count = 0
        for page in self._client.iter_task_pages(self.project_id, since):
            state = self._service.read_state()
            tasks = []
            for task in page:
                request_id = str(task.data.get("request"))
                if (position := state.find_request_position(request_id)) is None:
                    continue
                if request_id in seen_ids and not task.annotations:
                    # A duplicate from a second bridge, or from an import that outlived its sender.
                    with suppress(NotFoundError):
                        self._client.delete_task(task.id)
                    continue
                seen_ids.add(request_id)
                journaled = self._get_journaled_labels(state, position) if was_interrupted else {}
                tasks.append((task, journaled))
            sent_count += self._send_changed_answers(tasks, state.settings)
        self._imported_ids |= seen_ids
        self._was_interrupted = False
        overlap = timedelta(seconds=self._timing.poll_overlap_seconds)
        self._changed_since = server_time and server_time - overlap
        if is_full_scan:
            self._next_full_scan_time = start_time + self._timing.full_scan_interval_seconds
        return sent_count

    def _send_changed_answers(
        self, tasks: Sequence[tuple[Task, LabelsByTeacher]], settings: Settings
    ) -> int:
        """Each task comes with the labels that were sent but may be missing from its `meta`."""
        answers: list[Answer] = []
        new_metas: dict[int, dict[str, Any]] = {}
        for task, journaled in tasks:
            meta = task.meta or {}
            classes = settings.get_class_index(str(task.data.get("task")))
            current = self._get_annotated_labels(task.annotations, classes)
            recorded = meta.get(_SENT_LABELS_KEY, {})
            previous = recorded | journaled
            # A deleted annotation becomes a skip, which withdraws its label.
            withdrawn = {name: None for name, label in previous.items() if label is not None}
            answers += [
                Answer(task.data["request"], label, skip=label is None, teacher=name)
                for name, label in (withdrawn | current).items()
                if name not in previous or previous[name] != label
            ]
            if current != recorded:
                new_metas[task.id] = meta | {_SENT_LABELS_KEY: current}
        if answers:
            self._service.send_labels(answers)
        # `meta` is written last, so a crash in between repeats an answer and never loses one.
        for task_id, meta in new_metas.items():
            with suppress(NotFoundError):
                self._client.set_meta(task_id, meta)
        return len(answers)

    def _get_annotated_labels(
        self, annotations: Sequence[Annotation], classes: ClassIndex
    ) -> LabelsByTeacher:
        labels: LabelsByTeacher = {}
        # Each teacher's latest label wins, even over a later skip.
        for annotation in sorted(annotations, key=lambda x: x.updated_at):
            name = self._teacher or f"{_ANNOTATOR_PREFIX}{annotation.completed_by}"
            label = conversion.extract_label(annotation)
            if label is not None and (index := classes.get_index(label)) is not None:
                label = str(classes.labels[index])
            labels[name] = labels.get(name) if label is None else label
        return labels

    def _get_journaled_labels(self, state: JournalState, position: int) -> LabelsByTeacher:
        """Return the replies to the request at `position` under this bridge's teacher names."""
        return {
            name: None if vote.label is None else str(vote.label)
            for vote in state.list_replies(position)
            if (name := vote.teacher) is not None
            and (name == self._teacher if self._teacher else name.startswith(_ANNOTATOR_PREFIX))
        }

    def _check_queued_imports(self) -> None:
        now = self._timing.clock()
        for import_id, (request_ids, warning_time) in list(self._queued_imports.items()):
            try:
                is_complete = self._client.is_import_complete(self.project_id, import_id)
            except NotFoundError:
                # A full scan finds those that were stored, and the rest are imported again.
                self._imported_ids.difference_update(request_ids)
                self._next_full_scan_time, is_complete = -math.inf, True
            if is_complete:
                del self._queued_imports[import_id]
            elif now >= warning_time:
                log.warning("Label Studio has not finished import %d yet", import_id)
                self._queued_imports[import_id] = request_ids, math.inf

    def _import_open_requests(self) -> int:
        state, clock = self._service.read_state(), self._timing.clock
        self._retry_times = {key: x for key, x in self._retry_times.items() if x > clock()}
        tasks = [
            conversion.build_task_data(state.build_request(request.position))
            for request in state.request_log.list_open_for(self._teacher)
            if (request_id := state.format_request_id(request.position)) not in self._imported_ids
            and request_id not in self._retry_times
        ]
        for batch in _split_batches(tasks):
            request_ids = [data["request"] for data in batch]
            try:
                import_id = self._client.import_tasks(self.project_id, batch)
            except TransientApiError as error:
                if not isinstance(error, UnreachableError):
                    retry_time = clock() + self._timing.import_timeout_seconds
                    self._retry_times |= dict.fromkeys(request_ids, retry_time)
                raise
            self._imported_ids.update(request_ids)
            if import_id is not None:
                warning_time = clock() + self._timing.import_timeout_seconds
                self._queued_imports[import_id] = request_ids, warning_time
        return len(tasks)


def _split_batches(tasks: Sequence[dict[str, Any]]) -> Iterator[Sequence[dict[str, Any]]]:
    start = byte_count = 0
    for end, data in enumerate(tasks, 1):
        byte_count += len(encode(data))
        if byte_count >= _IMPORT_BATCH_BYTES or end == len(tasks):
            yield tasks[start:end]
            start, byte_count = end, 0
