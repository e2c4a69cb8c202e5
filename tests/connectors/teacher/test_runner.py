import json
import threading

import numpy as np
import pytest

from stream_alp.errors import StreamAlpError
from stream_alp.messages.commands import Erase
from stream_alp.messages.records import Answer
from stream_alp.settings import Teacher
from stream_alp_connectors.client import RequestSubscription
from stream_alp_connectors.kafka.service_client import KafkaServiceClient
from stream_alp_connectors.teacher import answer_requests
from tests.connectors.teacher.support import (
    FakeClock,
    ServiceProxy,
    create_test_service,
    generate_texts,
    get_votes,
    open_requests,
    run_kafka_service,
)
from tests.waiting import wait_until


@pytest.fixture
def service(tmp_path):
    with create_test_service(tmp_path) as opened:
        yield opened


class FakeSubscription(RequestSubscription):
    """Returns `requests` even if they are closed, as a Kafka topic does."""

    def __init__(self, proxy, requests):
        self.proxy, self.unread, self.sent_counts_at_ack = proxy, requests, []
        proxy.subscribe_to_requests = lambda reader: self

    def poll(self, timeout_seconds):
        requests, self.unread = self.unread, []
        return requests

    def acknowledge(self):
        self.sent_counts_at_ack.append(len(self.proxy.sent_labels))


def list_open_requests(service):
    state = service.read_state()
    return [state.build_request(request.position) for request in state.request_log.list_open()]


def test_label_function_labels_and_skips(service):
    open_requests(service, "prize", "lunch", "???")
    get_label = {"prize": " Spam", "lunch": "ham"}.get
    batch_sizes = []
    answer_count = answer_requests(
        service,
        lambda r: get_label(r.text),
        teacher="rules",
        idle_seconds=0,
        on_answers=batch_sizes.append,
    )
    assert answer_count == sum(batch_sizes) == 3
    assert get_votes(service) == {
        "prize": {"rules": "spam"},
        "lunch": {"rules": "ham"},
        "???": {"rules": None},
    }


def test_numpy_boolean_is_a_valid_label(tmp_path):
    with create_test_service(tmp_path, classes=(False, True)) as service:
        open_requests(service, "a")
        answer_requests(service, lambda _: np.False_, idle_seconds=0)
        assert get_votes(service) == {"a": {None: False}}


def test_named_teacher_answers_only_its_requests_and_unnamed_answers_all(tmp_path):
    with create_test_service(tmp_path, teachers={"ana": Teacher(), "bot": Teacher()}) as service:
        open_requests(service, "hers", teacher="ana")
        open_requests(service, "its", teacher="bot")
        answer_requests(service, lambda _: "ham", teacher="bot", idle_seconds=0)
        assert get_votes(service) == {"its": {"bot": "ham"}}
        answer_requests(service, lambda _: "ham", idle_seconds=0)
        assert get_votes(service)["hers"] == {"ana": "ham"}


def test_unknown_class_is_dead_lettered_and_other_answers_are_kept(service, tmp_path):
    open_requests(service, "banana", "ham")
    answer_requests(service, lambda request: request.text, idle_seconds=0)
    assert get_votes(service) == {"ham": {None: "ham"}}
    assert json.loads((tmp_path / "dead.jsonl").read_text())["reason"] == "unknown_class"


def test_exception_keeps_earlier_answers_and_acknowledges_nothing(service):
    open_requests(service, "ham", "trouble")
    proxy = ServiceProxy(service)
    subscription = FakeSubscription(proxy, list_open_requests(service))
    with pytest.raises(KeyError):
        answer_requests(proxy, lambda request: {"ham": "ham"}[request.text], idle_seconds=0)
    assert list(get_votes(service)) == ["ham"]
    assert subscription.sent_counts_at_ack == []


def test_requests_are_acknowledged_only_after_their_answers_are_durable(service):
    open_requests(service, *generate_texts(3))
    proxy = ServiceProxy(service)

    def fail(labels):
        raise StreamAlpError("the disk is full")

    proxy.on_labels, subscription = fail, FakeSubscription(proxy, list_open_requests(service))
    with pytest.raises(StreamAlpError, match="disk"):
        answer_requests(proxy, lambda _: "ham", idle_seconds=0)
    assert subscription.sent_counts_at_ack == []

    proxy.on_labels, subscription = (
        service.send_labels,
        FakeSubscription(proxy, list_open_requests(service)),
    )
    answer_requests(proxy, lambda _: "ham", idle_seconds=0)
    assert subscription.sent_counts_at_ack == [3]


def test_answered_and_erased_requests_are_skipped_but_expired_and_future_ones_are_not(service):
    service.clock = clock = FakeClock()
    answered, _ = open_requests(service, "answered", "expired")
    open_requests(service, "erased", task="gone")
    requests = list_open_requests(service)
    service.send_labels([Answer(answered, "ham")])
    service.submit_command(Erase("erase", "gone"))
    clock.now += 10**6
    service.step()
    assert service.read_state().request_log.open_count == 0
    stale_state = service.read_state().copy()
    open_requests(service, "brand new")
    proxy, seen = ServiceProxy(service), []
    proxy.read_state = lambda: stale_state
    FakeSubscription(proxy, requests + list_open_requests(service))
    answer_requests(proxy, lambda request: seen.append(request.text), idle_seconds=0)
    assert seen == ["expired", "brand new"]


def test_delay_counts_from_request_time_and_stop_interrupts_it(tmp_path):
    with create_test_service(tmp_path) as service:
        service.clock = clock = FakeClock()
        service.monotonic_clock = None
        open_requests(service, *generate_texts(50, "old"))
        clock.now += 3601
        open_requests(service, "new")
        proxy, stop = ServiceProxy(service), threading.Event()
        subscription = FakeSubscription(proxy, list_open_requests(service))
        answer_requests(
            proxy,
            lambda _: "ham",
            delay_seconds=3600,
            clock=clock,
            stop=stop,
            on_answers=lambda _: len(proxy.sent_labels) == 50 and stop.set(),
        )
        assert list(get_votes(service)) == generate_texts(50, "old")
        assert subscription.sent_counts_at_ack == []


def test_answer_is_sent_after_the_delay(service):
    open_requests(service, "a")
    answer_requests(service, lambda _: "ham", delay_seconds=0.3, idle_seconds=0)
    [request] = service.read_state().request_log.iter_requests()
    [vote] = service.read_state().list_replies(request.position)
    assert vote.time >= request.time + 0.29


@pytest.mark.broker
def test_restart_on_kafka_resumes_at_the_failed_request(broker, app):
    seen = []

    def label_function(request):
        seen.append(request.request)
        if len(seen) == 5:
            raise TimeoutError
        return "ham"

    with run_kafka_service(broker, app) as (service, kafka_config):
        with KafkaServiceClient(kafka_config) as first, pytest.raises(TimeoutError):
            answer_requests(first, label_function, teacher="bot")
        wait_until(lambda: service.read_state().answer_count == 4)
        stop = threading.Event()
        with KafkaServiceClient(kafka_config) as second:
            answer_count = answer_requests(
                second,
                label_function,
                teacher="bot",
                stop=stop,
                idle_seconds=60,
                on_answers=lambda _: len(seen) >= 11 and stop.set(),
            )
        assert (answer_count, len(set(seen))) == (6, 10)
        wait_until(lambda: service.read_state().labeled_count == 10)


def test_concurrent_calls_are_bounded_and_a_failure_keeps_the_other_answers(service):
    open_requests(service, *generate_texts(9))
    barrier, running, running_counts = threading.Barrier(3), set(), []

    def get_label(request):
        running.add(request.text)
        running_counts.append(len(running))
        barrier.wait(timeout=30)
        running.remove(request.text)
        return "ham"

    assert answer_requests(service, get_label, idle_seconds=0, concurrency=3) == 9
    assert max(running_counts) == 3

    def fail_on_first(request):
        barrier.wait(timeout=30)
        return {"second": "ham", "third": "spam"}[request.text]

    open_requests(service, "first", "second", "third")
    with pytest.raises(KeyError):
        answer_requests(service, fail_on_first, idle_seconds=0, concurrency=3)
    assert [request.text for request in list_open_requests(service)] == ["first"]
    assert answer_requests(service, lambda _: "ham", idle_seconds=0, concurrency=3) == 1
