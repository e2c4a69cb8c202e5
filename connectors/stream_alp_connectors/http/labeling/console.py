"""The server-side parts of the console, and their lifetime."""

from contextlib import ExitStack, suppress

from stream_alp.analytics.text_index import load_search_kernel
from stream_alp.errors import StreamAlpError
from stream_alp_connectors.client import ServiceClient
from stream_alp_connectors.closeable import Closeable
from stream_alp_connectors.http.labeling.background import BackgroundJob
from stream_alp_connectors.http.labeling.config import ConsoleConfig
from stream_alp_connectors.http.labeling.overview import OverviewCache
from stream_alp_connectors.http.labeling.prediction import PredictionService
from stream_alp_connectors.http.labeling.review import ReviewList
from stream_alp_connectors.http.labeling.service import LabelingService
from stream_alp_connectors.http.labeling.shared_state import SharedState
from stream_alp_connectors.http.labeling.stored_labels import StoredLabels
from stream_alp_connectors.location import EmbeddedLocation, ServiceLocation

LEASE_MARKER_NAME = "label.active"


class Console(Closeable):
    """`client` is of `location`, and no one else may use it until the console is closed."""

    def __init__(
        self, location: ServiceLocation, client: ServiceClient, config: ConsoleConfig
    ) -> None:
        marker = None
        if isinstance(location, EmbeddedLocation):
            marker = location.state_directory / LEASE_MARKER_NAME
        self._resources = resources = ExitStack()
        self.shared = shared = resources.enter_context(SharedState(client, config))
        self.labeling = LabelingService(shared, marker)
        self.stored_labels = StoredLabels(shared)
        self.overview = resources.enter_context(OverviewCache(shared))
        self.review = resources.enter_context(ReviewList(shared))
        self.prediction = resources.enter_context(PredictionService(location, config))
        self._follower = resources.enter_context(BackgroundJob("journal", self._follow_journal))
        self._follower.start()

    def close(self) -> None:
        self._resources.close()

    def _follow_journal(self) -> None:
        """Also drops erased text from memory while nobody uses the console."""
        load_search_kernel()
        while not self._follower.stop.wait(self.shared.config.follow_interval_seconds):
            # The next request reports the error, if it lasts.
            with suppress(StreamAlpError), self.shared.read() as state:
                self.overview.refresh_after_erasure(state.erasure_position)
