"""Gives a command the serving models of a service."""

from stream_alp.models import ModelRegistry, Trainer
from stream_alp.state import JournalState
from stream_alp_connectors.client import ServiceClient
from stream_alp_connectors.embedded import EmbeddedServiceClient
from stream_alp_connectors.embeddings import load_embedder


def create_trainer(state: JournalState) -> Trainer:
    """Return an untrained trainer of the serving models of `state`."""
    models = ModelRegistry(state.settings, load_embedder, table=state.table)
    return Trainer(state, models, trains_shadow=False)


def load_trainer(service: ServiceClient) -> Trainer:
    """Return a trainer of the latest state, which starts from a snapshot's models if it can."""
    if isinstance(service, EmbeddedServiceClient):
        trainer = service.load_replica().trainer
        if trainer.position:
            return trainer
    return create_trainer(service.read_state())
