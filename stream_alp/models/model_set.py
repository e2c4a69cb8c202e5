"""One learner for each group, under one model specification."""

from collections.abc import Container
from functools import cached_property

from stream_alp.features.embedding import Embedder, LoadEmbedder, get_embedder
from stream_alp.learners.base import Learner
from stream_alp.learners.factories import require_allowed_factory
from stream_alp.learners.registry import create_learner
from stream_alp.settings import Settings


class ModelSet:
    """The learners for `settings`. `positions` maps each group to its trained journal position.

    It holds its own `table`, because it may serve after the journal has switched to another.
    """

    def __init__(
        self,
        settings: Settings,
        table: bytes | None,
        load_embedder: LoadEmbedder,
        allowed_factories: Container[str] | None,
    ) -> None:
        self.settings = settings
        self.table = table
        self._load_embedder = load_embedder
        self._allowed_factories = allowed_factories
        self.get_group = settings.get_group
        self.get_classes = settings.class_catalog.get_index
        self.learners: dict[str, Learner] = {}
        self.positions = dict.fromkeys(settings.group_names, 0)

    @cached_property
    def embedder(self) -> Embedder | None:
        """Loaded on first use. Raises `InvalidSettingsError` if it is unavailable."""
        return get_embedder(self.settings, self._load_embedder, self.table)

    def learner(self, group: str) -> Learner:
        """Return the learner of `group`, creating it on first use."""
        if group not in self.learners:
            self.learners[group] = self.create_learner(group)
        return self.learners[group]

    def create_learner(self, group: str, is_restored: bool = False) -> Learner:
        """Return an untrained learner. Raise `InvalidSettingsError` for a disallowed factory.

        One that `is_restored` gets its class descriptions from `set_state`, and loads no embedder.
        """
        if self._allowed_factories is not None:
            require_allowed_factory(self.settings.learner, self._allowed_factories)
        return create_learner(
            self.settings.for_group(group), None if is_restored else self.embedder
        )

    def get_drift_count(self) -> int:
        """Return the number of concept drifts detected, summed over the learners."""
        return sum(learner.drifts() for learner in self.learners.values())
