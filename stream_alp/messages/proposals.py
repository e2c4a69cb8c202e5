"""Messages from scorers to the coordinator. Losing one never loses a label."""

from msgspec import Struct, field

from stream_alp.messages.records import Event, Label, ModelPrediction, ShadowPrediction


class _Proposal(Struct, tag_field="type", omit_defaults=True, gc=False):
    pass


class QueryProposal(_Proposal, tag="unsure"):
    """A candidate for a label request. `teachers` is the learner's choice, if it makes one."""

    event: Event = field(name="event")
    time: float = field(name="time")
    priority: float = field(name="priority")
    teachers: tuple[str, ...] | None = field(name="teachers", default=None)
    prediction: ModelPrediction | None = field(name="guess", default=None)


class AuditProposal(_Proposal, tag="draw"):
    """A served prediction, sampled to represent `weight` events."""

    event: Event = field(name="event")
    predicted: Label = field(name="predicted")
    confidence: float = field(name="confidence")
    weight: float = field(name="weight")
    abstained: bool = field(name="abstained", default=False)
    shadow: ShadowPrediction | None = field(name="shadow", default=None)


class UnlabeledProposal(_Proposal, tag="sample"):
    """An event that the learner would train on without a label."""

    event: Event = field(name="event")
    # Offered only to replace a sample that will soon expire.
    is_replacement: bool = field(name="is_replacement", default=False)


class EventCount(_Proposal, tag="count"):
    """The number of events in a scored batch."""

    event_count: int = field(name="events")
    # On Kafka: the events topic's id, and the offsets that commit with this proposal.
    topic_id: str | None = field(name="topic_id", default=None)
    offsets: dict[int, int] | None = field(name="offsets", default=None)


Proposal = QueryProposal | AuditProposal | UnlabeledProposal | EventCount
