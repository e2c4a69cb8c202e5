"""Maps learner names to their classes."""

from collections.abc import Container
from pkgutil import resolve_name

from stream_alp.errors import InvalidSettingsError, format_suggestion
from stream_alp.features.descriptions import embed_descriptions
from stream_alp.features.embedding import Embedder, LoadEmbedder, get_embedder
from stream_alp.learners.base import Learner
from stream_alp.learners.factories import parse_factory, require_allowed_factory
from stream_alp.settings import Settings

# Each value names a callable from `Settings` to a `Learner`. It is imported on first use.
LEARNERS = {
    "mixture": "stream_alp.learners.mixture:MixtureLearner",
    "peer-sum": "stream_alp.learners.peers:PeerSumLearner",
    "peer-one": "stream_alp.learners.peers:PeerOneLearner",
    "independent": "stream_alp.learners.peers:IndependentLearner",
    "random": "stream_alp.learners.peers:RandomLearner",
    "committee": "stream_alp.learners.peers:CommitteeLearner",
    "shampo": "stream_alp.learners.peers:ShampoLearner",
    "selective-sampler": "stream_alp.learners.selective:SelectiveLearner",
    "multi-teacher": "stream_alp.learners.selective:MultiTeacherLearner",
}
_RIVER_ADAPTER = "stream_alp.learners.river_adapter:RiverLearner"


def create_learner(settings: Settings, embedder: Embedder | None = None) -> Learner:
    """Return an untrained learner, or raise InvalidSettingsError if `settings` are unsupported.

    With `embedder`, it is given the class descriptions; omit it if `set_state` follows.
    It imports any `river:` factory. For settings from a journal, call `require_allowed_factory`.
    """
    name = settings.learner
    factory = _RIVER_ADAPTER if parse_factory(name) else LEARNERS.get(name)
    if factory is None:
        known = ", ".join([*LEARNERS, "river:MODULE:FACTORY"])
        hint = format_suggestion(name, LEARNERS, f"choose from {known}")
        raise InvalidSettingsError(f"unknown learner {name!r}{hint}")
    learner: Learner = resolve_name(factory)(settings)
    if embedder is not None:
        learner.describe_classes(embed_descriptions(settings, embedder))
    return learner


def validate_model_spec(
    settings: Settings,
    load_embedder: LoadEmbedder,
    allowed_factories: Container[str] | None = None,
    table: bytes | None = None,
) -> None:
    """Raise InvalidSettingsError if this process cannot create a model from `settings`.

    If `allowed_factories` is None, a River factory is not imported and only its name is checked.
    See `get_embedder` for `table`.
    """
    if allowed_factories is not None:
        require_allowed_factory(settings.learner, allowed_factories)
    if allowed_factories is not None or parse_factory(settings.learner) is None:
        # Learners restrict only the number of classes.
        lists = {len(x.labels): name for name, x in settings.class_catalog.indices.items()}
        for name in lists.values():
            create_learner(settings.for_group(name))
    get_embedder(settings, load_embedder, table)
