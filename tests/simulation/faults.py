"""Fault injection. Each seed draws its own mix of faults, so that none always masks another."""

from functools import partial

from stream_alp_connectors.kafka.adapters.base import TransientKafkaError
from tests.simulation.broker import Log
from tests.simulation.cluster import TOPICS

# By the role in the transactional id.
_SENDS = {
    "scorer": ("send predictions", "send more predictions", "send proposals", "send dead"),
    "clerk": ("send oracle", "send dead", "send journal", "send more journal"),
}
COMMIT_STEPS = [
    f"{role} {step}"
    for role, sends in _SENDS.items()
    for step in ("init", "begin", *sends, "send offsets", "commit", "acknowledge")
]
OTHER_STEPS = ["poll events", "poll proposals", "poll labels", "poll journal", "find offset"]
FAULT_KINDS = ("crash", "pause", "error")
MAX_WORKERS = 4


class FaultInjector:
    def __init__(self, scheduler, broker, cluster):
        self._scheduler, self._broker, self._cluster, self._rng = (
            scheduler,
            broker,
            cluster,
            scheduler.rng,
        )
        self.clock_step_count = 0
        faults = [
            self._stop_cleanly,
            self._scale,
            self._start_duplicate,
            self._rebalance,
            self._step_clock,
            self._add_partition,
            self._corrupt_snapshot,
            self._compact,
            self._compact,
        ]
        self._faults = [fault for fault in faults if self._rng.random() < 0.6]
        self._faults += [self._arm_step_fault] * self._rng.randint(3, 12)

    def inject_random_fault(self):
        if self._rng.random() < 0.4 and self._cluster.running_workers:
            self._rng.choice(self._faults)()

    def _choose_worker(self):
        running = self._cluster.running_workers
        coordinators = [worker for worker in running if worker.context.health.is_coordinator]
        return self._rng.choice(running + coordinators)

    def _arm_step_fault(self):
        step = self._rng.choice(COMMIT_STEPS + OTHER_STEPS)
        self._scheduler.pending_faults[step] = partial(
            self._trigger_step_fault, self._rng.choice(FAULT_KINDS), step
        )

    def _trigger_step_fault(self, fault_kind, step, process):
        self._scheduler.record(f"{fault_kind} at {step}", process.name)
        if fault_kind == "crash":
            process.kill()
        elif fault_kind == "pause":
            process.pause(self._rng.choice([2, 9, 16]))
        else:
            raise TransientKafkaError("timed out")

    def _stop_cleanly(self):
        worker = self._choose_worker()
        self._scheduler.record("SIGTERM", worker.name)
        worker.context.stop.set()

    def _scale(self):
        names = self._cluster.desired_names
        if len(names) > self._rng.randint(1, MAX_WORKERS - 1):
            self._scheduler.record("scale down", names.pop())
        else:
            names.append(f"w{len(names)}")
            self._scheduler.record("scale up", names[-1])

    def _start_duplicate(self):
        """A supervisor replaces a worker that it wrongly considers dead."""
        worker = self._choose_worker()
        if sum(other.name == worker.name for other in self._cluster.running_workers) == 1:
            self._scheduler.record("duplicate", worker.name)
            self._cluster.start_worker(worker.name)
            self._scheduler.schedule(self._rng.uniform(1, 6), worker.kill)

    def _rebalance(self):
        if groups := list(self._broker.groups.values()):
            self._rng.choice(groups).rebalance()

    def _step_clock(self):
        worker, seconds = self._choose_worker(), self._rng.choice([-7200, -600, -3, 3, 600, 7200])
        role = "coordinator" if worker.context.health.is_coordinator else "scorer"
        self._scheduler.record(
            f"{role}'s clock stepped {'back' if seconds < 0 else 'ahead'}", seconds
        )
        worker.clock_error += seconds
        self.clock_step_count += 1

    def _add_partition(self):
        self._scheduler.record("partition added")
        self._broker.topics[TOPICS.events].append(Log())
        for group in self._broker.groups.values():
            group.rebalance()

    def _corrupt_snapshot(self):
        for path in sorted(self._choose_worker().snapshot_directory.rglob("snapshot.zip")):
            self._scheduler.record("snapshot corrupted")
            path.write_bytes(path.read_bytes()[: self._rng.randrange(200)])

    def _compact(self):
        removed = self._broker.topics[TOPICS.journal][0].compact(self._rng.random() < 0.5)
        if any(record.key.isdigit() for record in removed):
            self._scheduler.record("erased entries compacted away")
