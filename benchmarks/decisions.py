"""Measures cost-sensitive decisions, a cascade of simulated teachers, and a shadow's time."""

import random
import time

import click
import numpy as np
from msgspec.structs import astuple, replace

from benchmarks.pages import data_argument, print_header, print_row, record_section, write_option
from benchmarks.streams import load_stream, shuffle_events
from stream_alp.budget import HourlyBudget
from stream_alp.features.batch import Batch
from stream_alp.messages.records import Event, SubmittedExample
from stream_alp.replay import Plan, Replay
from stream_alp.runtime.engine import Engine
from stream_alp.settings import Settings, Teacher
from stream_alp_connectors.embeddings import load_embedder

FALSE_POSITIVE_COST = 50
CHEAP_ACCURACY, HUMAN_PRICE = 0.85, 50
CHEAP_SHARE, HUMAN_SHARE = 0.05, 0.005
# A replay's hourly caps count this many events as an hour.
EVENTS_PER_HOUR = 3600


def create_settings(rows, seed, **changes):
    return Settings(features="static" if rows[0].text else "words", seed=seed, **changes)


def measure_cost(rows, seed, budget, costs):
    """Return the served cost of an event, that of the best threshold, and both accuracies."""
    replay = Replay(create_settings(rows, seed, costs=costs), Plan(budget), load_embedder)
    batches = list(replay.run([rows]))
    probabilities = np.concatenate([x.scored.likeliest.probabilities[:, 1] for x in batches])
    is_positive = np.concatenate([x.true_indices for x in batches]) == 1
    steps = np.where(is_positive, -1, FALSE_POSITIVE_COST)[np.argsort(-probabilities, stable=True)]
    best_cost = is_positive.sum() + min(steps.cumsum().min(), 0)
    cost = FALSE_POSITIVE_COST * replay.confusion[0, 1] + replay.confusion[1, 0]
    return cost / len(rows), best_cost / len(rows), replay.accuracy, replay.balanced_accuracy


def report_costs(streams, shuffle_count):
    print_header(
        *("Stream", "Budget", "`costs`", "Cost", "Best threshold", "Ratio", "Worst shuffle"),
        "Accuracy / balanced",
    )
    for name, rows in streams.items():
        for budget in 0.05, 0.1:
            for costs in {}, {"false": {"true": FALSE_POSITIVE_COST}}:
                runs = np.array(
                    [
                        measure_cost(shuffle_events(rows, seed), seed, budget, costs)
                        for seed in range(shuffle_count)
                    ]
                )
                cost, best, accuracy, balanced = runs.mean(axis=0)
                figures = cost, best, cost / best, (runs[:, 0] / runs[:, 1]).max()
                print_row(
                    *(name, f"{budget:.0%}", "set" if costs else "unset"),
                    *(f"{figure:.3f}" for figure in figures),
                    f"{accuracy:.3f} / {balanced:.3f}",
                )


def measure_cascade(rows, seed, cheap_share, human_share):
    """Return each teacher's requests for each event, and both accuracies of the model."""
    rng, teachers, budget = random.Random(seed), {}, cheap_share + human_share
    if cheap_share:
        teachers["cheap"] = Teacher()
    if human_share:
        cap = round(human_share * EVENTS_PER_HOUR) if cheap_share else None
        teachers["human"] = Teacher(HUMAN_PRICE, cap, authoritative=True, audits=True)
    rows = [
        replace(row, teachers={name: answers[name] for name in teachers})
        for row in rows
        for answers in [{"cheap": row.label ^ (rng.random() > CHEAP_ACCURACY), "human": row.label}]
    ]
    audit = human_share / budget if cheap_share else 0.0
    settings = create_settings(rows, seed, teachers=teachers, audit=audit)
    replay = Replay(settings, Plan(budget, use_teacher_votes=True), load_embedder)
    for _ in replay.run([rows]):
        pass
    names = [request.teacher for request in replay.ledger.request_log.iter_requests()]
    shares = (names.count(name) / len(rows) for name in ("cheap", "human"))
    return *shares, replay.accuracy, replay.balanced_accuracy


def report_cascade(streams, shuffle_count):
    print_header("Stream", "Set-up", "Cheap", "Human", "Price", "Accuracy / balanced")

    def print_result(stream, name, cheap, human, accuracy, balanced):
        price, scores = 1000 * (cheap + HUMAN_PRICE * human), f"{accuracy:.3f} / {balanced:.3f}"
        print_row(stream, name, f"{cheap:.1%}", f"{human:.2%}", f"{price:,.0f}", scores)

    print_result("any", "Cheap teacher on every event", 1, 0, CHEAP_ACCURACY, CHEAP_ACCURACY)
    print_result("any", "Humans on every event", 0, 1, 1, 1)
    for stream, rows in streams.items():
        for name, *shares in (
            ("Model and cheap teacher", CHEAP_SHARE, 0),
            ("Model and both", CHEAP_SHARE, HUMAN_SHARE),
            ("Model and humans, same price", 0, HUMAN_SHARE + CHEAP_SHARE / HUMAN_PRICE),
            ("Model and humans, 5%", 0, CHEAP_SHARE),
        ):
            runs = [
                measure_cascade(shuffle_events(rows, seed), seed, *shares)
                for seed in range(shuffle_count)
            ]
            print_result(stream, name, *np.mean(runs, axis=0))


def measure_scoring(rows, batch_size, shadow):
    """Return the CPU microseconds for an event: featurizing, predicting and proposing."""
    settings = create_settings(rows, 0, shadow=shadow)
    engine = Engine.create_in_memory(settings, HourlyBudget(), load_embedder)
    events = [Event(row.id, row.task, row.text, row.features) for row in rows]
    taught = zip(events[:500], rows, strict=False)
    engine.coordinator.step(
        0, labels=[SubmittedExample(*astuple(x), label=y.label) for x, y in taught]
    )
    engine.trainer.catch_up()
    events, seconds = events[500 : 500 + min(500 * batch_size, 5000)], []
    for _ in range(5):
        start_time = time.process_time()
        for start in range(0, len(events), batch_size):
            scored = engine.predictor.predict(Batch.from_events(events[start : start + batch_size]))
            engine.proposer.propose(scored, 0.0, 0.1)
        seconds.append(time.process_time() - start_time)
    return 1e6 * min(seconds) / len(events)


def report_shadow(streams, _):
    print_header("Stream", "Batch", "No shadow, µs an event", "With a shadow", "Ratio")
    for name, rows in streams.items():
        for batch_size in 1, 50, 2000:
            plain, shadowed = (
                measure_scoring(shuffle_events(rows, 0), batch_size, shadow)
                for shadow in (None, {"metric": "balanced"})
            )
            print_row(
                name, batch_size, f"{plain:.1f}", f"{shadowed:.1f}", f"{shadowed / plain:.2f}"
            )


REPORTS = {
    "costs": (report_costs, ["spam_ecml_b", "airline"]),
    "cascade": (report_cascade, ["spam_ecml_b", "airline", "sentiment"]),
    "shadow": (report_shadow, ["airline"]),
}


@click.command(help=__doc__)
@data_argument
@click.argument("report", type=click.Choice(list(REPORTS)))
@click.option("--stream", "names", multiple=True)
@click.option("--shuffles", default=5, show_default=True)
@write_option
def main(data, report, names, shuffles, section):
    print_report, default_names = REPORTS[report]
    with record_section("decisions.md", section):
        print_report({name: load_stream(data, name) for name in names or default_names}, shuffles)


if __name__ == "__main__":
    main()
