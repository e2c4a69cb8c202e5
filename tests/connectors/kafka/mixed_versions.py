"""A worker of an earlier release and one of this checkout serve one app side by side.

    git worktree add ../release 6dbf22a
    python -m tests.connectors.kafka.mixed_versions ../release

Under traffic, each version in turn is the coordinator, and is paused and then killed inside a
transaction, so that the other takes over. Every topic is then audited. It is not part of CI.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks import chaos
from stream_alp_connectors.kafka.adapters.factory import create_client
from stream_alp_connectors.kafka.config import KafkaConfig
from tests.broker import Broker
from tests.connectors.kafka.cluster import WorkerCluster, run_command
from tests.connectors.kafka.support import CLIENTS, read_records
from tests.waiting import wait_until

ROOT = Path(__file__).parents[3]


def create_environment(checkout, directory):
    """Return the environment of a process that imports `checkout`, and verify that it does."""
    paths = [checkout, checkout / "connectors", os.environ.get("PYTHONPATH", checkout)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    code = "import stream_alp as a, stream_alp_connectors as b; print(a.__file__, b.__file__)"
    files = subprocess.check_output(
        [sys.executable, "-c", code], env=environment, cwd=directory, text=True
    )
    assert all(Path(file).is_relative_to(checkout) for file in files.split()), files
    return environment


def inject_faults(injector, environments):
    """Pause and kill the coordinator's worker: first the old version, and then the new."""
    cluster, versions = injector.cluster, {}

    def start_worker(version):
        # The first client id in sort order is the coordinator, so the oldest worker is.
        name = f"{len(versions)}-{version}"
        [identity] = cluster.start(1, environments[version], "--worker-name", name)
        versions[identity] = version

    def wait_for_coordinator(expected_version):
        injector.wait_for_recovery()
        identity = wait_until(cluster.find_coordinator, "a coordinator")
        assert versions[identity] == expected_version, f"{identity} is the coordinator"
        return identity

    start_worker("old")
    start_worker("new")
    for version, other_version in ("old", "new"), ("new", "old"):
        wait_for_coordinator(version)
        assignments = wait_until(lambda: cluster.get_assignments("scorers"), "a stable group")
        partitions = {versions[identity]: value for identity, value in assignments.items()}
        assert all(partitions[name] for name in environments), partitions
        print(f"  coordinator: {version}; event partitions: {partitions}")
        injector.pause_coordinator()
        identity = wait_for_coordinator(version)
        print(f"  paused {version}: {other_version} wrote the journal until {version} rejoined")
        injector.kill_in_transaction(identity, "clerk")
        wait_for_coordinator(other_version)
        print(f"  killed {version}: {other_version} is the coordinator")
        start_worker(version)
    injector.wait_for_recovery()


def check_single_writer(client, kafka_config):
    """Return the number of journal entries, whose positions must be consecutive."""
    keys = [key for _, key, _ in read_records(client, kafka_config.topics.journal)]
    positions = [int(key) for key in keys if key.isdigit()]
    assert positions == list(range(1, len(positions) + 1)), "the journal had two writers"
    return len(positions)


def run_scenario(broker, library, old_checkout, directory):
    """Print the results, or raise AssertionError."""
    kafka_config = KafkaConfig(broker.bootstrap, f"mixed-{library}", client=library)
    checkouts = {"old": old_checkout, "new": ROOT}
    environments = {name: create_environment(path, directory) for name, path in checkouts.items()}
    as_old_version = {"env": environments["old"], "cwd": directory}
    settings = chaos.SETTINGS
    run_command(
        kafka_config,
        *("init", "--classes", ",".join(settings.classes), "--partitions", chaos.PARTITION_COUNT),
        *("--labels-per-hour", settings.labels_per_hour),
        *("--samples-per-hour", settings.samples_per_hour),
        **as_old_version,
    )
    with (
        create_client(replace(kafka_config, client="confluent-kafka")) as client,
        WorkerCluster(kafka_config, directory) as cluster,
    ):
        traffic = chaos.Traffic(client, kafka_config.topics, 300, sends_feedback=False)
        injector = chaos.FaultInjector(broker, cluster, client, traffic, random.Random(0))
        with traffic.run():
            inject_faults(injector, environments)
        chaos.audit_topics(client, kafka_config, traffic, injector.report)
        for identity in list(cluster.workers):
            cluster.terminate(identity)
        entry_count = check_single_writer(client, kafka_config)
    run_command(kafka_config, "status", **as_old_version)
    print(f"  faults inside an open transaction: {injector.report.in_transaction_count} of 4")
    print(f"  journal entries: {entry_count:,}, at consecutive positions")
    for name, record_count in injector.report.record_counts.items():
        print(f"  {name}: {record_count:,}, each committed once")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("old_checkout", type=Path, help="a checkout of the earlier release")
    parser.add_argument("--client", choices=CLIENTS, help="by default, each in turn")
    options = parser.parse_args()
    with Broker() as broker:
        for library in [options.client] if options.client else CLIENTS:
            print(library)
            with tempfile.TemporaryDirectory() as directory:
                run_scenario(broker, library, options.old_checkout.resolve(), Path(directory))


if __name__ == "__main__":
    main()
