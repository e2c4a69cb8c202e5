import math
import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path

import pytest
from msgspec.structs import replace

import stream_alp
from stream_alp import journal
from stream_alp.errors import StreamAlpError
from stream_alp.messages.commands import Erase
from stream_alp.messages.records import Answer, Event
from stream_alp.settings import Settings
from stream_alp.state import apply_entry
from stream_alp.synthetic import CLASSES
from stream_alp_connectors.embedded import EmbeddedServiceClient, EmbeddedWorker, create_service
from stream_alp_connectors.metrics import serve_metrics
from stream_alp_connectors.metrics.service import MAX_TASKS, MAX_TEACHERS
from stream_alp_connectors.worker.config import WorkerConfig
from stream_alp_connectors.worker.context import WorkerContext
from tests.connectors.metrics.support import fetch_path, scrape_metrics, select_series
from tests.harness import EngineHarness, create_batch, generate_rows, to_event, to_example


class ManualClock:
    """The real wall clock, and a monotonic clock that only the test advances."""

    sleep = staticmethod(time.sleep)
    time = staticmethod(time.time)

    def __init__(self):
        self.seconds = 0.0

    def monotonic(self):
        return self.seconds


class ReportingHarness(EngineHarness):
    """An in-memory service that reports to `context`, as the coordinator's worker."""

    def __init__(self, context, **settings):
        super().__init__(**settings)
        self.context, self.now = context, time.time()
        context.metrics.attach_replica(self.engine.replica, self.state.copy_for_reporting)
        context.health.is_started = context.health.has_model = context.health.is_coordinator = True

    def step(self, *arguments, **keywords):
        result = super().step(*arguments, **keywords)
        self.context.metrics.record_step(result)
        return result

    def score(self, rows):
        self.context.metrics.record_predictions(self.engine.predictor.predict(create_batch(rows)))
        return super().score(rows)


@pytest.fixture
def context(request):
    changes = {"max_uncached_seconds": math.inf} | getattr(request, "param", {})
    config = WorkerConfig(clock=ManualClock(), state_copy_timeout_seconds=60, **changes)
    return WorkerContext(config)


@pytest.fixture
def port(context):
    with serve_metrics(context, "127.0.0.1", 0) as bound_port:
        yield bound_port


@pytest.fixture
def service(context, tmp_path):
    create_service(tmp_path, Settings(classes=CLASSES, labels_per_hour=36_000), context.config)
    with EmbeddedServiceClient(tmp_path, context.config) as client:
        yield client


@pytest.fixture
def busy_worker(context, port):
    worker = ReportingHarness(context, labels_per_hour=36_000, audit=0.5)
    for seed in range(4):
        worker.answer(
            worker.score([replace(r, id=f"{seed}{r.id}") for r in generate_rows(300, seed)]), "ana"
        )
    return worker


def test_known_series_start_at_zero(port):
    series = scrape_metrics(port)
    assert series["events_total"] == series["ready"] == series["label_latency_seconds_count"] == 0
    assert select_series(series, "predictions_total") == {"self": 0, "peers": 0, "label": 0}
    assert series["label_requests_total", "audit"] == series["labels_total", "late"] == 0
    assert series["dead_letters_total", "malformed"] == 0
    assert "events_created" not in series


def test_every_dead_letter_reason_starts_at_zero(port):
    core = Path(stream_alp.__file__).parent
    paths = [
        p for name in ("decoding", "coordinator", "features") for p in core.glob(f"{name}/*.py")
    ]
    reasons = {r for p in paths for r in re.findall(r'BadRecord\(\s*"(\w+)"', p.read_text("utf-8"))}
    assert (
        {"malformed"} < reasons <= select_series(scrape_metrics(port), "dead_letters_total").keys()
    )


def test_accuracy_is_unknown_without_audits(context, port):
    ReportingHarness(context)
    series = scrape_metrics(port)
    assert math.isnan(series["accuracy"])
    assert (series["accuracy_low"], series["accuracy_high"], series["query_rate"]) == (0, 1, 0)


def test_metrics_match_the_journal_state(busy_worker, port):
    busy_worker.score(generate_rows(100, seed=9))
    series, state = scrape_metrics(port), busy_worker.state
    assert (
        series["events_total"] == sum(select_series(series, "predictions_total").values()) == 1300
    )
    assert sum(select_series(series, "label_requests_total").values()) == state.request_count > 100
    assert series["query_rate"] == pytest.approx(state.request_count / 1300)
    assert series["open_requests"] == state.request_log.open_count > 0
    assert (
        series["label_latency_seconds_count"]
        == series["teacher_votes", "ana"]
        == state.answer_count
    )
    assert sum(select_series(series, "task_requests_last_hour").values()) == state.request_count


def test_accuracy_ignores_the_hard_cases_that_the_learner_chose(context, port):
    worker = ReportingHarness(context, labels_per_hour=1000, audit=0.5)
    worker.teach(generate_rows(600, seed=1))
    fresh = [replace(row, id=f"new{row.id}") for row in generate_rows(2000, seed=2)]
    served = {prediction.id: prediction.label for prediction in worker.predict(fresh)}
    worker.score(fresh)
    state, answers = worker.state, []
    audited = {audit.item_id: audit.predicted for audit in state.audit_log.list_from()}
    for request in state.request_log.iter_requests():
        wrong = (
            "ham" if served[state.item_store.get(request.item_id).event.id] == "spam" else "spam"
        )
        answers.append(
            Answer(state.format_request_id(request.position), audited.get(request.item_id, wrong))
        )
    assert len(answers) > len(audited) > 5
    worker.step(labels=answers)
    series = scrape_metrics(port)
    assert 0.5 < series["accuracy_low"] < series["accuracy"] == 1


def test_skipped_audits_widen_the_interval_and_flag_low_coverage(context, port):
    worker = ReportingHarness(context, labels_per_hour=1000, audit=0.9)
    requests = worker.score([replace(row, label="ham") for row in generate_rows(500)])
    assert scrape_metrics(port)["audits_waiting"] == len(worker.state.audit_log) > 50
    worker.answer(requests[::2])
    worker.step(labels=[Answer(request.request, skip=True) for request in requests[1::2]])
    series = scrape_metrics(port)
    assert (series["accuracy"], series["audit_coverage_low"], series["audits_waiting"]) == (1, 1, 0)
    assert series["accuracy_low"] < 0.5


def test_latency_falls_in_its_bucket(context, port):
    worker = ReportingHarness(context)
    requests = worker.score(generate_rows(50))
    worker.now += 100
    worker.answer(requests)
    series = scrape_metrics(port)
    buckets = select_series(series, "label_latency_seconds_bucket")
    assert (buckets["60.0"], buckets["300.0"], buckets["+Inf"]) == (0, len(requests), len(requests))
    assert series["label_latency_seconds_sum"] == pytest.approx(100 * len(requests))


def test_only_a_healthy_coordinator_exports_service_series(busy_worker, context, port):
    assert "accuracy" in scrape_metrics(port)
    context.clock.seconds += context.config.stall_timeout_seconds + 1
    assert "accuracy" not in scrape_metrics(port)
    context.health.record_heartbeat()
    context.health.is_coordinator = False
    series = scrape_metrics(port)
    assert not {"accuracy", "query_rate", "open_requests", "budget_per_hour"} & series.keys()
    assert series["journal_position"] == busy_worker.state.position


def test_100_000_tasks_stay_under_2_000_series(context, port):
    classes = tuple(f"class {index}" for index in range(100))
    worker = ReportingHarness(context, classes=classes, labels_per_hour=10**6)
    state = worker.state

    def append_entry(payload):
        apply_entry(state, journal.create_entry(state.position + 1, worker.now, payload))
        return state.position

    # Every task asks, and 150 tasks have enough audits for an accuracy of their own.
    tasks = [*range(100_000), *list(range(150)) * 30]
    for index, (task, label) in enumerate(zip(tasks, cycle(classes))):
        item = append_entry(journal.ItemStored(Event(index, f"task {task}", "text")))
        request = append_entry(journal.LabelRequested(item, "audit", worker.now + 60))
        if task < 150:
            append_entry(journal.AuditRecorded(item, label, 0.9, 1.0))
            append_entry(journal.VoteRecorded(item, label, f"teacher {index % 500}", request))
            append_entry(journal.LabelResolved(item, label))
    series = scrape_metrics(port)
    assert len(series) < 2000
    assert len(select_series(series, "task_requests_last_hour")) == MAX_TASKS
    assert len(select_series(series, "task_accuracy")) == MAX_TASKS
    assert len(select_series(series, "teacher_votes")) == MAX_TEACHERS
    assert len(select_series(series, "class_recall")) == len(classes)
    assert series["requests_last_hour"] == len(tasks)


def test_label_values_are_escaped_and_event_text_is_not_exported(context, port):
    worker, name = ReportingHarness(context), 'x"} 1\nforged_total{a="\\ 名前'
    secret = [replace(row, task=name, text=f"swordfish {row.id}") for row in generate_rows(20)]
    worker.answer(worker.score(secret), teacher=name)
    series = scrape_metrics(port)
    assert series["task_requests_last_hour", name] == series["teacher_votes", name] > 0
    assert "swordfish" not in fetch_path(port, "/metrics")[1]


def test_scrapes_see_only_committed_states_while_the_worker_runs(service, context, port):
    worker = EmbeddedWorker(service, list, context)
    with ThreadPoolExecutor(1) as executor:
        scrapes, seed = [], 100
        while len({series["journal_requests"] for series in scrapes}) < 5:
            future = executor.submit(lambda: [scrape_metrics(port) for _ in range(5)])
            while not future.done():
                seed += 1
                rows = [replace(r, id=f"{seed}-{r.id}") for r in generate_rows(20, seed)]
                worker.score(list(map(to_event, rows)))
                state = service.read_state()
                positions = [request.position for request in state.request_log.list_open()]
                answers = [
                    Answer(state.format_request_id(p), "ham", teacher="ben") for p in positions
                ]
                service.send_labels([*answers, to_example(rows[0], "cy")])
                if seed % 3 == 0:
                    service.submit_command(Erase(str(seed), rows[0].task))
            scrapes += future.result()
    for series in scrapes:
        assert series["journal_requests"] - series["journal_answers"] == series["open_requests"]


@pytest.mark.parametrize("context", [{"max_uncached_seconds": -1}], indirect=True)
def test_expensive_gauges_are_cached(busy_worker, port):
    before = scrape_metrics(port)
    busy_worker.score(generate_rows(100, seed=9))
    after = scrape_metrics(port)
    assert after["journal_requests"] == before["journal_requests"] < busy_worker.state.request_count
    assert after["events_total"] == before["events_total"] + 100


def test_starting_worker_is_healthy_and_not_ready(context, port):
    context.clock.seconds += 10 * context.config.stall_timeout_seconds
    assert (fetch_path(port, "/healthz")[0], fetch_path(port, "/readyz")[0]) == (200, 503)
    assert "model_position" not in scrape_metrics(port)


@pytest.mark.parametrize(
    ("stalled", "running"), [("worker", "coordinator"), ("coordinator", "worker")]
)
def test_health_fails_while_either_thread_is_stalled(context, port, stalled, running):
    ReportingHarness(context)
    context.health.record_heartbeat(stalled)
    context.clock.seconds += context.config.stall_timeout_seconds + 1
    context.health.record_heartbeat(running)
    status, text = fetch_path(port, "/healthz")
    assert (status, fetch_path(port, "/readyz")[0], scrape_metrics(port)["stalled"]) == (
        503,
        503,
        1,
    )
    assert f"the {stalled} has made no progress" in text
    context.health.record_heartbeat(stalled)
    assert fetch_path(port, "/healthz") == fetch_path(port, "/readyz") == (200, "ok\n")


def test_idle_connection_blocks_no_other_request(port):
    with socket.create_connection(("127.0.0.1", port)):
        assert fetch_path(port, "/nothing")[0] == 404


def test_port_in_use_raises_an_error(port):
    raises_error = pytest.raises(
        StreamAlpError, match=f"cannot serve metrics on 127.0.0.1 port {port}"
    )
    with raises_error, serve_metrics(WorkerContext(), "127.0.0.1", port):
        pass


def test_concept_drift_is_counted(service, context, port):
    def teach_and_scrape(rows):
        service.send_labels(list(map(to_example, rows)))
        while worker.process_queued_events():
            pass
        return scrape_metrics(port)["drifts"]

    worker, rows = EmbeddedWorker(service, list, context), generate_rows(800)
    assert teach_and_scrape(rows[:600]) == 0
    opposite = dict(zip(CLASSES, reversed(CLASSES), strict=True))
    assert teach_and_scrape([replace(row, label=opposite[row.label]) for row in rows[600:]]) >= 1
