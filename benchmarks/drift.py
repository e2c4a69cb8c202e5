"""How soon the mixture learner recovers when the concept changes in the middle of a stream.

python -m benchmarks.drift DATA
"""

from functools import partial

import click
import numpy as np
from msgspec.structs import replace

from benchmarks import streams
from benchmarks.labels import create_replay
from benchmarks.pages import (
    data_argument,
    print_header,
    print_row,
    record_section,
    write_option,
)
from stream_alp.features.batch import Batch
from stream_alp.settings import DEFAULT_GROUP

# A model has recovered when it is this near to the accuracy that the fresh model ends with.
TOLERANCE = 0.02
MAX_PROBES = 1_000
MIN_TASK_SHARE = 0.05


def invert_one_task(events, seed):
    tasks, sizes = np.unique([event.task for event in events], return_counts=True)
    large = tasks[sizes >= MIN_TASK_SHARE * len(events)].tolist()
    return streams.invert_labels(events, [large[seed % len(large)]])


def invert_all_tasks(events, seed):
    return streams.invert_labels(events, streams.list_tasks(events))


def label_flight_mentions(events, seed):
    return [replace(event, label="flight" in event.text.lower()) for event in events]


def replace_content(others, events, seed):
    return [
        replace(other, id=event.id, task=event.task)
        for event, other in zip(events, streams.shuffle_events(others, seed), strict=False)
    ]


def replay_with_probes(events, start, probes, share, seed, audit):
    """From `start` on: which predictions were right, (labels, accuracy on `probes`), any alarm."""
    replay, is_right, curve = create_replay(events, share, seed, audit=audit), [], []
    batch, truth, before = Batch.from_events(probes), [probe.label for probe in probes], 0
    for step in replay.run([events]):
        is_right += (step.scored.scores.labels == step.true_indices).tolist()
        learner = replay.engine.models.serving.learner(DEFAULT_GROUP)
        if replay.event_count <= start:
            before = replay.ledger.request_count
        else:
            accuracy = np.mean(learner.predict(batch) == truth)
            curve.append((replay.ledger.request_count - before, accuracy))
    return np.array(is_right[start:]), curve, learner.drifts() > 0


def measure_recovery(events, change, share, seed, audit):
    """Any alarm; then accuracy, and labels to recover, for the running model and a fresh one."""
    half, changed = len(events) // 2, change(events, seed)
    tasks = {new.task for old, new in zip(events, changed, strict=True) if new != old}
    probes = [event for event in changed[:half] if event.task in tasks][:MAX_PROBES]
    counts = np.array([event.task in tasks for event in changed[half:]])
    running = replay_with_probes(events[:half] + changed[half:], half, probes, share, seed, audit)
    fresh = replay_with_probes(changed[half:], 0, probes, share, seed, audit)
    target = fresh[1][-1][1] - TOLERANCE
    return [
        running[2],
        *(is_right[counts].mean() for is_right, _, _ in (running, fresh)),
        *(
            next((labels for labels, accuracy in curve if accuracy >= target), np.inf)
            for _, curve, _ in (running, fresh)
        ),
    ]


@click.command(help=__doc__)
@data_argument
@click.option("--share", default=0.05, show_default=True, help="Of the labels.")
@click.option("--shuffles", default=15, show_default=True)
@click.option("--audit", default=0.0, help="The share of the budget that audits take.")
@write_option
def main(data, share, shuffles, audit, section):
    flips = {"one task inverted": invert_one_task, "every task inverted": invert_all_tasks}
    reviews = partial(replace_content, streams.load_stream(data, "sentiment"))
    cases = {
        "spam_ecml_b": flips,
        "airline": flips | {"another question": label_flight_mentions, "another stream": reviews},
    }
    with record_section("labels.md", section):
        print_header(
            "Stream", "Change", "Alarms", "Accuracy", "Fresh", "Labels to recover", "Fresh"
        )
        for name, changes in cases.items():
            events = streams.load_stream(data, name)
            for change_name, change in changes.items():
                runs = [
                    measure_recovery(streams.shuffle_events(events, n), change, share, n, audit)
                    for n in range(shuffles)
                ]
                means, medians = np.mean(runs, axis=0), np.median(runs, axis=0)
                cells = f"{means[0]:.0%}", f"{means[1]:.3f}", f"{means[2]:.3f}"
                print_row(name, change_name, *cells, f"{medians[3]:.0f}", f"{medians[4]:.0f}")


if __name__ == "__main__":
    main()
