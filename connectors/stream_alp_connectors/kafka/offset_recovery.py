"""A copy of the scorers' offsets in the journal, because brokers expire those of an idle group.

Scorers report their offsets in the transaction that commits them, and the coordinator records them.
"""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from stream_alp.messages.proposals import EventCount
from stream_alp_connectors.kafka.adapters.base import Client, Offsets
from stream_alp_connectors.kafka.journal import JournalReader, LabelCheckpoint

log = logging.getLogger(__name__)


def record_offsets(checkpoint: LabelCheckpoint, messages: Iterable[object]) -> LabelCheckpoint:
    """Return `checkpoint` with the offsets that scorers report in `messages`."""
    topic_id, offsets = checkpoint.events_topic_id, checkpoint.event_offsets
    for message in messages:
        if isinstance(message, EventCount) and message.topic_id and message.offsets:
            offsets = (offsets if message.topic_id == topic_id else {}) | message.offsets
            topic_id = message.topic_id
    return replace(checkpoint, events_topic_id=topic_id, event_offsets=offsets)


@dataclass
class OffsetRecovery:
    """Reads the copy for the events topic, whose current id is `topic_id`."""

    client: Client
    topic: str
    topic_id: str
    journal_reader: JournalReader
    checkpoint_interval_seconds: float

    def recover_offsets(self, partitions: Sequence[int]) -> Offsets:
        """Return the recorded offsets of `partitions`, for which the group has none."""
        # Deleting a topic also deletes its group offsets, and then the copy does not apply.
        if topic := self.client.describe_topics([self.topic]).get(self.topic):
            self.topic_id = topic.id
        checkpoint = self.journal_reader.checkpoint
        recorded = checkpoint.event_offsets if checkpoint.events_topic_id == self.topic_id else {}
        offsets = {key: recorded[key] for key in sorted(partitions) if key in recorded}
        # The group has no offset in a partition until it has scored an event there.
        if offsets.items() - checkpoint.start_offsets.items():
            log.warning(
                "the scorers' offsets in %s have expired; resuming from the journal's copy, %s. "
                "Events from the last %.0f s before the workers stopped may be predicted again",
                *(self.topic, offsets, self.checkpoint_interval_seconds),
            )
        elif not checkpoint.events_topic_id and self.journal_reader.state.event_count:
            log.warning(
                "the scorers have no offsets in partitions %s of %s, and the journal has no copy; "
                "any of their events that were predicted before will be predicted again",
                *(sorted(partitions), self.topic),
            )
        return offsets
