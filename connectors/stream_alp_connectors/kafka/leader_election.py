"""Elects the coordinator: the worker that is assigned the proposals topic's only partition."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from stream_alp.budget import HourlyBudget
from stream_alp.coordinator import LabelCoordinator
from stream_alp.errors import JournalError
from stream_alp.state import JournalState
from stream_alp_connectors.embeddings import load_embedder
from stream_alp_connectors.kafka.adapters.base import Client, Consumer, Topic, TransientKafkaError
from stream_alp_connectors.kafka.config import KafkaConfig
from stream_alp_connectors.kafka.coordinator_loop import LeaderTerm
from stream_alp_connectors.kafka.feedback.queue import FeedbackQueue
from stream_alp_connectors.kafka.feedback.resolver import FeedbackResolver
from stream_alp_connectors.kafka.journal import (
    JournalReader,
    LabelCheckpoint,
    create_journal_producer,
)
from stream_alp_connectors.kafka.purging import Purger
from stream_alp_connectors.kafka.topics import find_topics
from stream_alp_connectors.worker.context import WorkerContext

log = logging.getLogger(__name__)

MAX_PROPOSALS_PER_STEP = 10_000


@dataclass
class LeaderElector:
    """Runs a LeaderTerm whenever this worker is elected. Another thread drives `journal_reader`."""

    client: Client
    kafka_config: KafkaConfig
    journal_reader: JournalReader
    journal_topic_id: str
    purger: Purger
    resolver: FeedbackResolver
    context: WorkerContext

    def run_election_loop(self) -> None:
        """Run until the worker stops. It can be called again after a TransientKafkaError."""
        context, config = self.context, self.context.config
        topic, group = self.kafka_config.topics.proposals, self.kafka_config.qualify_name("clerk")
        with self.client.subscribe(topic, group) as member, ExitStack() as leader_resources:
            term: LeaderTerm | None = None
            leadership_key, topic_check_time = None, 0.0
            while not context.stop.is_set():
                context.health.record_heartbeat("coordinator")
                if context.clock.monotonic() >= topic_check_time:
                    labels_topic = self._check_topics()
                    topic_check_time = (
                        context.clock.monotonic() + config.topic_check_interval_seconds
                    )
                has_backlog = term is not None and term.has_label_backlog
                timeout_seconds = 0 if has_backlog else config.coordinator_step_interval_seconds
                batch = member.poll(MAX_PROPOSALS_PER_STEP, timeout_seconds)
                # After any rebalance, another worker may have been the coordinator in between.
                current_key = member.assignment_count, member.partitions, labels_topic
                if current_key != leadership_key:
                    leadership_key, term = current_key, None
                    leader_resources.close()
                    if member.partitions:
                        term = self._begin_term(member, labels_topic, leader_resources)
                if term is not None:
                    term.process_batch(batch)
            if term is not None:
                term.finish()

    def _check_topics(self) -> Topic:
        """Return the current labels topic. Raises JournalError if the journal was recreated."""
        topics = self.kafka_config.topics
        descriptions = find_topics(self.client, topics.journal, topics.labels)
        if descriptions[topics.journal].id != self.journal_topic_id:
            raise JournalError(f"{topics.journal} was deleted and recreated; restart the worker")
        return descriptions[topics.labels]

    def _begin_term(
        self, member: Consumer, labels_topic: Topic, resources: ExitStack
    ) -> LeaderTerm | None:
        """Fence the previous coordinator, and resume from all that it wrote. None if stopped."""
        client, topics, context = self.client, self.kafka_config.topics, self.context
        self._check_topics()
        producer = resources.enter_context(create_journal_producer(client, self.kafka_config))
        if (copy := self._copy_state_at_end()) is None:
            return None
        state, checkpoint = copy[0], self._resume_checkpoint(copy[1], labels_topic)
        reader = resources.enter_context(client.create_reader(topics.labels, checkpoint.offsets))
        coordinator = LabelCoordinator(
            state, HourlyBudget(), load_embedder, None, context.config.allowed_factories
        )
        create_reader = partial(client.create_reader, topics.labels, is_random_access=True)
        feedback_queue = resources.enter_context(
            FeedbackQueue(checkpoint, coordinator, self.resolver.submit, create_reader, context)
        )
        log.info("this worker is the coordinator, from journal position %d", state.position)
        context.health.is_coordinator = True
        resources.callback(self._end_term)
        return LeaderTerm(
            client=client,
            topics=topics,
            member=member,
            label_reader=reader,
            producer=producer,
            coordinator=coordinator,
            checkpoint=checkpoint,
            feedback_queue=feedback_queue,
            purger=self.purger,
            context=context,
            last_entry_time=self.journal_reader.last_entry_time,
        )

    def _end_term(self) -> None:
        self.context.health.is_coordinator = False

    def _copy_state_at_end(self) -> tuple[JournalState, LabelCheckpoint] | None:
        topic, context = self.kafka_config.topics.journal, self.context
        end_offset = self.client.get_offset(topic, 0, "high_watermark")
        position, deadline = -1, 0.0
        while (copy := self.journal_reader.copy_at(end_offset)) is None:
            # While this member waits it does not poll, which blocks its group's rebalances.
            if position != (position := self.journal_reader.state.position):
                deadline = context.clock.monotonic() + context.config.catch_up_timeout_seconds
            elif context.clock.monotonic() > deadline:
                raise TransientKafkaError(f"cannot read {topic} up to offset {end_offset}")
            if context.stop.wait(0.01):
                return None
        return copy

    def _resume_checkpoint(self, checkpoint: LabelCheckpoint, labels: Topic) -> LabelCheckpoint:
        name, offsets = self.kafka_config.topics.labels, checkpoint.get_offsets(labels.id)
        feedback_offsets = dict(checkpoint.feedback_offsets) if offsets else {}
        for partition in range(labels.partition_count):
            start_offset = self.client.get_offset(name, partition, "log_start")
            if start_offset > offsets.setdefault(partition, 0):
                log.error("%s has lost unread records before offset %d", name, start_offset)
                offsets[partition] = start_offset
            if lanes := feedback_offsets.get(partition):
                if min(lanes.values()) < start_offset:
                    log.error("%s has lost feedback before offset %d", name, start_offset)
                if start_offset == offsets[partition]:
                    del feedback_offsets[partition]
        checkpoint = checkpoint.update_feedback(feedback_offsets)
        return replace(checkpoint, topic_id=labels.id, offsets=offsets)
