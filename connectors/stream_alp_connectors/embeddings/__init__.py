"""Sentence embedders: static tables, and transformers in ONNX format."""

from stream_alp.features.embedding import Embedder
from stream_alp.settings import STATIC_SOURCE_PREFIX
from stream_alp_connectors.embeddings.onnx import DEFAULT_MODEL, load_onnx_embedder
from stream_alp_connectors.embeddings.static import load_static_table

__all__ = ["DEFAULT_MODEL", "load_embedder", "load_static_table"]


def load_embedder(model: str = DEFAULT_MODEL) -> Embedder:
    """Return a function from texts to unit vectors, for a `Settings.embedding_source`.

    Raise `InvalidSettingsError` if the model, or the extra that it needs, is unavailable.
    """
    if model.startswith(STATIC_SOURCE_PREFIX):
        return load_static_table(model.removeprefix(STATIC_SOURCE_PREFIX))
    return load_onnx_embedder(model)
