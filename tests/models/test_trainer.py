import pytest

from stream_alp.features.embedding import reject_embedder
from stream_alp.messages.commands import Configure
from stream_alp.models import ModelRegistry, Trainer
from tests.harness import EngineHarness, generate_rows, has_same_state


def create_trainer(state, examples_per_step):
    return Trainer(state, ModelRegistry(state.settings, reject_embedder), examples_per_step)


@pytest.mark.parametrize("examples_per_step", [1, 7, 1000])
def test_step_size_does_not_affect_the_model(examples_per_step):
    harness = EngineHarness()
    harness.teach(generate_rows(50))
    trainer = create_trainer(harness.state, examples_per_step)
    trainer.catch_up()
    assert trainer.cursor == (harness.state.position, 50)
    assert has_same_state(trainer.models.serving.learner("default"), harness.get_learner())


def test_previous_model_set_serves_until_its_replacement_is_trained():
    harness = EngineHarness()
    harness.teach(generate_rows(50))
    trainer = create_trainer(harness.state, examples_per_step=10)
    trainer.catch_up()
    previous_set, previous_cursor = trainer.models.serving, trainer.cursor
    harness.execute_command(Configure, {"learner": "peer-sum"})
    step_count = 1
    while trainer.train_next_batch():
        assert (trainer.models.serving, trainer.cursor) == (previous_set, previous_cursor)
        step_count += 1
    assert step_count >= 5
    assert trainer.models.serving.settings.learner == "peer-sum"
    assert trainer.models.serving.positions == {"default": harness.state.position}
