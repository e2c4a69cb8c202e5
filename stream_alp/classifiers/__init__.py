"""The learners as River classifiers."""

from stream_alp.classifiers.base import Classifier
from stream_alp.classifiers.mixture import PeerMixture
from stream_alp.classifiers.peers import (
    Committee,
    Independent,
    PeerOne,
    PeerSum,
    RandomSampler,
    Shampo,
)
from stream_alp.classifiers.selective import MultiTeacher, SelectiveSampler
from stream_alp.errors import InvalidSettingsError
from stream_alp.features.embedding import Embedder
from stream_alp.learners.base import Learner
from stream_alp.settings import Settings

__all__ = [
    "CLASSIFIERS",
    "Classifier",
    "Committee",
    "Independent",
    "MultiTeacher",
    "PeerMixture",
    "PeerOne",
    "PeerSum",
    "RandomSampler",
    "SelectiveSampler",
    "Shampo",
    "create_classifier",
]

CLASSIFIERS: dict[str, type[Classifier]] = {
    classifier_type.learner_name: classifier_type
    for classifier_type in (
        PeerMixture,
        PeerSum,
        PeerOne,
        Independent,
        RandomSampler,
        Committee,
        Shampo,
        SelectiveSampler,
        MultiTeacher,
    )
}


def create_classifier(
    settings: Settings, learner: Learner, embedder: Embedder | None = None
) -> Classifier:
    """Wrap `learner`, which was created from `settings`, in its River classifier.

    Raises InvalidSettingsError if it has none, or if `settings` require a missing `embedder`.
    """
    if settings.learner not in CLASSIFIERS:
        raise InvalidSettingsError(f"{settings.learner} has no stream_alp classifier")
    if settings.embedding_source is not None and embedder is None:
        raise InvalidSettingsError("this model was trained on embeddings, and requires an embedder")
    return CLASSIFIERS[settings.learner].wrap_learner(settings, learner, embedder)
