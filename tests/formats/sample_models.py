"""Writes an exported model of each learner, with the predictions that it makes."""

import json
import random

from msgspec import Raw

from stream_alp.formats.model_file import encode_model
from stream_alp.learners.registry import LEARNERS
from stream_alp.messages.records import DatasetRow, encode
from stream_alp.settings import Teacher
from stream_alp_connectors import load_model
from tests.harness import EngineHarness, generate_rows

THREE_CLASSES = ("ham", "spam", "offer")
TEACHERS = {"ana": Teacher(), "ben": Teacher()}


def generate_three_class_rows(row_count, seed):
    generated = generate_rows(row_count, seed)
    for row in generated:
        if any(word in row.text for word in ("discount", "sale", "Bulk", "catalogue", "Half")):
            row.label = "offer"
    return generated


def generate_numeric_rows(row_count, seed):
    rng = random.Random(seed)
    generated = []
    for index in range(row_count):
        features = {name: round(rng.gauss(0, 1), 3) for name in "xyz"}
        label = "spam" if features["x"] + features["y"] ** 2 > 1 else "ham"
        task = rng.choice(["north", "south"])
        generated.append(DatasetRow(index, task, None, Raw(encode(features)), label))
    return generated


# Name: settings, row generator and label count. On text, the primal form's matrix is large.
CASES = {name: ({"learner": name}, generate_rows, 40) for name in LEARNERS} | {
    "mixture": ({}, generate_rows, 150),
    "mixture-three-classes": ({"classes": THREE_CLASSES}, generate_three_class_rows, 150),
    "mixture-numbers": ({}, generate_numeric_rows, 150),
    "selective-sampler": ({"learner": "selective-sampler"}, generate_numeric_rows, 40),
    "selective-sampler-kernel": (
        {"learner": "selective-sampler", "learner_options": {"form": "kernel"}},
        generate_rows,
        40,
    ),
    "multi-teacher": (
        {"learner": "multi-teacher", "teachers": TEACHERS},
        generate_numeric_rows,
        40,
    ),
}


def write_model_samples(output_directory):
    output_directory.mkdir()
    expected = {}
    for name, (settings, generate, label_count) in CASES.items():
        harness = EngineHarness(**settings)
        harness.score(generate(60, 1))
        for teacher in settings.get("teachers", [None]):
            harness.teach(generate(label_count, 2), teacher)
        path = output_directory / f"{name}.zip"
        path.write_bytes(encode_model(harness.trainer))
        model = load_model(path)
        expected[name] = []
        for row in generate(8, 3):
            x = {"text": row.text} if row.text else json.loads(bytes(row.features))
            probabilities = model.predict_proba_one(x, task=row.task)
            expected[name].append({"x": x, "task": row.task, "probabilities": probabilities})
    (output_directory / "expected.json").write_text(json.dumps(expected) + "\n")
