"""The time that each of the console's views and searches takes in Chromium, on a large service.

python -m benchmarks.console DATA
"""

import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import click
import psutil
from playwright.sync_api import expect

from benchmarks.pages import data_argument, print_header, print_row, record_section, write_option
from benchmarks.streams import load_stream
from stream_alp.messages.proposals import AuditProposal, EventCount
from stream_alp.messages.records import Answer, Event, SubmittedExample
from stream_alp.settings import Settings
from stream_alp.state.clock import DAY
from stream_alp_connectors.embedded import EmbeddedServiceClient, create_service
from tests.connectors.http.browser import launch_chromium

DAY_COUNT = 40
TEACHER_COUNT = 20
# Of the labels. The others are taught.
AUDITED_FRACTION = 0.1
OPEN_REQUEST_COUNT = 5_000
REPEAT_COUNT = 5
TOKEN = "benchmark-token-0123456789"
LOAD_TIMEOUT_MS = 1_800_000
SEARCHES = {
    "a rare word": {"text": "saxophone"},
    "a letter that nearly every text has": {"text": "e"},
    "six common words": {"text": "the flight to you and is"},
    "one task": {"task": "shop-7919"},
    "part of a task's name": {"task": "OP-12"},
    "class, teacher and time": {
        "label": "false",
        "teacher": "teacher-2",
        "since": "2020-01-01T00:00",
    },
}


def build_service(state_directory, rows, label_count, task_count):
    """Store `label_count` labels over `DAY_COUNT` days. Each text gets a unique word."""

    def create_event(index):
        # A prime stride spreads each task's events through the stream.
        task = f"shop-{index * 7919 % task_count}"
        return Event(index, task, f"{rows[index % len(rows)].text} w{index}")

    def get_label(index):
        return rows[index % len(rows)].label

    def request_audits(indices):
        proposals = [
            AuditProposal(create_event(i), get_label(i) ^ (i % 9 == 0), 0.9, 20) for i in indices
        ]
        return service.step([EventCount(20 * len(indices)), *proposals]).request_positions

    settings = Settings(
        labels_per_hour=10**6, open_requests_max=10**5, request_seconds=DAY_COUNT * DAY
    )
    create_service(state_directory, settings, uses_default_features=True)
    with EmbeddedServiceClient(state_directory) as service:
        service.monotonic_clock, daily_count = None, label_count // DAY_COUNT
        for day in range(DAY_COUNT):
            service.clock = lambda age=(DAY_COUNT - 1 - day) * DAY: time.time() - age
            indices, teacher = (
                range(day * daily_count, (day + 1) * daily_count),
                f"teacher-{day % TEACHER_COUNT}",
            )
            audited = indices[: round(AUDITED_FRACTION * daily_count)]
            requests = map(service.read_state().build_request, request_audits(audited))
            service.send_labels(
                [Answer(x.request, get_label(x.id), teacher=teacher) for x in requests]
            )
            service.send_labels(
                [
                    SubmittedExample(x.id, x.task, x.text, label=get_label(x.id), teacher=teacher)
                    for x in map(create_event, indices[len(audited) :])
                ]
            )
        request_audits(range(label_count, label_count + OPEN_REQUEST_COUNT))


def save_snapshot(state_directory):
    """Do what the service's worker would have done."""
    with EmbeddedServiceClient(state_directory) as service:
        replica = service.load_replica()
        replica.trainer.catch_up()
        service.snapshots.save_if_due(replica, last=True)


@contextmanager
def run_console(state_directory):
    """Yield the `label` process, and the owner's URL."""
    with TemporaryDirectory() as directory:
        (tokens := Path(directory) / "tokens.toml").write_text(f'[owners]\nowner = "{TOKEN}"')
        options = ["--state", state_directory, "--port", "0", "--tokens", tokens]
        command = [sys.executable, "-m", "stream_alp_connectors", "label", *options]
        with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield process, f"{process.stdout.readline().strip()}#token={TOKEN}"
            finally:
                process.terminate()


class ConsoleTimer:
    """Times actions on `page`, from the input to the frame that follows the response."""

    def __init__(self, page, process):
        self.page = page
        self.process = process

    def time_action(self, name, path, action, prepare=lambda: None):
        durations, cpu_seconds = [], []
        for _ in range(REPEAT_COUNT):
            prepare()
            start_time, start_cpu_seconds = time.perf_counter(), self.get_cpu_seconds()
            with self.page.expect_response(f"**/api/{path}") as response:
                action()
            assert response.value.ok, response.value.text()
            response.value.finished()
            self.page.evaluate(
                "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
            )
            durations.append(time.perf_counter() - start_time)
            cpu_seconds.append(self.get_cpu_seconds() - start_cpu_seconds)
        cells = (f"{x:.2f}" for x in (median(durations), max(durations), median(cpu_seconds)))
        print_row(name, *cells)

    def time_view(self, view, path):
        other_view = "search" if view == "label" else "label"
        self.time_action(
            f"Open {view}", path, lambda: self.show_view(view), lambda: self.show_view(other_view)
        )

    def time_search(self, name, view, path, values):
        form = self.page.locator(f"#{view} form")
        script = """(form, values) => {
            for (const x of form.querySelectorAll("[name]")) x.value = values[x.name] ?? "";
            form.requestSubmit();
        }"""
        self.time_action(name, path, lambda: form.evaluate(script, values))

    def time_wait(self, name, selector, text):
        start_time, start_cpu_seconds = time.perf_counter(), self.get_cpu_seconds()
        expect(self.page.locator(selector).first).to_contain_text(text, timeout=LOAD_TIMEOUT_MS)
        self.print_wait(name, time.perf_counter() - start_time, start_cpu_seconds)

    def print_wait(self, name, seconds, start_cpu_seconds=0):
        cpu_seconds, memory = (
            self.get_cpu_seconds() - start_cpu_seconds,
            self.process.memory_info().rss,
        )
        print(
            f"(once) {name}: {seconds:.1f} s, CPU {cpu_seconds:.1f} s, {memory / 1e6:,.0f} MB",
            file=sys.stderr,
        )

    def show_view(self, view):
        self.page.evaluate("view => { location.hash = view }", view)

    def get_cpu_seconds(self):
        return sum(self.process.cpu_times()[:2])


def time_overview(timer):
    page = timer.page
    timer.show_view("overview")
    timer.time_wait("First overview", "#overview-time", "As of")
    timer.time_view("overview", "tasks")
    search = page.locator("#task-table input")
    timer.time_action(
        "Search tasks, as typed",
        "tasks",
        lambda: search.press("1"),
        lambda: page.wait_for_timeout(50),
    )


def time_labeling(timer):
    page = timer.page
    timer.time_view("label", "sync")
    timer.time_action(
        "Save an answer",
        "sync",
        lambda: page.keyboard.press("1"),
        lambda: page.wait_for_timeout(500),
    )


def time_searches(timer):
    timer.show_view("search")
    timer.time_wait("The rest of the search index", "#search .item-card", "Label")
    timer.time_view("search", "owner/labels")
    for name, values in SEARCHES.items():
        timer.time_search(f"Search: {name}", "search", "owner/labels", values)


def time_review(timer):
    timer.show_view("review")
    timer.time_wait("First review results", "#review .item-card", "Label")
    timer.time_search(
        "Search: a letter, while the review runs", "search", "owner/labels", {"text": "e"}
    )
    timer.time_wait("The rest of the review", "#review-progress", "Checked")
    timer.time_view("review", "owner/review")
    timer.time_search("Search the review list", "review", "owner/review", {"text": "flight"})


def time_prediction(timer):
    page = timer.page
    timer.show_view("predict")
    timer.time_wait("Loading the model", "#predict-status", "Type a message")
    message = page.locator("#predict [name=text]")
    timer.time_action(
        "Predict, as typed", "owner/predict", lambda: message.fill("Thanks for the lost bag")
    )


def time_changes(timer):
    page = timer.page
    timer.show_view("search")
    page.wait_for_timeout(2000)

    def open_dialog():
        # The page ignores a click that could be the second half of a double click.
        page.wait_for_timeout(1000)
        page.locator("#search .item-card button", has_text="Correct").first.click()
        expect(page.locator("#correct-dialog")).to_be_visible()

    timer.time_action(
        "Correct a label", "owner/correct", lambda: page.keyboard.type("true\n"), open_dialog
    )
    page.locator("#search .item-card button", has_text="Erase").first.click()
    page.locator("#erase-confirm:enabled").press("Enter")
    timer.time_wait("Erase an event", "#search .item-card", "Erased")


@click.command(help=__doc__)
@data_argument
@click.option("--labels", "label_count", default=1_000_000, show_default=True)
@click.option("--tasks", "task_count", default=100_000, show_default=True)
@click.option(
    "--state", type=click.Path(path_type=Path), help="Keep the service here, or reuse it."
)
@write_option
def main(data, label_count, task_count, state, section):
    with TemporaryDirectory() as directory:
        state_directory = state or Path(directory) / "state"
        if not state_directory.exists():
            build_service(state_directory, load_stream(data, "airline", 0), label_count, task_count)
        if not (state_directory / "snapshot.zip").exists():
            save_snapshot(state_directory)
        start_time = time.perf_counter()
        with run_console(state_directory) as (process, url):
            start_seconds = time.perf_counter() - start_time
            with launch_chromium() as browser, record_section("console.md", section):
                timer = ConsoleTimer(browser.new_page(), process)
                timer.print_wait("Start-up", start_seconds)
                timer.page.goto(url)
                expect(timer.page.locator("#request")).to_be_visible()
                print_header("Action", "Median, s", "Slowest, s", "Server's CPU, s")
                for time_part in (
                    time_overview,
                    time_labeling,
                    time_searches,
                    time_review,
                    time_prediction,
                    time_changes,
                ):
                    time_part(timer)


if __name__ == "__main__":
    main()
