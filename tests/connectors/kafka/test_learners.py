"""Each learner by name, in a worker on a real broker."""

import pytest

from stream_alp.learners.registry import LEARNERS
from stream_alp.messages.commands import Configure
from stream_alp.messages.records import Answer
from stream_alp.settings import Settings, Teacher
from stream_alp.synthetic import CLASSES
from stream_alp_connectors.kafka.config import KafkaConfig
from stream_alp_connectors.kafka.provisioning import create_service
from stream_alp_connectors.kafka.service_client import KafkaServiceClient
from tests.connectors.kafka.support import generate_events, run_test_worker
from tests.waiting import wait_until

FACTORY = "river.naive_bayes:MultinomialNB"
NAMES = [*sorted(LEARNERS.keys() - {"mixture"}), f"river:{FACTORY}"]


@pytest.mark.broker
def test_each_learner_predicts_and_queries_on_kafka(broker, app):
    kafka_config = KafkaConfig(broker.bootstrap, app)
    settings = Settings(
        CLASSES, learner="random", teachers={"ana": Teacher()}, labels_per_hour=10**6, audit=0
    )
    stream, true_labels = generate_events(40 * len(NAMES))
    create_service(kafka_config, settings, partition_count=1)
    with (
        KafkaServiceClient(kafka_config) as service,
        run_test_worker(kafka_config, allowed_factories={FACTORY}) as worker,
    ):
        subscription, models = service.subscribe_to_requests("test"), worker.replica.models
        for round_number, name in enumerate(NAMES, 1):
            service.submit_command(Configure(name, {"learner": name}))
            wait_until(lambda name=name: models.serving.settings.learner == name, name)
            events = stream[40 * (round_number - 1) : 40 * round_number]
            ids = {event.id for event in events}
            service.send_events(events)
            requests = wait_until(
                lambda ids=ids: [r for r in subscription.poll(0.1) if r.id in ids]
            )
            expected_count = service.read_state().labeled_count + len(requests)
            service.send_labels(
                [Answer(r.request, true_labels[r.id], teacher=r.teacher) for r in requests]
            )
            wait_until(
                lambda expected_count=expected_count: (
                    service.read_state().labeled_count == expected_count
                )
            )
            wait_until(
                lambda round_number=round_number: worker.predictions.total() == 40 * round_number
            )
        assert not worker.dead_letters.total()
