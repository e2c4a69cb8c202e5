"""What one task can do to the others, and what the order of examples does, on real text.

python -m benchmarks.isolation DATA
"""

import random
import time

import click
import numpy as np
import pandas as pd
from msgspec.structs import replace

from benchmarks import streams
from benchmarks.pages import (
    data_argument,
    print_header,
    print_row,
    record_section,
    write_option,
)
from stream_alp import PeerMixture

TEST_EVENT_COUNT, DISTURBING_EVENT_COUNT = 2_500, 6_000
EXCERPT_WORDS, EXCERPT_COUNT = 30, 100_000
# Of the other tasks.
LABEL_COUNTS = (300, 3_000)
SORT_COLUMNS = ([], ["label"], ["task"], ["task", "label"], ["label", "task"])
DISTURBANCES = {
    "inverted labels": lambda event, rng: replace(event, label=not event.label),
    "random labels": lambda event, rng: replace(event, label=rng.random() < 0.5),
    "one class": lambda event, rng: replace(event, label=True),
    "another question": lambda event, rng: replace(event, label=" but " in event.text),
    "a third of the positives inverted": lambda event, rng: replace(
        event, label=event.label and " great" not in event.text
    ),
    "another language": lambda event, rng: replace(event, text=event.text.replace(" ", " x")),
}


def create_frame(events):
    rows = [(event.task, event.text, event.label) for event in events]
    return pd.DataFrame(rows, columns=["task", "text", "label"])


def teach_frame(frame, model=None):
    model = model or PeerMixture(classes=(False, True), seed=0)
    model.learn_many(frame, frame["label"], task=frame["task"])
    return model


def measure_accuracy(model, frame):
    """Return accuracy and balanced accuracy, in points."""
    is_right = model.predict_many(frame, task=frame["task"]) == frame["label"]
    return 100 * np.array([is_right.mean(), is_right.groupby(frame["label"]).mean().mean()])


def measure_losses(events, disturb, label_count, seed):
    """Return the others' loss after a burst from a large task, and beside a steady one."""
    rng, test = random.Random(seed), create_frame(events[:TEST_EVENT_COUNT])
    own = events[TEST_EVENT_COUNT : TEST_EVENT_COUNT + label_count]
    others = [replace(event, task="large") for event in events[TEST_EVENT_COUNT + label_count :]]
    disturbing = [disturb(event, rng) for event in others[-DISTURBING_EVENT_COUNT:]]
    model = teach_frame(
        create_frame(streams.shuffle_events(own + others[: label_count * 3 // 2], seed))
    )
    before = measure_accuracy(model, test)
    after = measure_accuracy(teach_frame(create_frame(disturbing), model), test)
    alone = measure_accuracy(teach_frame(create_frame(own)), test)
    mixed = teach_frame(create_frame(streams.shuffle_events(own + disturbing, seed)))
    return before - after, alone - measure_accuracy(mixed, test)


def print_isolation(events, shuffle_counts):
    print_header("Others' labels", "The task sends", "Burst", "Worst", "Steady", "Worst")
    for label_count, shuffle_count in shuffle_counts.items():
        for name, disturb in DISTURBANCES.items():
            runs = [
                measure_losses(streams.shuffle_events(events, seed), disturb, label_count, seed)
                for seed in range(shuffle_count)
            ]
            cells = [
                f"{mean[0]:.1f} / {mean[1]:.1f} | {worst[0]:.1f}"
                for mean, worst in zip(np.mean(runs, axis=0), np.max(runs, axis=0), strict=True)
            ]
            print_row(f"{label_count:,}", name, *cells)


def print_order_noise(events, shuffle_counts):
    """Print how much the accuracy changes when the same labels come in reverse."""
    for label_count, shuffle_count in shuffle_counts.items():
        changes = []
        for seed in range(shuffle_count):
            frame = create_frame(streams.shuffle_events(events, seed))
            test, own = frame[:TEST_EVENT_COUNT], frame[TEST_EVENT_COUNT:][:label_count]
            first, second = (measure_accuracy(teach_frame(x), test) for x in (own, own[::-1]))
            changes.append(first[0] - second[0])
        change = np.abs(changes).max()
        print(f"\nReversing the order of {label_count:,} labels moves accuracy up to {change:.1f}.")


def print_order(events):
    def cut_excerpts(reviews):
        return [
            replace(event, text=" ".join(words[start : start + EXCERPT_WORDS]))
            for event in reviews
            for words in [event.text.split()]
            for start in range(0, len(words), EXCERPT_WORDS)
        ]

    events = streams.shuffle_events(events, 0)
    test = create_frame(cut_excerpts(events[:TEST_EVENT_COUNT]))
    examples = streams.shuffle_events(cut_excerpts(events[TEST_EVENT_COUNT:]), 0)[:EXCERPT_COUNT]
    print()
    print_header(f"{EXCERPT_COUNT:,} examples, sorted by", "Accuracy", "CPU, s")
    for columns in SORT_COLUMNS:
        frame, start = (
            create_frame(examples).sort_values(columns, kind="stable"),
            time.process_time(),
        )
        model = teach_frame(frame)
        # Sorted labels are fitted at the first prediction.
        model.predict_many(test[:1])
        seconds = time.process_time() - start
        accuracy, balanced = measure_accuracy(model, test)
        print_row(
            ", ".join(columns) or "nothing", f"{accuracy:.1f} / {balanced:.1f}", f"{seconds:.1f}"
        )


@click.command(help=__doc__)
@data_argument
@click.option("--shuffles", type=(int, int), default=(20, 5), help="With 300 and 3,000 labels.")
@write_option
def main(data, shuffles, section):
    events = streams.load_stream(data, "sentiment")
    shuffle_counts = dict(zip(LABEL_COUNTS, shuffles, strict=True))
    with record_section("scenarios.md", section):
        print_isolation(events, shuffle_counts)
        print_order_noise(events, shuffle_counts)
        print_order(events)


if __name__ == "__main__":
    main()
