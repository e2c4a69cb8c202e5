import json
import random

import numpy as np
import pytest

from stream_alp.learners.base import Scores
from stream_alp.messages.records import Event, Prediction, encode
from stream_alp.scoring import ScoredBatch
from stream_alp.scoring.prediction_encoder import PredictionEncoder
from stream_alp.scoring.probabilities import LikeliestClasses

NAMES = ['say "no"', "a\\b\n", "é🙂", "x" * 100, 7, -1]
PROBABILITIES = [0.0, 1.0, 0.5, 3e-6, 4e-7, 0.9999996, 0.00012, float("nan")]


def generate_batch(rng, classes, size):
    def choose(options, *shape):
        return np.reshape(rng.choices(options, k=size * max([1, *shape])), (size, *shape))

    def generate_probabilities(*shape):
        return choose([*PROBABILITIES, *(rng.random() for _ in range(9))], *shape)

    likeliest = LikeliestClasses(generate_probabilities(len(classes)))
    if len(classes) > 5:
        # A group with fewer classes repeats its last one.
        ranks = np.minimum(np.arange(5), choose(range(1, 5), 1))
        indices = np.array([rng.sample(range(len(classes)), 5) for _ in range(size)])
        columns = generate_probabilities(5), indices
        likeliest = LikeliestClasses(*(np.take_along_axis(x, ranks, 1) for x in columns))
    events = [Event(rng.choice([*NAMES, 2**70]), str(rng.choice(NAMES))) for _ in range(size)]
    labels, flags = choose(range(len(classes))).astype(np.int32), choose([False, True])
    scores = Scores(labels, generate_probabilities(), *[flags] * 3)
    optional_flags = (rng.choice([None, choose([False, True])]) for _ in range(2))
    tasks, positions = [event.task for event in events], choose([0, 9, 10, 2**40]).tolist()
    return ScoredBatch(events, tasks, classes, scores, likeliest, positions, *optional_flags)


@pytest.mark.parametrize("classes", [(False, True), tuple(NAMES[:3]), tuple(NAMES)])
def test_json_equals_that_of_the_records(classes):
    rng, encoder, seen_names = random.Random(0), PredictionEncoder(classes), set()
    for size in [1, 2, 40] * 5:
        scored = generate_batch(rng, classes, size)
        words = np.frombuffer(rng.randbytes(24 * size), np.uint64).reshape(size, 3)
        fields = rng.choice([None, rng.choices([None, {"a.b": ["\n", None]}], k=size)])
        times = rng.choices([-1, 0, 1_800_000_000_000], k=size)
        refs = ["{:016x}{:016x}{:016x}".format(*row) for row in words.tolist()]
        expected = scored.build_predictions(refs, fields, [x if x > 0 else None for x in times])
        actual = encoder.encode_batch(scored, words, fields, np.array(times))
        assert actual == [encode(x).replace(b"3e-6", b"0.000003") for x in expected]
        seen_names.update(*map(json.loads, actual))
    assert seen_names == set(Prediction.__struct_fields__)
