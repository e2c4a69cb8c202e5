"""Label requests, and which of them are open."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Self

from msgspec import field
from msgspec.structs import replace

from stream_alp.journal import Reason
from stream_alp.state.base import Part, Row, add_count
from stream_alp.state.paged_dict import PagedDict


class RequestState(Row, frozen=True):
    """A label request, identified by its journal `position`. Times are in the budget's unit."""

    position: int
    item_id: int
    # None if any teacher may answer.
    teacher: str | None
    reason: Reason
    time: float
    expires: float
    is_teacher_chosen_by_learner: bool = False

    def accepts_teacher(self, teacher: str | None) -> bool:
        """Return whether the request is unaddressed, or addressed to `teacher`."""
        return self.teacher in (None, teacher)


class _Requests(PagedDict[RequestState]):
    row_type = RequestState


class RequestLog(Part):
    """The requests for stored items by position, oldest first.

    A request is open until it gets a reply or expires.
    """

    _requests: _Requests = field(default_factory=_Requests)
    _open_requests: dict[int, RequestState] = field(default_factory=dict)
    _counts_by_teacher: dict[str, int] = field(default_factory=dict)
    _consecutive_expirations: dict[str, int] = field(default_factory=dict)

    @classmethod
    def create(cls, page_span: int) -> Self:
        return cls(_Requests(_span=page_span))

    def __contains__(self, position: int) -> bool:
        return position in self._requests

    def get(self, position: int) -> RequestState:
        """Return the request. Raises KeyError if there is none, or if its item was erased."""
        return self._requests[position]

    def iter_requests(self) -> Iterator[RequestState]:
        return (request for _, request in self._requests.iter_items())

    def iter_newest_first(self) -> Iterator[RequestState]:
        return (request for _, request in self._requests.iter_reversed())

    def count_for_teacher(self, teacher: str) -> int:
        return self._counts_by_teacher.get(teacher, 0)

    @property
    def open_count(self) -> int:
        return len(self._open_requests)

    def is_open(self, position: int | None) -> bool:
        return position in self._open_requests

    def list_open(self, after_position: int = 0) -> list[RequestState]:
        """Return the open requests that follow `after_position`."""
        return [x for position, x in self._open_requests.items() if position > after_position]

    def list_open_for(self, teacher: str | None) -> list[RequestState]:
        """Return the open requests that `teacher` may answer. None gives the unaddressed ones."""
        return [request for request in self.list_open() if request.accepts_teacher(teacher)]

    def find_oldest_open(self) -> RequestState | None:
        return next(iter(self._open_requests.values()), None)

    def count_consecutive_expirations(self, teacher: str) -> int:
        """Return how many requests to `teacher` have expired since their last vote."""
        return self._consecutive_expirations.get(teacher, 0)

    # Mutators

    def add(self, request: RequestState) -> None:
        self._requests.add(request.position, request)
        self._open_requests[request.position] = request
        if request.teacher is not None:
            add_count(self._counts_by_teacher, request.teacher, 1)

    def record_vote(self, position: int | None, teacher: str | None) -> None:
        if position is not None:
            self._open_requests.pop(position, None)
        if teacher is not None:
            self._consecutive_expirations.pop(teacher, None)

    def expire(self, position: int) -> RequestState:
        self._open_requests.pop(position, None)
        request = self._requests[position]
        if (teacher := request.teacher) is not None:
            self._consecutive_expirations[teacher] = self.count_consecutive_expirations(teacher) + 1
        return request

    def remove(self, position: int) -> None:
        if (teacher := self._requests[position].teacher) is not None:
            add_count(self._counts_by_teacher, teacher, -1)
        self._requests.remove(position)
        self._open_requests.pop(position, None)

    def seal(self, end_position: int) -> None:
        self._requests.seal(end_position)

    def clamp_times(self, now: float) -> None:
        for request in list(takewhile(lambda x: x.time > now, self.iter_newest_first())):
            clamped = replace(request, time=now, expires=request.expires - request.time + now)
            self._requests.update(request.position, clamped)
            if request.position in self._open_requests:
                self._open_requests[request.position] = clamped
