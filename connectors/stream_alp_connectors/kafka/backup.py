"""Journal backups: gzipped JSON Lines, with a header and then one entry per line."""

import gzip
import secrets
import time
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import msgspec
from msgspec import Struct, field

from stream_alp.errors import JournalError, StreamAlpError
from stream_alp.journal import ServiceRestored, create_entry, decode_entry
from stream_alp.messages.records import encode
from stream_alp.state import JournalState, apply_encoded_entries
from stream_alp_connectors.atomic_file import write_atomically
from stream_alp_connectors.kafka import journal
from stream_alp_connectors.kafka.adapters.base import Producer
from stream_alp_connectors.kafka.adapters.factory import create_client
from stream_alp_connectors.kafka.config import KafkaConfig
from stream_alp_connectors.kafka.provisioning import initialize_journal
from stream_alp_connectors.kafka.topics import find_topics

FORMAT = "stream-alp journal backup 1"
ENTRIES_PER_FLUSH = 10_000


class InvalidBackupError(StreamAlpError):
    """The file is not a complete backup that this release can read."""


class Header(Struct):
    """The first line of a backup. `position` is that of its last entry."""

    format: str = field(name="format")
    position: int = field(name="position")
    progress: journal.LabelCheckpoint = field(name="progress")


def write_backup(kafka_config: KafkaConfig, path: Path) -> JournalState:
    """Atomically write a validated backup to `path`, and return its state. Workers may run."""
    topic = kafka_config.topics.journal
    values_by_key: dict[bytes | None, bytes | None] = {}
    with (
        create_client(kafka_config) as client,
        journal.JournalReader(client, topic, JournalState()) as journal_reader,
    ):
        find_topics(client, topic)
        # Compacting here leaves out erased content that the broker has yet to delete.
        for batch in journal_reader.read_to_end():
            values_by_key.update(zip(batch.keys, batch.values, strict=True))
    journal_reader.state.validate_complete()
    del values_by_key[journal.CHECKPOINT_KEY]
    header = Header(FORMAT, journal_reader.state.position, journal_reader.checkpoint)
    with write_atomically(path) as output, gzip.GzipFile("", "wb", 6, output) as file:
        file.writelines(line + b"\n" for line in (encode(header), *values_by_key.values()) if line)
    return journal_reader.state


def restore_backup(kafka_config: KafkaConfig, path: Path, partition_count: int) -> JournalState:
    """Validate the backup at `path`, write it to the journal in one transaction, return its state.

    Raises InvalidBackupError, or StreamAlpError if the journal is not empty.
    """
    header, state = _validate_backup(path)
    topic = kafka_config.topics.journal

    def write_entries(producer: Producer) -> None:
        entries = map(decode_entry, islice(_read_lines(path), 1, None))
        while batch := list(islice(entries, ENTRIES_PER_FLUSH)):
            journal.send_entries(producer, topic, batch)
            producer.flush()
        now, payload = max(time.time(), state.time), ServiceRestored(secrets.token_hex(3))
        journal.send_entries(producer, topic, [create_entry(state.position + 1, now, payload)])
        journal.send_checkpoint(producer, topic, header.progress)

    if not initialize_journal(kafka_config, partition_count, write_entries):
        raise StreamAlpError(f"{topic} already holds a journal: use another --app, or delete it")
    return state


def _validate_backup(path: Path) -> tuple[Header, JournalState]:
    lines, state = _read_lines(path), JournalState()
    try:
        header = msgspec.json.decode(next(lines, b""), type=Header)
        if header.format != FORMAT:
            raise InvalidBackupError(
                f"{path} is a {header.format!r}, and this release reads {FORMAT!r}"
            )
        apply_encoded_entries(state, lines)
        state.validate_complete()
    except (msgspec.DecodeError, JournalError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InvalidBackupError(f"{path} is not a complete backup: {error}") from None
    if state.position != header.position:
        raise InvalidBackupError(f"{path} ends at position {state.position} of {header.position}")
    return header, state


def _read_lines(path: Path) -> Iterator[bytes]:
    with gzip.open(path) as file:
        yield from file
