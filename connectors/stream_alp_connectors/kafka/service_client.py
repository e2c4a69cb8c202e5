"""The client of a service on Kafka."""

import time
from collections.abc import Sequence
from contextlib import ExitStack

from stream_alp.errors import BadRecord, StreamAlpError
from stream_alp.messages.commands import Command, get_erasure
from stream_alp.messages.event_blocks import EventBlock, format_block_key
from stream_alp.messages.proposals import Proposal
from stream_alp.messages.records import Answer, Event, Feedback, LabelRecord, encode
from stream_alp.settings import Settings
from stream_alp.state import JournalState
from stream_alp_connectors.client import RequestSubscription, ServiceClient
from stream_alp_connectors.kafka import journal
from stream_alp_connectors.kafka.adapters.base import Producer
from stream_alp_connectors.kafka.adapters.factory import create_client
from stream_alp_connectors.kafka.config import KafkaConfig
from stream_alp_connectors.kafka.published_status import find_published_report
from stream_alp_connectors.kafka.purging import describe_retention
from stream_alp_connectors.kafka.request_subscription import KafkaRequestSubscription
from stream_alp_connectors.kafka.topics import find_topics

COMMAND_TIMEOUT_SECONDS = 60.0
# A teacher may take a long time between polls.
TEACHER_MAX_POLL_INTERVAL_SECONDS = 24 * 3600.0


class KafkaServiceClient(ServiceClient):
    """Any call can be retried after a TransientKafkaError; a send may then be duplicated."""

    def __init__(self, kafka_config: KafkaConfig) -> None:
        self._kafka_config = kafka_config
        self._topics = kafka_config.topics
        self._resources = ExitStack()
        self._client = self._resources.enter_context(create_client(kafka_config))
        self._producer: Producer | None = None
        self._journal_reader = journal.JournalReader(
            self._client, self._topics.journal, JournalState()
        )
        self._resources.enter_context(self._journal_reader)
        self._resources.callback(self._close_producer)
        self._existing_topics: set[str] = set()

    def read_state(self) -> JournalState:
        self._require_topic(self._topics.journal)
        for _ in self._journal_reader.read_to_end():
            pass
        self._journal_reader.state.validate_complete()
        return self._journal_reader.state

    def read_settings(self) -> Settings:
        if not self._journal_reader.state.position and (
            report := find_published_report(self._client, self._topics.journal)
        ):
            return report.settings
        return super().read_settings()

    def send_events(self, events: Sequence[Event]) -> None:
        self._send(self._topics.events, [event.task.encode() for event in events], events)

    def send_labels(self, labels: Sequence[LabelRecord]) -> dict[int, BadRecord]:
        self._send(self._topics.labels, [_get_key(label).encode() for label in labels], labels)
        return {}

    def store_blocks(self, blocks: Sequence[EventBlock]) -> None:
        """Raises InvalidTopicsError if the topic is missing, even with no `blocks`."""
        keys = [format_block_key(block.time_ms, block.block_id) for block in blocks]
        values = [block.data for block in blocks]
        self._send_encoded(self._topics.served, keys, values, [block.time_ms for block in blocks])

    def send_proposals(self, proposals: Sequence[Proposal | Command], last: bool = False) -> None:
        if proposals:
            self._send(self._topics.proposals, [None] * len(proposals), proposals)

    def submit_command(self, command: Command) -> None:
        state = self.read_state()
        self._send(self._topics.proposals, [command.command_id.encode()], [command])
        deadline = time.monotonic() + COMMAND_TIMEOUT_SECONDS
        while command.command_id not in state.command_log:
            if time.monotonic() > deadline:
                raise StreamAlpError(
                    f"no worker executed the command in {COMMAND_TIMEOUT_SECONDS:.0f} s; "
                    "one that starts within a day will still execute it"
                )
            self._journal_reader.read_batch(journal.CATCH_UP_BATCH_SIZE, 0.05)
        if (message := self.read_state().command_log.get_error(command.command_id)) is not None:
            raise StreamAlpError(message)
        if get_erasure(command):
            self._delete_read_labels()

    def describe_remaining_copies(self) -> list[str]:
        return [
            *describe_retention(self._client, self._topics, self.read_state().settings),
            "the snapshot of a worker that is not running, until it starts",
        ]

    def subscribe_to_requests(self, reader: str) -> RequestSubscription:
        self._require_topic(self._topics.oracle)
        group = self._kafka_config.qualify_name(f"oracle.{reader}")
        subscription = KafkaRequestSubscription(
            lambda: self._client.subscribe(
                self._topics.oracle, group, TEACHER_MAX_POLL_INTERVAL_SECONDS
            )
        )
        self._resources.callback(subscription.close)
        return subscription

    def close(self) -> None:
        self._resources.close()

    def _delete_read_labels(self) -> None:
        """The labels topic never expires, so it would keep an erased task's examples."""
        name = self._topics.labels
        topic = find_topics(self._client, name)[name]
        if offsets := self._journal_reader.checkpoint.get_finished_offsets(topic.id):
            self._client.delete_records(name, offsets)

    def _require_topic(self, topic: str) -> None:
        """The client libraries would wait, without an error, for a topic that does not exist."""
        if topic not in self._existing_topics:
            self._existing_topics.update(find_topics(self._client, topic))

    def _send(self, topic: str, keys: Sequence[bytes | None], records: Sequence[object]) -> None:
        self._send_encoded(topic, keys, list(map(encode, records)))

    def _send_encoded(
        self,
        topic: str,
        keys: Sequence[bytes | None],
        values: Sequence[bytes],
        timestamps: Sequence[int] | None = None,
    ) -> None:
        self._require_topic(topic)
        if self._producer is None:
            self._producer = self._client.create_producer()
        try:
            self._producer.send(topic, keys, values, None, timestamps)
            self._producer.flush()
        except StreamAlpError:
            self._close_producer()
            raise

    def _close_producer(self) -> None:
        if self._producer is not None:
            self._producer.close()
            self._producer = None


def _get_key(label: LabelRecord) -> str:
    """Keys keep a correction behind the label that it corrects, on any number of partitions."""
    if isinstance(label, Feedback):
        return label.event_ref or label.task or ""
    return label.request if isinstance(label, Answer) else label.task
