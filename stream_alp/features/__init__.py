"""Converts events to hashed features."""

from stream_alp.features._kernels.cleaned_text import split_tokens
from stream_alp.features._kernels.normalization import normalize_text
from stream_alp.features.coercion import encode_features
from stream_alp.features.featurizer import featurize_events, rows_of_dicts
from stream_alp.features.matrix import FeatureMatrix, select_rows

__all__ = [
    "FeatureMatrix",
    "encode_features",
    "featurize_events",
    "normalize_text",
    "rows_of_dicts",
    "select_rows",
    "split_tokens",
]
