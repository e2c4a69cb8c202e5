"""Feedback, and what predictions carry, on a real broker."""

import json
import random
import time
from collections import Counter
from dataclasses import replace

import pytest

from stream_alp import journal
from stream_alp.messages.commands import Configure, Erase, EraseEvents, Retract
from stream_alp.messages.records import Event, Feedback, SubmittedExample, encode
from stream_alp.settings import Settings
from stream_alp_connectors.kafka.provisioning import create_service
from stream_alp_connectors.kafka.service_client import KafkaServiceClient
from stream_alp_connectors.worker.event_buffer import EventBuffer
from tests.connectors.kafka.support import (
    create_admin_client,
    decode_values,
    read_payloads,
    read_records,
    run_test_worker,
    single_client,
    write_records,
)
from tests.connectors.serialization.test_registry_faults import SCHEMA, VALUE, registry  # noqa: F401
from tests.waiting import wait_until

pytestmark = pytest.mark.broker

# The service stores no event by itself.
SETTINGS = Settings(classes=("ham", "spam"), labels_per_hour=0, samples_per_hour=0)
NO_GRACE = {"id_grace_seconds": 0.0, "block_grace_seconds": 0.0}
TRACEPARENT = ("traceparent", b"00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")


@pytest.fixture
def service(kafka_config):
    create_service(kafka_config, SETTINGS, partition_count=2)
    with KafkaServiceClient(kafka_config) as opened:
        yield opened


def create_events(task, count, start=0):
    return [Event(f"{task}{i}", task, f"text {i} of {task}") for i in range(start, start + count)]


def wait_for_refs(client, topics, count):
    """Return the `event_ref` of each id, once there are `count` predictions."""
    wait_until(lambda: len(decode_values(client, topics.predictions)) >= count, "predictions")
    return {x["id"]: x["event_ref"] for x in decode_values(client, topics.predictions)}


def get_votes(service):
    """Return the text and the current labels of each stored event, by id."""
    items = list(service.read_state().item_store.iter_items())
    votes = {x.event.id: (x.event.text, [vote.label for vote in x.votes]) for x in items}
    assert len(votes) == len(items)
    return votes


def send_and_wait(service, worker, labels):
    """Return the reasons of the new dead letters, once the coordinator has handled `labels`."""
    expected_count, earlier = worker.labels.total() + len(labels), worker.dead_letters
    service.send_labels(labels)
    wait_until(lambda: worker.labels.total() >= expected_count, "the outcome of each label")
    service.submit_command(Configure(f"barrier-{expected_count}", {}))
    return worker.dead_letters - earlier


def test_feedback_finds_its_event_or_gets_a_dead_letter(kafka_config, client, service):
    topics = kafka_config.topics
    # A transactional producer leaves gaps and markers between the offsets.
    with client.create_transactional_producer(f"{kafka_config.app}.user", 30) as producer:
        for task in "ab":
            producer.begin()
            producer.send_json(topics.events, create_events(task, 200), [task.encode()] * 200)
            producer.commit(None, {})
    with run_test_worker(kafka_config, max_queued_feedback=6, **NO_GRACE) as worker:
        refs = wait_for_refs(client, topics, 400)
        assert len(set(refs.values())) == 400

        ids = [f"a{i}" for i in random.Random(0).sample(range(10, 200), 10)] + ["b0", "b199"]
        labels = [Feedback(event_ref=refs[x], label=y) for y in ("ham", "spam") for x in ids]
        assert not send_and_wait(service, worker, labels + labels[-1:])
        assert get_votes(service) == {x: (f"text {x[1:]} of {x[0]}", ["spam"]) for x in ids}
        assert len(read_payloads(client, topics.journal, journal.VoteRecorded)) == 2 * len(ids)

        altered = refs["a1"][:31] + "2" + refs["a1"][32:]
        assert send_and_wait(
            service,
            worker,
            [
                Feedback(id="b0", task="b", label="ham", teacher="ana"),
                Feedback(id="b5", task="b", label="ham"),
                Feedback(event_ref=altered, label="ham"),
                Feedback(event_ref="a1", label="ham"),
                Feedback(event_ref=refs["a1"], label="eggs"),
            ],
        ) == Counter(["unknown_event", "foreign_ref", "invalid_ref", "unknown_class"])
        assert get_votes(service)["b0"][1] == ["spam", "ham"]

        service.submit_command(Configure("window", {"feedback_window_seconds": 600}))
        with client.create_producer() as producer:
            old_time = int((time.time() - 700) * 1000)
            producer.send(topics.events, [b"b"], [encode(Event(7, "b", "old"))], None, [old_time])
            producer.flush()
        service.send_events([Event(8, "b", "first"), Event(8, "b", "second")])
        by_id = [Feedback(id=x, task="b", label="ham") for x in ("b5", "b198", "8", 7, "a5")]
        assert send_and_wait(service, worker, by_id) == {"unknown_event": 2}
        assert get_votes(service).keys() == {*ids, "b5", "b198", 8}
        assert get_votes(service)[8][0] == "second"

        service.submit_command(Erase("erase-a", "a"))
        service.submit_command(EraseEvents("erase-b6", "b", frozenset({"b6"})))
        service.send_events([Event("new", "a", "sent after the erasure")])
        refs = wait_for_refs(client, topics, 404)
        labels = [
            Feedback(event_ref=refs[x], label="ham") for x in (ids[0], "a2", "b6", "b7", "new")
        ]
        labels += [Feedback(id=x, task=x[0], label="ham") for x in ("a3", "b6")]
        assert send_and_wait(service, worker, labels) == {"erased_event": 5}
        assert get_votes(service).keys() == {"b0", "b199", "b5", "b198", 8, "b7", "new"}

        for partition in range(2):
            end_offset = client.get_offset(topics.events, partition, "high_watermark")
            client.delete_records(topics.events, {partition: end_offset})
        labels = [Feedback(event_ref=refs["b9"], label="ham")]
        assert send_and_wait(service, worker, labels) == {"expired_event": 1}
    assert all("text" not in letter["prefix"] for letter in decode_values(client, topics.dead))


def test_feedback_finds_an_event_that_was_served(kafka_config, client, service):
    state, buffer, lost = service.read_state(), *(EventBuffer(random.Random(i)) for i in (0, 1))
    now = time.time()
    refs = [buffer.add(state, create_events("a", 3, 3 * i), now - 40 + i) for i in range(40)]
    buffer.flush(service.store_blocks)
    [lost_ref] = lost.add(state, [Event("lost", "lost", "never stored")], now - 30)
    [late_ref] = lost.add(state, [Event("late", "a", "stored after its feedback")], now - 39)
    with run_test_worker(kafka_config, purge_check_interval_seconds=0.1) as worker:
        service.submit_command(Configure("window", {"feedback_window_seconds": 600}))
        labels = [Feedback(event_ref=ref, label="spam") for ref in (refs[0][1], refs[39][2])]
        assert not send_and_wait(
            service, worker, [*labels, Feedback(id="a50", task="a", label="ham")]
        )
        service.send_labels([Feedback(event_ref=late_ref, label="ham")])
        assert not send_and_wait(service, worker, [SubmittedExample(1, "a", "x", label="ham")])
        lost.flush(lambda blocks: service.store_blocks(blocks[1:]))
        wait_until(lambda: "late" in get_votes(service), "the late event")
        assert get_votes(service).keys() == {"a1", "a119", "a50", 1, "late"}
        assert get_votes(service)["a119"][0] == "text 119 of a"

        lost.add(state, [Event("next", "a", "shows that the earlier block will not come")], now)
        lost.flush(service.store_blocks)
        service.submit_command(Erase("erase", "a"))
        labels = [Feedback(event_ref=ref, label="ham") for ref in (lost_ref, refs[5][0])]
        assert send_and_wait(service, worker, labels) == {"expired_event": 1, "erased_event": 1}

        changes = {"feedback_window_seconds": None, "event_retention_days": 0}
        service.submit_command(Configure("no retention", changes))
        wait_until(lambda: not read_records(client, kafka_config.topics.served), "the expiry")


@single_client
def test_reference_reaches_no_other_app_and_no_recreated_topic(kafka_config, client, service):
    topics = kafka_config.topics
    other_config = replace(
        kafka_config, app=f"{kafka_config.app}-2", topic_names={"events": topics.events}
    )
    create_service(other_config, SETTINGS, partition_count=2)
    service.send_events([Event("old", "a", "in the first topic")])
    with run_test_worker(kafka_config, topic_check_interval_seconds=0.2) as worker:
        labels = [Feedback(event_ref=wait_for_refs(client, topics, 1)["old"], label="ham")]
        with run_test_worker(other_config) as other, KafkaServiceClient(other_config) as client_2:
            assert send_and_wait(client_2, other, labels) == {"foreign_ref": 1}

        with create_admin_client(kafka_config.bootstrap) as admin:
            admin.delete_topics([topics.events])
            wait_until(lambda: not client.describe_topics([topics.events]))
            admin.create_topics({topics.events: {"num_partitions": 2, "replication_factor": 1}})
        wait_until(lambda: client.describe_topics([topics.events]))
        write_records(client, topics.events, list(map(encode, create_events("a", 3))), [b"a"] * 3)
        wait_until(lambda: "a2" in wait_for_refs(client, topics, 1), "scoring to resume")
        labels.append(Feedback(event_ref=wait_for_refs(client, topics, 1)["a2"], label="ham"))
        assert send_and_wait(service, worker, labels) == {"foreign_ref": 1}
        assert get_votes(service).keys() == {"a2"}


@single_client
def test_waiting_feedback_survives_a_failover_and_a_purge(kafka_config, client, service):
    state, buffer = service.read_state(), EventBuffer(random.Random(0))
    refs = buffer.add(state, create_events("a", 20), time.time())
    teachers = ["ana", "ben"] * 10
    with run_test_worker(kafka_config, max_queued_feedback=4) as worker:
        service.send_labels(
            [
                Feedback(event_ref=x, label="ham", teacher=y)
                for x, y in zip(refs, teachers, strict=True)
            ]
        )
        service.submit_command(Retract("retract", "ben"))
        service.submit_command(Erase("erase", "another task"))
        assert not worker.labels.total()
    buffer.flush(service.store_blocks)
    with run_test_worker(kafka_config, max_queued_feedback=4) as worker:
        wait_until(lambda: worker.labels.total() == 20, "the outcome of each label")
        assert get_votes(service).keys() == {f"a{i}" for i in range(0, 20, 2)}
    letters = decode_values(client, kafka_config.topics.dead)
    assert [(x["reason"], x["offset"]) for x in letters] == [
        ("retracted", i) for i in range(1, 20, 2)
    ]


@single_client
def test_feedback_overtakes_another_tasks_flood(kafka_config, client, service):
    flood = [Feedback(id=index, task="flood", label="ham") for index in range(6_000)]
    values = list(map(encode, [*flood, Feedback(id=0, task="quiet", label="ham")]))
    with client.create_producer() as producer:
        producer.send(kafka_config.topics.labels, [b"one partition"] * len(values), values)
        producer.flush()
    with run_test_worker(kafka_config, **NO_GRACE) as worker:
        wait_until(lambda: worker.labels.total() == len(values), "the outcome of each label")
    # No event exists, so the dead letters give the order of ingestion.
    offsets = [x["offset"] for x in decode_values(client, kafka_config.topics.dead)]
    assert offsets.index(len(flood)) < len(flood) // 2
    assert sorted(offsets) == list(range(len(values)))


@single_client
def test_registry_outage_delays_only_the_feedback_that_needs_it(kafka_config, client, registry):  # noqa: F811
    mapping = {"value_format": "avro", "schema_registry_url": registry.url}
    create_service(kafka_config, SETTINGS.apply_changes(mapping), 1)
    registry.responses["/schemas/ids/1"] = (200, SCHEMA)
    write_records(client, kafka_config.topics.events, [VALUE])
    with (
        run_test_worker(kafka_config, **NO_GRACE) as worker,
        KafkaServiceClient(kafka_config) as service,
    ):
        [ref] = wait_for_refs(client, kafka_config.topics, 1).values()
        registry.responses["/schemas/ids/1"] = (500, {"error_code": 50001})
        request_count = len(registry.authorizations)
        service.send_labels([Feedback(event_ref=ref, label="spam")])
        wait_until(lambda: len(registry.authorizations) > request_count + 2, "some retries")
        labels = [
            SubmittedExample(1, "a", "x", label="ham"),
            Feedback(id=1, task="a", label="spam"),
        ]
        assert not send_and_wait(service, worker, labels)
        assert get_votes(service) == {1: ("x", ["spam"])}
        registry.responses["/schemas/ids/1"] = (200, SCHEMA)
        wait_until(lambda: get_votes(service).get("0-0") == ("hi", ["spam"]), "the feedback")
        assert not worker.dead_letters


def test_prediction_carries_its_records_time_headers_and_fields(kafka_config, client):
    topics, sources = kafka_config.topics, ("order.total", "header:region", "key", "absent")
    create_service(kafka_config, SETTINGS.apply_changes({"passthrough": sources}), 1)
    value = encode({"id": 1, "task": "a", "text": "x", "order": {"total": 9.5}})
    large = value.replace(b"9.5", b'"%b"' % (b"x" * 300_000))
    copied = [TRACEPARENT, ("tracestate", b"a=b"), ("region", b"eu")]
    recent_time, expired_time = (int((time.time() - days * 86_400) * 1000) for days in (2, 30))
    with client.create_producer() as producer:
        producer.send(
            topics.events,
            [b"k"] * 4,
            [b"invalid", value, value, large],
            [None, [*copied, ("authorization", b"secret")], None, None],
            [recent_time - 1, recent_time, expired_time, recent_time + 1],
        )
        producer.flush()
    with run_test_worker(kafka_config), client.create_reader(topics.predictions, {0: 0}) as reader:
        wait_for_refs(client, topics, 3)
        batch = reader.poll(3, 30)
    predictions, columns = list(map(json.loads, batch.values)), batch.get_columns()
    assert [x["timestamp"] for x in predictions] == [recent_time, expired_time, recent_time + 1]
    assert columns.timestamps[::2] == [recent_time, recent_time + 1]
    # With its event's timestamp, the broker would delete the second at once.
    assert columns.timestamps[1] > recent_time + 86_400_000
    assert [headers or [] for headers in columns.headers] == [copied, [], []]
    assert predictions[0]["fields"] == dict(zip(sources, (9.5, "eu", "k", None), strict=True))
    assert "fields" not in predictions[2]
    assert predictions[0]["probabilities"] == {"ham": 0.5, "spam": 0.5}
