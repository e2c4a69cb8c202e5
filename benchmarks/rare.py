"""How much of a 2% positive class is found: the mixture learner beside River and Vowpal Wabbit.

python -m benchmarks.rare DATA
"""

from itertools import product

import click
import numpy as np

from benchmarks import streams
from benchmarks.labels import create_replay, find_best_peer
from benchmarks.pages import (
    data_argument,
    format_accuracies,
    print_header,
    print_row,
    record_section,
    write_option,
)
from benchmarks.peer_cache import PeerCache, measure_peers_option

STREAMS = ("spam_ecml_b+rare", "airline+rare")


def measure_rare_class(events, share, seed, metric):
    """Accuracy, balanced accuracy, recall, precision and the positives' share of the labels."""
    replay = create_replay(events, share, seed, metric=metric)
    for _ in replay.run([events]):
        pass
    (_, false_positives), (false_negatives, true_positives) = replay.confusion
    requested_labels = [
        item.label for item in replay.ledger.item_store.iter_items() if item.label is not None
    ]
    recall, precision = (
        true_positives / (true_positives + false_negatives),
        true_positives / max(true_positives + false_positives, 1),
    )
    return replay.accuracy, replay.balanced_accuracy, recall, precision, np.mean(requested_labels)


@click.command(help=__doc__)
@data_argument
@click.option("--share", default=0.05, show_default=True, help="Of the labels.")
@click.option("--shuffles", default=5, show_default=True)
@measure_peers_option
@write_option
def main(data, share, shuffles, measure_peers, section):
    peer_cache = PeerCache(measure_peers)
    with record_section("labels.md", section):
        print_header(
            "Stream", "Metric", "Mixture", "Recall", "Precision", "Positive labels", "Best peer"
        )
        for name, metric in product(STREAMS, ("accuracy", "balanced")):
            events = streams.load_stream(data, name)
            runs = [
                measure_rare_class(streams.shuffle_events(events, seed), share, seed, metric)
                for seed in range(shuffles)
            ]
            ours, is_balanced = np.mean(runs, axis=0), metric == "balanced"
            peer = find_best_peer(peer_cache, name, events, share, shuffles, is_balanced, 1)
            cells = format_accuracies(ours), f"{ours[2]:.2f}", f"{ours[3]:.2f}", f"{ours[4]:.0%}"
            print_row(name, metric, *cells, format_accuracies(peer) if peer else "")


if __name__ == "__main__":
    main()
