"""The status and settings that a large service's coordinator attaches to some checkpoints.

Release 0.1.0 ignores it there, and compaction removes an old report as it does an erased entry.
"""

from contextlib import suppress
from math import inf

import msgspec
import zstandard
from msgspec import Struct, field
from msgspec.structs import replace

from stream_alp.errors import JournalError
from stream_alp.journal import decode_entry
from stream_alp.messages.records import encode
from stream_alp.settings import Settings
from stream_alp.state import JournalState
from stream_alp.status import Status, get_status
from stream_alp_connectors.kafka.adapters.base import Client, RecordBatch
from stream_alp_connectors.kafka.adapters.factory import create_client
from stream_alp_connectors.kafka.config import KafkaConfig
from stream_alp_connectors.kafka.journal import CHECKPOINT_KEY, JournalReader
from stream_alp_connectors.kafka.topics import find_topics
from stream_alp_connectors.worker.config import WorkerConfig

# The report is repeated after this many offsets, so that a reader finds it near the topic's end.
REPEAT_OFFSET_COUNT = 2_000
# Under the brokers' default message size, also in Base64.
MAX_REPORT_BYTES = 500_000


class PublishedReport(Struct):
    """What a command can use instead of reading the whole journal."""

    status: Status = field(name="status")
    settings: Settings = field(name="settings")


class StatusPublisher:
    """Decides which checkpoints of one coordinator term carry a report of `state`."""

    def __init__(self, state: JournalState, config: WorkerConfig) -> None:
        self._state = state
        self._config = config
        self._report: bytes | None = None
        self._position = 0
        self._command_key: tuple[object, ...] = ()
        self._time = self._earliest_time = -inf
        self._offset_count = 0

    def is_due(self, is_final: bool = False) -> bool:
        """Return whether a new report needs a checkpoint. `is_final` marks the term's end."""
        state, config = self._state, self._config
        if state.position < config.min_status_position:
            return False
        if is_final or self._get_command_key() != self._command_key:
            return True
        now = config.clock.monotonic()
        # The counts of the last hour change without any entry.
        is_old = now >= self._time + config.idle_status_interval_seconds
        return now >= self._earliest_time and (is_old or state.position != self._position)

    def take_report(self, record_count: int, is_final: bool = False) -> bytes | None:
        """Return the report, if any, for the checkpoint that follows `record_count` records."""
        # The checkpoint and the transaction's marker have an offset each.
        self._offset_count += record_count + 2
        if self.is_due(is_final):
            self._compute_report()
        elif self._offset_count < REPEAT_OFFSET_COUNT:
            return None
        self._offset_count = 0
        return self._report

    def _get_command_key(self) -> tuple[object, ...]:
        return len(self._state.command_log), self._state.erasure_position, self._state.settings

    def _compute_report(self) -> None:
        config, clock = self._config, self._config.clock
        start_time, now = clock.monotonic(), clock.time()
        status = replace(get_status(self._state, now), published=now)
        report = zstandard.compress(encode(PublishedReport(status, self._state.settings)))
        self._report = report if len(report) <= MAX_REPORT_BYTES else None
        self._position, self._command_key = self._state.position, self._get_command_key()
        self._time = clock.monotonic()
        cost_interval = (self._time - start_time) * config.status_interval_factor
        self._earliest_time = self._time + max(config.status_interval_seconds, cost_interval)


class _Attachment(Struct):
    status: bytes | None = field(name="status", default=None)


class _TailReader(JournalReader):
    def _apply_batch(self, batch: RecordBatch) -> None:
        pass


def find_published_status(kafka_config: KafkaConfig) -> Status | None:
    """Return the status in the result of `find_published_report`."""
    with create_client(kafka_config) as client:
        report = find_published_report(client, kafka_config.topics.journal)
    return report.status if report else None


def find_published_report(client: Client, topic: str) -> PublishedReport | None:
    """Return the journal's latest report, unless a command or an expiry has followed it."""
    find_topics(client, topic)
    offset = client.get_offset(topic, 0, "last_stable") - 2 * REPEAT_OFFSET_COUNT
    with _TailReader(client, topic, JournalState(), max(offset, 0)) as reader:
        batches = list(reader.read_to_end())
    records = [record for x in batches for record in zip(x.keys, x.values, strict=True)]
    # The caller then reads the whole journal, which reports any damage.
    with suppress(JournalError, msgspec.DecodeError, zstandard.ZstdError):
        for key, value in reversed(records):
            if key == CHECKPOINT_KEY:
                if report := msgspec.json.decode(value or b"", type=_Attachment).status:
                    return msgspec.json.decode(zstandard.decompress(report), type=PublishedReport)
            elif value is None or hasattr(decode_entry(value).payload, "command_id"):
                break
    return None
