"""The real engine under an hourly budget, with a teacher who answers from the events' labels."""

import numpy as np

from stream_alp.budget import HourlyBudget
from stream_alp.features.batch import Batch
from stream_alp.messages.records import Answer, Event, SubmittedExample
from stream_alp.runtime.engine import Engine
from stream_alp.settings import Settings

STEP_SECONDS, LABELS_PER_STEP = 60, 10


def _create_batch(events):
    return Batch.from_events(
        [Event(event.id, event.task, event.text, event.features) for event in events]
    )


class ServiceHarness:
    def __init__(self, traffic, seed):
        labels_per_hour = LABELS_PER_STEP * 3600 // STEP_SECONDS
        settings = Settings(
            tuple(range(traffic.class_count)),
            features="static" if traffic.table else "words",
            labels_per_hour=labels_per_hour,
            seed=seed,
        )
        self.engine = Engine.create_in_memory(settings, HourlyBudget(), lambda _: traffic.table)
        self.now = 0.0
        # The teacher's answer for each event id. Other requests are skipped.
        self.answers = {}

    def teach(self, events):
        examples = [
            SubmittedExample(e.id, e.task, e.text, e.features, label=e.label) for e in events
        ]
        self.engine.coordinator.step(self.now, labels=examples)
        self.engine.trainer.catch_up()

    def run(self, events, step_count, is_answered=True):
        """Serve `events` evenly over `step_count` steps. Return the predictions."""
        engine, predictions = self.engine, []
        if is_answered:
            self.answers = {event.id: event.label for event in events} | self.answers
        for step in range(step_count):
            batch = events[
                step * len(events) // step_count : (step + 1) * len(events) // step_count
            ]
            self.now += STEP_SECONDS
            scored = engine.predictor.predict(_create_batch(batch))
            predictions += scored.build_predictions()
            requests = engine.coordinator.step(
                self.now, engine.proposer.propose(scored, self.now)
            ).request_positions
            answers = [
                Answer(request.request, label, skip=label is None)
                for request in map(engine.state.build_request, requests)
                for label in [self.answers.get(request.id)]
            ]
            engine.coordinator.step(self.now, labels=answers)
            engine.trainer.catch_up()
        return predictions

    def measure_accuracy(self, events):
        """Return the accuracy on `events`, in points, without the service learning of them."""
        labels = self.engine.predictor.predict(_create_batch(events)).scores.labels
        return 100 * float(np.mean(labels == [event.label for event in events]))
