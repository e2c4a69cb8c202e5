"""The JSON records that users send and receive."""

from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct, field

Label = bool | int | str
EventId = str | int
Source = Literal["self", "peers", "label"]

NO_FEATURES = Raw(b"null")
# A reserved teacher name. Its label overrides every other vote.
CORRECTION_TEACHER = "(correction)"


class Event(Struct, omit_defaults=True, gc=False):
    """An input to classify.

    `features` stays undecoded JSON, because the kernels hash it straight from its bytes.
    """

    id: EventId = field(name="id")
    task: str = field(name="task", default="")
    text: str | None = field(name="text", default=None)
    features: Raw = field(name="features", default=NO_FEATURES)


class Embedding(Struct, omit_defaults=True, frozen=True, gc=False):
    """A text's embedding as little-endian `float16`, with the model and pin that made it."""

    model: str = field(name="model")
    float16: bytes = field(name="float16")
    pin: str | None = field(name="pin", default=None)


class ModelPrediction(Struct, frozen=True, array_like=True, gc=False):
    """The prediction for an event before any vote. Teachers never see it."""

    label: Label
    confidence: float


class ShadowPrediction(Struct, frozen=True, array_like=True, gc=False):
    """The shadow's label for an audited event, in the comparison that began at `position`."""

    label: Label
    position: int


class Prediction(Struct, omit_defaults=True, gc=False):
    """The output for one event. `model` is the journal position that the model is trained to."""

    id: EventId
    task: str
    label: Label
    probability: float
    source: Source
    model: int
    # The model has no evidence yet, or its probability is under `min_probability`.
    abstain: bool = False
    probabilities: dict[str, float] | None = None
    # What feedback names the event by. A replay has none.
    event_ref: str | None = None
    # The timestamp of the event's Kafka record, in Unix milliseconds.
    timestamp: int | None = None
    # The values of the `passthrough` setting's sources.
    fields: dict[str, Any] | None = None


class Request(Struct, omit_defaults=True, kw_only=True):
    """A label request. It omits the prediction, which would bias audits."""

    request: str
    id: EventId
    task: str
    text: str | None = None
    features: dict[str, Any] | None = None
    classes: tuple[Label, ...]
    expires: float
    teacher: str | None = None


class Answer(Struct, omit_defaults=True):
    """A teacher's reply. A second reply by the same teacher replaces the first."""

    request: str
    label: Label | None = None
    skip: bool = False
    teacher: str | None = None


class SubmittedExample(Event, omit_defaults=True, kw_only=True, gc=False):
    """A labeled event that was not requested."""

    label: Label
    teacher: str | None = None


class Feedback(Struct, omit_defaults=True, kw_only=True, gc=False):
    """A label without the event's content. It needs `event_ref`, or else `id` and `task`."""

    event_ref: str | None = None
    id: EventId | None = None
    task: str | None = None
    label: Label
    teacher: str | None = None


LabelRecord = Answer | SubmittedExample | Feedback


class DatasetRow(Event, omit_defaults=True, gc=False):
    """A row of a data set: an event, its true label and what each teacher would answer."""

    label: Label | None = None
    teachers: dict[str, Label] | None = None
    # The values of the `passthrough` setting's sources.
    fields: dict[str, Any] | None = None


class DeadLetter(Struct):
    """A rejected record. `reason` is a short code and `detail` a sentence."""

    reason: str
    detail: str
    topic: str
    partition: int
    offset: int
    prefix: str


_encoder = msgspec.json.Encoder()
encode, encode_lines = _encoder.encode, _encoder.encode_lines
