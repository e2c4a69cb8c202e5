"""The demo with a simulated clock, and the generator as its teacher."""

from collections.abc import Iterator

from stream_alp.messages.records import Answer, EventId, Label
from stream_alp.settings import Settings
from stream_alp.synthetic import CLASSES
from stream_alp_connectors.demo.stream import DemoStream, Outcome, compute_accuracies

LABELS_PER_HOUR = 100
_INTERVAL_SIZES = (250, 250, 500, 1_000, 2_000, 4_000, 4_000)
EVENT_COUNT = sum(_INTERVAL_SIZES)
_EVENTS_PER_MINUTE = 50


class ScriptedDemo(DemoStream):
    """Runs the stream that `seed` selects, and answers every request correctly."""

    def __init__(self, seed: int) -> None:
        super().__init__(Settings(classes=CLASSES, labels_per_hour=LABELS_PER_HOUR), seed)
        start_time = self.service.read_state().time
        self.service.clock = lambda: start_time + 3600 * self.hours
        self.service.monotonic_clock = None
        self.outcomes: list[Outcome] = []
        self._subscription = self.service.subscribe_to_requests("demo")
        self._true_labels: dict[EventId, Label] = {}

    @property
    def hours(self) -> float:
        return self.event_count / _EVENTS_PER_MINUTE / 60

    def run_intervals(self) -> Iterator[float]:
        """Run the stream, and yield the accuracy of each interval."""
        for event_count in _INTERVAL_SIZES:
            for _ in range(event_count // _EVENTS_PER_MINUTE):
                self._simulate_minute()
            yield compute_accuracies(self.outcomes[-event_count:])[0]

    def _simulate_minute(self) -> None:
        # Answers are delayed by a minute, to simulate a person.
        requests = self._subscription.poll(0)
        outcomes = self.score(_EVENTS_PER_MINUTE)
        self.outcomes += outcomes
        self._true_labels |= {prediction.id: label for label, prediction in outcomes}
        self.service.send_labels([Answer(r.request, self._true_labels[r.id]) for r in requests])
