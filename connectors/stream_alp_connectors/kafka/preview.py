"""Decodes the latest records of an events topic, outside any consumer group."""

import time
from dataclasses import replace
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple

from stream_alp.decoding.base import Headers, Records
from stream_alp.decoding.json_decoder import create_dead_letter
from stream_alp.messages.fingerprints import canonicalize_event
from stream_alp.settings import Settings
from stream_alp.state import JournalState
from stream_alp_connectors.kafka.adapters.base import (
    REQUEST_TIMEOUT_SECONDS,
    Client,
    TransientKafkaError,
)
from stream_alp_connectors.kafka.adapters.factory import create_client
from stream_alp_connectors.kafka.config import KafkaConfig
from stream_alp_connectors.kafka.journal import JournalReader
from stream_alp_connectors.kafka.published_status import find_published_report
from stream_alp_connectors.kafka.topics import InvalidTopicsError
from stream_alp_connectors.serialization.config import RegistryOptions
from stream_alp_connectors.worker.event_decoder import EventDecoder

_WINDOW_GROWTH_FACTOR = 16


class _Record(NamedTuple):
    origin: tuple[int, int]
    key: bytes | None
    value: bytes | None
    headers: Headers | None


def preview_topic(
    kafka_config: KafkaConfig, changes: dict[str, Any], count: int, registry: RegistryOptions
) -> list[dict[str, Any]]:
    """Return the origin and the `event` or `dead_letter` of up to `count` records.

    `changes` apply to the service's settings, or to the defaults if there is no service.
    """
    topic = kafka_config.topics.events
    with create_client(kafka_config) as client:
        settings = _read_settings(client, kafka_config.topics.journal).apply_changes(changes)
        latest = _read_latest_records(client, topic, count)
    records = Records(
        [record.value for record in latest],
        lambda index: latest[index].origin,
        lambda index: latest[index].key,
        lambda index: latest[index].headers,
    )
    batch, errors = EventDecoder(replace(registry, unknown_id_grace_seconds=0)).decode_events(
        records, settings
    )
    events, results = map(canonicalize_event, batch.events), []
    for index, record in enumerate(latest):
        result: dict[str, Any] = {"partition": record.origin[0], "offset": record.origin[1]}
        if index in errors:
            letter = create_dead_letter(errors[index], None, topic, *record.origin)
            result["dead_letter"] = {"reason": letter.reason, "detail": letter.detail}
        else:
            result["event"] = next(events)
        results.append(result)
    return results


def _read_settings(client: Client, topic: str) -> Settings:
    state = JournalState()
    if client.describe_topics([topic]):
        if report := find_published_report(client, topic):
            return report.settings
        with JournalReader(client, topic, state) as reader:
            for _ in reader.read_to_end():
                pass
    return state.settings if state.position else Settings()


def _read_latest_records(client: Client, topic: str, count: int) -> list[_Record]:
    """Return up to `count` committed records, taken evenly from the ends of the partitions."""
    if (description := client.describe_topics([topic]).get(topic)) is None:
        raise InvalidTopicsError(f"no topic {topic}: give --topic events=NAME")
    ranges = {
        partition: range(
            client.get_offset(topic, partition, "log_start"),
            client.get_offset(topic, partition, "last_stable"),
        )
        for partition in range(description.partition_count)
    }
    tails: dict[int, list[_Record]] = {}
    window = 2 * count
    # Markers, aborted records and compaction leave offsets with no record.
    while ranges := {partition: offsets for partition, offsets in ranges.items() if offsets}:
        tails |= _read_ranges(client, topic, {key: x[-window:] for key, x in ranges.items()})
        ranges = {k: x for k, x in ranges.items() if len(tails[k]) < count and len(x) > window}
        window *= _WINDOW_GROWTH_FACTOR
    newest_first = chain.from_iterable(zip_longest(*map(reversed, tails.values())))
    return sorted(islice(filter(None, newest_first), count), key=lambda record: record.origin)


def _read_ranges(client: Client, topic: str, ranges: dict[int, range]) -> dict[int, list[_Record]]:
    records: dict[int, list[_Record]] = {partition: [] for partition in ranges}
    deadline = time.monotonic() + REQUEST_TIMEOUT_SECONDS
    with client.create_reader(topic, {key: x.start for key, x in ranges.items()}) as reader:
        while any((reader.get_position(key) or 0) < x.stop for key, x in ranges.items()):
            if time.monotonic() > deadline:
                raise TransientKafkaError(f"cannot read the end of {topic}: timed out")
            batch = reader.poll(10_000, 0.05)
            for index, (key, value) in enumerate(zip(batch.keys, batch.values, strict=True)):
                partition, offset = origin = batch.get_origin(index)
                if offset in ranges[partition]:
                    records[partition].append(_Record(origin, key, value, batch.get_headers(index)))
    return records
