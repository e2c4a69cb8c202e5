"""Accuracy for the labels spent: the mixture learner beside River and Vowpal Wabbit.

python -m benchmarks.labels DATA --picture docs/benchmarks/labels.png
"""

from functools import cache, partial
from pathlib import Path

import click
import numpy as np
from matplotlib.figure import Figure

from benchmarks import peers, streams
from benchmarks.pages import (
    data_argument,
    format_accuracies,
    print_header,
    print_row,
    record_section,
    write_option,
)
from benchmarks.peer_cache import PeerCache, measure_peers_option
from stream_alp.features.embedding import reject_embedder
from stream_alp.messages.class_index import infer_classes
from stream_alp.replay import Plan, Replay
from stream_alp.settings import Settings
from stream_alp_connectors.embeddings import load_embedder

STREAMS = (
    "spam_ecml_b",
    "spam_ecml_b+flip",
    "sentiment",
    "airline",
    "stance",
    "airline3",
    "landmine19",
    "crowd_polarity",
    "airline+flip",
    "airline+split",
    "phishing",
    "segments",
    "airline+repeats",
    "crowd_polarity+repeats",
    "airline+time",
)
# Here nearly every event is of one class, so everyone aims at balanced accuracy.
BALANCED = {"landmine19"}
FEATURES = ("words", "static", "embeddings")
CALIBRATION_BINS = 10


def create_replay(events, share, seed, delay=0, load_embedder=reject_embedder, audit=0, **settings):
    classes = infer_classes(event.label for event in events)
    settings = Settings(classes=classes, audit=audit, seed=seed, **settings)
    return Replay(settings, Plan(share, delay), load_embedder)


def measure_replay(events, share, seed, **options):
    """Accuracy, balanced accuracy and calibration error of a replay without audits."""
    replay = create_replay(events, share, seed, **options)
    gaps = np.zeros(CALIBRATION_BINS + 1)
    for step in replay.run([events]):
        scores = step.scored.scores
        bins = (scores.confidence * CALIBRATION_BINS).astype(int)
        np.add.at(gaps, bins, (scores.labels == step.true_indices) - scores.confidence)
    return replay.accuracy, replay.balanced_accuracy, np.abs(gaps).sum() / len(events)


def measure_ours(name, events, shares, shuffles, **options):
    runs = [streams.arrange_events(events, name, seed) for seed in range(shuffles)]
    return [
        np.mean(
            [measure_replay(run, share, seed, **options) for seed, run in enumerate(runs)], axis=0
        )
        for share in shares
    ]


def list_orders(name, event_count, shuffles):
    return [streams.arrange_events(range(event_count), name, seed) for seed in range(shuffles)]


def compute_accuracies(predicted, truth):
    """Return the accuracy and the balanced accuracy."""
    is_right = predicted == truth
    return is_right.mean(), np.mean(np.bincount(truth, is_right) / np.bincount(truth))


def measure_peers(name, events, share, shuffles, balanced):
    """Each peer's accuracy and balanced accuracy, on the same shuffles."""
    features = peers.featurize_for_peers(events)
    classes, labels = np.unique([event.label for event in events], return_inverse=True)
    tasks = np.unique([event.task for event in events], return_inverse=True)[1].tolist()
    orders = list_orders(name, len(events), shuffles)

    def run(create_peer, examples, order):
        truth, in_order = labels[order], [examples[index] for index in order]
        peer = create_peer(len(classes))
        predicted = peers.predict_with_budget(peer, in_order, truth, share, balanced)
        return compute_accuracies(predicted, truth)

    results = {}
    for peer, create_peer in peers.PEERS.items():
        examples = list(map(create_peer(len(classes)).prepare, features, tasks))
        runs = [run(create_peer, examples, order) for order in orders]
        results[peer] = np.mean(runs, axis=0).tolist()
    return results


def find_best_peer(peer_cache, name, events, share, shuffles, balanced, metric_index):
    case = "words, weighted by class" if balanced else "words", name, share, shuffles
    measure = partial(measure_peers, name, events, share, shuffles, balanced)
    return peer_cache.find_best(case, measure, metric_index)


@cache
def create_feature_options(features):
    """Return the arguments of `create_replay` that select `features`, one of `FEATURES`."""
    loader = create_caching_embedder() if features == "embeddings" else load_embedder
    return {"features": features, "load_embedder": loader}


def create_caching_embedder():
    """Every shuffle holds the same texts, so each is embedded once."""

    @cache
    def vector(model, text):
        return load_embedder(model)([text])[0]

    return lambda model: lambda texts: np.array([vector(model, text) for text in texts])


def draw_curves(curves, shares, path):
    columns = min(len(curves), 3)
    rows = -(-len(curves) // columns)
    figure = Figure(figsize=(3.6 * columns, 2.8 * rows + 0.4), layout="constrained")
    percents = [100 * share for share in shares]
    for index, (stream, results) in enumerate(curves.items(), 1):
        axes, metric_index = figure.add_subplot(rows, columns, index), int(stream in BALANCED)
        for name, points in zip(["mixture", "best peer"], results, strict=True):
            values = [np.nan if point is None else point[metric_index] for point in points]
            axes.plot(percents, values, ".-", label=name)
        axes.set(title=stream, xlabel="events labelled (%)", xticks=percents)
        axes.set_ylabel("balanced accuracy" if metric_index else "accuracy")
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.savefig(path, dpi=90)


@click.command(help=__doc__)
@data_argument
@click.option("--stream", "names", multiple=True, default=STREAMS, help="Repeat for several.")
@click.option("--share", "shares", multiple=True, default=(0.025, 0.05, 0.1), help="Of the labels.")
@click.option("--shuffles", default=5, show_default=True)
@click.option("--delay", default=0, help="Events before each of our labels arrives.")
@click.option("--features", type=click.Choice(FEATURES), default="words", show_default=True)
@click.option("--picture", type=click.Path(path_type=Path), help="Draw the curves to this file.")
@measure_peers_option
@write_option
def main(data, names, shares, shuffles, features, picture, measure_peers, section, **options):
    options |= create_feature_options(features)
    curves, peer_cache = {}, PeerCache(measure_peers)
    with record_section("labels.md", section):
        print_header("Stream", "Labels", "Mixture", "Calibration error", "Best peer", "Which")
        for name in names:
            events, balanced = streams.load_stream(data, name), name in BALANCED
            metric = "balanced" if balanced else "accuracy"
            ours = measure_ours(name, events, shares, shuffles, metric=metric, **options)
            theirs = [
                find_best_peer(peer_cache, name, events, share, shuffles, balanced, int(balanced))
                for share in shares
            ]
            curves[name] = ours, theirs
            for share, result, peer in zip(shares, ours, theirs, strict=True):
                cells = name, f"{share:.1%}", format_accuracies(result), f"{result[2]:.3f}"
                print_row(*cells, *((format_accuracies(peer), peer[2]) if peer else ("", "")))
    if picture:
        draw_curves(curves, shares, picture)


if __name__ == "__main__":
    main()
