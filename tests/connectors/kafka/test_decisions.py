"""A promotion and a correction reach two workers on a real broker, with no gap in predictions."""

from collections import Counter
from itertools import count

import pytest
from msgspec.structs import replace

from stream_alp.messages.commands import Configure, Promote
from stream_alp.messages.records import CORRECTION_TEACHER
from tests.connectors.kafka.support import (
    decode_values,
    generate_examples,
    run_test_worker,
    single_client,
)
from tests.harness import to_event
from tests.waiting import wait_until

pytestmark = pytest.mark.broker


@single_client
def test_every_worker_applies_a_promotion_and_a_correction(service, kafka_config, client):
    examples, event_ids, sent_ids = generate_examples(200), count(), []
    target = next(example for example in examples if example.label == "spam")

    def send_until(predicate):
        def send_and_check():
            events = [replace(to_event(x), id=next(event_ids)) for x in (target, *examples[-20:])]
            service.send_events(events)
            sent_ids.extend(event.id for event in events)
            return all(map(predicate, workers))

        wait_until(send_and_check)

    service.send_labels(examples)
    with run_test_worker(kafka_config, "a") as first, run_test_worker(kafka_config, "b") as second:
        workers = first, second
        service.submit_command(Configure("shadow", {"shadow": {"metric": "balanced"}}))
        send_until(lambda worker: worker.predictions.total() and worker.replica.models.shadow)
        shadows = [worker.replica.models.shadow for worker in workers]
        service.submit_command(Promote("promote", service.read_state().comparison_position))
        send_until(lambda worker: worker.replica.models.serving in shadows)
        service.send_labels([replace(target, label="ham", teacher=CORRECTION_TEACHER)])
        send_until(lambda _: any(worker.predictions["label"] for worker in workers))
        wait_until(lambda: sum(worker.predictions.total() for worker in workers) == len(sent_ids))

    predictions = decode_values(client, kafka_config.topics.predictions)
    assert Counter(x["id"] for x in predictions) == Counter(sent_ids)
    assert {x["label"] for x in predictions if x["source"] == "label"} == {"ham"}
    assert {worker.replica.models.serving.settings.metric for worker in workers} == {"balanced"}
