"""Fits the mean and the correlation of the embeddings, without labels."""

import numpy as np

from stream_alp.array_types import Floats
from stream_alp.learners.mixture import hyperparameters as hp
from stream_alp.learners.mixture.examples import QuantizedEmbeddings, dequantize_embeddings
from stream_alp.learners.mixture.transform.encoder import FeatureTransform


def fit_embeddings(
    transform: FeatureTransform, embeddings: QuantizedEmbeddings
) -> FeatureTransform:
    """Return `transform` with the mean of `embeddings`, and a sample of the latest ones.

    A zero row stands for an event that has no embedding.
    """
    indices = np.flatnonzero(embeddings.any(axis=1))
    if not len(indices):
        return transform
    total = dequantize_embeddings(embeddings.sum(axis=0, dtype=np.int32))
    return transform._replace(
        embedding_center=total / np.float32(len(indices) + hp.EMBEDDING_CENTER_ROWS),
        embedding_sample=embeddings[indices[-hp.MAX_SAMPLE_ROWS :]],
    )


def factor_correlation(rows: Floats, max_share: float) -> tuple[float, Floats]:
    """Return the correlation of the centered `rows`' columns, shrunk to at most `max_share`.

    It is the first result times the identity, plus `factors.T @ factors` for the second.
    """
    share = max_share * len(rows) / (len(rows) + hp.CORRELATION_ROWS)
    norms = np.sqrt(np.einsum("rc,rc->c", rows, rows)) + np.float32(1e-9)
    return 1 - share, rows * (np.float32(share**0.5) / norms)
