"""Holds the serving model set, and any shadow."""

from collections.abc import Container

from stream_alp.features.embedding import LoadEmbedder
from stream_alp.models.model_set import ModelSet
from stream_alp.settings import Settings


class ModelRegistry:
    """The `serving` and `shadow` model sets, and the dependencies that they share.

    `allowed_factories` lists the River factories that settings may name. None allows any, and is
    only for settings that this process created. `table` is `JournalState.table`.
    """

    def __init__(
        self,
        settings: Settings,
        load_embedder: LoadEmbedder,
        allowed_factories: Container[str] | None = (),
        table: bytes | None = None,
    ) -> None:
        self.load_embedder = load_embedder
        self.allowed_factories = allowed_factories
        self.serving = self.create_model_set(settings, table)
        # None until it is trained, and while `shadow_error` is set.
        self.shadow: ModelSet | None = None
        self.shadow_error: str | None = None

    def create_model_set(self, settings: Settings, table: bytes | None) -> ModelSet:
        """Return an untrained model set."""
        return ModelSet(settings, table, self.load_embedder, self.allowed_factories)

    def disable_shadow(self, error: Exception) -> None:
        """Stop training and scoring the shadow, until the settings next change."""
        self.shadow, self.shadow_error = None, f"{type(error).__name__}: {error}"
