"""The service in a state directory, with no broker."""

from stream_alp_connectors.embedded.service_client import EmbeddedServiceClient, create_service
from stream_alp_connectors.embedded.worker import EmbeddedWorker

__all__ = ["EmbeddedServiceClient", "EmbeddedWorker", "create_service"]
