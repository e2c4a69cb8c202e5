"""Measures the coverage and the width of the audit confidence intervals.

python -m benchmarks.coverage [--runs 200]      through the engine, on a generated stream
python -m benchmarks.coverage --repeats         the same, with copies of a few texts
python -m benchmarks.coverage --data DATA       widths on real streams' served predictions
"""

import random
from collections import defaultdict
from itertools import islice, product
from pathlib import Path

import click
import numpy as np

from benchmarks.pages import print_header, print_row, record_section, write_option
from benchmarks.repeats import COPY_SHARES, LABELINGS, simulate_repeats
from benchmarks.streams import load_stream
from stream_alp.accuracy import AuditTable
from stream_alp.accuracy.audit_sampling import draw_audits
from stream_alp.accuracy.intervals import estimate_proportion
from stream_alp.budget import HourlyBudget
from stream_alp.features.batch import Batch
from stream_alp.learners.base import Scores
from stream_alp.messages.records import Answer, Event
from stream_alp.replay import Plan, Replay
from stream_alp.runtime.engine import Engine
from stream_alp.settings import Settings
from stream_alp.synthetic import CLASSES, messages

STEP_COUNT = 20
STEP_SECONDS = 180.0
BASE_EVENT_COUNT = 40
UNANSWERED_FRACTION = 0.3
STREAMS = ("spam_ecml_b", "airline", "stance")


def simulate_hour(seed, learner):
    """Simulate an hour with two tenfold bursts of noisier events, and late or missing answers.

    Return each metric's estimate and its true value.
    """
    rng, stream = random.Random(seed), messages(seed)
    settings = Settings(
        CLASSES, learner=learner, labels_per_hour=200, audit=0.6, samples_per_hour=0, seed=seed
    )
    engine = Engine.create_in_memory(settings, HourlyBudget())
    state, burst_steps = engine.state, rng.sample(range(STEP_COUNT), 2)
    noise = rng.choice([0.0, 0.03, 0.1])
    true_indices, served, answers = {}, [], []
    for step in range(STEP_COUNT):
        now, is_burst = step * STEP_SECONDS, step in burst_steps
        rows = list(islice(stream, BASE_EVENT_COUNT * (10 if is_burst else 1)))
        for row in rows:
            true_indices[row.id] = CLASSES.index(row.label) ^ (
                rng.random() < noise * (1 + is_burst)
            )
        scored = engine.predictor.predict(
            Batch.from_events([Event(row.id, row.task, row.text) for row in rows])
        )
        served += zip(
            [true_indices[row.id] for row in rows], scored.scores.labels.tolist(), strict=True
        )
        requests = engine.coordinator.step(
            now, engine.proposer.propose(scored, now), answers
        ).request_positions
        answers = [
            Answer(request.request, CLASSES[true_indices[request.id]])
            for request in map(state.build_request, requests)
            if rng.random() >= UNANSWERED_FRACTION
        ]
        engine.trainer.catch_up()
    engine.coordinator.step(now, (), answers, last=True)

    actual, predicted = np.array(served).T
    is_correct, quality = actual == predicted, AuditTable(state).quality()
    recalls = [is_correct[actual == class_index].mean() for class_index in (0, 1)]
    return {
        "accuracy": (quality.accuracy, is_correct.mean()),
        "balanced accuracy": (quality.balanced_accuracy, np.mean(recalls)),
        "precision": (quality.classes[1].precision, is_correct[predicted == 1].mean()),
        "recall": (quality.classes[1].recall, recalls[1]),
    }


def measure_coverage(run_count, learner):
    """Return, for each metric, the count of runs with an estimate, the coverage and mean width."""
    results = defaultdict(list)
    for seed in range(run_count):
        for name, (estimate, true_value) in simulate_hour(seed, learner).items():
            if estimate is not None:
                results[name].append(_evaluate_interval(estimate, true_value))
    return {name: (len(rows), *np.mean(rows, axis=0)) for name, rows in results.items()}


def measure_repeats(run_count, learner, copy_fraction, labeling):
    """Return the means of coverage, interval width, served accuracy and balanced accuracy."""
    results = [
        simulate_repeats(seed, copy_fraction, labeling, learner=learner)
        for seed in range(run_count)
    ]
    rows = [
        (
            *_evaluate_interval(each.quality.accuracy, each.accuracy),
            each.accuracy,
            each.balanced_accuracy,
        )
        for each in results
    ]
    return np.mean(rows, axis=0)


def print_repeats_table(run_count, learner):
    print("| Copies | Their labels | Coverage | Mean width | Accuracy | Balanced |")
    print("|---" * 6 + "|")
    for copy_fraction, labeling in product(COPY_SHARES, LABELINGS):
        metrics = measure_repeats(run_count, learner, copy_fraction, labeling)
        cells = [f"{copy_fraction:.0%}", labeling, *(f"{metric:.3f}" for metric in metrics)]
        print("|", " | ".join(cells), "|", flush=True)


def resample_audits(is_correct, confidence, audit_count, run_count):
    """Return the coverage and mean width over repeated audits of the same predictions."""
    rng, indices = np.random.default_rng(0), np.arange(len(is_correct))
    scores = Scores(np.zeros_like(indices), confidence, None, None, None)
    results = []
    for _ in range(run_count):
        draws = draw_audits(indices, CLASSES, scores, audit_count, rng)
        weights = np.array([draw.weight for draw in draws])
        results.append(
            _evaluate_interval(
                estimate_proportion(is_correct[[d.event for d in draws]], weights),
                is_correct.mean(),
            )
        )
    return np.mean(results, axis=0)


def _evaluate_interval(estimate, true_value):
    return estimate.low <= true_value <= estimate.high, estimate.high - estimate.low


def print_width_table(data, run_count):
    print_header("Stream", "Coverage, width", "With the confidence shuffled", "Reversed", "Limit")
    for name in STREAMS:
        batches = list(Replay(Settings(), Plan(0.1)).run([load_stream(data, name, seed=0)]))
        is_correct = np.concatenate(
            [batch.scored.scores.labels == batch.true_indices for batch in batches]
        )
        model_confidence = np.concatenate([batch.scored.scores.confidence for batch in batches])
        audit_count = len(is_correct) // 50
        _, uniform_width = resample_audits(
            is_correct, np.ones(len(is_correct)), audit_count, run_count
        )
        # The lower bound for any sampling by confidence: each stratum's accuracy is known.
        strata = np.array_split(is_correct[np.argsort(model_confidence)], 20)
        lower_bound = np.mean([stratum.std() for stratum in strata]) / is_correct.std()
        shuffled = np.random.default_rng(0).permutation(model_confidence)
        cells = []
        for confidence in model_confidence, shuffled, 1.5 - model_confidence:
            coverage_rate, width = resample_audits(is_correct, confidence, audit_count, run_count)
            cells.append(f"{coverage_rate:.3f}, {width / uniform_width:.2f}")
        print_row(name, *cells, f"{lower_bound:.2f}")


@click.command(help=__doc__)
@click.option("--runs", default=200, show_default=True)
@click.option("--learner", default="mixture", show_default=True)
@click.option("--data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--repeats", is_flag=True)
@write_option
def main(runs, learner, data, repeats, section):
    with record_section("../accuracy.md", section):
        if repeats:
            print_repeats_table(runs, learner)
        elif data:
            print_width_table(data, runs)
        else:
            print_header("Figure", "Runs", "Coverage", "Mean width")
            for name, (run_count, coverage_rate, width) in measure_coverage(runs, learner).items():
                print_row(name, run_count, f"{coverage_rate:.3f}", f"{width:.3f}")


if __name__ == "__main__":
    main()
