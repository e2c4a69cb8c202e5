"""The Kafka worker: one thread reads the journal, trains and scores; another runs the election.

So a change of coordinator pauses label requests, and never predictions.
"""

import logging
from functools import partial

from stream_alp.decoding.mapped_decoder import load_mapping_kernels
from stream_alp.scoring.prediction_encoder import load_encoder_kernel
from stream_alp_connectors.kafka.adapters.base import Client
from stream_alp_connectors.kafka.adapters.factory import create_client
from stream_alp_connectors.kafka.config import KafkaConfig
from stream_alp_connectors.kafka.feedback.resolver import FeedbackResolver
from stream_alp_connectors.kafka.follower import KafkaFollower
from stream_alp_connectors.kafka.leader_election import LeaderElector
from stream_alp_connectors.kafka.offset_recovery import OffsetRecovery
from stream_alp_connectors.kafka.prediction_writer import PredictionWriter
from stream_alp_connectors.kafka.purging import Purger
from stream_alp_connectors.kafka.quota_limiter import QuotaLimiter
from stream_alp_connectors.kafka.scoring_loop import ScoringLoop
from stream_alp_connectors.kafka.topics import validate_topics
from stream_alp_connectors.kafka.transaction_monitor import monitor_transactions
from stream_alp_connectors.kafka.worker_identity import claim_identity
from stream_alp_connectors.worker.config import WorkerOptions
from stream_alp_connectors.worker.context import WorkerContext
from stream_alp_connectors.worker.heap import prepare_heap
from stream_alp_connectors.worker.pipeline import WorkerPipeline
from stream_alp_connectors.worker.snapshot_store import SnapshotStore
from stream_alp_connectors.worker.supervisor import supervise_threads

log = logging.getLogger(__name__)

IDLE_INTERVAL_SECONDS = 0.05
# Of the commit interval. With more, a rebuild would delay the commits of a half-loaded worker.
TRAINING_FRACTION = 0.25


def run_worker(kafka_config: KafkaConfig, options: WorkerOptions, context: WorkerContext) -> None:
    """Run until `context.stop` is set, then commit the current batch and leave the groups."""
    directory = options.snapshot_directory
    snapshots = SnapshotStore(directory, context.config) if directory else None
    with (
        claim_identity(kafka_config.app, options.worker_name) as identity,
        create_client(kafka_config, identity) as client,
    ):
        KafkaWorker(client, kafka_config, identity, snapshots, context).run()


class KafkaWorker:
    """A worker on `client`, whose scorer has the transactional id `APP.scorer.IDENTITY`.

    Raises InvalidTopicsError for misconfigured topics, JournalError for a corrupt journal, and
    FatalKafkaError. A TransientKafkaError is raised only during start-up.
    """

    def __init__(
        self,
        client: Client,
        kafka_config: KafkaConfig,
        identity: str,
        snapshots: SnapshotStore | None,
        context: WorkerContext,
    ) -> None:
        self._client = client
        self._kafka_config = kafka_config
        self._identity = identity
        self._quota_limiter = QuotaLimiter()
        self._context = context
        topics = kafka_config.topics
        descriptions = validate_topics(client, topics)
        self._journal_topic_id = descriptions[topics.journal].id
        self._follower = KafkaFollower(
            client, topics.journal, self._journal_topic_id, snapshots, context.config
        )
        self._pipeline = WorkerPipeline(self._follower.replica, context)
        self._reader = self._follower.reader
        self._offset_recovery = OffsetRecovery(
            client,
            topics.events,
            descriptions[topics.events].id,
            self._reader,
            context.config.checkpoint_interval_seconds,
        )

    def run(self) -> None:
        """Start up, and run all threads until `context.stop` is set."""
        client, topics, context = self._client, self._kafka_config.topics, self._context
        with self._reader as reader:
            if not self._start_up():
                return
            purger = Purger(client, topics, reader, context)
            resolver = FeedbackResolver(client, self._kafka_config, context)
            elector = LeaderElector(
                client,
                self._kafka_config,
                reader,
                self._journal_topic_id,
                purger,
                resolver,
                context,
            )
            supervise_threads(
                context,
                scorer=self._run_scorer,
                coordinator=elector.run_election_loop,
                feedback=resolver.run,
                purger=purger.run,
                transaction_monitor=partial(monitor_transactions, client, topics, context),
            )
            self._follower.save_snapshot_if_due(last=True)

    def _start_up(self) -> bool:
        """Do all slow work before the worker holds any partition. Return False if stopped."""
        context, state = self._context, self._reader.state
        for _ in self._reader.read_to_end():
            if context.stop.is_set():
                return False
        state.validate_complete()
        while self._pipeline.train(timeout_seconds=0):
            if context.stop.is_set():
                return False
        self._pipeline.load_kernels()
        load_encoder_kernel()
        load_mapping_kernels(state.settings)
        if context.config.freezes_heap:
            prepare_heap()
        context.metrics.attach_replica(self._pipeline.replica, self._reader.copy_for_reporting)
        context.health.record_heartbeat()
        context.health.is_started = True
        status = "is ready" if context.health.has_model else "has no model"
        log.info("worker %s %s, at journal position %d", self._identity, status, state.position)
        return True

    def _run_scorer(self) -> None:
        context, config, kafka_config = self._context, self._context.config, self._kafka_config
        # Without a model it takes no partitions, but reads the journal for the coordinator.
        while not context.health.has_model:
            has_pending_training = self._train(config.commit_interval_seconds)
            self._pipeline.load_kernels()
            context.health.record_heartbeat()
            if context.stop.wait(0 if has_pending_training else IDLE_INTERVAL_SECONDS):
                return
        topics, group = kafka_config.topics, kafka_config.qualify_name("scorers")
        transactional_id = kafka_config.qualify_name(f"scorer.{self._identity}")
        timeout_seconds = config.scorer_transaction_timeout_seconds
        writer = PredictionWriter(self._client, kafka_config, self._reader.state, context)
        with (
            self._client.create_transactional_producer(
                transactional_id, timeout_seconds
            ) as producer,
            self._client.subscribe(topics.events, group) as consumer,
        ):
            loop = ScoringLoop(
                consumer,
                producer,
                topics,
                self._pipeline,
                writer,
                self._offset_recovery,
                context,
                self._quota_limiter,
            )
            while not context.stop.is_set():
                loop.process_batch(self._train(config.commit_interval_seconds * TRAINING_FRACTION))
                context.health.record_heartbeat()

    def _train(self, timeout_seconds: float) -> bool:
        has_pending_training = self._pipeline.train(timeout_seconds, self._follower.read_batch)
        self._follower.save_snapshot_if_due()
        return has_pending_training
