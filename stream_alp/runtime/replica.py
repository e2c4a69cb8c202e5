"""The journal state and the models trained from it, as every worker holds them."""

from collections.abc import Container

from stream_alp.features.embedding import LoadEmbedder, reject_embedder
from stream_alp.formats import archive
from stream_alp.formats.snapshot import Snapshot
from stream_alp.learners.base import Arrays, Learner
from stream_alp.models import EXAMPLES_PER_STEP, ModelRegistry, ModelSet, Trainer
from stream_alp.state import JournalState

# Marks the shadow's groups among a snapshot's learners.
_SHADOW_PREFIX = "\0shadow/"


class Replica:
    """Apply committed journal entries to the state, then run `trainer` to update `models`.

    Starts from `snapshot`, if given, and raises `ArchiveError` if its learner arrays are invalid.
    See `ModelRegistry` for `allowed_factories`, and `Trainer` for `examples_per_step`.
    """

    def __init__(
        self,
        load_embedder: LoadEmbedder = reject_embedder,
        snapshot: Snapshot | None = None,
        allowed_factories: Container[str] | None = None,
        examples_per_step: int = EXAMPLES_PER_STEP,
    ) -> None:
        self.state = state = JournalState() if snapshot is None else snapshot.state
        self.models = ModelRegistry(state.settings, load_embedder, allowed_factories, state.table)
        self.trainer = Trainer(state, self.models, examples_per_step)
        if snapshot is not None:
            self._restore_learners(snapshot.learners)

    def take_snapshot(self, resume_offset: str = "") -> Snapshot:
        """Finish training, and return a copy of the state and learners with `resume_offset`."""
        self.trainer.catch_up()
        shadow = self.models.shadow
        learners = self.models.serving.learners
        if shadow is not None:
            learners = learners | {_SHADOW_PREFIX + x: y for x, y in shadow.learners.items()}
        arrays_by_name = {name: learner.get_state() for name, learner in learners.items()}
        return Snapshot(self.state.copy(), arrays_by_name, resume_offset)

    def _restore_learners(self, arrays_by_name: dict[str, Arrays | None]) -> None:
        """The trainer rebuilds from the journal what a snapshot does not hold."""
        state, models = self.state, self.models
        serving_arrays, shadow_arrays = {}, {}
        for name, arrays in arrays_by_name.items():
            if name.startswith(_SHADOW_PREFIX):
                shadow_arrays[name.removeprefix(_SHADOW_PREFIX)] = arrays
            else:
                serving_arrays[name] = arrays
        if (learners := _load_learners(models.serving, serving_arrays)) is None:
            return
        shadow = None
        if shadow_arrays and (settings := state.settings.shadow_settings):
            shadow = models.create_model_set(settings, state.table_store.find(settings.static_pin))
            shadow.learners = _load_learners(shadow, shadow_arrays) or {}
        self.trainer.resume(learners, shadow if shadow and shadow.learners else None)


def _load_learners(
    model_set: ModelSet, arrays_by_group: dict[str, Arrays | None]
) -> dict[str, Learner] | None:
    """Return None if a learner cannot be serialized."""
    learners = {}
    for group, arrays in arrays_by_group.items():
        if arrays is None:
            return None
        learners[group] = model_set.create_learner(group, is_restored=True)
        with archive.translate_errors("snapshot"):
            learners[group].set_state(arrays)
    return learners
