"""Services with open requests, for the tests of the runner, the page and the bridge."""

import time
from contextlib import contextmanager

from stream_alp.messages.proposals import QueryProposal
from stream_alp.messages.records import Event
from stream_alp.settings import Settings
from stream_alp_connectors.client import ServiceClient
from stream_alp_connectors.embedded import EmbeddedServiceClient, create_service
from stream_alp_connectors.kafka import provisioning
from stream_alp_connectors.kafka.config import KafkaConfig
from stream_alp_connectors.kafka.service_client import KafkaServiceClient
from tests.connectors.kafka.support import generate_events, run_test_worker
from tests.waiting import wait_until


def create_test_service(state_directory, **settings):
    settings = {"classes": ("ham", "spam"), "labels_per_hour": 10**6, "audit": 0} | settings
    create_service(state_directory, Settings(**settings))
    return EmbeddedServiceClient(state_directory)


def open_requests(service, *contents, teacher=None, task="shop"):
    """Open a request for each text or event in `contents`, in order, and return their ids."""
    first_id, now = service.read_state().request_count, service.clock()
    teachers = teacher and (teacher,)
    proposals = [
        QueryProposal(
            x if isinstance(x, Event) else Event(first_id + i, task, x), now, 1 / (i + 1), teachers
        )
        for i, x in enumerate(contents)
    ]
    positions = service.step(proposals).request_positions
    assert len(positions) == len(contents)
    return list(map(service.read_state().format_request_id, positions))


def generate_texts(count, prefix="message"):
    return [f"{prefix} {index}" for index in range(count)]


def get_votes(service):
    """Return each teacher's label, for each text that has votes."""
    return {
        item.event.text: {vote.teacher: vote.label for vote in item.votes}
        for item in service.read_state().item_store.iter_items()
        if item.votes
    }


class ServiceProxy(ServiceClient):
    """Forwards calls to `service`. Assign `on_labels` to delay, drop or fail `send_labels`."""

    def __init__(self, service):
        self.inner = service
        self.on_labels = service.send_labels
        self.sent_labels = []

    def read_state(self):
        return self.inner.read_state()

    def send_events(self, events):
        self.inner.send_events(events)

    def send_labels(self, labels):
        self.on_labels(labels)
        self.sent_labels += labels

    def store_blocks(self, blocks):
        self.inner.store_blocks(blocks)

    def send_proposals(self, proposals, last=False):
        self.inner.send_proposals(proposals, last)

    def submit_command(self, command):
        self.inner.submit_command(command)

    def subscribe_to_requests(self, reader):
        return self.inner.subscribe_to_requests(reader)

    def close(self):
        self.inner.close()


@contextmanager
def run_kafka_service(broker, app):
    """Yield a client and its config. The service has spent its budget on ten open requests."""
    kafka_config = KafkaConfig(broker.bootstrap, app)
    settings = Settings(classes=("ham", "spam"), labels_per_hour=10)
    provisioning.create_service(kafka_config, settings, 2)
    with KafkaServiceClient(kafka_config) as service:
        service.send_events(generate_events(200)[0])
        with run_test_worker(kafka_config):
            wait_until(lambda: service.read_state().request_log.open_count == 10, "ten requests")
            yield service, kafka_config


class FakeClock:
    def __init__(self):
        self.now = time.time()

    def __call__(self):
        return self.now
