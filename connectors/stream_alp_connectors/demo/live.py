"""The interactive demo, in which a person labels the generated stream on the web page."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct, field

from stream_alp.errors import StreamAlpError
from stream_alp.settings import Settings
from stream_alp.synthetic import CLASSES
from stream_alp_connectors.demo.stream import DemoStream, Outcome, compute_accuracies

_BATCH_INTERVAL_SECONDS = 0.25
_BATCH_SIZE = 250
_BATCHES_PER_WINDOW = 4

_SETTINGS = Settings(
    classes=CLASSES,
    guidance={
        "ham": "Meetings and customers' questions. Trade offers too, for the library and outlet.",
        "spam": "Prizes and phishing. Trade offers too, for every other inbox.",
    },
    # Faster than a person, with a short queue, so that a recent model chose each request.
    labels_per_hour=7_200,
    open_requests_max=8,
    samples_per_hour=2_000,
)


class DemoMetrics(Struct, frozen=True):
    """The accuracy of the latest `window_size` predictions against the generator's labels."""

    event_count: int = field(name="events")
    window_size: int = field(name="measured")
    accuracy: float
    balanced_accuracy: float
    # Each label count, and the latest accuracy at that count.
    curve: list[tuple[int, float]]


class LiveDemo(DemoStream):
    """Scores a batch at a fixed interval. Another thread may read its metrics."""

    def __init__(self) -> None:
        super().__init__(_SETTINGS)
        self._recent_outcomes = deque[Outcome](maxlen=_BATCHES_PER_WINDOW * _BATCH_SIZE)
        self._curve: dict[int, float] = {}
        self._has_failed = False
        self._process_batch()

    def get_metrics(self) -> DemoMetrics:
        """Return the latest metrics. Raise `StreamAlpError` if the stream has failed."""
        if self._has_failed:
            raise StreamAlpError("the generated stream has stopped; see the terminal for the error")
        return self._metrics

    def _process_batch(self) -> None:
        self._recent_outcomes += self.score(_BATCH_SIZE)
        accuracy, balanced = compute_accuracies(self._recent_outcomes)
        label_count = self.service.read_state().labeled_count
        self._curve = {n: value for n, value in self._curve.items() if n < label_count}
        self._curve[label_count] = accuracy
        self._metrics = DemoMetrics(
            self.event_count, len(self._recent_outcomes), accuracy, balanced, [*self._curve.items()]
        )

    def run(self, stop: threading.Event) -> None:
        """Score batches until `stop` is set."""
        try:
            while not stop.wait(_BATCH_INTERVAL_SECONDS):
                self._process_batch()
        finally:
            self._has_failed = not stop.is_set()


@contextmanager
def run_live_demo() -> Iterator[LiveDemo]:
    """Run a `LiveDemo` in a background thread for the duration of the context."""
    with LiveDemo() as demo:
        stop = threading.Event()
        thread = threading.Thread(target=demo.run, args=[stop], name="generated stream")
        thread.start()
        try:
            yield demo
        finally:
            stop.set()
            thread.join()
