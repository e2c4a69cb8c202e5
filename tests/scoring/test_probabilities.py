import numpy as np
import pytest

from stream_alp.features.batch import Batch
from stream_alp.messages.records import Event, SubmittedExample
from stream_alp.scoring.predictor import EVENTS_PER_SLICE
from tests.harness import EngineHarness


def create_event(index, class_count):
    return Event(index, "ab"[index % 2], f"word{index // 2 % class_count} other{index % 13}")


@pytest.mark.parametrize("groups", [{}, {"first": ("a",)}])
@pytest.mark.parametrize("class_count", [2, 3, 9])
def test_probabilities_are_the_learners_five_likeliest(class_count, groups):
    harness = EngineHarness(classes=tuple(range(class_count)), groups=groups)
    events = [create_event(index, class_count) for index in range(2 * EVENTS_PER_SLICE + 50)]
    [abstention] = harness.engine.predictor.predict(
        Batch.from_events(events[:1])
    ).build_predictions()
    assert abstention.probabilities[str(abstention.label)] == abstention.probability
    assert set(abstention.probabilities.values()) == {round(1 / class_count, 6)}

    harness.step(
        labels=[
            SubmittedExample(x.id, x.task, x.text, label=x.id // 2 % class_count)
            for x in events[:90]
        ]
    )
    harness.engine.trainer.catch_up()
    serving = harness.engine.models.serving
    scored = harness.engine.predictor.predict(Batch.from_events(events))
    predictions = scored.build_predictions()
    for event, prediction in list(zip(events, predictions, strict=True))[::7]:
        learner = serving.learner(serving.get_group(event.task))
        expected = learner.probabilities(Batch.from_events([event]))[0].round(6)
        actual = prediction.probabilities
        assert prediction.id == event.id
        assert actual[str(prediction.label)] == prediction.probability
        assert actual == {name: expected[int(name)] for name in actual}
        assert sorted(actual.values()) == np.sort(expected)[-5:].tolist()


def test_binary_learner_implies_the_other_class():
    harness = EngineHarness(classes=(False, True), learner="peer-sum")
    harness.step(labels=[SubmittedExample(x, "a", str(x), label=x) for x in (False, True)])
    harness.engine.trainer.catch_up()
    batch = Batch.from_events([Event(1, "a", "True")])
    [prediction] = harness.engine.predictor.predict(batch).build_predictions()
    assert prediction.probability > 0.5
    expected = {"true": prediction.probability, "false": 1 - prediction.probability}
    assert prediction.probabilities == pytest.approx(expected)
