"""What each mechanism of the mixture learner earns: the change in accuracy with it turned off.

python -m benchmarks.ablation DATA [NAME]...

Each variant compiles the mixture's kernels again, in a process and a cache of its own.
"""

import os
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import click
import numpy as np

from benchmarks import drift, labels, streams
from benchmarks.pages import (
    data_argument,
    print_header,
    print_row,
    record_section,
    write_option,
)
from stream_alp.learners.mixture import hyperparameters as hp
from tests.scenarios.scenarios import run_scenario

NEVER = 10**9
SHUFFLE_COUNT, BUDGET = 6, 0.05
LABEL_STREAMS = (
    *("spam_ecml_b+flip", "airline", "airline+split", "stance", "landmine19"),
    *("crowd_polarity", "phishing", "segments"),
)
# Those with a burst, a steady disturbance or sorted examples.
SCENARIO_SEEDS = [seed for seed in range(45) if seed % 10 in (0, 1, 2, 3, 5)] + [345, 405]


def measure_labels(data):
    for name in LABEL_STREAMS:
        events, is_balanced = streams.load_stream(data, name), name in labels.BALANCED
        metric = "balanced" if is_balanced else "accuracy"
        for seed in range(SHUFFLE_COUNT):
            run = streams.shuffle_events(events, seed)
            yield labels.measure_replay(run, BUDGET, seed, metric=metric)[int(is_balanced)]


def measure_rare_class(data):
    """Yield balanced accuracy, under the default metric."""
    for name in "spam_ecml_b+rare", "airline+rare":
        events = streams.load_stream(data, name)
        for seed in range(2 * SHUFFLE_COUNT):
            yield labels.measure_replay(streams.shuffle_events(events, seed), BUDGET, seed)[1]


def measure_drift(data):
    events = streams.load_stream(data, "airline")
    replace_content = partial(drift.replace_content, streams.load_stream(data, "sentiment"))
    for change in drift.invert_one_task, drift.invert_all_tasks, replace_content:
        for seed in range(SHUFFLE_COUNT):
            run = streams.shuffle_events(events, seed)
            yield drift.measure_recovery(run, change, BUDGET, seed, 0)[1]


def measure_scenarios(data):
    for seed in SCENARIO_SEEDS:
        yield -run_scenario(seed).loss / 100


SUITES = {
    "labels": measure_labels,
    "rare": measure_rare_class,
    "drift": measure_drift,
    "scenarios": measure_scenarios,
}
# Each mechanism, the suite that it serves, and the constants that turn it off.
ABLATIONS = {
    "topics": ("labels", {"MAX_GAINS": hp.MAX_GAINS * [1, 1e-4, 1, 1, 1]}),
    "landmarks": ("labels", {"MAX_GAINS": hp.MAX_GAINS * [1, 1, 1, 1e-4, 1]}),
    "estimated gains": ("labels", {"GAIN_PSEUDOCOUNTS": hp.GAIN_PSEUDOCOUNTS * NEVER}),
    "roles": ("labels", {"ROLE_PSEUDOCOUNTS": np.array([NEVER, 1e-9, 1e-9, 1e-9, 1e-9])}),
    "balanced role prior": ("labels", {"BALANCED_ROLE_DIVISORS": np.ones(5)}),
    "calibration": ("labels", {"MIN_INVERSE_TEMPERATURE": 1.2, "MAX_INVERSE_TEMPERATURE": 1.2}),
    "prior bias": ("labels", {"MAX_BIAS_MEAN": 0.0}),
    "rare-class weight": ("rare", {"RARE_CLASS_BOOST": 0.0}),
    "rare-class decision": ("rare", {"MAX_RARE_BOOST": 1.0}),
    "routine probes": ("drift", {"PROBE_WAIT_SLOPE": 0.0, "PROBE_DEFICIT_SLOPE": 0.0}),
    "frozen roles": ("drift", {"ESTABLISHED_LABELS": NEVER}),
    "vocabulary alarm": ("drift", {"NOVELTY_THRESHOLD": float(NEVER)}),
    "private weights": ("scenarios", {"NEGLIGIBLE_SHARE": 2.0}),
    "candidate models": ("scenarios", {"MIN_PEER_LABELS": NEVER, "OUTLIER_Z": NEVER}),
    "outlier tasks": ("scenarios", {"OUTLIER_Z": NEVER}),
    "column outliers": ("scenarios", {"OUTLIER_DISTANCE": np.inf}),
    "limit on copies": ("scenarios", {"MAX_TRANSFORM_COPIES": NEVER}),
    "deferred sorted labels": ("scenarios", {"SORTED_CUSUM_THRESHOLD": float(NEVER)}),
}


def measure_variant(data, suite, overrides):
    vars(hp).update(overrides)
    return 100 * np.array(list(SUITES[suite](data)))


def run_variant(data, suite, overrides, cache_directory):
    os.environ["NUMBA_CACHE_DIR"] = str(cache_directory)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(measure_variant, data, suite, overrides).result()


def is_read_by_kernels(overrides):
    sources = (path.read_text("utf-8") for path in Path(hp.__file__).parent.rglob("*.py"))
    return any("@jit_" in text and f"hp.{name}" in text for text in sources for name in overrides)


@click.command(help=__doc__)
@data_argument
@click.argument("names", nargs=-1, type=click.Choice(list(ABLATIONS)))
@write_option
def main(data, names, section):
    with tempfile.TemporaryDirectory() as directory, record_section("ablation.md", section):
        print_header("Without", "Suite", "Runs", "Mean change", "Standard error", "Worst")
        default_cache, baselines = Path(directory) / "default", {}
        for name in names or ABLATIONS:
            (suite, overrides), cache = ABLATIONS[name], default_cache
            if suite not in baselines:
                baselines[suite] = run_variant(data, suite, {}, default_cache)
            if is_read_by_kernels(overrides):
                cache = Path(directory) / name
                shutil.copytree(default_cache, cache, ignore=shutil.ignore_patterns("mixture_*"))
            changes = run_variant(data, suite, overrides, cache) - baselines[suite]
            error = changes.std(ddof=1) / len(changes) ** 0.5
            cells = f"{changes.mean():+.2f}", f"{error:.2f}", f"{changes.min():+.1f}"
            print_row(name, suite, len(changes), *cells)


if __name__ == "__main__":
    main()
