"""Seeded traffic for many tasks with one concept, and the ways in which one task can disturb it."""

from itertools import product
from string import ascii_lowercase, digits

import numpy as np
from msgspec.structs import replace

from stream_alp.features import encode_features
from stream_alp.features.table_builder import Piece, build_table
from stream_alp.messages.records import NO_FEATURES, DatasetRow

WORD_COUNT, COLUMN_COUNT = 14, 8
COMMON_VOCABULARY, CLASS_VOCABULARY = 500, 80
TABLE_DIMENSION = 64


def create_table(seed, class_count):
    """Return a static table in which a class's words are similar. Other words become letters."""
    rng = np.random.default_rng([seed, 2])
    words = [f"w{rank}" for rank in range(COMMON_VOCABULARY)] + [
        f"w{1000 * (label + 1) + rank}"
        for label in range(class_count)
        for rank in range(CLASS_VOCABULARY)
    ]
    pieces = [(word, False) for word in words]
    pieces += product(ascii_lowercase + digits, (False, True))
    vectors = rng.normal(size=(len(pieces), TABLE_DIMENSION))
    centers = 0.5 * rng.normal(size=(class_count, TABLE_DIMENSION))
    vectors[COMMON_VOCABULARY : len(words)] += centers.repeat(CLASS_VOCABULARY, axis=0)
    pieces = [Piece(*piece, row) for row, piece in enumerate(pieces)]
    return build_table(pieces, vectors, strips_accents=True, splits_punctuation=True)


class Traffic:
    """Text or numbers whose classes overlap, so that about a tenth of the events are hard."""

    def __init__(self, seed, is_text, class_count, task_count, has_table=False):
        self.rng = np.random.default_rng([seed, 1])
        self.is_text, self.class_count = is_text, class_count
        self.tasks = [f"task{index}" for index in range(task_count)]
        self.class_rates = self.rng.dirichlet(np.full(class_count, 12))
        axes = np.linalg.qr(self.rng.normal(size=(COLUMN_COUNT, COLUMN_COUNT)))[0]
        self._centers = 2.4 * axes[:class_count]
        self.table = create_table(seed, class_count) if has_table else None
        self._next_id = 0

    def generate(self, count, task=None, language="w"):
        """Return events of `task`, or of all tasks. A `language` has its own words or columns."""
        rng = self.rng
        labels = rng.choice(self.class_count, count, p=self.class_rates)
        tasks = [task] * count if task else rng.choice(self.tasks, count).tolist()
        generate_content = self._generate_text if self.is_text else self._generate_numbers
        first_id, self._next_id = self._next_id, self._next_id + count
        return [
            DatasetRow(first_id + index, tasks[index], text, features, label=int(labels[index]))
            for index, (text, features) in enumerate(generate_content(labels, language))
        ]

    def generate_flood(self, count, task):
        """Return events whose words or column names never repeat."""
        first_id, self._next_id = self._next_id, self._next_id + count
        labels = self.rng.integers(self.class_count, size=count).tolist()
        return [
            DatasetRow(event_id, task, f"a{event_id} b{event_id} c{event_id}", label=label)
            if self.is_text
            else DatasetRow(event_id, task, None, encode_features({f"a{event_id}": 1.5}), label)
            for event_id, label in enumerate(labels, first_id)
        ]

    def copy_event(self, event):
        self._next_id += 1
        return replace(event, id=self._next_id - 1)

    def _draw_ranks(self, size, shape):
        weights = 1 / (np.arange(size) + 3)
        return self.rng.choice(size, shape, p=weights / weights.sum())

    def _generate_text(self, labels, language):
        shape, rng = (len(labels), WORD_COUNT), self.rng
        is_misleading = rng.random(shape) < 0.15
        classes = np.where(
            is_misleading, rng.integers(self.class_count, size=shape), labels[:, None]
        )
        words = np.where(
            rng.random(shape) < 0.25,
            1000 * (classes + 1) + self._draw_ranks(CLASS_VOCABULARY, shape),
            self._draw_ranks(COMMON_VOCABULARY, shape),
        )
        separator = f" {language}"
        return [(language + separator.join(map(str, row)), NO_FEATURES) for row in words.tolist()]

    def _generate_numbers(self, labels, language):
        points = self._centers[labels] + self.rng.normal(size=(len(labels), COLUMN_COUNT))
        names = [f"{language}{column}" for column in range(COLUMN_COUNT)]
        rows = points.round(3).tolist()
        return [(None, encode_features(dict(zip(names, row, strict=True)))) for row in rows]


def _relabel(events, get_label):
    return [replace(event, label=int(get_label(event))) for event in events]


def _has_marker(event):
    """Return true for a fixed region of the inputs, about a third of them, whatever the class."""
    if event.text is not None:
        return "w0" in event.text.split()
    return float(bytes(event.features).split(b":")[1].split(b",")[0]) > 0.5


def _shift_class(traffic, event):
    return (event.label + 1) % traffic.class_count


def _generate_foreign(traffic, count, task):
    return traffic.generate(count, task, language="x")


def _generate_inverted(traffic, count, task):
    return _relabel(traffic.generate(count, task), lambda event: _shift_class(traffic, event))


def _generate_random(traffic, count, task):
    events = traffic.generate(count, task)
    return _relabel(events, lambda event: traffic.rng.integers(traffic.class_count))


def _generate_one_class(traffic, count, task):
    return _relabel(traffic.generate(count, task), lambda event: 1)


def _generate_other_concept(traffic, count, task):
    return _relabel(traffic.generate(count, task), _has_marker)


def _generate_partly_inverted(traffic, count, task):
    return _relabel(
        traffic.generate(count, task),
        lambda event: _shift_class(traffic, event) if _has_marker(event) else event.label,
    )


def _generate_outliers(traffic, count, task):
    """Return the usual columns at a million times their scale, beside any text."""
    points = (1e6 * traffic.rng.normal(size=(count, COLUMN_COUNT))).tolist()
    return [
        replace(event, features=encode_features({f"w{index}": x for index, x in enumerate(point)}))
        for event, point in zip(traffic.generate(count, task), points, strict=True)
    ]


def _generate_copies(traffic, count, task):
    """Return one wrongly labeled content, many times."""
    [event] = _generate_inverted(traffic, 1, task)
    return [traffic.copy_event(event) for _ in range(count)]


# Each takes the traffic, an event count and a task name.
DISTURBANCES = {
    "foreign": _generate_foreign,
    "flood": Traffic.generate_flood,
    "inverted": _generate_inverted,
    "random": _generate_random,
    "one class": _generate_one_class,
    "other concept": _generate_other_concept,
    "partly inverted": _generate_partly_inverted,
    "outliers": _generate_outliers,
    "copies": _generate_copies,
}
