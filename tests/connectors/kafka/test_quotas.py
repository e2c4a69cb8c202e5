"""A scorer stays within a broker quota, and does not run into its transaction timeout."""

from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from math import inf

import pytest

from stream_alp.settings import Settings
from stream_alp.synthetic import CLASSES
from stream_alp_connectors.kafka.adapters.base import NewTopic
from stream_alp_connectors.kafka.adapters.factory import create_client
from stream_alp_connectors.kafka.config import KafkaConfig
from stream_alp_connectors.kafka.provisioning import create_service
from stream_alp_connectors.kafka.quota_limiter import QuotaLimiter
from stream_alp_connectors.kafka.service_client import KafkaServiceClient
from tests.broker.quotas import set_client_quota
from tests.connectors.kafka.support import (
    CLIENTS,
    decode_values,
    generate_events,
    run_test_worker,
    write_records,
)
from tests.waiting import wait_until

TIMEOUT_SECONDS, REQUESTS_PER_TRANSACTION, MAX_BATCH_SIZE = 4, 7, 50_000


class QuotaModel:
    """A backlog and a broker's sliding window, with a quota in events per second."""

    def __init__(self, quota):
        self.quota, self.limiter, self.now = quota, QuotaLimiter(), 0.0
        self._window = deque()

    def run(self, seconds):
        """Return the committed events per second, and the number of timeouts."""
        end_time, committed_count, timeout_count = self.now + seconds, 0, 0
        while self.now < end_time:
            start_time = self.now = self.now + self.limiter.get_delay_seconds(self.now)
            event_count, max_throttle = self.limiter.limit_batch_size(MAX_BATCH_SIZE), 0
            for _ in range(REQUESTS_PER_TRANSACTION):
                if self.now < start_time + TIMEOUT_SECONDS:
                    throttle = self._produce(event_count / REQUESTS_PER_TRANSACTION)
                    max_throttle = max(max_throttle, throttle)
                    self.now += 0.005 + min(throttle, 10)
            self.limiter.record_transaction(event_count, start_time, max_throttle)
            is_timeout = self.now > start_time + TIMEOUT_SECONDS
            timeout_count += is_timeout
            committed_count += 0 if is_timeout else event_count
        return committed_count / seconds, timeout_count

    def _produce(self, event_count):
        self._window.append((self.now, event_count))
        while self._window[0][0] < int(self.now) - 10:
            self._window.popleft()
        total = sum(count for _, count in self._window)
        return max(total / self.quota - (10 + self.now % 1), 0)


@pytest.mark.parametrize("quota", [50, 500, 5000, 50_000])
def test_backlog_settles_near_the_quota(quota):
    model = QuotaModel(quota)
    assert model.run(120)[1] <= 3
    rate, timeout_count = model.run(300)
    assert (timeout_count, rate) == (0, pytest.approx(0.9 * quota, rel=0.2))


def test_throughput_recovers_after_the_quota_is_lifted():
    model = QuotaModel(500)
    model.run(120)
    model.quota = 1e12
    model.run(70)
    assert model.run(5) == pytest.approx(QuotaModel(1e12).run(5), rel=0.02)


def test_limiter_has_no_effect_without_a_throttle():
    limiter = QuotaLimiter()
    for now in range(100):
        limiter.record_transaction(MAX_BATCH_SIZE, now, 0)
        assert (limiter.get_delay_seconds(now), limiter.limit_batch_size(12_345)) == (0, 12_345)


def get_throttled_seconds(worker):
    return worker.context.metrics.registry.get_sample_value("stream_alp_throttled_seconds_total")


@pytest.mark.slow
@pytest.mark.broker
def test_workers_pace_a_backlog_under_a_real_quota(broker, app, caplog):
    """Both clients run at once, because each must outlast the broker's window."""
    events, _ = generate_events(12_000)
    configs = [KafkaConfig(broker.bootstrap, f"{app}-{name}", client=name) for name in CLIENTS]
    for kafka_config in configs:
        create_service(kafka_config, Settings(classes=CLASSES), 6)
        with KafkaServiceClient(replace(kafka_config, client="auto")) as service:
            service.send_events(events)
        set_client_quota(broker.bootstrap, f"{kafka_config.app}-0", producer_byte_rate=50_000)
    with ExitStack() as stack:
        workers = [stack.enter_context(run_test_worker(x, worker_name=x.app)) for x in configs]
        targets = {}

        def have_resumed():
            for worker in filter(get_throttled_seconds, workers):
                targets.setdefault(worker, worker.predictions.total() + 100)
            return all(x.predictions.total() >= targets.get(x, inf) for x in workers)

        wait_until(have_resumed, "both workers to pause and to resume")
    for kafka_config, worker in zip(configs, workers, strict=True):
        with create_client(kafka_config) as client:
            ids = [x["id"] for x in decode_values(client, kafka_config.topics.predictions)]
        assert worker.predictions.total() <= len(ids) == len(set(ids))
    # The batch that first meets the quota may be too large.
    assert len([x for x in caplog.messages if x.startswith("scorer:")]) <= len(CLIENTS)


def read_beside_another_consumer(bootstrap, name, library, values):
    """Read `values`, while a second consumer keeps using a little of the same quota."""
    set_client_quota(bootstrap, name, consumer_byte_rate=50_000)
    with create_client(KafkaConfig(bootstrap, name, client=library), name) as client:
        topics = backlog, live = f"{name}.backlog", f"{name}.live"
        client.create_topics([NewTopic(topic, 1, 1, {}) for topic in topics])
        wait_until(lambda: len(client.describe_topics(topics)) == 2)
        write_records(client, live, [bytes(30_000)])
        with client.create_producer() as producer, client.create_reader(live, {0: 0}) as other:
            for value in values:
                producer.send(backlog, [None], [value])
                producer.flush()
            wait_until(lambda: other.poll(1, 0.1).values)
            received = []
            with client.create_reader(backlog, {0: 0}) as reader:

                def poll_both():
                    producer.send(live, [None], [bytes(3000)])
                    producer.flush()
                    other.poll(100, 0)
                    received.extend(reader.poll(100, 0.1).values)
                    return len(received) >= 20

                wait_until(poll_both, "the first records")
    return received


@pytest.mark.broker
def test_fetches_shrink_under_a_real_quota(broker, app):
    values = [b"%10000d" % index for index in range(100)]
    with ThreadPoolExecutor() as executor:
        for received in executor.map(
            lambda library: read_beside_another_consumer(
                broker.bootstrap, f"{app}-{library}", library, values
            ),
            CLIENTS,
        ):
            assert received == values[: len(received)]
