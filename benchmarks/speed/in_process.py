"""Times the Python API against a River pipeline and Vowpal Wabbit's file driver."""

import gc
import os
from copy import deepcopy
from functools import partial

import numpy as np
import pandas as pd
from river.active import EntropySampler
from vowpalwabbit import Workspace

from benchmarks.pages import print_header, print_row
from benchmarks.speed.measure import (
    DENSE_STREAMS,
    EVENTS_PER_LABEL,
    TRAINING_LABEL_COUNT,
    Cost,
    as_dict,
    format_speedup,
    select_median_round,
    time_function,
)
from benchmarks.speed.peer_models import VOWPAL_OPTIONS, create_river_pipeline, format_vowpal_line
from stream_alp import PeerMixture
from stream_alp_connectors import load_static_table

WARM_UP_EVENT_COUNT = 20_000
CALL_COUNT = 10_000
ROUND_COUNT = 3


def measure_python_api(benchmark):
    trained = {stream: train_models(benchmark, stream) for stream in benchmark.streams}
    print_header("Stream", "Method", "River, µs", "Ours, µs", "Ratio")
    for stream, (mixture, river, events) in trained.items():
        measure_single_events(stream, mixture, river, events[: benchmark.scale_count(CALL_COUNT)])
    _measure_dict_variants(benchmark)
    print()
    _measure_explanations(benchmark)
    print()
    print_header("Stream", "Method", "Rows", "VW's driver, µs", "Ours, µs", "Ratio")
    for stream, (mixture, _, events) in trained.items():
        # A frame has a column for every feature, which does not suit 150,000 word counts.
        if stream != "spam_ecml_b":
            _measure_batches(benchmark, stream, mixture, events)


def _measure_dict_variants(benchmark):
    """Time the dicts that River's vectorizer and array reader produce."""
    words = create_river_pipeline(has_text=True, is_dense=False)[0].transform_one
    forms = {
        "airline, counted by `BagOfWords`": ("airline", lambda event: words(as_dict(event))),
        "landmine19, as `float32`": (
            "landmine19",
            lambda event: {name: np.float32(value) for name, value in as_dict(event).items()},
        ),
    }
    for name, (stream, to_dict) in forms.items():
        mixture, river, events = train_models(benchmark, stream, to_dict)
        measure_single_events(
            name, mixture, river, events[: benchmark.scale_count(CALL_COUNT)], to_dict
        )


def _measure_explanations(benchmark):
    print_header("Features", "`explain_one` on a tweet, µs")
    for name, table in [("static", load_static_table()), ("words", None)]:
        mixture, _, events = train_models(benchmark, "airline", table=table)
        calls = [(as_dict(event), event.task) for event in events[: benchmark.scale_count(500)]]
        cost = time_function(partial(_call_each, mixture.explain_one, calls))
        print_row(f"`{name}`", cost.format_per_event(len(calls)))


def _call_each(method, calls):
    for arguments in calls:
        method(*arguments)


def train_models(benchmark, stream, to_dict=as_dict, **options):
    events = benchmark.generate_events(stream, WARM_UP_EVENT_COUNT + CALL_COUNT)
    mixture = PeerMixture(budget=1 / EVENTS_PER_LABEL, seed=0, **options)
    has_text = to_dict is as_dict and events[0].text is not None
    river = EntropySampler(create_river_pipeline(has_text, stream in DENSE_STREAMS))
    for index, event in enumerate(events[:WARM_UP_EVENT_COUNT]):
        x = to_dict(event)
        mixture.query_one(x, task=event.task)
        if index % (WARM_UP_EVENT_COUNT // TRAINING_LABEL_COUNT) == 0:
            mixture.learn_one(x, event.label, task=event.task)
            river.learn_one(x, event.label)
    return mixture, river, events[WARM_UP_EVENT_COUNT:]


def measure_single_events(stream, mixture, river, events, to_dict=as_dict):
    calls = [(to_dict(event), event.label, event.task) for event in events]
    # Otherwise a full garbage collection would be charged to whichever side triggered it.
    gc.freeze()
    pairs = {
        "query_one": (
            lambda: [river.query_one(x) for x, _, _ in calls],
            lambda: [mixture.query_one(x, task=task) for x, _, task in calls],
        ),
        "predict_one": (
            lambda: [river.predict_one(x) for x, _, _ in calls],
            lambda: [mixture.predict_one(x, task=task) for x, _, task in calls],
        ),
        "learn_one": (
            lambda: [river.learn_one(x, y) for x, y, _ in calls],
            lambda: [mixture.learn_one(x, y, task=task) for x, y, task in calls],
        ),
    }
    for method, pair in pairs.items():
        # A second pass of learning would refit less often, and so be cheaper.
        baseline, cost = (
            time_function(function, 1 if method == "learn_one" else 3) for function in pair
        )
        print_row(
            stream,
            f"`{method}`",
            baseline.format_per_event(len(calls)),
            cost.format_per_event(len(calls)),
            format_speedup(baseline, cost),
        )


def _measure_batches(benchmark, stream, mixture, training):
    events = benchmark.generate_events(stream, benchmark.scale_count(200_000))
    scoring, learning = _prepare_vowpal_driver(benchmark, training, events)

    def generate_frames(size):
        for start in range(0, min(len(events), 200 * size), size):
            chunk = events[start : start + size]
            frame = pd.DataFrame([as_dict(e) | {"task": e.task, "label": e.label} for e in chunk])
            yield frame.drop(columns=["task", "label"]), frame["label"], frame["task"]

    def query_and_learn(mixture, x, y, task):
        is_queried = mixture.query_many(x, task=task)[1].to_numpy()
        mixture.learn_many(x[is_queried], y[is_queried], task=task[is_queried])

    def predict(mixture, x, _, task):
        mixture.predict_many(x, task=task)

    def time_method(method, batches):
        # Each round has its own copy, since a second pass of learning would refit less often.
        cost = time_function(partial(_call_each, partial(method, deepcopy(mixture)), batches), 1)
        return Cost(*(seconds / sum(len(x[0]) for x in batches) for seconds in cost))

    small, large = list(generate_frames(100)), list(generate_frames(len(events)))
    for name, method, batches, time_driver in [
        ("`predict_many`", predict, small, scoring),
        ("`predict_many`", predict, large, scoring),
        ("`query_many`, and 1% learned", query_and_learn, large, scoring),
        ("`learn_many`", PeerMixture.learn_many, large, learning),
    ]:
        rounds = [(time_driver(), time_method(method, batches)) for _ in range(ROUND_COUNT)]
        baseline, cost = select_median_round(rounds)
        print_row(
            stream,
            name,
            f"{len(batches[0][0]):,}",
            baseline.format_per_event(1),
            cost.format_per_event(1),
            format_speedup(baseline, cost),
        )


def _prepare_vowpal_driver(benchmark, training, events):
    """Return two functions, which measure the driver's cost to score one event and to learn one."""
    directory = benchmark.temporary_directory
    model = directory / "model.vw"

    def write_lines(name, chunk, is_labeled):
        with (path := directory / name).open("w") as file:
            for event in chunk:
                line = format_vowpal_line(
                    event.task, event.text, None if event.text else as_dict(event)
                )
                print(f"{2 * event.label - 1} {line}" if is_labeled else line, file=file)
        return path

    def time_driver(path, options):
        return time_function(lambda: Workspace(f"{VOWPAL_OPTIONS} -d {path} {options}").finish(), 1)

    def measure_event_cost(path, options):
        # Exclude the time to load the model.
        total, startup = time_driver(path, options), time_driver(os.devnull, options)
        return Cost(*((a - b) / len(events) for a, b in zip(total, startup, strict=True)))

    time_driver(write_lines("training.vw", training, True), f"-f {model}")
    unlabeled, labeled = (
        write_lines("events.vw", events, False),
        write_lines("labels.vw", events, True),
    )
    return (
        partial(measure_event_cost, unlabeled, f"-t -i {model} -p {os.devnull}"),
        partial(measure_event_cost, labeled, f"-i {model}"),
    )
