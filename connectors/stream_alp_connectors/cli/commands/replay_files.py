"""The input and output files of a replay."""

import random
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import BinaryIO, NamedTuple

from stream_alp.decoding.validation import validate_events
from stream_alp.errors import BadRecord, StreamAlpError
from stream_alp.messages.class_index import LabelValidator, infer_classes, normalize_label
from stream_alp.messages.records import Label, encode_lines
from stream_alp.scoring import ScoredBatch
from stream_alp.state import JournalState
from stream_alp_connectors.atomic_file import write_atomically
from stream_alp_connectors.files import Columns, read_events
from stream_alp_connectors.files.mapping.row_converter import EventChunks

# A class that first appears after this many rows is added when it does.
_CLASS_SAMPLE_ROW_COUNT = 20_000
_TEXT_SAMPLE_ROW_COUNT = 20_000
_CHUNK_ROW_COUNT = 10_000


def shuffle_rows(chunks: EventChunks, seed: int) -> tuple[EventChunks, int]:
    """Return the rows in random order, and their count."""
    rows = list(chain.from_iterable(chunks))
    random.Random(seed).shuffle(rows)
    starts = range(0, len(rows), _CHUNK_ROW_COUNT)
    return (rows[start : start + _CHUNK_ROW_COUNT] for start in starts), len(rows)


def sample_classes(chunks: EventChunks) -> tuple[EventChunks, tuple[Label, ...]]:
    """Return all chunks, and the classes of the first. Raise StreamAlpError if there is one."""
    consumed, row_count = [], 0
    labels: set[Label] = set()
    for chunk in chunks:
        consumed.append(chunk)
        row_count += len(chunk)
        labels |= {row.label for row in chunk if row.label is not None}
        if row_count >= _CLASS_SAMPLE_ROW_COUNT and len(infer_classes(labels)) > 1:
            break
    classes = infer_classes(labels)
    if len(classes) == 1:
        raise StreamAlpError(f"every label is {classes[0]!r}; list the classes with --classes")
    chunks = chain(consumed, chunks)
    return _validate_boolean_labels(chunks) if classes == (False, True) else chunks, classes


def detect_text(chunks: EventChunks) -> tuple[EventChunks, bool]:
    """Return all chunks, and whether any of the first rows has text."""
    consumed, row_count, has_text = [], 0, False
    for chunk in chunks:
        consumed.append(chunk)
        has_text = any(row.text for row in chunk[: _TEXT_SAMPLE_ROW_COUNT - row_count])
        row_count += len(chunk)
        if has_text or row_count >= _TEXT_SAMPLE_ROW_COUNT:
            break
    return chain(consumed, chunks), has_text


def _validate_boolean_labels(chunks: EventChunks) -> EventChunks:
    """Raise StreamAlpError if both 0 and -1 occur, because both would be read as false."""
    validator = LabelValidator((False, True))
    for chunk in chunks:
        labels = {row.label for row in chunk}
        try:
            validator.validate(
                {x for x in labels if x is not None and normalize_label(x) in ("0", "-1")}
            )
        except BadRecord as error:
            raise StreamAlpError(f"{error}; list them all with --classes") from None
        yield chunk


@contextmanager
def locate_bad_record(file: str, columns: Columns) -> Iterator[None]:
    """On BadRecord, reread `file` to raise an error with the line number, which scoring lacks."""
    try:
        yield
    except BadRecord:
        if file != "-" and (Path(file).is_file() or Path(file).is_dir()):
            deque(read_events(file, columns, labelled=False, validate=validate_events), maxlen=0)
        raise


class OutputFiles(NamedTuple):
    """Each file is None unless its option was given."""

    predictions: BinaryIO | None
    requests: BinaryIO | None
    labels: BinaryIO | None
    report: BinaryIO | None

    def write_predictions(self, scored: ScoredBatch) -> None:
        if self.predictions:
            self.predictions.write(encode_lines(scored.build_predictions()))

    def write_requests_and_labels(self, state: JournalState) -> None:
        if self.requests:
            for request in state.request_log.iter_requests():
                self.requests.write(encode_lines([state.build_request(request.position)]))
        if self.labels:
            records = [
                {"id": item.event.id, "task": item.event.task, "label": item.label}
                for item in state.item_store.iter_items()
                if item.label is not None
            ]
            self.labels.write(encode_lines(records))


@contextmanager
def open_outputs(source: str, *paths: Path | None) -> Iterator[OutputFiles]:
    """Open `paths`, in the order of `OutputFiles`. An invalid one fails before the replay."""
    inputs = [] if source == "-" else [Path(source)]
    resolved = [path.resolve() for path in (*inputs, *paths) if path is not None]
    if len(set(resolved)) < len(resolved):
        raise StreamAlpError("the input and each output must be different files")
    with ExitStack() as stack:
        # Only requests contain event text.
        files = [
            stack.enter_context(write_atomically(path, private=name == "requests"))
            if path
            else None
            for name, path in zip(OutputFiles._fields, paths, strict=True)
        ]
        yield OutputFiles(*files)
        # A full disk must raise before the first file is replaced.
        for file in filter(None, files):
            file.flush()
