"""Converts events or dicts to a `FeatureMatrix`."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from stream_alp.array_types import Flags, Floats
from stream_alp.features._kernels.batch_reader import hash_dict_rows, hash_json_rows
from stream_alp.features.coercion import coerce_features
from stream_alp.features.matrix import FeatureMatrix
from stream_alp.messages.records import NO_FEATURES, Event


def featurize_events(events: Sequence[Event], embeddings: Floats | None = None) -> FeatureMatrix:
    """Hash the unigrams, bigrams and named features of `events`. Invalid events do not raise."""
    return hash_events(events, [event.text for event in events], embeddings)[0]


def hash_events(
    events: Sequence[Event], texts: list[str | None], embeddings: Floats | None = None
) -> tuple[FeatureMatrix, Flags]:
    """Featurize `events`, whose texts are `texts`, and flag the rows that need validation.

    A flagged row's features may be truncated, or may exceed a limit.
    """
    features = [event.features for event in events]
    if features and features[0] is NO_FEATURES and features.count(NO_FEATURES) == len(features):
        rows = hash_dict_rows(texts, [])
    else:
        rows = hash_json_rows(texts, features)
    embeddings = _get_empty_embeddings(len(texts)) if embeddings is None else embeddings
    return FeatureMatrix(*rows[:3], embeddings), rows[3]


def rows_of_dicts(
    texts: Sequence[str | None], features: Sequence[dict[Any, Any]], vectors: Floats | None = None
) -> FeatureMatrix:
    """Featurize Python values as `featurize_events` does, with `vectors` as the embeddings.

    Either `texts` or `features` may be empty; otherwise unequal lengths raise ValueError. Raises
    BadRecord for an unsupported value, or for too many features.
    """
    texts = list(texts or [None] * len(features))
    if features and len(features) != len(texts):
        raise ValueError(f"got {len(texts)} texts for {len(features)} dicts of features")
    rows = hash_dict_rows(texts, list(features))
    if features and rows[3].any():
        rows = hash_dict_rows(texts, list(map(coerce_features, features)))
    embeddings = _get_empty_embeddings(len(texts)) if vectors is None else vectors
    return FeatureMatrix(*rows[:3], embeddings)


@lru_cache(maxsize=16)
def _get_empty_embeddings(row_count: int) -> Floats:
    return np.empty((row_count, 0), np.float32)
