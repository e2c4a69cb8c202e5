"""Accuracy for the labels spent on text: the mixture beside model2vec and scikit-learn.

python -m benchmarks.pretrained DATA
"""

from functools import cache, partial
from itertools import product

import click
import numpy as np

from benchmarks import descriptions, labels, peers, pretrained_peer, streams
from benchmarks.pages import (
    data_argument,
    format_accuracies,
    print_header,
    print_row,
    record_section,
    write_option,
)
from benchmarks.peer_cache import PeerCache, measure_peers_option
from benchmarks.peer_embedding import embed_texts
from stream_alp.messages.class_index import infer_classes
from stream_alp.settings import Settings

STREAMS = ("airline", "airline3", "sentiment", "stance", "banking77")
SHARES = (0.01, 0.05, 0.1)


class StreamBenchmark:
    """Measures one stream. Each result is an accuracy and a balanced accuracy."""

    def __init__(self, data, name, shuffles, embed):
        self._name, self._shuffles, self._embed = name, shuffles, embed
        self._events = streams.load_stream(data, name)
        self._classes = infer_classes(event.label for event in self._events)
        self._labels = np.array([self._classes.index(event.label) for event in self._events])
        self._get_embeddings = cache(lambda: embed([event.text for event in self._events]))

    def measure_mixture(self, features, variation, share):
        guidance = descriptions.create_guidance(self._name, self._classes, variation)
        options = labels.create_feature_options(features) | {"guidance": guidance}
        return labels.measure_ours(self._name, self._events, [share], self._shuffles, **options)[0]

    def measure_peers(self, share, setups):
        """Return each set-up's result. With no labels, the peer chooses the nearest class name."""
        if not share:
            names = list(map(descriptions.format_class_name, self._classes))
            nearest = (self._get_embeddings() @ self._embed(names).T).argmax(axis=1)
            return {"nearest name": labels.compute_accuracies(nearest, self._labels)}
        dense, words = pretrained_peer.build_features(
            self._events, self._get_embeddings(), peers.featurize_for_peers(self._events)
        )
        orders = labels.list_orders(self._name, len(self._events), self._shuffles)

        def run_setup(setup, order):
            truth = self._labels[order]
            predicted = pretrained_peer.predict_with_budget(
                setup, dense[order], words[order], truth, share
            )
            return labels.compute_accuracies(predicted, truth)

        return {
            name: np.mean([run_setup(setup, order) for order in orders], axis=0).tolist()
            for name, setup in setups.items()
        }


def embed_sentences(texts):
    """Return the embeddings that `--features embeddings` gives the mixture."""
    load_embedder = labels.create_feature_options("embeddings")["load_embedder"]
    return load_embedder(Settings().embedding_model)(texts)


def format_peer(result):
    return f"{format_accuracies(result)} ({result[2]})" if result else ""


@click.command(help=__doc__)
@data_argument
@click.option("--stream", "names", multiple=True, default=STREAMS, help="Repeat for several.")
@click.option("--share", "shares", multiple=True, default=SHARES, help="Of the labels.")
@click.option("--peer-share", "peer_shares", multiple=True, type=float, help="Adds a peer column.")
@click.option("--shuffles", default=3, show_default=True)
@click.option(
    "--features",
    "feature_sets",
    type=click.Choice(labels.FEATURES),
    multiple=True,
    default=["static"],
    help="Repeat for several. With `embeddings`, the peer reads those too.",
)
@click.option(
    "--guidance",
    "variations",
    type=click.Choice(descriptions.VARIATIONS),
    multiple=True,
    default=["none"],
)
@click.option(
    "-C",
    "inverse_penalties",
    multiple=True,
    default=pretrained_peer.INVERSE_PENALTIES,
    help="The peer's. Repeat for several.",
)
@measure_peers_option
@write_option
def main(data, names, shares, peer_shares, shuffles, feature_sets, variations, **options):
    setups = pretrained_peer.create_setups(options["inverse_penalties"])
    peer_cache = PeerCache(options["measure_peers"])
    kind, embed = (
        ("embeddings", embed_sentences) if "embeddings" in feature_sets else ("static", embed_texts)
    )
    titles = [feature_sets, [f"guidance {x}" for x in variations], [f"{x:.0%}" for x in shares]]
    header = [", ".join(["Ours", *parts]) for parts in product(*(x for x in titles if len(x) > 1))]
    with record_section("pretrained.md", options["section"]):
        print_header("Stream", *header, *(f"Peer, {share:.0%}" for share in peer_shares))
        for name in names:
            benchmark = StreamBenchmark(data, name, shuffles, embed)
            cases = product(feature_sets, variations, shares)
            cells = [format_accuracies(benchmark.measure_mixture(*case)) for case in cases]
            for share in peer_shares:
                measure = partial(benchmark.measure_peers, share, setups)
                cells.append(
                    format_peer(peer_cache.find_best((kind, name, share, shuffles), measure))
                )
            print_row(name, *cells)


if __name__ == "__main__":
    main()
