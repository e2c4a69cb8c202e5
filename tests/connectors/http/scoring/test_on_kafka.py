"""The API on a real broker, which stops and starts again."""

from contextlib import ExitStack

import pytest

from stream_alp.settings import Settings
from stream_alp.synthetic import CLASSES
from stream_alp_connectors.kafka.config import KafkaConfig
from stream_alp_connectors.location import KafkaLocation
from tests.connectors.http.scoring.support import generate_bodies, run_test_server
from tests.connectors.kafka.support import CLIENTS, generate_examples, run_test_worker
from tests.connectors.teacher.support import get_votes
from tests.waiting import wait_until

pytestmark = pytest.mark.broker


@pytest.mark.slow
def test_predictions_continue_through_an_outage_and_feedback_waits_for_its_end(private_broker, app):
    """One outage serves both client libraries."""
    broker = private_broker
    settings = Settings(classes=CLASSES, labels_per_hour=100_000, samples_per_hour=0, audit=0.01)
    locations = [
        KafkaLocation(KafkaConfig(broker.bootstrap, f"{app}-{x}", client=x)) for x in CLIENTS
    ]
    with ExitStack() as stack:
        apis, feedback = [], []
        for location in locations:
            location.create_service(settings, 1)
            options = {"feedback_timeout_seconds": 1, "slow_write_seconds": 0.2}
            apis.append(api := stack.enter_context(run_test_server(location, **options)))
            assert api.send_feedback({"request": "a-1", "label": "eggs"}).status_code == 422
            with run_test_worker(location.kafka_config), location.open_client() as service:
                service.send_labels(generate_examples(100))
                wait_until(lambda api=api: has_learned_and_audited(api, service))

        broker.stop()
        try:
            for api in apis:
                prediction = api.predict({"id": 1, "task": "shop", "text": "sent in the outage"})
                feedback.append({"event_ref": prediction["event_ref"], "label": "ham"})
                response = api.send_feedback(feedback[-1])
                assert (response.status_code, response.json()["reason"]) == (503, "unavailable")
                readiness = api.get("/readyz")
                assert (readiness.status_code, readiness.text) == (200, "degraded\n")
                assert not any(x.get("abstain") for x in api.predict(generate_bodies(50, seed=2)))
        finally:
            broker.start()

        for location, api, body in zip(locations, apis, feedback, strict=True):
            check_recovery(location, api, body)


def check_recovery(location, api, feedback):
    position = api.read_metric("model_position")
    wait_until(lambda: api.send_feedback(feedback).is_success)
    with run_test_worker(location.kafka_config), location.open_client() as service:
        wait_until(lambda: get_votes(service).get("sent in the outage") == {None: "ham"})
        assert service.read_state().labeled_count == 101
    wait_until(lambda: api.read_metric("model_position") > position)
    assert api.read_metric("ready") is None


def has_learned_and_audited(api, service):
    state = service.read_state()
    predictions = api.predict(generate_bodies(20, seed=state.position))
    is_trained = state.labeled_count == 100 and not predictions[0].get("abstain")
    return is_trained and 0 < len(state.audit_log) < state.request_count
