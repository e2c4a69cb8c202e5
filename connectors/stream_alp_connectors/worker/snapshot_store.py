"""Stores a replica's latest snapshot in a directory. Losing it only lengthens start-up."""

import logging
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

from stream_alp.errors import ArchiveError, StreamAlpError
from stream_alp.formats.snapshot import Snapshot
from stream_alp.runtime.replica import Replica
from stream_alp.state import JournalState
from stream_alp_connectors.atomic_file import remove_partial_files, write_atomically
from stream_alp_connectors.embeddings import load_embedder
from stream_alp_connectors.worker.config import WorkerConfig

log = logging.getLogger(__name__)

_YIELD_SECONDS = 0.01
# Every release's snapshot contains this, uncompressed, within its first bytes.
_SIGNATURE, _SIGNATURE_END = b'{"format":"snapshot"', 61


def create_replica(config: WorkerConfig, snapshot: Snapshot | None = None) -> Replica:
    """Return a replica at the position of `snapshot`, or an empty one."""
    return Replica(load_embedder, snapshot, config.allowed_factories, config.examples_per_step)


class SnapshotStore:
    """Loads `directory/snapshot.zip`, and writes it on a background thread.

    `is_erased_after` returns whether another process has erased anything after a position.
    """

    def __init__(
        self,
        directory: Path,
        config: WorkerConfig,
        is_erased_after: Callable[[int], bool] = lambda _: False,
    ) -> None:
        self._path = directory / "snapshot.zip"
        self._config = config
        self._is_erased_after = is_erased_after
        self._saved_position = 0
        self._saved_time = config.clock.monotonic()
        self._erasure_position = 0
        self._executor = config.create_executor(1, "snapshot")
        self._pending_write: Future[None] | None = None
        self._is_awaited = False

    def load(self, matches_journal: Callable[[Snapshot], bool]) -> tuple[Replica, str]:
        """Return the stored replica and its resume offset, or an empty replica and "".

        A snapshot that is corrupt, or that fails `matches_journal`, is deleted.
        """
        try:
            with self._path.open("rb") as file:
                snapshot = Snapshot.decode(file)
            if not matches_journal(snapshot):
                raise ArchiveError("the snapshot is of another journal")
            replica = create_replica(self._config, snapshot)
        except FileNotFoundError:
            return create_replica(self._config), ""
        except (ArchiveError, OSError) as error:
            log.warning("%s; rebuilding from the journal", error)
            self.delete()
            return create_replica(self._config), ""
        self._saved_position = replica.state.position
        self._erasure_position = replica.state.erasure_position
        return replica, snapshot.resume_offset

    def save_if_due(self, replica: Replica, resume_offset: str = "", *, last: bool = False) -> None:
        """Call often, with a replica that holds only committed entries.

        `last` ignores the interval, and blocks until the file is written.
        """
        state, config, now = replica.state, self._config, self._config.clock.monotonic()
        if state.erasure_position != self._erasure_position:
            self._erasure_position = state.erasure_position
            self.delete()
        is_idle = self._pending_write is None or self._pending_write.done()
        is_due = last or (is_idle and now >= self._saved_time + config.snapshot_interval_seconds)
        # Waiting for the journal to grow by a fraction of itself keeps the total cost linear.
        min_entries = max(config.min_entries_per_snapshot, self._saved_position // 10)
        has_grown = state.position - self._saved_position >= min_entries
        # Otherwise every start would repeat the rebuild.
        is_outdated = last and self._saved_position and _needs_rebuild(state, self._saved_position)
        if is_due and (has_grown or is_outdated) and replica.trainer.is_caught_up:
            self._saved_position, self._saved_time = state.position, now
            snapshot = replica.take_snapshot(resume_offset)
            self._pending_write = self._executor.submit(self._write, snapshot)
        if last:
            self._wait_for_write()

    def delete(self) -> None:
        """Delete the snapshot and any partial files, all of which contain users' text."""
        self._wait_for_write()
        self._saved_position = 0
        # In this order, a file that another process renames concurrently is not missed.
        remove_partial_files(self._path)
        # Release 0.1.0 wrote through snapshot.partial.
        for path in (self._path.with_suffix(".partial"), self._path):
            if not _is_foreign(path):
                path.unlink(missing_ok=True)

    def _wait_for_write(self) -> None:
        if self._pending_write is not None:
            self._is_awaited = True
            self._pending_write.result()
            self._is_awaited = False

    def _yield_gil(self) -> None:
        """The scorer releases the GIL for every record, and would then wait for a busy writer."""
        if not self._is_awaited:
            self._config.clock.sleep(_YIELD_SECONDS)

    def _write(self, snapshot: Snapshot) -> None:
        try:
            if _is_foreign(self._path):
                raise StreamAlpError(f"{self._path} is not a snapshot; move it away")
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            remove_partial_files(self._path)
            with write_atomically(self._path) as file:
                # An erasure that commits after this check deletes the open file.
                if self._is_erased_after(snapshot.state.position):
                    raise StreamAlpError("an erasure has made it obsolete")
                snapshot.write(file, self._yield_gil)
        except (OSError, StreamAlpError) as error:
            log.warning("could not write a snapshot: %s", error)


def _needs_rebuild(state: JournalState, position: int) -> bool:
    """Return whether the settings or a past example may have changed since `position`."""
    has_new_settings = max(state.comparison_position, state.renaming_position) > position
    return has_new_settings or bool(state.training_log.find_revised_groups(position))


def _is_foreign(path: Path) -> bool:
    """Return whether `path` holds something other than a complete or truncated snapshot."""
    if path.is_dir():
        return True
    try:
        with path.open("rb") as file:
            head = file.read(1024)
    except FileNotFoundError:
        return False
    is_truncated = len(head) < _SIGNATURE_END and b"PK\3\4".startswith(head[:4])
    return not (_SIGNATURE in head or is_truncated)
