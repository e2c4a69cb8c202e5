"""One run: a phase with faults, a recovery phase without them, and then the checks."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory
from zlib import crc32

from msgspec.json import decode

from tests.simulation import convergence, invariants
from tests.simulation.broker import Broker
from tests.simulation.cluster import TOPICS, SimulatedCluster
from tests.simulation.doubles import install_test_doubles
from tests.simulation.faults import FaultInjector
from tests.simulation.feedback_invariants import check_feedback
from tests.simulation.scheduler import SimulationScheduler, require
from tests.simulation.users import Users, draw_settings

TICK_SECONDS = 0.5
FAULT_TICKS = 70
MAX_RECOVERY_TICKS = 240
# The other seeds use RecordingLearner and the other test doubles, which are faster.
REAL_LEARNER_PERIOD = 100


class _TraceHandler(logging.Handler):
    def __init__(self, scheduler):
        super().__init__()
        self.emit = lambda record: scheduler.log(record.getMessage())


def simulate(seed, trace=None):
    """Return the counts of simulated events and a checksum of all topics, or raise a violation."""
    scheduler = SimulationScheduler(seed, trace)
    broker, is_complete = Broker(scheduler), seed % REAL_LEARNER_PERIOD == 0
    logger = logging.getLogger("stream_alp_connectors")
    previous = logger.handlers, logger.propagate, logger.level
    logger.handlers, logger.propagate = [_TraceHandler(scheduler)], False
    logger.setLevel(logging.INFO if trace else logging.CRITICAL)
    with TemporaryDirectory() as directory, install_test_doubles(is_complete):
        cluster = SimulatedCluster(scheduler, broker, Path(directory))
        try:
            _run_scenario(scheduler, broker, cluster, "mixture" if is_complete else "recording")
        finally:
            cluster.unwind()
            logger.handlers, logger.propagate = previous[:2]
            logger.setLevel(previous[2])
    output = [record.value or b"" for topic in TOPICS for record in broker.read_committed(topic)]
    return scheduler.event_counts, crc32(b"".join(output))


def _run_scenario(scheduler, broker, cluster, learner):
    rng = scheduler.rng
    cluster.create_service(draw_settings(rng, learner), partition_count=rng.randint(1, 4))
    cluster.desired_names = [f"w{index}" for index in range(rng.randint(1, 3))]
    users, faults = Users(scheduler, broker), FaultInjector(scheduler, broker, cluster)
    for _ in range(FAULT_TICKS):
        cluster.supervise()
        users.act_randomly()
        faults.inject_random_fault()
        if rng.random() < 0.15:
            scheduler.skipped_seconds += rng.choice([60, 300, 900, 2000])
        scheduler.run(TICK_SECONDS)

    scheduler.log("recovery begins")
    scheduler.pending_faults.clear()
    users.send_events(3)
    users.send_example()
    is_quiescent = _wait_for_quiescence(scheduler, broker, cluster, users)
    cluster.desired_names = []
    cluster.supervise()
    scheduler.run(5)
    cluster.supervise()
    _check_invariants(scheduler, broker, cluster, users, faults)
    require(is_quiescent, "the service did not become quiescent after the faults stopped")
    require(not cluster.running_workers, "a worker did not stop when asked")


def _wait_for_quiescence(scheduler, broker, cluster, users):
    [journal], [labels] = broker.topics[TOPICS.journal], broker.topics[TOPICS.labels]
    for tick in range(MAX_RECOVERY_TICKS):
        cluster.supervise()
        replicas = [worker.replica for worker in cluster.running_workers]
        if (
            not users.answer_requests(probability=1)
            and len(replicas) == len(cluster.desired_names)
            and all(replicas)
        ):
            label_offset = max(t.offsets.get((TOPICS.labels, 0), 0) for t in broker.history)
            newest_first = (r for r in reversed(journal.records) if r.is_committed)
            last_position = next(int(r.key) for r in newest_first if r.key.isdigit() and r.value)
            if (
                label_offset == labels.high_watermark
                and not journal.open_transactions
                and not _has_unfinished_feedback(broker)
                and all(worker.paused_until < scheduler.now for worker in cluster.running_workers)
                and len(broker.read_committed(TOPICS.predictions)) >= len(users.event_ids)
                and len(invariants.list_dead_letter_origins(broker, TOPICS.events))
                >= users.invalid_event_count
                and all(_is_quiescent(replica, last_position, users) for replica in replicas)
            ):
                return True
        if tick % 6 == 0:
            # Expires stale proposals, and items that wait for budget.
            scheduler.skipped_seconds += 1000
        scheduler.run(TICK_SECONDS)
    return False


def _has_unfinished_feedback(broker):
    *_, checkpoint = (r for r in broker.read_committed(TOPICS.journal) if not r.key.isdigit())
    return bool(decode(checkpoint.value)["feedback_offsets"])


def _is_quiescent(replica, last_position, users):
    state = replica.state
    return (
        replica.trainer.position == last_position
        and not state.request_log.open_count
        and not state.item_store.pending_count
        and len(state.command_log) == len(users.commands)
    )


def _check_invariants(scheduler, broker, cluster, users, faults):
    history = invariants.list_journal_transactions(broker)
    invariants.check_positions(history)
    invariants.check_predictions(broker, users)
    invariants.check_budget(scheduler, history, faults.clock_step_count)
    check_feedback(broker, users, history, faults.clock_step_count > 0)
    votes = invariants.VoteModel(broker, users)
    votes.check_history(history)

    entries = invariants.list_entry_values(r for t, _ in history for r in t.records[TOPICS.journal])
    full_replay = convergence.replay_entries(entries)
    votes.check_learned(full_replay)
    convergence.check_workers(entries, cluster.digests)
    broker.topics[TOPICS.journal][0].compact(drop_tombstones=True)
    compacted = invariants.list_entry_values(broker.read_committed(TOPICS.journal))
    invariants.check_erased(compacted, full_replay.state)
    convergence.check_compaction_and_snapshots(entries, compacted, full_replay, scheduler.rng)

    event_counts = scheduler.event_counts
    event_counts["events"] += len(users.event_ids)
    event_counts["worker states compared"] += len(cluster.digests)
    event_counts.update(f"entry {type(e.payload).__name__}" for _, batch in history for e in batch)
