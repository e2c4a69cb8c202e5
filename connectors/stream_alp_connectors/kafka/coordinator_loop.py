"""The coordinator on Kafka: one transaction for each step."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import inf
from typing import TypeVar

from msgspec.structs import replace

from stream_alp.coordinator import LabelCoordinator, StepResult
from stream_alp.coordinator.label_ingestion import LabelInput
from stream_alp.decoding.json_decoder import create_dead_letter, decode_proposal
from stream_alp.decoding.label_decoder import decode_label
from stream_alp.errors import BadRecord
from stream_alp.messages.commands import Command, Retract
from stream_alp.messages.proposals import Proposal
from stream_alp.messages.records import DeadLetter, Feedback
from stream_alp.state.base import share_blobs
from stream_alp_connectors.kafka import journal
from stream_alp_connectors.kafka.adapters.base import Client, Consumer, Producer, RecordBatch
from stream_alp_connectors.kafka.config import Topics
from stream_alp_connectors.kafka.feedback.queue import FeedbackQueue
from stream_alp_connectors.kafka.offset_recovery import record_offsets
from stream_alp_connectors.kafka.published_status import StatusPublisher
from stream_alp_connectors.kafka.purging import Purger, is_heartbeat_key
from stream_alp_connectors.worker.context import WorkerContext
from stream_alp_connectors.worker.pipeline import create_dead_letters

T = TypeVar("T")

MAX_LABELS_PER_STEP = 1_000
MAX_FEEDBACK_BATCHES_PER_STEP = 20
# Proposals that produced no entry are harmless to read again, so their offsets can wait.
IDLE_COMMIT_INTERVAL_SECONDS = 2.0
# The coordinator adopts the journal reader's pages after this many new ones.
SHARED_PAGE_COUNT = 64


@dataclass(kw_only=True)
class LeaderTerm:
    """One term as the coordinator. Its state runs ahead of the journal, so any error ends it."""

    client: Client
    topics: Topics
    # The group member that reads the proposals topic.
    member: Consumer
    label_reader: Consumer
    producer: Producer
    coordinator: LabelCoordinator
    checkpoint: journal.LabelCheckpoint
    feedback_queue: FeedbackQueue
    purger: Purger
    context: WorkerContext
    # The monotonic time by which the journal's last entry had certainly been created.
    last_entry_time: float

    def __post_init__(self) -> None:
        # Whether a full step of labels is waiting. Not waiting for fewer would cost a commit each.
        self.has_label_backlog = False
        self._proposal_offsets: dict[int, int] = {}
        self._commit_time = 0.0
        self._status_publisher = StatusPublisher(self.coordinator.state, self.context.config)
        self._shared_position = self.coordinator.state.position
        self._written_checkpoint, self._checkpoint_time = self.checkpoint, -inf

    def process_batch(self, batch: RecordBatch) -> None:
        """Run one step for `batch` of the proposals topic, which may be empty."""
        proposals, errors = _decode_records(batch, lambda value, _: decode_proposal(value))
        has_command = any(isinstance(proposal, Command) for proposal in proposals.values())
        if has_command and not self._ingest_earlier_labels():
            return
        self._proposal_offsets.update(batch.offsets)
        self.checkpoint = record_offsets(self.checkpoint, proposals.values())
        dead_letters = _list_dead_letters(self.topics.proposals, batch, errors)
        self._run_step(list(proposals.values()), dead_letters)

    def finish(self) -> None:
        """Record the scorers' latest offsets, and the status, before the worker stops."""
        has_report = self._status_publisher.is_due(is_final=True)
        if has_report or self.checkpoint != self._written_checkpoint:
            self._commit(StepResult(), [], writes_checkpoint=True, is_final=True)

    def _ingest_earlier_labels(self) -> bool:
        """A command covers the labels sent before it, on another topic. False if stopped."""
        for partition, start_offset in self.checkpoint.offsets.items():
            end_offset = self.client.get_offset(self.topics.labels, partition, "last_stable")
            while (self.label_reader.get_position(partition) or start_offset) < end_offset:
                self._run_step([], [])
                self.context.health.record_heartbeat("coordinator")
                if self.context.stop.wait(0 if self.has_label_backlog else 0.01):
                    return False
        return True

    def _run_step(
        self, proposals: Sequence[Proposal | Command], dead_letters: list[DeadLetter]
    ) -> None:
        offsets, queue = dict(self.checkpoint.offsets), self.feedback_queue
        batch, labels, errors = self._read_labels(offsets)
        has_read = offsets != self.checkpoint.offsets
        backlog = has_read and len(batch.values) + (self.label_reader.get_lag() or 0)
        queue.refill(offsets)
        ready = queue.take_ready(MAX_LABELS_PER_STEP, self.checkpoint)
        self.has_label_backlog = (
            max(backlog, len(ready)) >= MAX_LABELS_PER_STEP or queue.has_backlog
        )
        self.context.metrics.queued_feedback_count = queue.size

        command_log = self.coordinator.state.command_log
        commands = [x for x in proposals if isinstance(x, Retract)]
        commands = [command for command in commands if command.command_id not in command_log]
        now, monotonic_time = self.context.clock.time(), self.context.clock.monotonic()
        elapsed_seconds = monotonic_time - self.last_entry_time
        inputs = [*labels.values(), *(item.resolved for item in ready)]
        result = self.coordinator.step(now, proposals, inputs, elapsed_seconds=elapsed_seconds)
        if result.entries:
            self.last_entry_time = monotonic_time
        result.outcome_counts.update(["invalid"] * len(errors))
        rejected, topic = result.rejected_labels, self.topics.labels
        errors |= {index: rejected[i] for i, index in enumerate(labels) if i in rejected}
        dead_letters = dead_letters + _list_dead_letters(topic, batch, errors)
        dead_letters += [
            create_dead_letter(rejected[i], item.value, topic, item.partition, item.offset)
            for i, item in enumerate(ready, len(labels))
            if i in rejected
        ]

        purged = self.purger.take_update()
        retractions = [
            journal.FeedbackRetraction(command, offsets)
            for command in commands
            if command_log.get_error(command.command_id) is None
        ]
        self.checkpoint = replace(
            self.checkpoint,
            offsets=offsets,
            purged=self.checkpoint.purged | (purged or {}),
            retractions=(*self.checkpoint.retractions, *retractions),
        ).update_feedback(queue.get_offsets())
        writes_checkpoint = purged is not None or bool(has_read or ready or result.entries)
        if monotonic_time > self._checkpoint_time + self.context.config.checkpoint_interval_seconds:
            writes_checkpoint |= self.checkpoint != self._written_checkpoint
        writes_checkpoint |= self._status_publisher.is_due()
        is_due = monotonic_time > self._commit_time + IDLE_COMMIT_INTERVAL_SECONDS
        if writes_checkpoint or dead_letters or (is_due and self._proposal_offsets):
            self._commit(result, dead_letters, writes_checkpoint)
        self._share_pages()

    def _share_pages(self) -> None:
        """Otherwise this worker would hold two copies of every page written in this term."""
        state = self.coordinator.state
        if state.position >= self._shared_position + SHARED_PAGE_COUNT * state.page_span:
            self._shared_position = state.position
            share_blobs(state, self.purger.journal_reader.state)

    def _read_labels(
        self, offsets: dict[int, int]
    ) -> tuple[RecordBatch, dict[int, LabelInput], dict[int, BadRecord]]:
        """Queue feedback and advance `offsets`. Return the last batch, its labels and its errors.

        It reads on past full batches of feedback, because queuing costs far less than ingesting.
        So other tasks' labels do not wait for a flood to be ingested.
        """
        for _ in range(MAX_FEEDBACK_BATCHES_PER_STEP):
            batch = self.label_reader.poll(MAX_LABELS_PER_STEP, 0)
            offsets.update(batch.offsets)
            records, errors = _decode_records(batch, decode_label)
            errors = {i: x for i, x in errors.items() if not is_heartbeat_key(batch.keys[i])}
            labels: dict[int, LabelInput] = {}
            for index, record in records.items():
                if isinstance(record, Feedback):
                    self.feedback_queue.add(record, batch, index)
                else:
                    labels[index] = record
            if labels or errors or len(batch.values) < MAX_LABELS_PER_STEP:
                break
        return batch, labels, errors

    def _commit(
        self,
        result: StepResult,
        dead_letters: list[DeadLetter],
        writes_checkpoint: bool,
        is_final: bool = False,
    ) -> None:
        topics, producer, checkpoint = self.topics, self.producer, self.checkpoint
        requests = list(map(self.coordinator.state.build_request, result.request_positions))
        # The group's label offsets serve lag monitors, and make the broker check the membership.
        offsets = {topics.proposals: self._proposal_offsets, topics.labels: checkpoint.offsets}
        record_count, status = len(result.entries) + len(result.tombstones), None
        if writes_checkpoint:
            status = self._status_publisher.take_report(record_count, is_final)

        producer.begin()
        producer.send_json(topics.oracle, requests, [request.task.encode() for request in requests])
        producer.send_json(topics.dead, dead_letters)
        if writes_checkpoint:
            journal.send_entries(producer, topics.journal, result.entries)
            journal.send_tombstones(producer, topics.journal, result.tombstones)
            journal.send_checkpoint(producer, topics.journal, checkpoint, status)
        producer.commit(self.member, offsets)

        self._proposal_offsets, self._commit_time = {}, self.context.clock.monotonic()
        if writes_checkpoint:
            self._written_checkpoint, self._checkpoint_time = checkpoint, self._commit_time
        self.context.metrics.record_step(result)
        self.context.metrics.record_dead_letters(dead_letters)


def _decode_records(
    batch: RecordBatch, decode: Callable[[bytes | None, bytes | None], T]
) -> tuple[dict[int, T], dict[int, BadRecord]]:
    """Return the decoded records and the errors, each by index."""
    records, errors = {}, {}
    for index, (value, key) in enumerate(zip(batch.values, batch.keys, strict=True)):
        try:
            records[index] = decode(value, key)
        except BadRecord as error:
            errors[index] = error
    return records, errors


def _list_dead_letters(
    topic: str, batch: RecordBatch, errors: Mapping[int, BadRecord]
) -> list[DeadLetter]:
    return [
        *create_dead_letters(errors, batch.values.__getitem__, topic, batch.get_origin).values()
    ]
