import numpy as np
import pytest
from msgspec.structs import replace

from stream_alp.messages.commands import Configure, Erase, Retract
from stream_alp.messages.proposals import UnlabeledProposal
from stream_alp.models import EXAMPLES_PER_STEP
from tests.harness import EngineHarness, generate_rows, has_same_state, take_snapshot, to_event


def list_outputs(predictions):
    return [(p.label, p.probability) for p in predictions]


def test_retracting_a_teacher_equals_training_without_their_votes():
    harness, expected = EngineHarness(), EngineHarness()
    for seed in range(3):
        for service in (harness, expected):
            service.teach(generate_rows(30, seed=seed), "ana")
        harness.teach(
            [replace(row, label="ham") for row in generate_rows(30, seed=10 + seed)], "bot"
        )
    assert not has_same_state(harness.get_learner(), expected.get_learner())
    assert harness.execute_command(Retract, teacher="bot") is None
    assert has_same_state(harness.get_learner(), expected.get_learner())
    assert harness.state.labeled_count == 90


def test_retracted_period_excludes_its_end():
    harness, expected = EngineHarness(), EngineHarness()
    for hour in range(3):
        harness.now = hour * 3600.0
        for service in (harness, expected) if hour != 1 else (harness,):
            service.teach(generate_rows(20, seed=hour))
    harness.execute_command(Retract, since=3600.0, until=7200.0)
    assert has_same_state(harness.get_learner(), expected.get_learner())


def test_retraction_without_conditions_is_rejected():
    harness = EngineHarness()
    harness.teach(generate_rows(5))
    assert "needs a `teacher`" in harness.execute_command(Retract)
    assert harness.state.labeled_count == 5


def test_erasing_a_task_removes_its_text_and_influence():
    harness, expected = EngineHarness(), EngineHarness()
    private_rows = [
        replace(row, task="leaver", text=f"xyzzy {row.text}") for row in generate_rows(80, seed=3)
    ]
    harness.teach(generate_rows(40) + private_rows[:40])
    harness.answer(harness.score(private_rows[40:])[::2])
    expected.teach(generate_rows(40))
    harness.execute_command(Erase, "leaver")
    assert has_same_state(harness.get_learner(), expected.get_learner())
    stored = b"".join(harness.journal.values()) + take_snapshot(harness.engine.replica)
    assert b"xyzzy" not in stored
    assert b"leaver" not in stored
    harness.now += 10
    assert harness.step().request_positions == []
    assert harness.replay_journal().state == harness.state


def test_the_old_model_serves_during_a_rebuild():
    harness, test_rows = EngineHarness(), generate_rows(20, seed=5)
    harness.teach(generate_rows(3 * EXAMPLES_PER_STEP), "ana")
    harness.teach([replace(row, label="ham") for row in generate_rows(200, seed=1)], "bot")
    before = harness.predict(test_rows)
    harness.execute_command(Retract, teacher="bot", learn=False)
    assert harness.trainer.train_next_batch()
    assert harness.predict(test_rows) == before
    # Examples that arrive during the rebuild are not lost by the swap.
    harness.teach(generate_rows(10, seed=2))
    assert has_same_state(
        harness.get_learner(), harness.replay_journal().models.serving.learner("default")
    )
    assert harness.predict(test_rows)[0].model == harness.state.position


def test_a_new_learner_is_trained_on_every_stored_label():
    harness, expected = EngineHarness(samples_per_hour=0), EngineHarness(learner="committee")
    for service in (harness, expected):
        service.teach(generate_rows(60))
    assert harness.execute_command(Configure, {"learner": "committee"}) is None
    assert has_same_state(harness.get_learner(), expected.get_learner())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"learner": "mixtrue"}, "did you mean 'mixture'"),
        ({"learner": "river:no_factory"}, "river:MODULE:FACTORY"),
        ({"learner": "river:os:mkdir"}, "standard library"),
        ({"labels_per_huor": 3}, "did you mean 'labels_per_hour'"),
        ({"labels_per_hour": -1}, "labels_per_hour"),
        ({"classes": ["ham", "eggs"]}, "omits ['spam']"),
        ({"classes": ["ham", "Ham", "spam"]}, "distinct"),
        ({"features": "embeddings"}, "embedder"),
    ],
)
def test_invalid_settings_are_rejected(changes, message):
    harness = EngineHarness()
    harness.teach(generate_rows(20))
    before = harness.state.settings
    assert message in harness.execute_command(Configure, changes)
    assert harness.state.settings == before


def test_groups_are_isolated():
    groups = {"health": ("clinic", "dent*")}
    harness, isolated = EngineHarness(groups=groups), EngineHarness(groups=groups)
    clinic = [replace(row, task="clinic") for row in generate_rows(60)]
    test_rows = [
        replace(row, task=t) for row in generate_rows(10, seed=2) for t in ("dentist", "garage")
    ]
    isolated.teach(clinic)
    harness.teach(
        [replace(row, task="garage", label="ham") for row in generate_rows(60, seed=1)] + clinic
    )
    assert has_same_state(harness.get_learner("health"), isolated.get_learner("health"))
    assert list_outputs(harness.predict(test_rows)[::2]) == list_outputs(
        isolated.predict(test_rows)[::2]
    )
    assert [p.task for p in harness.predict(test_rows)] == [row.task for row in test_rows]
    assert list_outputs(isolated.predict(test_rows)[1::2]) == list_outputs(
        EngineHarness().predict(test_rows)[1::2]
    )
    assert {p.label for p in isolated.predict(test_rows)[::2]} == {"ham", "spam"}


def test_a_rebuild_reuses_stored_embeddings():
    embedded = []

    def embedder(texts):
        # Each new learner also embeds the names of the classes.
        embedded.extend(text for text in texts if text not in ("ham", "spam"))
        return np.array([[len(text) % 2, 1 - len(text) % 2] for text in texts], np.float32)

    harness = EngineHarness(lambda model: embedder, features="embeddings")
    harness.teach(generate_rows(20), "ana")
    harness.teach(generate_rows(20, seed=1), "bot")
    embedded.clear()
    harness.execute_command(Retract, teacher="bot")
    assert has_same_state(
        harness.get_learner(), harness.replay_journal().models.serving.learner("default")
    )
    assert embedded == []

    harness.execute_command(Configure, {"embedding_model": "another"})
    harness.execute_command(Configure, {"metric": "balanced"})
    assert sorted(embedded) == sorted(row.text for row in generate_rows(20))


def test_new_examples_and_samples_are_each_embedded_once_in_one_batch():
    batches = []

    def embed_texts(texts):
        batches.append(list(texts))
        return np.array([[len(text), 1] for text in texts], np.float32)

    harness = EngineHarness(lambda model: embed_texts, features="embeddings")
    rows = [replace(row, text="x" * (index + 1)) for index, row in enumerate(generate_rows(9))]
    batches.clear()
    harness.teach(rows[:3])
    harness.teach([*rows[:6], replace(rows[5], id="duplicate")])
    harness.step([UnlabeledProposal(to_event(row)) for row in rows[6:]])
    assert batches == [[row.text for row in rows[start : start + 3]] for start in (0, 3, 6)]
    lengths = [np.frombuffer(item.embedding.float16, "<f2")[0] for item in harness.list_items()]
    assert lengths == [1, 2, 3, 4, 5, 6, 6, 7, 8, 9]
