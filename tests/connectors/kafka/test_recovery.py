"""A worker recovers from expired offsets, and from a model that it cannot build."""

import sys

import pytest

from stream_alp.errors import StreamAlpError
from stream_alp.messages.commands import Configure
from stream_alp.messages.records import Event, encode
from stream_alp_connectors.kafka.adapters.base import NewTopic
from stream_alp_connectors.metrics import serve_metrics
from tests.connectors.kafka.support import (
    create_admin_client,
    decode_values,
    generate_events,
    generate_examples,
    run_test_worker,
    single_client,
    write_records,
)
from tests.connectors.metrics.support import fetch_path, scrape_metrics
from tests.waiting import wait_until

pytestmark = pytest.mark.broker

FACTORY = "river.naive_bayes:MultinomialNB"


def predict_and_delete_group(service, kafka_config):
    service.send_events(generate_events(50)[0])
    with run_test_worker(kafka_config) as worker:
        wait_until(lambda: worker.predictions.total() == 50)
        # The coordinator executes this after it has read the scorer's reports.
        service.submit_command(Configure("barrier", {}))
    with create_admin_client(kafka_config.bootstrap) as admin:
        admin.delete_groups([group := kafka_config.qualify_name("scorers")])
        assert not admin.list_group_offsets(group)[group]


def test_expired_offsets_do_not_predict_events_again(service, kafka_config, client, caplog):
    predict_and_delete_group(service, kafka_config)
    service.send_events([Event(f"new{task}", task, "text") for task in "abcdef"])
    with run_test_worker(kafka_config) as worker:
        wait_until(lambda: worker.predictions.total() >= 6)
    ids = [
        prediction["id"] for prediction in decode_values(client, kafka_config.topics.predictions)
    ]
    assert len(ids) == len(set(ids)) == 56
    assert "have expired" in caplog.text


@single_client
def test_new_events_topic_is_read_from_its_start(service, kafka_config, client):
    predict_and_delete_group(service, kafka_config)
    topic = kafka_config.topics.events
    with create_admin_client(kafka_config.bootstrap) as admin:
        admin.delete_topics([topic])
    wait_until(lambda: not client.describe_topics([topic]))
    client.create_topics([NewTopic(topic, 2, 1, {})])
    wait_until(lambda: client.describe_topics([topic]))
    write_records(client, topic, [encode(event) for event in generate_events(200)[0]])
    with run_test_worker(kafka_config) as worker:
        wait_until(lambda: worker.predictions.total() == 200)


@single_client
def test_coordinator_imports_no_factory_that_it_does_not_allow(
    service, kafka_config, tmp_path, monkeypatch
):
    (tmp_path / "unlisted_factory.py").write_text("make = dict")
    monkeypatch.syspath_prepend(tmp_path)
    with (
        run_test_worker(kafka_config, allowed_factories={FACTORY}),
        pytest.raises(StreamAlpError, match="--allow-learner unlisted_factory:make"),
    ):
        service.submit_command(Configure("c", {"learner": "river:unlisted_factory:make"}))
    assert "unlisted_factory" not in sys.modules


@single_client
def test_worker_without_a_model_keeps_running_and_executes_the_repair(service, kafka_config):
    with run_test_worker(kafka_config, allowed_factories={FACTORY}):
        service.submit_command(Configure("river", {"learner": f"river:{FACTORY}"}))
    service.send_events(generate_events(20)[0])
    service.send_labels(generate_examples(5, seed=1))
    with (
        run_test_worker(kafka_config) as worker,
        serve_metrics(worker.context, "127.0.0.1", 0) as port,
    ):
        wait_until(lambda: service.read_state().labeled_count == 5)
        status, text = fetch_path(port, "/healthz")
        assert (status, f"--allow-learner {FACTORY}" in text) == (200, True)
        series = scrape_metrics(port)
        assert (series["model_error"], series["ready"]) == (1, 0)
        assert fetch_path(port, "/readyz")[0] == 503
        service.submit_command(Configure("budget", {"labels_per_hour": 0}))
        assert not worker.predictions.total()
        service.submit_command(Configure("repair", {"learner": "mixture"}))
        wait_until(lambda: worker.predictions.total() == 20)
        assert fetch_path(port, "/healthz") == fetch_path(port, "/readyz") == (200, "ok\n")
