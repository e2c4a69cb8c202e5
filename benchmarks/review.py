"""How many flipped labels the console's review list ranks first, beside two other rankings.

python -m benchmarks.review DATA
"""

import random
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

from benchmarks.pages import data_argument, print_header, print_row, record_section, write_option
from benchmarks.streams import load_stream
from stream_alp.analytics.label_index import LabelFilter
from stream_alp.features.batch import Batch
from stream_alp.features.embedding import embed_events
from stream_alp.messages.records import SubmittedExample
from stream_alp.scoring.probabilities import get_class_probabilities
from stream_alp.settings import Settings
from stream_alp_connectors.embedded import create_service
from stream_alp_connectors.http.labeling.config import ConsoleConfig
from stream_alp_connectors.http.labeling.console import Console
from stream_alp_connectors.http.labeling.review import ReviewRequest
from stream_alp_connectors.location import EmbeddedLocation

FLIPPED_FRACTION = 0.05
TOP_COUNT = 100
# A stream, its number of labels or None for all, and the service's features.
CASES = (
    ("airline", None, "static"),
    ("airline", None, "words"),
    ("airline", 2_000, "static"),
    ("banking77", 2_000, "static"),
)
# The peer gets the best of these, chosen with hindsight for each run.
PEER_INVERSE_PENALTIES = (1, 10)


def flip_labels(rows, classes, seed):
    """Return the examples, and which of them were given another class at random."""
    rng = random.Random(seed)
    flipped = set(rng.sample(range(len(rows)), round(FLIPPED_FRACTION * len(rows))))
    examples = [SubmittedExample(i, x.task, x.text, label=x.label) for i, x in enumerate(rows)]
    for index in sorted(flipped):
        examples[index].label = rng.choice([x for x in classes if x != rows[index].label])
    return examples, flipped


def rank_by_log_odds(probabilities, class_indices):
    logs = np.log(np.maximum(probabilities, 1e-30))
    return np.argsort(logs[np.arange(len(logs)), class_indices] - logs.max(axis=1), kind="stable")


def rank_with_service(examples, class_indices, settings):
    """Return the review list, its CPU seconds, and the ranking by the serving model."""
    with TemporaryDirectory() as directory:
        location = EmbeddedLocation(Path(directory))
        create_service(location.state_directory, settings)
        with location.open_client() as client:
            client.send_labels(examples)
            replica = client.load_replica()
            replica.trainer.catch_up()
            serving = replica.models.serving
            batch = Batch.from_events(examples, embed_events(examples, serving.embedder))
            scores = serving.learner("default").score(batch, np.random.default_rng(0))
            with Console(location, client, ConsoleConfig()) as console:
                start_time, request = time.process_time(), ReviewRequest(starts_assessment=True)
                while console.review.get_progress(request).is_running:
                    request = ReviewRequest()
                cpu_seconds = time.process_time() - start_time
                with console.shared.read_index() as (state, index):
                    suspects, _ = index.rank_suspects(LabelFilter(), 0, len(examples))
                    ranking = [state.item_store.get(x.item_id).event.id for x in suspects]
    probabilities = get_class_probabilities(scores, len(settings.classes))
    return ranking, cpu_seconds, rank_by_log_odds(probabilities, class_indices)


def rank_with_peer(examples, class_indices):
    """Yield a ranking by five-fold logistic regression on TF-IDF, for each penalty."""
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
    matrix = vectorizer.fit_transform([example.text for example in examples])
    for inverse_penalty in PEER_INVERSE_PENALTIES:
        model = LogisticRegression(C=inverse_penalty, max_iter=1000)
        probabilities = cross_val_predict(model, matrix, class_indices, method="predict_proba")
        yield rank_by_log_odds(probabilities, class_indices)


def measure_rankings(rows, features, seed):
    classes = tuple(sorted({row.label for row in rows}))
    examples, flipped = flip_labels(rows, classes, seed)
    class_indices = [classes.index(example.label) for example in examples]
    settings = Settings(classes=classes, features=features)
    review, cpu_seconds, serving = rank_with_service(examples, class_indices, settings)

    def count_flipped(ranking, count=TOP_COUNT):
        return len(flipped.intersection(ranking[:count]))

    peer_count = max(map(count_flipped, rank_with_peer(examples, class_indices)))
    recall = count_flipped(review, len(flipped)) / len(flipped)
    return count_flipped(review), count_flipped(serving), peer_count, recall, cpu_seconds


@click.command(help=__doc__)
@data_argument
@click.option("--seeds", default=3, show_default=True)
@write_option
def main(data, seeds, section):
    with record_section("console.md", section):
        print_rankings(data, seeds)


def print_rankings(data, seeds):
    headings = "Stream", "Labels", "Features", "Review list", "Serving model", "scikit-learn"
    print_header(*headings, "Recall", "CPU, s")
    for name, label_count, features in CASES:
        runs = [load_stream(data, name, seed)[:label_count] for seed in range(seeds)]
        results = np.array([measure_rankings(x, features, seed) for seed, x in enumerate(runs)])
        review, serving, peer, recall, cpu_seconds = results.mean(axis=0)
        print_row(
            *(name, f"{len(runs[0]):,}", features, f"{review:.0f} ({results[:, 0].min():.0f})"),
            *(f"{serving:.0f}", f"{peer:.0f}", f"{recall:.2f}", f"{cpu_seconds:.1f}"),
        )


if __name__ == "__main__":
    main()
