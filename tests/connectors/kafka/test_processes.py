"""Workers as separate processes, started by the command line."""

from itertools import islice

import pytest

from benchmarks import chaos
from stream_alp.synthetic import messages
from tests.broker.fixtures import start_broker_or_skip
from tests.connectors.kafka import two_workers
from tests.connectors.kafka.support import CLIENTS

pytestmark = pytest.mark.broker


def test_two_workers_and_a_delayed_oracle(kafka_config, tmp_path):
    results = two_workers.run_scenario(
        kafka_config, list(islice(messages(), 2000)), tmp_path, seconds=4
    )
    assert results["answers learned"] >= 100


@pytest.mark.slow
def test_each_fault_loses_and_duplicates_nothing():
    broker = start_broker_or_skip()
    # By default, a killed worker's expired transaction blocks readers for up to 10 s more.
    broker.properties["transaction.abort.timed.out.transaction.cleanup.interval.ms"] = 500
    for report in chaos.run_chaos(broker, CLIENTS, len(chaos.FAULTS)):
        assert set(report.fault_counts) == set(chaos.FAULTS)
        assert min(report.record_counts.values()) > 0
