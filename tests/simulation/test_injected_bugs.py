"""The simulator detects each of these bugs when it is injected into the worker."""

import re
from itertools import count

import pytest
from msgspec.structs import replace

from stream_alp.coordinator import LabelCoordinator
from stream_alp.models.batch_builder import TrainingBatchBuilder
from stream_alp.runtime.replica import Replica
from stream_alp.state.budget_usage import BudgetUsage, SlidingWindowCounter, TokenBucket
from stream_alp.state.training_log import TrainingLog
from stream_alp_connectors.kafka import journal, leader_election
from stream_alp_connectors.kafka.adapters.base import TransientKafkaError
from stream_alp_connectors.kafka.coordinator_loop import LeaderTerm
from stream_alp_connectors.kafka.worker import KafkaWorker
from tests.simulation.broker import Record
from tests.simulation.client import Member, Reader, TransactionalProducer
from tests.simulation.cluster import TOPICS
from tests.simulation.run import REAL_LEARNER_PERIOD, simulate
from tests.simulation.scheduler import InvariantViolation

MAX_SEEDS = 400
BUGS = []


def detected_as(message):
    def register(bug):
        BUGS.append(pytest.param(bug, message, id=bug.__name__))
        return bug

    return register


@pytest.fixture
def wrap(monkeypatch):
    """Replace a method with a function that receives the original as its first argument."""

    def replace_attribute(owner, name, wrapper):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: wrapper(original, *a, **k))

    return replace_attribute


@detected_as("has 2 predictions")
def scorer_commits_offsets_after_its_transaction(wrap):
    def commit(original, producer, member, offsets):
        if TOPICS.events not in offsets:
            return original(producer, member, offsets)
        original(producer, None, {})
        return member.commit(offsets[TOPICS.events])

    wrap(TransactionalProducer, "commit", commit)


@detected_as("has 0 predictions")
def scorer_commits_offsets_before_its_transaction(wrap):
    def commit(original, producer, member, offsets):
        if TOPICS.events in offsets:
            member.commit(offsets[TOPICS.events])
        original(producer, member, offsets)

    wrap(TransactionalProducer, "commit", commit)


@detected_as("has 2 predictions")
def scorer_commits_without_its_group_generation(wrap):
    wrap(Member, "check_membership", lambda original, member: None)


@detected_as("has 2 predictions")
def commit_timeout_is_treated_as_an_abort(wrap):
    def commit(original, producer, member, offsets):
        try:
            original(producer, member, offsets)
        except TransientKafkaError:
            if TOPICS.events not in offsets:
                raise
            failed = producer._transaction
            producer.begin()
            for topic, records in list(failed.records.items() if failed else ()):
                producer.send(topic, [r.key for r in records], [r.value for r in records])
            original(producer, member, offsets)

    wrap(TransactionalProducer, "commit", commit)


@detected_as("goes back|claims position")
def readers_see_aborted_records(wrap):
    def poll(original, reader, max_records, seconds):
        log = reader._broker.topics[reader.topic][0]
        if reader.topic == TOPICS.journal:
            log.records = [
                Record(*r[:3], None) if r.offset < log.last_stable else r for r in log.records
            ]
        return original(reader, max_records, seconds)

    wrap(Reader, "poll", poll)


@detected_as("goes back|claims position")
def new_coordinator_does_not_fence_the_previous(wrap):
    suffixes = count()

    def create_producer(original, client, kafka_config):
        transactional_id = kafka_config.qualify_name(f"clerk.{next(suffixes)}")
        return client.create_transactional_producer(transactional_id, 60)

    wrap(leader_election, "create_journal_producer", create_producer)
    wrap(Member, "check_membership", lambda original, m: m.topic == TOPICS.events and original(m))


@detected_as("goes back|claims position")
def new_coordinator_does_not_read_the_journal_to_its_end(wrap):
    wrap(journal.JournalReader, "copy_at", lambda original, reader, offset: original(reader, 0))


@detected_as("ingested twice")
def new_coordinator_reads_labels_from_the_log_start(wrap):
    wrap(journal.LabelCheckpoint, "get_offsets", lambda *_: {})


@detected_as("labels were lost")
def new_coordinator_skips_unread_labels(wrap):
    def resume_checkpoint(original, elector, checkpoint, labels):
        end_offset = elector.client.get_offset(TOPICS.labels, 0, "high_watermark")
        return replace(original(elector, checkpoint, labels), offsets={0: end_offset})

    wrap(leader_election.LeaderElector, "_resume_checkpoint", resume_checkpoint)


@detected_as("feedback .* was learned as")
def new_coordinator_drops_the_unfinished_feedback(wrap):
    def resume_checkpoint(original, elector, checkpoint, labels):
        return original(elector, replace(checkpoint, feedback_offsets={}), labels)

    wrap(leader_election.LeaderElector, "_resume_checkpoint", resume_checkpoint)


@detected_as("over budget")
def new_coordinator_loses_the_hourly_request_count(wrap):
    def copy(original, usage):
        return replace(original(usage), _window=SlidingWindowCounter())

    wrap(BudgetUsage, "__copy__", copy)


@detected_as("preceded labels")
def command_does_not_wait_for_earlier_labels(wrap):
    wrap(LeaderTerm, "_ingest_earlier_labels", lambda *_: True)


@detected_as("time runs backwards")
def coordinator_follows_its_clock_backwards(wrap):
    def set_time(original, coordinator, now, elapsed_seconds):
        coordinator._writer.now = now

    wrap(LabelCoordinator, "_set_time", set_time)


@detected_as(r"differs from a full replay.*models")
def trainer_ignores_corrections(wrap):
    wrap(TrainingLog, "find_revised_groups", lambda *_: set())


@detected_as("not learned once each")
def trainer_learns_each_batch_twice(wrap):
    def build_batch(original, builder, model_set, *sequences):
        return original(builder, model_set, *(sequence * 2 for sequence in sequences))

    wrap(TrainingBatchBuilder, "build_batch", build_batch)


@detected_as(r"differs from a full replay.*budget_usage")
def snapshot_omits_a_token_bucket(wrap):
    def take_snapshot(original, replica, *arguments):
        snapshot = original(replica, *arguments)
        snapshot.state.budget_usage._audit_bucket = TokenBucket()
        return snapshot

    wrap(Replica, "take_snapshot", take_snapshot)


@detected_as("erased entry .* survives")
def erasure_writes_no_tombstones(wrap):
    wrap(journal, "send_tombstones", lambda *_: None)


@detected_as("did not become quiescent")
def running_worker_reads_the_journal_and_never_trains(wrap):
    def train(original, worker, timeout_seconds):
        worker._follower.read_batch()
        return False

    wrap(KafkaWorker, "_train", train)


@pytest.mark.parametrize(("inject_bug", "expected_message"), BUGS)
def test_injected_bug_is_detected(inject_bug, expected_message, wrap):
    inject_bug(wrap)
    other_messages = []
    for seed in (seed for seed in range(MAX_SEEDS) if seed % REAL_LEARNER_PERIOD):
        try:
            simulate(seed)
        except InvariantViolation as violation:
            if re.search(expected_message, str(violation)):
                return
            other_messages.append(str(violation))
    pytest.fail(f"no seed detected the bug; other violations: {other_messages[:3]}")
