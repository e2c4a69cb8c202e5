"""Runs a label function as a teacher."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from math import inf

from stream_alp.messages.class_index import ClassIndex
from stream_alp.messages.records import Answer, Label, Request
from stream_alp.state import JournalState
from stream_alp_connectors.client import ServiceClient

log = logging.getLogger(__name__)

LabelFunction = Callable[[Request], Label | None]

_POLL_TIMEOUT_SECONDS = 0.2
# A fast label function's answers share one write. A slow one's are each written at once.
_FLUSH_INTERVAL_SECONDS = 0.1
_MAX_UNKNOWN_LABEL_CHARACTERS = 200


def answer_requests(
    service: ServiceClient,
    judge: LabelFunction,
    *,
    teacher: str | None = None,
    delay_seconds: float = 0.0,
    idle_seconds: float | None = None,
    stop: threading.Event | None = None,
    on_answers: Callable[[int], None] | None = None,
    clock: Callable[[], float] = time.time,
    concurrency: int = 1,
) -> int:
    """Answer each request with `judge(request)`, where None is a skip. Return the answer count.

    A `teacher` gets the requests that are addressed to it or to nobody. Without one, every request
    is answered as its addressee. Each answer waits until `delay_seconds` after its request was
    made, by `clock` (Unix seconds). `on_answers` receives the size of each durable batch. With a
    `concurrency` over 1, that many threads call `judge`.

    Returns when `stop` is set, or after `idle_seconds` with no request. An exception from `judge`
    propagates; the earlier answers are kept, and the next call resumes after them.
    """
    if concurrency < 1:
        raise ValueError(f"concurrency must be 1 or more, got {concurrency!r}")
    stop = stop or threading.Event()
    reader_name = "oracle" if teacher is None else f"teacher-{teacher}"
    subscription = service.subscribe_to_requests(reader_name)
    buffer = _AnswerBuffer(service, on_answers)
    last_active_time = time.monotonic()
    while not stop.is_set():
        polled = subscription.poll(_POLL_TIMEOUT_SECONDS)
        if not polled:
            if idle_seconds is not None and time.monotonic() - last_active_time >= idle_seconds:
                break
            continue
        requests = [x for x in polled if teacher is None or x.teacher in (None, teacher)]
        schedule = _schedule_answers(requests, service.read_state(), delay_seconds, clock())
        calls = _CallPool(lambda x: _build_answer(x, judge(x), teacher), buffer, concurrency)
        try:
            for request, due_time in schedule:
                if due_time > time.monotonic():
                    calls.collect_answers(0, due_time)
                    buffer.flush()
                if stop.wait(due_time - time.monotonic()) or calls.error:
                    break
                calls.submit(request)
        finally:
            calls.close()
        if calls.error:
            raise calls.error
        if not stop.is_set():
            subscription.acknowledge()
        if requests:
            last_active_time = time.monotonic()
    return buffer.sent_count


class _AnswerBuffer:
    def __init__(self, service: ServiceClient, on_answers: Callable[[int], None] | None) -> None:
        self._service = service
        self._on_answers = on_answers
        self._answers: list[Answer] = []
        self._last_flush_time = time.monotonic()
        self.sent_count = 0

    def add(self, answer: Answer) -> None:
        self._answers.append(answer)
        if time.monotonic() - self._last_flush_time >= _FLUSH_INTERVAL_SECONDS:
            self.flush()

    def flush(self) -> None:
        answers, self._answers = self._answers, []
        if answers:
            self._service.send_labels(answers)
            self._last_flush_time = time.monotonic()
            self.sent_count += len(answers)
            if self._on_answers is not None:
                self._on_answers(len(answers))


class _CallPool:
    """Runs `concurrency` calls at most. Only the caller's thread uses the service's client."""

    def __init__(
        self, build_answer: Callable[[Request], Answer], buffer: _AnswerBuffer, concurrency: int
    ) -> None:
        self._build_answer, self._buffer, self._concurrency = build_answer, buffer, concurrency
        self._executor = ThreadPoolExecutor(concurrency) if concurrency > 1 else None
        self._pending: set[Future[Answer]] = set()
        # The first failure in a thread. It is raised once the other calls' answers are durable.
        self.error: BaseException | None = None

    def submit(self, request: Request) -> None:
        if self._executor is None:
            self._buffer.add(self._build_answer(request))
        else:
            self._pending.add(self._executor.submit(self._build_answer, request))
            self.collect_answers(self._concurrency - 1)

    def collect_answers(self, max_pending_count: int, deadline: float = inf) -> None:
        while len(self._pending) > max_pending_count and time.monotonic() < deadline:
            done, self._pending = wait(self._pending, _FLUSH_INTERVAL_SECONDS, FIRST_COMPLETED)
            if not done:
                self._buffer.flush()
            for future in done:
                self.error = self.error or future.exception()
                if future.exception() is None:
                    self._buffer.add(future.result())

    def close(self) -> None:
        if self._executor is not None:
            self._executor.shutdown(wait=False)
        self.collect_answers(0)
        self._buffer.flush()


def _schedule_answers(
    requests: list[Request], state: JournalState, delay_seconds: float, now: float
) -> list[tuple[Request, float]]:
    """Return the requests that still need an answer, each with its monotonic due time.

    The delay counts from each request's creation, so that waiting for one delays no other.
    """
    due_time = time.monotonic() + delay_seconds
    schedule = []
    for request in requests:
        position = state.find_request_position(request.request)
        if position is None:
            # The journal can lag behind the requests. An older unknown request was erased.
            if state.is_future_request(request.request):
                schedule.append((request, due_time))
        elif state.needs_answer(position):
            age_seconds = max(0.0, now - state.request_log.get(position).time)
            schedule.append((request, due_time - age_seconds))
    return schedule


def _build_answer(request: Request, label: Label | None, teacher: str | None) -> Answer:
    if label is None:
        return Answer(request.request, skip=True, teacher=teacher)
    class_index = ClassIndex(request.classes).get_index(label)
    if class_index is None:
        # The coordinator dead-letters it. Raising would fail on the same request at every start.
        log.warning("the answer to %s is not one of the classes", request.request)
        return Answer(request.request, str(label)[:_MAX_UNKNOWN_LABEL_CHARACTERS], teacher=teacher)
    return Answer(request.request, request.classes[class_index], teacher=teacher)
