"""Benchmark inputs, timers and Markdown output."""

import os
import random
import subprocess
import sys
import time
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from benchmarks.streams import load_stream
from stream_alp.messages.records import DatasetRow, encode, encode_lines
from stream_alp.synthetic import messages

STREAMS = (
    "airline",
    "sentiment",
    "spam_ecml_b",
    "landmine19",
    "generated",
    "cyrillic",
    "digits",
    "crowd_polarity",
)
DENSE_STREAMS = ("landmine19", "digits")
LONG_STREAMS = ("sentiment", "spam_ecml_b")
MEGABYTE = 2**20
EVENTS_PER_LABEL = 100
TRAINING_LABEL_COUNT = 2_000
STREAM_ALP = [sys.executable, "-m", "stream_alp_connectors"]


class Cost(NamedTuple):
    """Seconds. CPU counts every thread."""

    cpu: float
    wall: float

    def format_per_event(self, event_count):
        return f"{self.cpu / event_count * 1e6:.1f} ({self.wall / event_count * 1e6:.1f})"

    def __str__(self):
        return f"{self.cpu:.2f} ({self.wall:.2f})"


@dataclass
class BenchmarkContext:
    """The input directory, a temporary directory, and the multiplier of event counts."""

    data_directory: Path
    temporary_directory: Path
    size: float
    streams: tuple[str, ...] = STREAMS

    def scale_count(self, event_count):
        return max(1, round(event_count * self.size))

    def generate_events(self, stream, event_count):
        return list(islice(_generate_stream(self.data_directory, stream), event_count))

    def write_file(self, name, stream, event_count):
        path, events = (
            self.temporary_directory / name,
            islice(_generate_stream(self.data_directory, stream), event_count),
        )
        with path.open("wb") as file:
            while chunk := list(islice(events, 10_000)):
                file.write(encode_lines(chunk))
        return path


def _generate_stream(data, stream):
    if stream == "generated":
        return (replace(row, label=row.label == "spam") for row in messages())
    if stream == "digits":
        return _repeat_epochs(_load_digits())
    if stream == "cyrillic":
        return _repeat_epochs(load_stream(data, "stance+cyrillic"))
    return _repeat_epochs(load_stream(data, stream))


def _load_digits():
    from sklearn.datasets import load_digits

    return [
        DatasetRow(
            0,
            f"writer{index % 12}",
            features=Raw(encode({f"pixel{i}": value for i, value in enumerate(pixels.tolist())})),
            label=bool(digit < 5),
        )
        for index, (pixels, digit) in enumerate(zip(*load_digits(return_X_y=True), strict=True))
    ]


def _repeat_epochs(rows):
    """Yield shuffled epochs of `rows`, perturbed so that no event is a duplicate."""
    ids, rng = count(), random.Random(0)
    for epoch in count():
        for row in rng.sample(rows, len(rows)):
            yield replace(row, id=next(ids), teachers=None, **_perturb_row(row, epoch))


def _perturb_row(row, epoch):
    if row.text is not None:
        return {"text": f"{row.text} {epoch}"}
    features = as_dict(row)
    name, value = next(iter(features.items()))
    change = {name: value + epoch / 1e6} if isinstance(value, float) else {f"lap{epoch}": 1}
    return {"features": Raw(encode(features | change))}


def as_dict(event):
    return {"text": event.text} if event.text is not None else msgspec.json.decode(event.features)


def encode_unlabeled(event):
    return encode(replace(event, label=None))


def time_function(function, repeats=3):
    """Return the minimum cost of `repeats` calls, because contention only adds time."""
    costs = []
    for _ in range(repeats):
        cpu, wall = time.process_time(), time.perf_counter()
        function()
        costs.append(Cost(time.process_time() - cpu, time.perf_counter() - wall))
    return min(costs)


def select_median_round(rounds):
    """Return the round with the median ratio of its first two costs.

    The costs of one round are measured back to back, so a change in the host's speed seldom
    falls between them.
    """
    ordered = sorted(rounds, key=lambda costs: costs[0].cpu / costs[1].cpu)
    return ordered[len(ordered) // 2]


def time_process(command, repeats=1):
    costs = []
    for _ in range(repeats):
        before, wall = os.times(), time.perf_counter()
        null_streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
        subprocess.run(list(map(str, command)), check=True, **null_streams)
        after = os.times()
        costs.append(Cost(sum(after[2:4]) - sum(before[2:4]), time.perf_counter() - wall))
    return min(costs)


def time_cli(*arguments, repeats=1):
    return time_process([*STREAM_ALP, *arguments], repeats)


def format_speedup(peer, mixture):
    return f"{peer.cpu / mixture.cpu:.1f}x"
