import pytest
from msgspec.structs import replace

from stream_alp_connectors.teacher.teaching import TeachingSession
from tests.connectors.kafka.support import run_test_worker, single_client
from tests.harness import generate_rows
from tests.waiting import wait_until

pytestmark = pytest.mark.broker


def teach_rows(service, teacher, rows, timeout_seconds=60):
    session = TeachingSession(service, teacher)
    session.send_rows(rows, has_ids=True, is_export=False)
    return session.wait_for_result(timeout_seconds=timeout_seconds).counts


@single_client
def test_outcomes_are_read_from_the_journal(service, kafka_config):
    ham = [replace(row, label="ham") for row in generate_rows(40)]
    spam = [replace(row, label="spam") for row in ham]
    assert teach_rows(service, "ben", ham[:30], timeout_seconds=0) == {"queued": 30}
    with run_test_worker(kafka_config):
        wait_until(lambda: service.read_state().labeled_count == 30)
        expected = {"corrected": 5, "repeated": 25, "new": 10}
        assert teach_rows(service, "ben", spam[:5] + ham[5:]) == expected
        assert teach_rows(service, "ana", ham[10:30]) == {"repeated": 20}
        assert teach_rows(service, "owner", spam[10:12]) == {"outvoted": 2}
