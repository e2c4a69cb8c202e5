"""The mixture learner under the protocol of Table 1 of Active Learning from Peers.

python -m benchmarks.papers_mixture DATA
"""

import click
import numpy as np

from benchmarks.pages import data_argument, print_header, print_row, record_section, write_option
from benchmarks.papers import TRAINING_ROWS, Dataset, Result, format_results, split_train_test
from benchmarks.speed.measure import as_dict
from benchmarks.streams import load_stream
from stream_alp import PeerMixture

# With the initial tokens, this is a quarter of PEERsum's published queries on spam.
BUDGET = 0.178


def run_mixture(train: Dataset, test: Dataset, seed: int) -> Result:
    model, queries = PeerMixture(budget=BUDGET, seed=seed), 0
    for event in train.batch.events:
        if model.query_one(as_dict(event), task=event.task)[1]:
            model.learn_one(as_dict(event), event.label, task=event.task)
            queries += 1
    predicted = [model.predict_one(as_dict(event), task=event.task) for event in test.batch.events]
    return test.evaluate(np.array(predicted), queries)


@click.command(help=__doc__)
@data_argument
@click.option("--shuffles", type=click.IntRange(2), default=10, show_default=True)
@write_option
def main(data, shuffles, section):
    with record_section("papers.md", section):
        print_header("Stream", "Accuracy", "Balanced", "Queries")
        for name, row_count in TRAINING_ROWS.items():
            dataset = Dataset.from_events(load_stream(data, name))
            results = [
                run_mixture(*split_train_test(dataset, row_count, seed), seed)
                for seed in range(shuffles)
            ]
            print_row(name, *format_results(results))


if __name__ == "__main__":
    main()
