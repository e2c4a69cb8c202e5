"""Labelled streams: `NAME.jsonl.gz` files in a directory, River's sets, and generated ones."""

import gzip
import random
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from string import ascii_letters
from typing import TypeVar

import msgspec
from river import datasets

from benchmarks.generated import GENERATORS
from stream_alp.features import encode_features
from stream_alp.messages.records import DatasetRow

BUNDLED = {
    "bananas": datasets.Bananas,
    "phishing": datasets.Phishing,
    "segments": datasets.ImageSegments,
}
RARE_SHARE = 0.02
SPLIT_TASKS = 200
REPEAT_SHARE, REPEATED_EVENT_COUNT = 0.3, 20
# A stream in time order starts at one of these offsets, so that its runs differ.
TIME_OFFSET_EVENTS = 20
CYRILLIC_LETTERS = "абцдефгхийклмнопярстувшжыз"
# Vowels map to vowels, so that the words split into subwords as those of a real language do.
CIPHER_LETTERS = "odfgujklamnpqrestvwxizbcyh"

Item = TypeVar("Item")


def load_stream(directory: Path | str, name: str, seed: int | None = None) -> list[DatasetRow]:
    """The stream `name`, in file order, or shuffled if there is a seed.

    `NAME+VARIANT` applies one of `VARIANTS`. `NAME+time` is sorted by the rows' `time` instead.
    """
    source, _, variant = name.partition("+")
    events = _read_events(directory, source)
    if variant == "time":
        events = _sort_by_time(directory, source, events)
    elif variant:
        events = VARIANTS[variant](events)
    return events if seed is None else arrange_events(events, name, seed)


def arrange_events(events: Sequence[Item], name: str, seed: int) -> list[Item]:
    """Return the run `seed` of the stream `name`: shuffled, unless it is in time order."""
    if name.endswith("+time"):
        return list(events[seed * TIME_OFFSET_EVENTS :])
    return shuffle_events(events, seed)


def shuffle_events(events: Sequence[Item], seed: int) -> list[Item]:
    return random.Random(seed).sample(events, len(events))


def list_tasks(events: Sequence[DatasetRow]) -> list[str]:
    return sorted({event.task for event in events})


def invert_labels(events: Sequence[DatasetRow], tasks: Sequence[str]) -> list[DatasetRow]:
    """With the yes-or-no labels of `tasks` the other way round."""
    return [
        msgspec.structs.replace(event, label=not event.label) if event.task in tasks else event
        for event in events
    ]


def _read_events(directory: Path | str, name: str) -> list[DatasetRow]:
    if name in GENERATORS:
        return GENERATORS[name](partial(_read_events, directory))
    if name in BUNDLED:
        return [
            DatasetRow(index, name, None, encode_features(features), label=label)
            for index, (features, label) in enumerate(BUNDLED[name]())
        ]
    return msgspec.json.Decoder(DatasetRow).decode_lines(_read_lines(directory, name))


def _read_lines(directory: Path | str, name: str) -> bytes:
    return gzip.decompress((Path(directory) / f"{name}.jsonl.gz").read_bytes())


class _TimedRow(msgspec.Struct):
    time: datetime


def _sort_by_time(directory: Path | str, name: str, events: list[DatasetRow]) -> list[DatasetRow]:
    rows = msgspec.json.Decoder(_TimedRow).decode_lines(_read_lines(directory, name))
    return [events[index] for index in sorted(range(len(rows)), key=lambda i: rows[i].time)]


def _add_repeats(events: list[DatasetRow]) -> list[DatasetRow]:
    """Add copies of a few events, with frequencies that follow Zipf's law."""
    rng = random.Random(0)
    originals = rng.sample(events, REPEATED_EVENT_COUNT)
    weights = [1 / rank for rank in range(1, REPEATED_EVENT_COUNT + 1)]
    copies = rng.choices(
        originals, weights, k=round(len(events) * REPEAT_SHARE / (1 - REPEAT_SHARE))
    )
    return events + [
        msgspec.structs.replace(event, id=f"copy{index}") for index, event in enumerate(copies)
    ]


def _invert_every_third_task(events: list[DatasetRow]) -> list[DatasetRow]:
    return invert_labels(events, list_tasks(events)[::3])


def _thin_positives(events: list[DatasetRow]) -> list[DatasetRow]:
    negatives = [event for event in events if not event.label]
    positives = shuffle_events([event for event in events if event.label], 0)
    return negatives + positives[: round(len(negatives) * RARE_SHARE / (1 - RARE_SHARE))]


def _split_tasks(events: list[DatasetRow]) -> list[DatasetRow]:
    """Cuts the events, in order of task, into equal parts."""
    in_order = sorted(shuffle_events(events, 0), key=lambda event: event.task)
    return [
        msgspec.structs.replace(event, task=f"part{index * SPLIT_TASKS // len(events)}")
        for index, event in enumerate(in_order)
    ]


def _substitute_letters(events: list[DatasetRow], letters: str) -> list[DatasetRow]:
    """Replace a to z by `letters`, which simulates a language that no pretrained model knows."""
    table = str.maketrans(ascii_letters, letters + letters.upper())
    return [msgspec.structs.replace(event, text=event.text.translate(table)) for event in events]


VARIANTS = {
    "cipher": partial(_substitute_letters, letters=CIPHER_LETTERS),
    "cyrillic": partial(_substitute_letters, letters=CYRILLIC_LETTERS),
    "flip": _invert_every_third_task,
    "inverse": lambda events: invert_labels(events, list_tasks(events)),
    "rare": _thin_positives,
    "repeats": _add_repeats,
    "split": _split_tasks,
}
