"""A migrated model is complete, and continues to train."""

from pathlib import Path

import pytest

from stream_alp.formats.model_file import decode_model
from tests.formats.sample_models import CASES
from tests.learners.mixture.support import (
    create_mixture,
    measure_accuracy,
    relabel_rows,
    teach_rows,
)

SAMPLES = Path(__file__).parent


def test_the_mixture_stores_the_array_names_of_model_format_4():
    assert (
        sorted(create_mixture().get_state()) == (SAMPLES / "model-4-arrays.txt").read_text().split()
    )


@pytest.mark.parametrize("name", ["mixture", "mixture-three-classes", "mixture-numbers"])
def test_a_format_3_mixture_keeps_its_labels_through_later_refits(name):
    data = (SAMPLES / "0.1.0" / "models" / f"{name}.zip").read_bytes()
    settings, learner = decode_model(data, "default")
    _, generate_rows, label_count = CASES[name]
    assert learner.get_state().keys() == create_mixture().get_state().keys()
    assert len(learner.get_state()["labeled_labels"]) == label_count

    def generate_events(count, seed):
        rows = generate_rows(count, seed)
        return relabel_rows(rows, lambda row: settings.classes.index(row.label))

    test_events = generate_events(500, 8)
    before = measure_accuracy(learner, test_events)
    learner.add_class()
    assert measure_accuracy(learner, test_events) > before - 0.05
    assert measure_accuracy(teach_rows(learner, generate_events(600, 9)), test_events) >= before
