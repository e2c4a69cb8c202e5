"""Generated messages through an embedded worker, with their true labels withheld."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from river import metrics

from stream_alp.messages.records import Event, Label, Prediction
from stream_alp.settings import Settings
from stream_alp.synthetic import messages
from stream_alp_connectors.closeable import Closeable
from stream_alp_connectors.embedded import EmbeddedServiceClient, EmbeddedWorker, create_service


class Outcome(NamedTuple):
    """A prediction and the generator's label for the same event."""

    true_label: Label
    prediction: Prediction


class DemoStream(Closeable):
    """A service in a temporary directory. The generator's labels are used only for evaluation."""

    def __init__(self, settings: Settings, seed: int = 0) -> None:
        self._temporary_directory = TemporaryDirectory(prefix="stream-alp-demo-")
        self.state_directory = Path(self._temporary_directory.name)
        create_service(self.state_directory, settings, uses_default_features=True)
        self.service = EmbeddedServiceClient(self.state_directory)
        self.event_count = 0
        self._predictions: list[Prediction] = []
        self._worker = EmbeddedWorker(self.service, self._predictions.extend)
        self._messages = messages(seed)

    def score(self, count: int) -> list[Outcome]:
        """Generate and score the next `count` messages."""
        batch = list(islice(self._messages, count))
        self._predictions.clear()
        self._worker.score([Event(message.id, message.task, message.text) for message in batch])
        self.event_count += count
        return list(map(Outcome, [str(message.label) for message in batch], self._predictions))

    def close(self) -> None:
        self.service.close()
        self._temporary_directory.cleanup()


def compute_accuracies(outcomes: Iterable[Outcome]) -> tuple[float, float]:
    """Return the accuracy and the balanced accuracy of `outcomes`."""
    accuracy = metrics.Accuracy()
    for true_label, prediction in outcomes:
        accuracy.update(true_label, prediction.label)
    return accuracy.get(), metrics.BalancedAccuracy(accuracy.cm).get()
