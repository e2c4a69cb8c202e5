"""Runs the real Kafka worker with a simulated clock, executor and Kafka client."""

from stream_alp.journal import create_initial_entry
from stream_alp_connectors.kafka import journal
from stream_alp_connectors.kafka.adapters.base import TransientKafkaError
from stream_alp_connectors.kafka.config import KafkaConfig
from stream_alp_connectors.kafka.topics import create_topics
from stream_alp_connectors.kafka.worker import KafkaWorker
from stream_alp_connectors.worker.config import WorkerConfig
from stream_alp_connectors.worker.context import WorkerContext
from stream_alp_connectors.worker.snapshot_store import SnapshotStore
from tests.simulation import convergence
from tests.simulation.client import Client
from tests.simulation.scheduler import (
    Clock,
    Executor,
    InvariantViolation,
    Process,
    StopEvent,
    get_current_process,
)

KAFKA_CONFIG = KafkaConfig("simulated", "app")
TOPICS = KAFKA_CONFIG.topics


class RecordingSnapshotStore(SnapshotStore):
    def load(self, matches_journal):
        replica, resume_offset = super().load(matches_journal)
        if resume_offset:
            process = get_current_process()
            process.scheduler.record("start from a snapshot", process.name)
        return replica, resume_offset


class WorkerProcess(Process):
    def __init__(self, cluster, name):
        super().__init__(cluster.scheduler, name)
        self.context = WorkerContext(cluster.config, StopEvent())
        self.context.health.record_heartbeat = self._record_state
        self._record_metrics = self.context.metrics.record_step
        self.context.metrics.record_step = self._record_step
        self.snapshot_directory = cluster.directory / name
        self.exit = self.spawn(self._run)
        self._cluster = cluster
        self._recorded_position = 0

    @property
    def is_running(self):
        return self.is_alive and not self.exit.done()

    @property
    def replica(self):
        return self.context.metrics.replica

    def _run(self):
        client = Client(self._cluster.broker, self)
        snapshots = RecordingSnapshotStore(self.snapshot_directory, self.context.config)
        snapshots = snapshots if self._cluster.has_snapshots else None
        KafkaWorker(client, KAFKA_CONFIG, self.name, snapshots, self.context).run()

    def _record_step(self, result):
        self._record_metrics(result)
        for outcome, count in result.outcome_counts.items():
            self.scheduler.event_counts[f"label {outcome}"] += count

    def _record_state(self, thread_name="worker"):
        """Record the state at each journal position where the scoring thread stops."""
        replica = self.replica
        is_new = thread_name == "worker" and replica.state.position != self._recorded_position
        if is_new and convergence.is_comparable(replica):
            self._recorded_position = replica.state.position
            self._cluster.digests.append((self.name, convergence.compute_digest(replica)))


class SimulatedCluster:
    """Keeps the workers in `desired_names` running, and no others, as a supervisor would."""

    def __init__(self, scheduler, broker, directory):
        self.scheduler, self.broker, self.directory = scheduler, broker, directory
        self.desired_names = []
        self.workers = []
        self.digests = []
        self.has_snapshots = scheduler.rng.random() < 0.5
        self.config = WorkerConfig(
            clock=Clock(scheduler),
            rng=scheduler.rng,
            create_executor=Executor,
            freezes_heap=False,
            commit_interval_seconds=0.3,
            # With these, a short run takes snapshots and rebuilds its models in many steps.
            min_entries_per_snapshot=15,
            snapshot_interval_seconds=5,
            min_status_position=scheduler.rng.choice([10, *[1_000_000] * 19]),
            max_queued_feedback=scheduler.rng.choice([2, 4, 1_000]),
            examples_per_step=scheduler.rng.choice([3, 8, 256]),
        )

    @property
    def running_workers(self):
        return [worker for worker in self.workers if worker.is_running]

    def create_service(self, settings, partition_count):
        def write_initial_entry():
            client = Client(self.broker, get_current_process())
            create_topics(client, TOPICS, partition_count)
            producer = journal.create_journal_producer(client, KAFKA_CONFIG)
            producer.begin()
            entry = create_initial_entry("service", settings, self.scheduler.true_time)
            journal.send_entries(producer, TOPICS.journal, [entry])
            journal.send_checkpoint(producer, TOPICS.journal, journal.LabelCheckpoint())
            producer.commit(None, {})

        future = Process(self.scheduler, "owner").spawn(write_initial_entry)
        self.scheduler.run(1)
        future.result()

    def start_worker(self, name):
        self.workers.append(WorkerProcess(self, name))

    def supervise(self):
        for worker in self.workers:
            error = worker.exit.error
            # By design, a transient error during start-up ends the worker.
            if error and not (isinstance(error, TransientKafkaError) and worker.replica is None):
                raise InvariantViolation(f"worker {worker.name} stopped: {error!r}") from error
            if worker.name not in self.desired_names:
                worker.context.stop.set()
        for name in self.desired_names:
            is_missing = all(worker.name != name for worker in self.running_workers)
            if is_missing and self.scheduler.rng.random() < 0.5:
                self.start_worker(name)

    def unwind(self):
        for worker in self.workers:
            worker.unwind()
