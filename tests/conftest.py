import gc

from tests.broker.fixtures import app, broker, private_broker
from tests.hub import block_hub, hub_access

__all__ = ["app", "block_hub", "broker", "hub_access", "private_broker"]

# As the CLI does. At the default threshold, collections keep traversing the imported modules.
gc.set_threshold(200_000)
