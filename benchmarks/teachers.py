"""Compares the default teacher routing with MultiTeacher, a random teacher and majority vote.

python -m benchmarks.teachers DATA
"""

import random
from collections import Counter
from itertools import product

import click
import numpy as np
from msgspec.structs import replace
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import RidgeClassifier

from benchmarks.pages import (
    data_argument,
    print_header,
    print_row,
    record_section,
    write_option,
)
from benchmarks.streams import load_stream, shuffle_events
from stream_alp.replay import Plan, Replay
from stream_alp.settings import Settings

STREAMS = ("crowd_polarity", "crowd_hs_brexit", "experts")
EXPERT_COUNT = 5
EXPERT_EVENT_COUNT = 6000


def load_expert_stream(data_directory):
    """Each expert is a ridge classifier fitted to half the reviews of its own few domains.

    One more teacher answers at random and one inverts the label. The stream is the other half.
    """
    rows = load_stream(data_directory, "sentiment", seed=0)
    training_rows, stream = rows[::2], rows[1::2][:EXPERT_EVENT_COUNT]
    vectorizer = HashingVectorizer(n_features=2**18, binary=True)
    stream_features = vectorizer.transform([row.text for row in stream])
    domains = sorted({row.task for row in rows})
    answers = {}
    for expert_index in range(EXPERT_COUNT):
        expert_rows = [
            row for row in training_rows if row.task in domains[expert_index::EXPERT_COUNT]
        ]
        texts, labels = [row.text for row in expert_rows], [row.label for row in expert_rows]
        expert = RidgeClassifier().fit(vectorizer.transform(texts), labels)
        answers[f"expert{expert_index}"] = expert.predict(stream_features).tolist()
    rng = random.Random(0)
    answers["coin"] = [rng.random() < 0.5 for _ in stream]
    answers["contrary"] = [not row.label for row in stream]
    return [
        replace(row, teachers={name: expert_votes[i] for name, expert_votes in answers.items()})
        for i, row in enumerate(stream)
    ]


def choose_majority_vote(row, rng):
    votes = Counter(row.teachers.values())
    return max(votes, key=lambda label: votes[label] + rng.random())


def choose_random_vote(row, rng):
    return rng.choice(list(row.teachers.values()))


def measure_method(rows, budget, seed, learner="mixture", rule=None):
    """With a rule, its answer is the only teacher's, and a majority is charged for every vote."""
    rng, by_id = random.Random(seed), {row.id: row for row in rows}
    if rule is choose_majority_vote:
        budget /= np.mean([len(row.teachers) for row in rows])
    if rule:
        rows = [replace(row, teachers={"rule": rule(row, rng)}) for row in rows]
    replay = Replay(Settings(learner=learner, seed=seed), Plan(budget, use_teacher_votes=True))
    for _ in replay.run([rows]):
        pass
    items = [item for item in replay.ledger.item_store.iter_items() if item.request_positions]
    requested_rows = [by_id[item.event.id] for item in items]
    gold = np.array([row.label for row in requested_rows])
    is_correct = np.array([item.label for item in items]) == gold
    votes = (
        sum(len(row.teachers) for row in requested_rows)
        if rule is choose_majority_vote
        else replay.ledger.request_count
    )
    return (
        len(items),
        votes / len(items),
        is_correct.mean(),
        (is_correct[gold].mean() + is_correct[~gold].mean()) / 2,
        np.mean([choose_majority_vote(row, rng) == row.label for row in requested_rows]),
        replay.accuracy,
        replay.balanced_accuracy,
    )


METHODS = {
    "router": {},
    "multi-teacher": {"learner": "multi-teacher"},
    "random": {"rule": choose_random_vote},
    "majority": {"rule": choose_majority_vote},
}


def describe_experts(rows):
    votes = np.array([list(row.teachers.values())[:EXPERT_COUNT] for row in rows])
    accuracy = np.mean((votes.mean(axis=1) > 0.5) == [row.label for row in rows])
    return f"The majority of the experts alone has accuracy {accuracy:.3f}."


@click.command(help=__doc__)
@data_argument
@click.option("--stream", "names", multiple=True, default=STREAMS, help="Repeat for several.")
@click.option(
    "--method", "methods", multiple=True, type=click.Choice(list(METHODS)), default=list(METHODS)
)
@click.option("--budget", "budgets", multiple=True, default=(0.5, 3.0), help="In votes an event.")
@click.option("--seeds", default=3, show_default=True)
@write_option
def main(data, names, methods, budgets, seeds, section):
    header = "Stream", "Budget", "Method", "Items", "Votes an item", "Labels right", "Balanced"
    with record_section("teachers.md", section):
        print_header(*header, "Majority, same items", "Model", "Balanced")
        for name in names:
            rows = load_expert_stream(data) if name == "experts" else load_stream(data, name)
            if name == "experts":
                click.echo(describe_experts(rows), err=True)
            for budget, method in product(budgets, methods):
                runs = [
                    measure_method(shuffle_events(rows, seed), budget, seed, **METHODS[method])
                    for seed in range(seeds)
                ]
                items, votes, *scores = np.mean(runs, axis=0)
                cells = name, f"{budget:g}", method, f"{items:.0f}", f"{votes:.2f}"
                print_row(*cells, *(f"{score:.3f}" for score in scores))


if __name__ == "__main__":
    main()
