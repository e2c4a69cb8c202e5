"""Loads an exported model, or a pretrained static table."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from stream_alp.settings import DEFAULT_GROUP, DEFAULT_STATIC_MODEL

if TYPE_CHECKING:
    from stream_alp.classifiers.base import Classifier
    from stream_alp.features.static_table import StaticTable


def load_model(path: str | os.PathLike[str], group: str = DEFAULT_GROUP) -> "Classifier":
    """Return the model of `group` in a `stream-alp export --model` file as a River classifier.

    Raises ArchiveError if the file is corrupt or too new, and InvalidSettingsError if it has no
    such group.
    """
    # Imported lazily, so that the CLI starts without River and Numba.
    from stream_alp.classifiers import create_classifier
    from stream_alp.features.embedding import get_embedder
    from stream_alp.formats.model_file import decode_model, decode_table
    from stream_alp_connectors.embeddings import load_embedder

    data = Path(path).read_bytes()
    settings, learner = decode_model(data, group)
    embedder = get_embedder(settings, load_embedder, decode_table(data, settings))
    return create_classifier(settings, learner, embedder)


def load_static_table(model: str | os.PathLike[str] = DEFAULT_STATIC_MODEL) -> "StaticTable":
    """Return the table of a model2vec `model`, a directory or a Hub name, for a classifier.

    Raises InvalidSettingsError if the model is unavailable, invalid or too large.
    """
    from stream_alp_connectors.embeddings import static

    return static.load_static_table(model)
