"""The coordinator's status reports and class commands, on a real broker."""

import json
from collections import Counter

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from stream_alp.journal import CommandRejected, create_entry
from stream_alp.messages.commands import ClassRenaming, Configure, Erase, RenameClasses
from stream_alp.messages.records import Event, SubmittedExample
from stream_alp.status import get_status
from stream_alp_connectors.cli.commands.status import status
from stream_alp_connectors.kafka import journal
from stream_alp_connectors.kafka.published_status import find_published_status
from stream_alp_connectors.kafka.service_client import KafkaServiceClient
from tests.connectors.kafka.support import (
    decode_values,
    generate_events,
    generate_examples,
    run_test_worker,
    single_client,
)
from tests.waiting import wait_until

pytestmark = pytest.mark.broker


def run_status(kafka_config, *options):
    location = "--bootstrap", kafka_config.bootstrap, "--app", kafka_config.app
    arguments = [*location, "--client", kafka_config.client, *options]
    return CliRunner().invoke(status, arguments, catch_exceptions=False).stdout


def test_status_uses_the_published_report_until_a_command_outdates_it(
    service, kafka_config, client
):
    examples = generate_examples(30)
    config = {"min_status_position": 50, "status_interval_seconds": 1e6}
    with run_test_worker(kafka_config, **config):
        service.submit_command(Configure("small", {"shadow": {"seed": 1}}))
        assert find_published_status(kafka_config) is None
        service.send_labels(examples)
        service.send_events(generate_events(50)[0])
        wait_until(lambda: service.read_state().request_count)
        assert examples[0].task in run_status(kafka_config, "--json")
        service.submit_command(Erase("erase", examples[0].task))
        assert json.loads(run_status(kafka_config, "--json"))["published"]
        assert examples[0].task not in run_status(kafka_config, "--json")
        service.send_labels([SubmittedExample(1, "last", "text", label="ham", teacher="ana")])
        wait_until(lambda: "last" in service.read_state().item_store.label_counts)
        assert "last" not in run_status(kafka_config)
    state, report = service.read_state(), find_published_status(kafka_config)
    assert replace(report, published=None) == get_status(state, report.published)
    with KafkaServiceClient(kafka_config) as reader:
        reader.read_state = lambda: pytest.fail("the whole journal is read")
        assert reader.read_settings() == state.settings
    assert "As of" in run_status(kafka_config)
    assert "As of" not in run_status(kafka_config, "--exact")

    # A coordinator of release 0.1.0 executes commands, and publishes no report.
    with journal.create_journal_producer(client, kafka_config) as producer:
        producer.begin()
        entry = create_entry(state.position + 1, state.time, CommandRejected("old", "invalid"))
        journal.send_entries(producer, kafka_config.topics.journal, [entry])
        journal.send_checkpoint(producer, kafka_config.topics.journal, journal.LabelCheckpoint())
        producer.commit(None, {})
    wait_until(lambda: service.read_state().position == entry.position)
    assert find_published_status(kafka_config) is None


@single_client
def test_workers_apply_group_classes_costs_and_a_renaming(service, kafka_config, client):
    rows, event_count = generate_examples(120), 0
    colors = [
        SubmittedExample(index, "paint", f"{color} {index}", label=color)
        for index, color in enumerate(["red", "green", "blue"] * 10)
    ]

    def predict(command, examples):
        """Return the label counts that the workers give `examples` after `command`."""
        nonlocal event_count
        service.submit_command(command)
        position = service.read_state().position
        wait_until(lambda: all(worker.replica.trainer.position >= position for worker in workers))
        first_id, event_count = event_count, event_count + len(examples)
        service.send_events([Event(i, x.task, x.text) for i, x in enumerate(examples, first_id)])
        topic = kafka_config.topics.predictions
        wait_until(lambda: len(decode_values(client, topic)) == event_count)
        return Counter(x["label"] for x in decode_values(client, topic) if x["id"] >= first_id)

    with run_test_worker(kafka_config, "a") as first, run_test_worker(kafka_config, "b") as second:
        workers = first, second
        groups = {"groups": {"g": ["paint"]}, "group_classes": {"g": ["red", "green", "blue"]}}
        service.submit_command(Configure("groups", groups))
        service.send_labels([*rows, *colors])
        assert predict(Configure("nothing", {}), colors) == {"red": 10, "green": 10, "blue": 10}
        renaming = RenameClasses("rename", ClassRenaming(("spam",), "junk", None))
        counts = predict(renaming, rows)
        assert counts.keys() == {"ham", "junk"}
        costly_counts = predict(Configure("costs", {"costs": {"junk": {"ham": 1e9}}}), rows)
        assert costly_counts["junk"] > counts["junk"]
        # A label may still use the former name.
        service.send_labels([SubmittedExample("late", "t", "text", label="spam")])
        wait_until(lambda: "t" in service.read_state().item_store.label_counts)
    [(_, item)] = service.read_state().item_store.iter_event_items("t", "late")
    assert item.label == "junk"
