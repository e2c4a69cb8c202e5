"""The requests of a service on Kafka, for one named reader."""

import logging
import time
from collections.abc import Callable

import msgspec

from stream_alp.messages.records import Request
from stream_alp_connectors.client import RequestSubscription
from stream_alp_connectors.kafka.adapters.base import Consumer, TransientKafkaError

log = logging.getLogger(__name__)

JOIN_TIMEOUT_SECONDS = 10.0
MAX_REQUESTS_PER_POLL = 1_000
_decode_request = msgspec.json.Decoder(Request).decode


class KafkaRequestSubscription(RequestSubscription):
    """Readers of one name form a consumer group. A rebalance redelivers unacknowledged requests."""

    def __init__(self, subscribe: Callable[[], Consumer]) -> None:
        self._subscribe = subscribe
        self._consumer: Consumer | None = None
        self._offsets: dict[int, int] = {}
        self._assignment_count = 0

    def poll(self, timeout_seconds: float) -> list[Request]:
        start_time = time.monotonic()
        while not (values := self._poll_values(min(timeout_seconds, 0.05))):
            # Before the first assignment, an empty result would be mistaken for "no requests".
            min_seconds = 0 if self._assignment_count else JOIN_TIMEOUT_SECONDS
            if time.monotonic() >= start_time + max(timeout_seconds, min_seconds):
                break
        requests = []
        for value in values:
            try:
                requests.append(_decode_request(value or b""))
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                log.warning("skipping a record of the oracle topic that is not a request")
        return requests

    def acknowledge(self) -> None:
        offsets, self._offsets = self._offsets, {}
        if offsets and self._consumer is not None:
            try:
                self._consumer.commit(offsets)
            except TransientKafkaError as error:
                self._reset(error)

    def close(self) -> None:
        if self._consumer is not None:
            self._consumer.close()
        self._consumer, self._offsets = None, {}

    def _poll_values(self, timeout_seconds: float) -> list[bytes | None]:
        if self._consumer is None:
            self._consumer = self._subscribe()
        consumer = self._consumer
        try:
            batch = consumer.poll(MAX_REQUESTS_PER_POLL, timeout_seconds)
        except TransientKafkaError as error:
            self._reset(error)
            return []
        if not consumer.partitions or consumer.assignment_count != self._assignment_count:
            self._assignment_count, self._offsets = consumer.assignment_count, {}
        self._offsets.update(batch.offsets)
        return batch.values

    def _reset(self, error: TransientKafkaError) -> None:
        log.warning("%s; some requests may be redelivered", error)
        self.close()
