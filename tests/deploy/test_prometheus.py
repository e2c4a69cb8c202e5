"""A real Prometheus scrapes two worker processes on a real broker."""

import json
import math
import re
import subprocess
from contextlib import ExitStack
from itertools import islice
from urllib.parse import urlencode

import pytest
import yaml

from stream_alp.messages.records import Answer, Event, SubmittedExample
from stream_alp.settings import Settings
from stream_alp.synthetic import CLASSES, messages
from stream_alp_connectors.kafka.adapters.factory import create_client
from stream_alp_connectors.kafka.config import KafkaConfig
from stream_alp_connectors.kafka.provisioning import create_service
from stream_alp_connectors.kafka.service_client import KafkaServiceClient
from tests.connectors.kafka.cluster import build_command
from tests.connectors.kafka.support import decode_values, write_records
from tests.connectors.metrics.support import fetch_path, scrape_metrics
from tests.deploy.support import (
    ALERTS,
    DASHBOARD,
    ROOT,
    check_output,
    find_tool,
    read_alerts,
    read_panel_queries,
)
from tests.waiting import DEFAULT_TIMEOUT_SECONDS, wait_until

pytestmark = pytest.mark.broker

BUDGET = 3000
INVALID_EVENT_COUNT = 7
# One name that Prometheus could not parse would fail the whole scrape.
TEACHERS = ("ana", "ben", 'c"} 1\n# EOF\r\0\\ 名前')


class Stack:
    def __init__(self, kafka_config, directory, resources):
        self.kafka_config, self._directory, self._resources = kafka_config, directory, resources
        self.workers = {}
        self.event_count = 0
        self._rows = messages(seed=0)
        self._true_labels = {}
        decisions = {"costs": {"ham": {"spam": 2}}, "shadow": {"seed": 1}}
        settings = Settings(classes=CLASSES, labels_per_hour=BUDGET, audit=0.8, **decisions)
        create_service(kafka_config, settings, partition_count=6)
        self.service = resources.enter_context(KafkaServiceClient(kafka_config))
        self.client = resources.enter_context(create_client(kafka_config))

    def start(self):
        prometheus = find_tool("prometheus")
        run = build_command(self.kafka_config, "run", "--metrics-port", 0)
        for name in "one", "two":
            process, port = self._start_server(name, run, r"metrics at http://127.0.0.1:(\d+)")
            self.workers[port] = process
        targets = [f"127.0.0.1:{port}" for port in self.workers]
        configuration = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(ALERTS)],
            "scrape_configs": [{"job_name": "inbox", "static_configs": [{"targets": targets}]}],
        }
        (path := self._directory / "prometheus.yml").write_text(yaml.safe_dump(configuration))
        flags = [
            f"--config.file={path}",
            f"--storage.tsdb.path={self._directory / 'data'}",
            "--web.listen-address=127.0.0.1:0",
        ]
        listening = r'"Listening on".* address=127.0.0.1:(\d+)'
        _, self.port = self._start_server("prometheus", [*prometheus, *flags], listening)
        wait_until(lambda: fetch_path(self.port, "/-/ready")[0] == 200, "Prometheus to start")
        # The first start on a machine compiles the kernels.
        wait_until(
            lambda: self.query_value("sum(stream_alp_ready)") == 2,
            "workers",
            3 * DEFAULT_TIMEOUT_SECONDS,
        )

    def send_events(self, count):
        rows = list(islice(self._rows, count))
        self._true_labels |= {row.id: row.label for row in rows}
        self.service.send_events([Event(row.id, row.task, row.text) for row in rows])
        self.event_count += count

    def send_examples(self, count):
        """Three teachers label the same examples, which gives each a reliability."""
        self.service.send_labels(
            [
                SubmittedExample(row.id, row.task, row.text, label=row.label, teacher=teacher)
                for row in islice(self._rows, count)
                for teacher in TEACHERS
            ]
        )

    def answer_requests(self):
        state = self.service.read_state()
        requests = [state.build_request(r.position) for r in state.request_log.list_open()]
        self.service.send_labels([Answer(r.request, self._true_labels[r.id]) for r in requests])

    def call_api(self, path, **parameters):
        status, text = fetch_path(self.port, f"/api/v1/{path}?{urlencode(parameters)}")
        assert status == 200, text
        return json.loads(text)["data"]

    def query_values(self, expression):
        expression = expression.replace("$job", "inbox").replace("$__rate_interval", "5m")
        return [
            float(row["value"][1]) for row in self.call_api("query", query=expression)["result"]
        ]

    def query_value(self, expression):
        [value] = self.query_values(expression) or [None]
        return value

    def _start_server(self, name, arguments, announcement):
        log = self._directory / f"{name}.log"
        with log.open("w") as stream:
            process = subprocess.Popen(arguments, stdout=stream, stderr=stream)
        self._resources.callback(process.wait)
        self._resources.callback(process.kill)

        def find_announcement():
            assert process.poll() is None, log.read_text()
            return re.search(announcement, log.read_text())

        return process, int(wait_until(find_announcement, f"{name} to listen")[1])


@pytest.fixture(scope="module")
def stack(broker, tmp_path_factory):
    kafka_config = KafkaConfig(broker.bootstrap, "scraped")
    with ExitStack() as resources:
        stack = Stack(kafka_config, tmp_path_factory.mktemp("prometheus"), resources)
        stack.start()
        stack.send_examples(100)
        write_records(stack.client, kafka_config.topics.events, [b"{"] * INVALID_EVENT_COUNT)

        def send_until_audited():
            stack.send_events(400)
            stack.answer_requests()
            scored = [scrape_metrics(port)["events_total"] for port in stack.workers]
            return all(scored) and stack.query_values("stream_alp_task_accuracy")

        wait_until(send_until_audited, "both workers to score, and a task to have enough audits")
        yield stack


def get_panel_query(title, legend=""):
    [expression] = [query for *name, query in read_panel_queries() if name == [title, legend]]
    return expression


def test_every_line_of_every_panel_has_data(stack):
    assert len(read_panel_queries()) > 30
    for title, legend, expression in read_panel_queries():
        if "stream_alp_http_" in expression:  # No server runs here.
            stack.query_values(expression)
            continue
        wait_until(
            lambda query=expression: (
                (values := stack.query_values(query)) and all(map(math.isfinite, values))
            ),
            f"data for {title!r}, {legend!r}",
        )
    assert stack.call_api("label/job/values", **{"match[]": "stream_alp_events_total"}) == ["inbox"]


def test_every_alert_evaluates_on_series_that_exist(stack):
    def evaluated():
        rules = [rule for group in stack.call_api("rules")["groups"] for rule in group["rules"]]
        return all(rule["health"] == "ok" for rule in rules) and rules

    assert len(rules := wait_until(evaluated, "every rule to evaluate")) == len(read_alerts())
    assert [rule["name"] for rule in rules if rule["state"] == "firing"] == []
    for rule in read_alerts():
        stack.query_values(rule["expr"])
        for selector in re.findall(r"stream_alp_(?!http_)\w+(?:{.*?})?", rule["expr"]):
            wait_until(lambda query=selector: stack.query_values(query), selector)


def test_any_name_reaches_prometheus_as_it_is(stack):
    assert set(stack.call_api("label/teacher/values")) == set(TEACHERS)


def test_summed_metrics_match_the_topics(stack):
    topics = stack.kafka_config.topics

    def totals_agree():
        state = stack.service.read_state()
        predictions = decode_values(stack.client, topics.predictions)
        expected = {
            "sum(stream_alp_events_total)": stack.event_count,
            'sum(stream_alp_predictions_total{source="peers"})': sum(
                prediction["source"] == "peers" for prediction in predictions
            ),
            'sum(stream_alp_class_predictions_total{class="spam"})': sum(
                prediction["label"] == "spam" for prediction in predictions
            ),
            "sum(stream_alp_abstentions_total)": sum("abstain" in x for x in predictions),
            "sum(stream_alp_prediction_confidence_count)": stack.event_count,
            "sum(stream_alp_prediction_latency_seconds_count)": (
                stack.event_count + INVALID_EVENT_COUNT
            ),
            "sum(stream_alp_label_requests_total)": len(decode_values(stack.client, topics.oracle)),
            "sum(stream_alp_labels_total)": len(decode_values(stack.client, topics.labels)),
            "sum(stream_alp_dead_letters_total)": INVALID_EVENT_COUNT,
            # A sum over the workers must not count a service-wide value twice.
            "sum(stream_alp_requests_last_hour)": state.request_count,
            "sum(stream_alp_open_requests)": state.request_log.open_count,
            "sum(stream_alp_budget_per_hour)": BUDGET,
            "count(stream_alp_accuracy)": 1,
            get_panel_query("Labels learned"): state.labeled_count,
            get_panel_query("Workers ready"): 2,
        }
        return {query: stack.query_value(query) for query in expected} == expected

    wait_until(
        lambda: stack.query_value("sum(stream_alp_events_total)") == stack.event_count, "all events"
    )
    wait_until(totals_agree, "the totals")
    shares = [
        stack.query_value(get_panel_query("Own, peer and teacher shares", n))
        for n in ("own", "peers")
    ]
    assert sum(shares) == pytest.approx(1, abs=0.05)


def test_output_passes_prometheus_lint_and_is_documented(stack):
    reference = (ROOT / "docs/operating.md").read_text()
    for port in stack.workers:
        text = fetch_path(port, "/metrics")[1]
        check_output(*find_tool("promtool"), "check", "metrics", input=text)
        for name in re.findall(r"^# TYPE stream_alp_(\w+)", text, re.M):
            assert f"`{name}" in reference


def test_next_coordinator_exports_the_service_series(stack):
    learned = wait_until(lambda: stack.query_value("sum(stream_alp_learned_labels)"))
    [coordinator] = [port for port in stack.workers if scrape_metrics(port)["clerk"]]
    [other] = stack.workers.keys() - {coordinator}
    stack.workers[coordinator].terminate()
    from_other = f'stream_alp_learned_labels{{instance="127.0.0.1:{other}"}}'
    assert wait_until(lambda: stack.query_value(from_other), "the next coordinator") >= learned
    wait_until(
        lambda: stack.query_value("count(stream_alp_learned_labels)") == 1, "the last to go stale"
    )


def test_top_row_shows_that_every_worker_is_dead(stack):
    for process in stack.workers.values():
        process.kill()
    wait_until(lambda: stack.query_value(get_panel_query("Workers ready")) == 0, "no worker")
    panels = [x for x in json.loads(DASHBOARD.read_text())["panels"] if x["type"] == "stat"]
    assert all(target["instant"] for panel in panels for target in panel["targets"])
    [mapping] = panels[0]["fieldConfig"]["defaults"]["mappings"]
    assert mapping["options"]["0"]["text"] == "None"
    wait_until(lambda: not stack.query_values(get_panel_query("Accuracy, at least")), "no data")
