"""Exports a service's labels and model."""

import codecs
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import IO

from stream_alp.formats.model_file import encode_model
from stream_alp.journal import EventsCounted, create_entry
from stream_alp.messages.records import NO_FEATURES, Event, encode
from stream_alp.models import Trainer
from stream_alp.state import JournalState, StoredItem, apply_entry
from stream_alp_connectors.files import write_csv
from stream_alp_connectors.training import create_trainer

_COLUMNS = ("id", "task", "text", "features", "label", "reason", "votes")

Record = dict[str, object]


def write_model(trainer: Trainer, file: IO[bytes]) -> None:
    """Finish training, and write the models in the format that `load_model` reads."""
    if trainer.state.training_log.deferred_count:
        state, payload = trainer.state.copy(), EventsCounted(0, applies_corrections=True)
        apply_entry(state, create_entry(state.position + 1, state.time, payload))
        trainer = create_trainer(state)
    file.write(encode_model(trainer))


def write_labels_json(records: Iterable[Record], file: IO[bytes]) -> None:
    """Write JSON Lines that `teach` and `replay` can read."""
    file.writelines(encode(record) + b"\n" for record in records)


def write_labels_csv(records: Iterable[Record], file: IO[bytes]) -> None:
    """Write UTF-8 CSV with a byte-order mark, and with formulas escaped."""
    rows = (list(map(record.get, _COLUMNS)) for record in records)
    write_csv(codecs.getwriter("utf-8-sig")(file), _COLUMNS, rows)


def iter_labeled(state: JournalState) -> Iterator[Record]:
    """Yield a record for each labeled item, in training order."""
    for _, example, item in state.iter_training_examples():
        if example.label is not None:
            yield _build_record(state, item)


def iter_unlabeled(
    state: JournalState, queued_events: Iterable[Event], retained_events: Iterable[Event]
) -> Iterator[Record]:
    """Yield a record for each stored item without a label, and for each of the other events."""
    for item in state.item_store.iter_items():
        if item.label is None:
            yield _build_record(state, item)
    for reason, events in ("queued", queued_events), ("retained", retained_events):
        for event in events:
            yield _build_record(state, StoredItem(event)) | {"reason": reason}


def _build_record(state: JournalState, item: StoredItem) -> Record:
    event, request = item.event, state.find_first_request(item)
    record: Record = {"id": event.id, "task": event.task}
    if event.text is not None:
        record["text"] = event.text
    if event.features != NO_FEATURES:
        record["features"] = event.features
    origin = "sample" if item.fingerprint is None else "taught"
    votes = [
        {
            "teacher": vote.teacher,
            "label": vote.label,
            "time": datetime.fromtimestamp(vote.time, UTC),
            "request": vote.request_position and state.format_request_id(vote.request_position),
        }
        for vote in item.votes
    ]
    reason = origin if request is None else request.reason
    return record | {"label": item.label, "reason": reason, "votes": votes}
