"""The interface through which a process follows the journal while another thread predicts."""

from abc import abstractmethod
from collections.abc import Iterator

from stream_alp.runtime.replica import Replica
from stream_alp.state import JournalState
from stream_alp_connectors.closeable import Closeable


class JournalFollower(Closeable):
    """Applies committed entries to `replica`, under a lock that it never holds during a wait."""

    replica: Replica

    @abstractmethod
    def read_to_end(self) -> Iterator[object]:
        """Apply entries up to the journal's end, and yield between batches."""

    @abstractmethod
    def read_batch(self) -> bool:
        """Apply the entries that have arrived, or some of them. Return whether more remain."""

    @abstractmethod
    def copy_for_reporting(self) -> JournalState | None:
        """Return a copy of the state for the metrics. It is thread-safe."""

    @abstractmethod
    def save_snapshot_if_due(self, last: bool = False) -> None:
        """See `SnapshotStore.save_if_due`."""
