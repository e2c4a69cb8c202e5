"""One worker at a time, on a real broker, under each client."""

import dataclasses
import json
import time
from collections import Counter

import pytest
from msgspec.structs import replace

from stream_alp.errors import StreamAlpError
from stream_alp.messages.commands import Configure, Erase, Retract
from stream_alp.messages.records import Answer, SubmittedExample, encode
from stream_alp_connectors.kafka import journal
from tests.connectors.kafka.support import (
    TEST_CONFIG,
    create_admin_client,
    decode_values,
    generate_events,
    generate_examples,
    poll_records,
    read_records,
    read_values,
    run_test_worker,
    send_offsets_without_commit,
    single_client,
    write_records,
)
from tests.waiting import wait_until

pytestmark = pytest.mark.broker

INVALID_EVENTS = {
    b"{not json": "malformed",
    b'{"id": 1, "task": "t", "text": "\xff\xfe"}': "malformed",
    None: "tombstone",
    b'{"id": 2, "task": "t", "features": {"x": NaN}}': "malformed",
    b'{"id": 3, "task": "t", "text": 7}': "invalid",
    b'{"id": 4, "text": "no task and no key"}': "invalid",
    b'{"id": 5, "task": "t", "features": ' + b"[" * 200_000 + b"}": "malformed",
    # Just under the broker's own limit: a producer record that copied it could never be written.
    b'{"id": 6, "task": "t", "text": "' + b"\xc3\xa9" * 520_000 + b'"}': "too_large",
}
EDGE_CASE_EVENTS = [
    {"id": "empty", "task": "t", "text": ""},
    {"id": "huge", "task": "t", "features": {"x": 1e308, "y": -(10**40)}},
    {"id": "keyed", "text": "my task is my key"},
]


def test_invalid_records_become_dead_letters_and_the_worker_continues(
    service, kafka_config, client
):
    topics = kafka_config.topics
    write_records(client, topics.events, list(INVALID_EVENTS), [b"" for _ in INVALID_EVENTS])
    write_records(
        client, topics.events, [json.dumps(e).encode() for e in EDGE_CASE_EVENTS], [b"k"] * 3
    )
    invalid_labels = [
        b"[]",
        encode(Answer("nobody-1", "ham")),
        encode(SubmittedExample(1, "t", "x", label=9)),
    ]
    write_records(client, topics.labels, [*invalid_labels, encode(generate_examples(1)[0])])
    write_records(client, topics.proposals, [b"invalid"])
    with run_test_worker(kafka_config) as worker:
        wait_until(lambda: worker.dead_letters.total() == len(INVALID_EVENTS) + 4)
        wait_until(
            lambda: worker.predictions.total() == 3 and service.read_state().labeled_count == 1
        )

    predictions = decode_values(client, topics.predictions)
    assert {p["id"]: p["task"] for p in predictions} == {"empty": "t", "huge": "t", "keyed": "k"}
    assert all(0 <= prediction["probability"] <= 1 for prediction in predictions)
    dead_letters = decode_values(client, topics.dead)
    assert Counter(record["reason"] for record in dead_letters) == worker.dead_letters
    label_errors = [(x["offset"], x["reason"]) for x in dead_letters if x["topic"] == topics.labels]
    assert label_errors == [(0, "invalid"), (1, "unknown_request"), (2, "unknown_class")]
    for record in dead_letters:
        if record["topic"] == topics.events:
            with client.create_reader(
                topics.events, {record["partition"]: record["offset"]}
            ) as source:
                [value] = wait_until(lambda: source.poll(1, 0.1).values)
            assert INVALID_EVENTS[value] == record["reason"]


@single_client
def test_slowly_arriving_labels_share_transactions(service, kafka_config, client):
    topics = kafka_config.topics
    with run_test_worker(kafka_config) as worker, client.create_producer() as producer:
        wait_until(lambda: worker.is_coordinator)
        start_time = time.monotonic()
        for example in generate_examples(150):
            producer.send(topics.labels, [None], [encode(example)])
            producer.flush()
            time.sleep(0.005)
        wait_until(lambda: worker.labels.total() == 150)
        step_count = (time.monotonic() - start_time) / TEST_CONFIG.coordinator_step_interval_seconds
    keys = [key for _, key, _ in read_records(client, topics.journal)]
    # `init` wrote one, and a step may have been in progress at the start.
    assert keys.count(journal.CHECKPOINT_KEY) <= step_count + 3


def test_largest_event_can_be_requested_and_learned(service, kafka_config, client):
    # Each number is four times as long when it is encoded again.
    features = ",".join(f'"{index:x}":1e15' for index in range(43_000))
    event = f'{{"id":1,"task":"t","features":{{{features}}}}}'.encode()
    write_records(client, kafka_config.topics.events, [event])
    with run_test_worker(kafka_config):
        subscription = service.subscribe_to_requests("test")
        [request] = wait_until(lambda: subscription.poll(0.1))
        assert len(encode(request)) > 2**20
        service.send_labels([Answer(request.request, "spam")])
        wait_until(lambda: service.read_state().labeled_count == 1)


@single_client
def test_hourly_budget_holds_across_a_coordinator_change(service, kafka_config, client):
    for seed in (1, 2):
        with run_test_worker(kafka_config) as worker:
            wait_until(lambda: worker.is_coordinator)
            service.send_events(generate_events(300, seed)[0])
            wait_until(lambda: worker.predictions.total() == 300)
            # A command follows the proposals, so the coordinator has now read them all.
            service.submit_command(Configure(f"sync-{seed}", {}))
            wait_until(lambda: service.read_state().request_count >= 10)
    assert len(decode_values(client, kafka_config.topics.oracle)) == 10
    assert len(decode_values(client, kafka_config.topics.predictions)) == 600


def test_subscription_resumes_after_acknowledged_requests(service, kafka_config):
    service.send_events(generate_events(100)[0])
    with run_test_worker(kafka_config):
        wait_until(lambda: service.read_state().request_count == 10)

    def read_request_ids(reader, count, acknowledge):
        subscription, requests = service.subscribe_to_requests(reader), []
        wait_until(lambda: requests.extend(subscription.poll(0)) or len(requests) >= count)
        if acknowledge:
            subscription.acknowledge()
        subscription.close()
        return sorted(request.request for request in requests)

    first = read_request_ids("a", 10, acknowledge=False)
    assert read_request_ids("a", 10, acknowledge=True) == first
    with run_test_worker(kafka_config):
        service.submit_command(Configure("more", {"labels_per_hour": 3_600_000}))
        service.send_events(generate_events(1, seed=5)[0])
        assert not set(read_request_ids("a", 1, acknowledge=False)) & set(first)


def test_labels_are_read_once_after_group_offsets_expire(service, kafka_config, client):
    """A week without workers: the broker expires the groups, and labels keep arriving."""
    examples = [replace(example, teacher="mallory") for example in generate_examples(20)]
    service.send_labels(examples)
    with run_test_worker(kafka_config):
        service.submit_command(Retract("retract", teacher="mallory"))
    assert (service.read_state().submitted_example_count, service.read_state().labeled_count) == (
        20,
        0,
    )

    with create_admin_client(kafka_config.bootstrap) as admin:
        group = kafka_config.qualify_name("clerk")
        admin.delete_groups([group])
        assert not admin.list_group_offsets(group)[group]
    service.send_labels(generate_examples(5, seed=1))
    assert client.get_topic_config(kafka_config.topics.labels)["retention.ms"] == "-1"
    with run_test_worker(kafka_config):
        service.submit_command(Configure("sync", {}))
    assert (service.read_state().submitted_example_count, service.read_state().labeled_count) == (
        25,
        5,
    )


@single_client
def test_labels_are_read_from_every_partition_of_a_new_topic(service, kafka_config, client):
    name = kafka_config.topics.labels
    service.send_labels(generate_examples(7))
    with run_test_worker(kafka_config):
        wait_until(lambda: service.read_state().labeled_count == 7)
    with create_admin_client(kafka_config.bootstrap) as admin:
        admin.delete_topics([name])
        wait_until(lambda: not client.describe_topics([name]))
        unlimited_retention = {"retention.ms": "-1"}
        admin.create_topics({name: {"num_partitions": 3, "configs": unlimited_retention}})
    wait_until(lambda: client.describe_topics([name]))
    write_records(
        client,
        name,
        list(map(encode, generate_examples(30, seed=1))),
        [b"%d" % n for n in range(30)],
    )
    with run_test_worker(kafka_config):
        wait_until(lambda: service.read_state().labeled_count == 37)


def test_erasing_covers_earlier_labels_and_clears_the_labels_topic(service, kafka_config, client):
    # More than one step can ingest, so the command reaches the coordinator before the last of them.
    examples = generate_examples(2500)
    service.send_labels(examples)
    with run_test_worker(kafka_config):
        service.submit_command(Erase("erase", "bakery"))
        with pytest.raises(StreamAlpError, match="unknown setting 'nonsense'"):
            service.submit_command(Configure("bad", {"nonsense": 1}))
    state = service.read_state()
    assert state.labeled_count == sum(example.task != "bakery" for example in examples)
    assert "bakery" not in {item.event.task for item in state.item_store.iter_items()}
    assert read_values(client, kafka_config.topics.labels) == []


def test_open_transaction_of_a_dead_coordinator_blocks_no_reader(service, kafka_config, client):
    topic = kafka_config.topics.journal
    with journal.create_journal_producer(client, kafka_config, 600) as producer:
        producer.begin()
        producer.send(topic, [b"2"], [b"never committed"])
        producer.flush()
        assert service.read_state().position == 1
        service.send_labels(generate_examples(3))
        with run_test_worker(kafka_config):
            wait_until(lambda: service.read_state().labeled_count == 3)


def test_fenced_worker_recovers_and_repeats_nothing(service, kafka_config, client):
    stream, examples = generate_events(200)[0], generate_examples(40)
    with run_test_worker(kafka_config, worker_name="w") as worker:
        service.send_events(stream[:100])
        wait_until(lambda: worker.is_coordinator and worker.predictions.total() == 100)
        client.create_transactional_producer(kafka_config.qualify_name("scorer.w-0"), 10).close()
        journal.create_journal_producer(client, kafka_config).close()
        service.send_events(stream[100:])
        service.send_labels(examples)
        wait_until(lambda: worker.predictions.total() >= 200 and worker.labels["taught"] >= 40)
    assert (worker.predictions.total(), worker.labels.total()) == (200, 40)
    predicted = [
        prediction["id"] for prediction in decode_values(client, kafka_config.topics.predictions)
    ]
    assert sorted(predicted) == sorted(event.id for event in stream)
    assert service.read_state().submitted_example_count == 40


@single_client
def test_workers_on_different_clients_share_a_service(service, kafka_config, client):
    other = dataclasses.replace(kafka_config, client="kafka-python")
    with run_test_worker(kafka_config) as first, run_test_worker(other) as second:
        sent = []

        def both_have_scored():
            service.send_events(events := generate_events(20, seed=len(sent))[0])
            sent.extend(event.id for event in events)
            wait_until(lambda: (first.predictions + second.predictions).total() == len(sent))
            return first.predictions.total() and second.predictions.total()

        wait_until(both_have_scored)
    predicted = [
        prediction["id"] for prediction in decode_values(client, kafka_config.topics.predictions)
    ]
    assert Counter(predicted) == Counter(sent)


@single_client
def test_snapshot_and_the_tail_equal_the_whole_journal(
    service, kafka_config, tmp_path, monkeypatch, caplog
):
    examples = generate_examples(90)

    def run_until_learned(count):
        with run_test_worker(
            kafka_config, snapshot_directory=tmp_path, min_entries_per_snapshot=10
        ) as worker:
            replica = worker.replica
            wait_until(
                lambda: replica.state.labeled_count == count and replica.trainer.is_caught_up
            )
        return replica

    service.send_labels(examples[:60])
    run_until_learned(60)
    [stored] = tmp_path.rglob("snapshot.zip")
    service.send_labels(examples[60:])
    with run_test_worker(kafka_config):
        wait_until(lambda: service.read_state().labeled_count == 90)
    applied = []
    apply_entries = journal.apply_encoded_entries

    def record_and_apply(state, values):
        applied.extend(values)
        apply_entries(state, values)

    with monkeypatch.context() as patch:
        patch.setattr(journal, "apply_encoded_entries", record_and_apply)
        resumed = run_until_learned(90)
    assert len(applied) == 30 * 3

    stored.write_bytes(stored.read_bytes()[:-100])
    rebuilt = run_until_learned(90)
    assert "rebuilding from the journal" in caplog.text
    assert resumed.state == rebuilt.state == service.read_state()
    states = [replica.take_snapshot().learners["default"] for replica in (resumed, rebuilt)]
    assert all(states[0][name].tobytes() == array.tobytes() for name, array in states[1].items())


def test_open_transaction_is_reported_until_it_ends(service, kafka_config, client):
    with (
        run_test_worker(kafka_config, transaction_check_interval_seconds=0.1) as worker,
        client.create_transactional_producer(
            kafka_config.qualify_name("other"), 100
        ) as other_producer,
    ):
        wait_until(lambda: worker.get_blocked_seconds("predictions") is not None)
        other_producer.begin()
        other_producer.send(kafka_config.topics.predictions, [b"k"], [b"{}"])
        other_producer.flush()
        # The series are absent while the coordinator's group rebalances.
        wait_until(lambda: (worker.get_blocked_seconds("predictions") or 0) > 0.5)
        wait_until(lambda: worker.get_blocked_seconds("oracle") == 0)
        other_producer.commit(None, {})
        wait_until(lambda: worker.get_blocked_seconds("predictions") == 0)


def test_unstable_offsets_are_reported_until_they_commit(service, kafka_config, client):
    topics = kafka_config.topics
    service.send_events(generate_events(10)[0])
    with client.create_transactional_producer(
        kafka_config.qualify_name("other"), 100
    ) as other_producer:
        with client.subscribe(topics.events, kafka_config.qualify_name("scorers")) as member:
            poll_records(member, 10)
            other_producer.begin()
            send_offsets_without_commit(other_producer, member, {0: 0})
        with run_test_worker(kafka_config) as worker:
            wait_until(lambda: worker.get_blocked_seconds("events") > 4)
            assert worker.predictions.total() == 0
            other_producer.commit(None, {})
            wait_until(lambda: worker.predictions.total() == 10)
            wait_until(lambda: worker.get_blocked_seconds("events") < 1)
