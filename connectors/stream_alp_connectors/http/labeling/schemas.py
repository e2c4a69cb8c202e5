"""The bodies of the labeler's private API. None includes a prediction or a request's reason."""

from typing import Annotated

from msgspec import Meta, Struct

_Id = Annotated[str, Meta(max_length=200)]
_Ids = Annotated[list[_Id], Meta(max_length=1_000)]


class PageAnswer(Struct):
    """`label` is a class name, or None for a skip.

    A later answer to the same request has a higher `sequence`.
    """

    request_id: _Id
    label: str | None
    sequence: int = 0


class SyncRequest(Struct):
    """A tab submits its answers, and renews its lease or, if `is_closing`, releases it."""

    client_id: _Id
    teacher: str = ""
    answers: Annotated[list[PageAnswer], Meta(max_length=1_000)] = []
    leased_ids: _Ids = []
    # The requests in the tab's history.
    answered_ids: _Ids = []
    # The version of the class lists that the tab holds.
    classes_version: _Id = ""
    is_closing: bool = False


class RequestView(Struct):
    """A request for display. Values are strings, because JavaScript rounds large integers."""

    request_id: str
    task: str
    text: str | None
    features: list[tuple[str, str]]


class Guidance(Struct):
    """One entry of the `guidance` setting, as the page shows it."""

    name: str
    text: str


class ClassList(Struct):
    """The classes of some tasks, and the guidance whose key is not a class."""

    classes: list[Guidance]
    notes: list[Guidance]


class Notice(Struct):
    """What is happening, and what to do about it."""

    title: str
    detail: str


class SyncResponse(Struct):
    """The submitted answers are durable, except those in `rejections`. Keys are request ids."""

    new_requests: list[RequestView]
    # Why each of `leased_ids` was not renewed.
    revocations: dict[str, str]
    rejections: dict[str, str]
    # The saved answers whose request has another teacher's answer too.
    duplicate_ids: list[str]
    # A key of `class_lists` for each leased or answered request that is not erased.
    class_list_names: dict[str, str]
    classes_version: str
    # None if the tab holds this version.
    class_lists: dict[str, ClassList] | None
    answer_window_seconds: float
    open_count: int
    labeled_count: int
    # Why no request is leased, if none is.
    idle_notice: Notice | None
    warning: str | None
