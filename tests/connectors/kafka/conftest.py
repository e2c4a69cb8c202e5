import socket

import pytest

from stream_alp.settings import Settings
from stream_alp.synthetic import CLASSES
from stream_alp_connectors.kafka.adapters.factory import create_client
from stream_alp_connectors.kafka.config import KafkaConfig
from stream_alp_connectors.kafka.provisioning import create_service
from stream_alp_connectors.kafka.service_client import KafkaServiceClient
from tests.connectors.kafka.support import CLIENTS


@pytest.fixture(params=CLIENTS)
def kafka_config(request, broker, app):
    return KafkaConfig(broker.bootstrap, app, client=request.param)


@pytest.fixture
def client(kafka_config):
    with create_client(kafka_config) as connected:
        yield connected


@pytest.fixture
def closed_port():
    """A port that is bound and not listening."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield bound_socket.getsockname()[1]


@pytest.fixture
def service(kafka_config):
    """A new service with no worker, whose whole hour's budget can be spent at once."""
    create_service(kafka_config, Settings(classes=CLASSES, labels_per_hour=10), partition_count=2)
    with KafkaServiceClient(kafka_config) as opened:
        yield opened
