"""Real texts and labels, resampled into other task structures."""

import random
import re
from collections import Counter, defaultdict
from math import log

from msgspec.structs import replace

INBOX_COUNT = 200
MIN_INBOX_SIZE, MAX_INBOX_SIZE = 15, 100
# A beta distribution with mean 0.15. Nine inboxes in ten are between 1% and 40% positive.
POSITIVE_RATE_SHAPE = (1.05, 5.95)
SENTENCES_PER_CLASS = 500
MIN_SENTENCE_WORDS, MAX_SENTENCE_WORDS = 3, 20
PRODUCT_TASKS = ("electronics", "kitchen_housewares", "dvd")
POLARITY_TASKS = ("apparel", "camera_photo", "music", "software", "video")
SMOOTHING = 20


def generate_inboxes(read_stream, source):
    """Return small imbalanced tasks. Each samples one task of `source` at its own class rate."""
    rng, pools = random.Random(0), defaultdict(list)
    for event in read_stream(source):
        pools[event.task, event.label].append(event)
    for pool in pools.values():
        rng.shuffle(pool)
    tasks, events = sorted({task for task, _ in pools}), []
    for index in range(INBOX_COUNT):
        size = round(MIN_INBOX_SIZE * (MAX_INBOX_SIZE / MIN_INBOX_SIZE) ** rng.random())
        positive_rate = rng.betavariate(*POSITIVE_RATE_SHAPE)
        # Weighting by the rows left keeps the small source tasks from running out.
        (task,) = rng.choices(tasks, [len(pools[task, False]) for task in tasks])
        for _ in range(size):
            if pool := pools[task, rng.random() < positive_rate]:
                events.append(replace(pool.pop(), task=f"inbox{index}"))
    return events


def generate_mixed_sentences(read_stream):
    """Return product, airline and film sentences as three tasks, with the second inverted."""
    reviews = read_stream("sentiment")
    polarities = _compute_word_polarities(reviews)
    return _sample_sentence_tasks(
        {
            "products": _extract_polar_sentences(reviews, "electronics", polarities),
            "airlines": read_stream("airline"),
            "films": read_stream("crowd_polarity"),
        }
    )


def generate_product_sentences(read_stream):
    """Return sentences from reviews as three tasks, with the second inverted."""
    reviews = read_stream("sentiment")
    polarities = _compute_word_polarities(reviews)
    return _sample_sentence_tasks(
        {task: _extract_polar_sentences(reviews, task, polarities) for task in PRODUCT_TASKS}
    )


def _compute_word_polarities(reviews):
    """Return each word's smoothed log odds of a positive label, in `POLARITY_TASKS`."""
    counts = {False: Counter(), True: Counter()}
    for review in reviews:
        if review.task in POLARITY_TASKS:
            counts[review.label].update(set(review.text.split()))
    return {
        word: log((counts[True][word] + SMOOTHING) / (counts[False][word] + SMOOTHING))
        for word in counts[False] + counts[True]
    }


def _extract_polar_sentences(reviews, task, polarities):
    """Return the short sentence that best expresses each review's label. Most express none."""

    def extract_sentence(review):
        sign = 1 if review.label else -1
        return max(
            filter(_is_short, re.split(r"[.!?]\s", review.text)),
            key=lambda text: sign * sum(polarities.get(word, 0) for word in text.split()),
            default="",
        )

    return [replace(x, text=extract_sentence(x)) for x in reviews if x.task == task]


def _is_short(text):
    return MIN_SENTENCE_WORDS <= len(text.split()) <= MAX_SENTENCE_WORDS


def _sample_sentence_tasks(events_by_task):
    rng, sampled = random.Random(0), []
    for task_index, (task, events) in enumerate(events_by_task.items()):
        for label in (False, True):
            candidates = [
                event for event in events if event.label == label and _is_short(event.text)
            ]
            sampled += [
                replace(
                    event,
                    id=f"{task}-{event.id}",
                    task=task,
                    label=label != (task_index == 1),
                    teachers=None,
                )
                for event in rng.sample(candidates, min(SENTENCES_PER_CLASS, len(candidates)))
            ]
    return sampled
