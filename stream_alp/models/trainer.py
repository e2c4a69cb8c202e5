"""Keeps the serving models, and any shadow models, trained up to the journal's position."""

from stream_alp.learners.base import Learner
from stream_alp.models.model_set import ModelSet
from stream_alp.models.registry import ModelRegistry
from stream_alp.models.set_trainer import EXAMPLES_PER_STEP, ModelSetTrainer, TrainingCursor
from stream_alp.settings import Settings
from stream_alp.state import JournalState


class Trainer:
    """Trains `models` on `state`, at most `examples_per_step` examples in one step.

    The shadow is trained only when the serving models are up to date, and its failure does not
    affect them. With `trains_shadow` false it is not trained.
    """

    def __init__(
        self,
        state: JournalState,
        models: ModelRegistry,
        examples_per_step: int = EXAMPLES_PER_STEP,
        *,
        trains_shadow: bool = True,
    ) -> None:
        self.state = state
        self.models = models
        # How far the serving models are trained.
        self.cursor = TrainingCursor()
        self._examples_per_step = examples_per_step
        self._trains_shadow = trains_shadow
        self._serving = self._create_trainer(models.serving)
        self._shadow: ModelSetTrainer | None = None
        self._settings: Settings | None = None
        self._settings_position = 0

    @property
    def position(self) -> int:
        """The journal position up to which every serving learner is trained."""
        return self.cursor.position

    @property
    def is_serving_caught_up(self) -> bool:
        return self.cursor.position == self.state.position

    @property
    def is_caught_up(self) -> bool:
        shadow = self._get_active_shadow()
        return self.is_serving_caught_up and (shadow is None or shadow.is_caught_up)

    def train_next_batch(self) -> bool:
        """Run one training step, and return whether more remain."""
        if self.state.settings is not self._settings:
            self._assign_trainers()
        if not self.is_serving_caught_up:
            self._serving.train_next_batch(self.state.settings)
            self._publish_serving()
        if self.is_serving_caught_up:
            self._train_shadow()
        return not self.is_caught_up

    def catch_up(self) -> None:
        """Train up to the state's position."""
        while self.train_next_batch():
            pass

    def resume(self, learners: dict[str, Learner], shadow: ModelSet | None = None) -> None:
        """Serve `learners`, by group. They and `shadow` are trained up to the state's position."""
        self._assign_trainers()
        self._serving.resume(self.models.serving, learners)
        self._publish_serving()
        if shadow is not None and self._shadow is not None:
            self._shadow.resume(shadow, {})
        self.models.shadow = shadow

    def _create_trainer(self, model_set: ModelSet | None) -> ModelSetTrainer:
        return ModelSetTrainer(self.state, self.models, model_set, self._examples_per_step)

    def _get_active_shadow(self) -> ModelSetTrainer | None:
        return self._shadow if self.models.shadow_error is None else None

    def _assign_trainers(self) -> None:
        """After a promotion, the shadow's trainer continues as the serving one."""
        settings, shadow = self.state.settings, self._get_active_shadow()
        if (
            shadow
            and shadow.has_model_spec(settings)
            and not self._serving.has_model_spec(settings)
        ):
            self._serving, shadow = shadow, self._serving
            self._settings_position = self.state.position
        if settings.shadow is None or not self._trains_shadow:
            self._shadow = None
        else:
            self._shadow = shadow or self._create_trainer(None)
        self._settings, self.models.shadow, self.models.shadow_error = settings, None, None

    def _publish_serving(self) -> None:
        trainer = self._serving
        # A promoted shadow that lags could still hold data that the serving models have dropped.
        if trainer.model_set is not None and trainer.cursor.position >= self._settings_position:
            self.models.serving, self.cursor = trainer.model_set, trainer.cursor

    def _train_shadow(self) -> None:
        trainer, settings = self._get_active_shadow(), self.state.settings.shadow_settings
        if trainer is None or settings is None:
            # A failed shadow must not keep what is erased later.
            self._shadow = None
            return
        try:
            trainer.train_next_batch(settings)
        # A River learner is the user's code, and can raise anything.
        except Exception as error:
            self.models.disable_shadow(error)
        else:
            self.models.shadow = trainer.model_set if trainer.is_caught_up else self.models.shadow
