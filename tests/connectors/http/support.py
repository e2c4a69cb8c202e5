import threading
from contextlib import contextmanager

from stream_alp_connectors.http.auth import Authenticator
from stream_alp_connectors.http.labeling.config import ConsoleConfig
from stream_alp_connectors.http.labeling.console import Console
from stream_alp_connectors.http.labeling.routes import create_app
from stream_alp_connectors.http.server import create_server, format_url, open_listener
from stream_alp_connectors.location import EmbeddedLocation
from tests.connectors.teacher.support import ServiceProxy

TOKENS = {"ana": "ana-token-0123456789", "ben": "ben-token-0123456789"}
OWNER_TOKEN = "olga-token-0123456789"


def create_authenticator(**tokens):
    """Ana and Ben are labelers, and Olga is an owner. `tokens` replaces their tokens."""
    return Authenticator(TOKENS | {"olga": OWNER_TOKEN} | tokens, owner_tokens=[OWNER_TOKEN])


class _ClientProxy(ServiceProxy):
    def send_labels(self, labels):
        super().send_labels(labels)
        return {}

    def describe_remaining_copies(self):
        return self.inner.describe_remaining_copies()


@contextmanager
def open_console(service, **config):
    """Yield a console of an embedded `service`, or of a location. It has its own client.

    Assign `console.shared.client.on_labels` to delay, drop or fail its writes.
    """
    is_location = hasattr(service, "open_client")
    location = service if is_location else EmbeddedLocation(service.state_directory)
    config = ConsoleConfig(**{"overview_ttl_factor": 0} | config)
    with _ClientProxy(location.open_client()) as client, Console(location, client, config) as x:
        yield x


@contextmanager
def serve_page(console, authenticator=None, port=0):
    """Serve `console` from a thread, and yield its URL."""
    authenticator = authenticator or Authenticator(teacher="ana")
    server = create_server(create_app(console, authenticator))
    with open_listener("127.0.0.1", port, authenticator) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        url = format_url(listener)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()
