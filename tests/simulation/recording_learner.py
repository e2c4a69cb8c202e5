"""A learner whose state is the list of its training examples, so that checks can read them."""

import msgspec
import numpy as np

from stream_alp.learners.base import Learner, Scores


class RecordingLearner(Learner):
    def __init__(self, settings):
        self.seed = settings.seed
        self.examples = []

    def score(self, batch, rng):
        count = len(batch.events)
        draws = rng.random((3, count))
        labels = np.full(count, len(self.examples) % 2, np.int32)
        return Scores(labels, 0.5 + draws[0] / 2, draws[0] < 0.3, draws[1], draws[2] < 0.05)

    def learn(self, training_batch):
        self.examples += [
            [event.id, label, audited, dict(votes)]
            for event, label, audited, votes in zip(
                training_batch.batch.events,
                training_batch.labels.tolist(),
                training_batch.audited.tolist(),
                training_batch.votes,
                strict=True,
            )
        ]

    def get_state(self):
        return {"json": np.frombuffer(msgspec.json.encode([self.seed, self.examples]), np.uint8)}

    def set_state(self, state):
        self.seed, self.examples = msgspec.json.decode(state["json"].tobytes())
