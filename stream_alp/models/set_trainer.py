"""Incremental training and rebuilds from the journal's training examples."""

from collections.abc import Iterator
from typing import NamedTuple

from stream_alp.learners.base import Learner
from stream_alp.models.batch_builder import TrainingBatchBuilder
from stream_alp.models.model_set import ModelSet
from stream_alp.models.registry import ModelRegistry
from stream_alp.settings import Settings
from stream_alp.state import JournalState, StoredItem, TrainingExample

# Small enough that scoring continues between the steps of a rebuild.
EXAMPLES_PER_STEP = 256
_EXHAUSTED = object()


class TrainingCursor(NamedTuple):
    """A journal position, and the length of the training log at that position."""

    position: int = 0
    example_count: int = 0


class ModelSetTrainer:
    """Trains one model set, which is None until the first is built.

    An update cannot be reverted, so a group whose past examples change is rebuilt in a new learner
    while the old one serves. Changes that arrive during a rebuild share the next one.
    """

    def __init__(
        self,
        state: JournalState,
        models: ModelRegistry,
        model_set: ModelSet | None,
        examples_per_step: int,
    ) -> None:
        self.state = state
        self.model_set = model_set
        self.cursor = TrainingCursor()
        self._models = models
        self._examples_per_step = examples_per_step
        self._batch_builder = TrainingBatchBuilder(models.load_embedder)
        self._steps: Iterator[None] = iter(())
        # Those of the latest pass, which may still be running.
        self._settings = None if model_set is None else model_set.settings

    @property
    def is_caught_up(self) -> bool:
        return self.cursor.position == self.state.position

    def has_model_spec(self, settings: Settings) -> bool:
        """Return whether it has built, or is building, the models of `settings`."""
        current = self._settings
        return current is not None and (
            current is settings or current.has_same_model_spec(settings)
        )

    def train_next_batch(self, settings: Settings) -> None:
        """Run one step towards the models of `settings` at the state's position."""
        if next(self._steps, _EXHAUSTED) is _EXHAUSTED and not self.is_caught_up:
            self._steps = self._run_pass(settings)
            next(self._steps, None)

    def resume(self, model_set: ModelSet, learners: dict[str, Learner]) -> None:
        """Adopt `model_set` with `learners`, which are trained up to the state's position."""
        self._settings = model_set.settings
        self._commit(model_set, learners, self._get_end_cursor())

    def _run_pass(self, settings: Settings) -> Iterator[None]:
        """Train every group up to the state's current position, yielding between steps."""
        state, end_cursor = self.state, self._get_end_cursor()
        model_set, revised_groups = self._plan_pass(settings)
        if state.erasure_position > self.cursor.position:
            self._batch_builder.retain_embeddings(state)

        start_index = 0 if revised_groups else self.cursor.example_count
        rebuilt = {group: model_set.create_learner(group) for group in revised_groups}
        trained: dict[str, Learner] = {}
        steps = state.iter_training_batches(start_index, self._examples_per_step)
        for step_index, step_examples in enumerate(steps):
            if step_index:
                yield
            by_group: dict[str, list[tuple[TrainingExample, StoredItem]]] = {}
            for index, example, item in step_examples:
                group = model_set.get_group(item.event.task)
                if group in rebuilt or index >= self.cursor.example_count:
                    by_group.setdefault(group, []).append((example, item))
            # Build every batch first, so that an embedder error leaves no group ahead of another.
            batches = {
                group: self._batch_builder.build_batch(model_set, *zip(*pairs, strict=True))
                for group, pairs in by_group.items()
            }
            for group, batch in batches.items():
                learner = trained[group] = rebuilt.get(group) or model_set.learner(group)
                yield from learner.learn_in_steps(batch, is_serving=group not in rebuilt)
                if group not in rebuilt:
                    last_example, _ = by_group[group][-1]
                    model_set.positions[group] = last_example.position
        for group, learner in trained.items():
            yield from learner.flush_in_steps(is_serving=group not in rebuilt)
        self._commit(model_set, rebuilt, end_cursor)

    def _plan_pass(self, settings: Settings) -> tuple[ModelSet, set[str]]:
        """Return the model set to train, and its groups that need a rebuild."""
        state, model_set = self.state, self.model_set
        is_reused = model_set is not None and (
            settings is model_set.settings or settings.has_same_model_spec(model_set.settings)
        )
        self._settings = settings
        if model_set is None or not is_reused:
            table = state.table_store.find(settings.static_pin)
            return self._models.create_model_set(settings, table), set(settings.group_names)
        groups = state.training_log.find_revised_groups(self.cursor.position)
        # Revisions are recorded by the serving groups, which a shadow may not have.
        if groups and not settings.has_same_groups(state.settings):
            groups = set(settings.group_names)
        return model_set, groups

    def _get_end_cursor(self) -> TrainingCursor:
        return TrainingCursor(self.state.position, len(self.state.training_log))

    def _commit(
        self, model_set: ModelSet, new_learners: dict[str, Learner], cursor: TrainingCursor
    ) -> None:
        model_set.learners |= new_learners
        model_set.positions = dict.fromkeys(model_set.positions, cursor.position)
        self.model_set, self.cursor = model_set, cursor
