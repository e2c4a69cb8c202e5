"""Writes predictions with what they take from their records: a reference, a time and headers."""

import logging
from collections.abc import Mapping
from math import inf

import numpy as np

from stream_alp.array_types import to_integers
from stream_alp.messages.event_refs import OFFSET_BITS, Storage, build_ref_words
from stream_alp.scoring.prediction_encoder import PredictionEncoder
from stream_alp.state import JournalState
from stream_alp.state.clock import DAY, HOUR
from stream_alp_connectors.kafka.adapters.base import (
    Client,
    FatalKafkaError,
    Producer,
    RecordBatch,
    TransientKafkaError,
)
from stream_alp_connectors.kafka.config import KafkaConfig
from stream_alp_connectors.kafka.feedback.scope import format_scope
from stream_alp_connectors.worker.context import WorkerContext
from stream_alp_connectors.worker.passthrough import select_headers
from stream_alp_connectors.worker.pipeline import ProcessedBatch

log = logging.getLogger(__name__)


class PredictionWriter:
    """Serves one consumer of the events topic. Create both again after a TransientKafkaError."""

    def __init__(
        self, client: Client, kafka_config: KafkaConfig, state: JournalState, context: WorkerContext
    ) -> None:
        self._client = client
        self._app, self._topics = kafka_config.app, kafka_config.topics
        self._state = state
        self._context = context
        self._topic_id = self._read_topic_id()
        self._check_time = context.clock.monotonic()
        self._encoder = PredictionEncoder(())
        self._offsets: dict[int, int] = {}
        try:
            config = client.get_topic_config(self._topics.predictions)
            self._max_age_seconds, self._max_lead_seconds = get_timestamp_limits(config)
        except FatalKafkaError as error:
            log.info("predictions keep a record timestamp only within an hour: %s", error)
            self._max_age_seconds, self._max_lead_seconds = HOUR, HOUR / 2

    def check_topic(self, batch: RecordBatch) -> None:
        """Raise TransientKafkaError if the events topic was recreated, which voids references."""
        now = self._context.clock.monotonic()
        is_due = now > self._check_time + self._context.config.topic_check_interval_seconds
        if is_due or any(x <= self._offsets.get(key, inf) for key, x in batch.offsets.items()):
            self._check_time = now
            if self._read_topic_id() != self._topic_id:
                raise TransientKafkaError(f"{self._topics.events} was deleted and recreated")
        self._offsets.update(batch.offsets)

    def write(
        self, producer: Producer, batch: RecordBatch, processed: ProcessedBatch, now: float
    ) -> None:
        """Send the predictions for `batch`, which was scored at the wall-clock time `now`."""
        if (scored := processed.scored) is None:
            return
        columns, select, now_ms = batch.get_columns(), processed.select_valid, int(now * 1000)
        timestamps, keys = select(columns.timestamps), list(map(str.encode, scored.tasks))
        times = to_integers(timestamps)
        locations = to_integers(select(columns.partitions)).view(np.uint64)
        locations <<= OFFSET_BITS
        locations |= to_integers(select(columns.offsets)).view(np.uint64)
        scope = format_scope(self._app, self._state, self._topic_id)
        refs = build_ref_words(scope, Storage.TOPIC, now_ms, keys, locations, times)
        if self._encoder.classes is not scored.classes:
            self._encoder = PredictionEncoder(scored.classes)
        values = self._encoder.encode_batch(scored, refs, processed.fields, times)

        is_accepted = times > max(now_ms - 1000 * self._max_age_seconds, 0)
        is_accepted &= times < now_ms + 1000 * self._max_lead_seconds
        if not is_accepted.all():
            timestamps = np.where(is_accepted, times, now_ms).tolist()
        headers = select_headers(select(columns.headers), self._state.settings.passthrough or ())
        producer.send(self._topics.predictions, keys, values, headers, timestamps)

    def _read_topic_id(self) -> str:
        if topic := self._client.describe_topics([self._topics.events]).get(self._topics.events):
            return topic.id
        raise TransientKafkaError(f"there is no topic {self._topics.events}")


def get_timestamp_limits(config: Mapping[str, str]) -> tuple[float, float]:
    """Return how many seconds old, and ahead, a record's timestamp can be in a topic with `config`.

    Past its limits a broker rejects the record, or deletes it before anyone can read it.
    """

    def read_seconds(name: str) -> float:
        seconds = int(config.get(name) or -1) / 1000
        return seconds if seconds >= 0 else inf

    difference = read_seconds("message.timestamp.difference.max.ms")
    before = min(read_seconds("message.timestamp.before.max.ms"), difference)
    after = min(read_seconds("message.timestamp.after.max.ms"), difference)
    age = min(before, read_seconds("retention.ms"))
    return age - min(age / 2, DAY), after / 2
