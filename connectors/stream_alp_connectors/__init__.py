"""All of the service's I/O: brokers, files, clocks, terminals and HTTP."""

from stream_alp_connectors.location import connect
from stream_alp_connectors.model_loading import load_model, load_static_table

__all__ = ["connect", "load_model", "load_static_table"]
