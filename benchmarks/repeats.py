"""Simulates an hour of a generated stream in which a few texts recur."""

import random
from itertools import count
from typing import NamedTuple

import numpy as np

from stream_alp.accuracy import AuditTable, ClassificationMetrics
from stream_alp.budget import HourlyBudget
from stream_alp.features.batch import Batch
from stream_alp.messages.records import Answer, Event
from stream_alp.runtime.engine import Engine
from stream_alp.settings import Settings
from stream_alp.synthetic import CLASSES, TENANTS, messages

COPY_SHARES = (0.0, 0.3, 0.9)
LABELINGS = ("consistent", "mixed", "one wrong answer")
STEP_COUNT = 30
STEP_SECONDS = 120.0
STEP_EVENT_COUNT = 80
# Each recurring text, its usual class index and its fraction of copies. The first is the campaign.
TEXTS = (
    ("Your invoice is overdue, open the enclosed archive today to avoid legal action", 1, 0.7),
    ("see attached", 0, 0.2),
    ("This is an automatic reply: the office is closed until Monday morning", 0, 0.1),
)
# With mixed labels, this fraction of a text's copies has the other class.
MIXED_FRACTION = 0.4


class Result(NamedTuple):
    quality: ClassificationMetrics
    accuracy: float
    balanced_accuracy: float
    # Over the last third of the hour.
    late_campaign_accuracy: float
    campaign_request_count: int
    request_count: int


def generate_events(seed, copy_fraction, is_mixed, spread):
    """Yield each event, its true class index and whether it belongs to the campaign.

    `spread` is "one task", "all tasks" or "near-copies", which also vary a name and a number.
    """
    rng, stream = random.Random(seed), messages(seed)
    for event_id in count():
        if rng.random() >= copy_fraction:
            row = next(stream)
            yield Event(event_id, row.task, row.text), CLASSES.index(row.label), False
            continue
        [(text, class_index, _)] = rng.choices(TEXTS, [weight for *_, weight in TEXTS])
        is_campaign = text == TEXTS[0][0]
        task = TENANTS[0] if spread == "one task" else rng.choice(TENANTS)
        if spread == "near-copies":
            text = f"{''.join(rng.choices('abcdefghijk', k=6))}, {text} {rng.randrange(10**6)}"
        is_flipped = is_mixed and rng.random() < MIXED_FRACTION
        yield Event(event_id, task, text), class_index ^ is_flipped, is_campaign


def simulate_repeats(seed, copy_fraction, labeling, spread="one task", **changes):
    """One anonymous teacher answers every request in the next step.

    The wrong answer is the first about the campaign, or the first of all if there are no copies.
    """
    settings = Settings(CLASSES, labels_per_hour=300, samples_per_hour=0, seed=seed)
    engine = Engine.create_in_memory(settings.apply_changes(changes), HourlyBudget())
    stream = generate_events(seed, copy_fraction, labeling == "mixed", spread)
    is_error_pending = labeling == "one wrong answer"
    rows, predicted, answers, campaign_request_count = [], [], [], 0
    for step in range(STEP_COUNT):
        now = step * STEP_SECONDS
        rows += [next(stream) for _ in range(STEP_EVENT_COUNT)]
        scored = engine.predictor.predict(
            Batch.from_events([row[0] for row in rows[-STEP_EVENT_COUNT:]])
        )
        predicted += scored.scores.labels.tolist()
        proposals = engine.proposer.propose(scored, now)
        result, answers = engine.coordinator.step(now, proposals, answers), []
        for request in map(engine.state.build_request, result.request_positions):
            _, class_index, is_campaign = rows[request.id]
            is_wrong = is_error_pending and (is_campaign or not copy_fraction)
            is_error_pending &= not is_wrong
            campaign_request_count += is_campaign
            answers.append(Answer(request.request, CLASSES[class_index ^ is_wrong]))
        engine.trainer.catch_up()
    engine.coordinator.step(now, (), answers, last=True)

    actual, is_campaign = np.array([row[1:] for row in rows]).T
    is_correct = actual == predicted
    is_late_campaign = (is_campaign == 1) & (np.arange(len(rows)) >= len(rows) * 2 / 3)
    return Result(
        AuditTable(engine.state).quality(),
        is_correct.mean(),
        np.mean([is_correct[actual == index].mean() for index in (0, 1)]),
        is_correct[is_late_campaign].mean() if copy_fraction else np.nan,
        campaign_request_count,
        engine.state.request_count,
    )
