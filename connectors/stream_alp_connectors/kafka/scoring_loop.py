"""The scorer on Kafka: one transaction for each batch of events."""

import logging
from dataclasses import dataclass

from stream_alp.messages.proposals import EventCount
from stream_alp_connectors.kafka.adapters.base import Consumer, Producer, RecordBatch
from stream_alp_connectors.kafka.adaptive_batcher import AdaptiveBatcher
from stream_alp_connectors.kafka.config import Topics
from stream_alp_connectors.kafka.offset_recovery import OffsetRecovery
from stream_alp_connectors.kafka.prediction_writer import PredictionWriter
from stream_alp_connectors.kafka.quota_limiter import QuotaLimiter
from stream_alp_connectors.serialization.config import RegistryUnavailableError
from stream_alp_connectors.worker.context import WorkerContext
from stream_alp_connectors.worker.pipeline import WorkerPipeline

log = logging.getLogger(__name__)

# A longer delay is taken in parts, between which the worker trains.
MAX_DELAY_SECONDS = 0.1


@dataclass
class ScoringLoop:
    """Has no durable state. After a TransientKafkaError, discard it with its clients."""

    consumer: Consumer
    producer: Producer
    topics: Topics
    pipeline: WorkerPipeline
    prediction_writer: PredictionWriter
    offset_recovery: OffsetRecovery
    context: WorkerContext
    quota_limiter: QuotaLimiter

    def __post_init__(self) -> None:
        config = self.context.config
        self._batcher = AdaptiveBatcher(config.commit_interval_seconds, config.clock.monotonic())
        # Polling again would skip this batch. If the group evicts this member, its commit fails.
        self._paused_batch: RecordBatch | None = None
        self.context.health.input_error = None
        self.consumer.recover_offsets = self.offset_recovery.recover_offsets
        # Proposals of an aborted transaction must not suppress later ones as duplicates.
        self.pipeline.reset_scoring(config.rng.getrandbits(64))

    def process_batch(self, has_pending_training: bool) -> None:
        """Poll one batch, and commit its output and its offsets atomically."""
        topics, producer, batcher = self.topics, self.producer, self._batcher
        clock, limiter, metrics = self.context.clock, self.quota_limiter, self.context.metrics
        if delay_seconds := min(limiter.get_delay_seconds(clock.monotonic()), MAX_DELAY_SECONDS):
            self.context.stop.wait(delay_seconds)
            metrics.record_throttling(delay_seconds)
            return
        timeout_seconds = batcher.schedule_poll(clock.monotonic(), has_pending_training)
        max_records = limiter.limit_batch_size(batcher.max_batch_size)
        batch = self._paused_batch or self.consumer.poll(max_records, timeout_seconds)
        metrics.record_lag(self.consumer.get_lag())
        start_time = clock.monotonic()
        if not batch.values:
            batcher.record_batch(0, start_time, start_time)
            return
        if batch is not self._paused_batch:
            self.prediction_writer.check_topic(batch)
        health = self.context.health
        try:
            processed = self.pipeline.process_records(
                batch.to_records(), topics.events, clock.time()
            )
        except RegistryUnavailableError as error:
            if str(error) != health.input_error:
                log.warning("scoring is paused: %s; retrying", error)
            self._paused_batch, health.input_error = batch, str(error)
            self.context.stop.wait(self.context.config.retry_interval_seconds)
            return
        self._paused_batch = health.input_error = None
        offset_report = EventCount(0, self.offset_recovery.topic_id, dict(batch.offsets))

        producer.begin()
        self.prediction_writer.write(producer, batch, processed, clock.time())
        producer.send_json(topics.proposals, [*processed.proposals, offset_report])
        producer.send_json(topics.dead, list(processed.dead_letters.values()))
        record_count, commit_time = len(batch.values), clock.monotonic()
        batcher.record_batch(record_count, start_time, commit_time)
        try:
            producer.commit(self.consumer, {topics.events: batch.offsets})
        finally:
            limiter.record_transaction(record_count, commit_time, producer.take_throttle_seconds())
        batcher.record_commit(record_count, clock.monotonic() - commit_time)
        metrics.record_latency(record_count, batch.get_timestamp)
        self.pipeline.record_commit(processed)
