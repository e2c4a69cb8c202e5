"""A replica, scoring and a coordinator in one process, without I/O."""

from typing import Self

import numpy as np

from stream_alp.budget import Budget
from stream_alp.coordinator import LabelCoordinator
from stream_alp.features.embedding import LoadEmbedder, reject_embedder
from stream_alp.journal import create_initial_entry
from stream_alp.learners.registry import validate_model_spec
from stream_alp.runtime.replica import Replica
from stream_alp.scoring import Predictor, Proposer
from stream_alp.settings import Settings
from stream_alp.state import apply_entry
from stream_alp.teachers.routing import GetReachableTeachers


class Engine:
    """The components of a service, wired to `replica` and seeded from its settings and position.

    The coordinator writes directly to the replica's state: discard the engine if a commit fails.
    `get_reachable` returns the teachers who can label an event; by default, all of them.
    """

    def __init__(
        self, replica: Replica, budget: Budget, get_reachable: GetReachableTeachers | None = None
    ) -> None:
        self.replica = replica
        self.state = state = replica.state
        self.models = replica.models
        self.trainer = replica.trainer
        self.rng = np.random.default_rng([state.settings.seed, state.position, 1])
        self.predictor = Predictor(state, self.models, self.rng)
        self.proposer = Proposer(state, budget, self.rng, self.models)
        self.coordinator = LabelCoordinator(state, budget, self.models.load_embedder, get_reachable)

    @classmethod
    def create_in_memory(
        cls,
        settings: Settings,
        budget: Budget,
        load_embedder: LoadEmbedder = reject_embedder,
        get_reachable: GetReachableTeachers | None = None,
    ) -> Self:
        """Return the engine of a new service whose journal is not stored.

        Raise `InvalidSettingsError` if no model can be built from `settings`.
        """
        validate_model_spec(settings, load_embedder)
        replica = Replica(load_embedder)
        apply_entry(replica.state, create_initial_entry("r", settings, now=0.0))
        replica.trainer.catch_up()
        return cls(replica, budget, get_reachable)
