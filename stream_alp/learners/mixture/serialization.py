"""The mixture's state as named arrays. The names are part of the exported model's format."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_alp._native.simd import copy_aligned
from stream_alp.learners.base import Arrays
from stream_alp.learners.mixture.covariance import COVARIANCE_RECORD, Covariance
from stream_alp.learners.mixture.ensemble import Models
from stream_alp.learners.mixture.examples import ExampleBuffer, copy_buffer, trim_buffer
from stream_alp.learners.mixture.history import SCHEDULE_RECORD, USAGE_RECORD, History
from stream_alp.learners.mixture.isolation import Exclusion
from stream_alp.learners.mixture.prototypes import Prototypes
from stream_alp.learners.mixture.state import GROUP_RECORD, TASK_RECORD, Model, Weights
from stream_alp.learners.mixture.transform.encoder import FeatureTransform

# Each lists the fields of a named tuple, in order.
TRANSFORM_NAMES = (
    *("places", "words", "topics", "topic_centre", "column_index", "columns", "landmarks"),
    *("whitening", "vector_centre", "embedding_sample"),
)
WEIGHT_NAMES = ("spreads", "dense_mean", "dense_covariance", "shared", "own", "own_dense")
COVARIANCE_NAMES = ("matrix", "factors")
PROTOTYPE_NAMES = ("descriptions", "sums", "inverse_norms", "means", "variances")
EXAMPLE_NAMES = ("starts", "hashes", "values", "vectors", "tasks", "labels", "label_indices")


def encode_state(task_rows: dict[str, int], history: History, models: Models) -> Arrays:
    """Return the arrays without spare capacity: copies, or read-only views if they never change."""
    row_count = history.schedule["row_count"][0]
    immutable = {
        **_name_arrays("labeled", EXAMPLE_NAMES, trim_buffer(history.labeled)[:-1]),
        **_name_arrays("unlabeled", EXAMPLE_NAMES, trim_buffer(history.unlabeled)[:-1]),
    }
    arrays: Arrays = {
        "task_rows": np.frombuffer(json.dumps(task_rows).encode(), np.uint8),
        "exclusions": np.array(list(models), np.int64),
        "class_counts": history.class_counts,
        "descriptions": history.descriptions,
        # A change of concept moves labels to another row.
        "labeled_tasks": immutable.pop("labeled_tasks"),
        **_split_records("usage", history.usage[:row_count]),
        **_split_records("schedule", history.schedule),
    }
    for index, model in enumerate(models.values()):
        immutable |= _name_arrays(f"{index}_basis", TRANSFORM_NAMES, model.transform)
        weights = model.weights._replace(own_dense=model.weights.own_dense[:row_count])
        arrays |= _name_arrays(f"{index}_weights", WEIGHT_NAMES, weights)
        prefix, covariance = f"{index}_covariance", model.embedding_covariance
        arrays |= _name_arrays(prefix, COVARIANCE_NAMES, covariance[:-1])
        arrays |= _split_records(prefix, covariance.scalars)
        arrays |= _name_arrays(f"{index}_prototypes", PROTOTYPE_NAMES, model.prototypes)
        arrays |= _split_records(f"{index}_tasks", model.tasks[:row_count])
        arrays |= _split_records(f"{index}_group", model.group)
        arrays |= {f"{index}_biases": model.biases[:row_count], f"{index}_rates": model.rates}
    views = {name: np.broadcast_to(array, array.shape) for name, array in immutable.items()}
    return views | {name: array.copy() for name, array in arrays.items()}


def decode_state(arrays: Arrays) -> tuple[dict[str, int], History, Models]:
    """Invert `encode_state`. Raises KeyError if an array is missing."""
    history = History(
        _read_examples(arrays, "labeled"),
        _read_examples(arrays, "unlabeled"),
        _join_records(arrays, "usage", USAGE_RECORD),
        _join_records(arrays, "schedule", SCHEDULE_RECORD),
        arrays["class_counts"].copy(),
        arrays["descriptions"].copy(),
    )
    models = {
        Exclusion(*exclusion): Model(
            FeatureTransform._make(
                map(copy_aligned, _read_arrays(arrays, f"{index}_basis", TRANSFORM_NAMES))
            ),
            Weights._make(_read_arrays(arrays, f"{index}_weights", WEIGHT_NAMES)),
            _read_covariance(arrays, f"{index}_covariance"),
            Prototypes._make(_read_arrays(arrays, f"{index}_prototypes", PROTOTYPE_NAMES)),
            _join_records(arrays, f"{index}_tasks", TASK_RECORD),
            arrays[f"{index}_biases"].copy(),
            _join_records(arrays, f"{index}_group", GROUP_RECORD),
            arrays[f"{index}_rates"].copy(),
        )
        for index, exclusion in enumerate(arrays["exclusions"].tolist())
    }
    return json.loads(arrays["task_rows"].tobytes()), history, models


def _name_arrays(prefix: str, names: Sequence[str], arrays: Iterable[Any]) -> Arrays:
    return {f"{prefix}_{name}": array for name, array in zip(names, arrays, strict=True)}


def _read_arrays(arrays: Arrays, prefix: str, names: Sequence[str]) -> list[NDArray[Any]]:
    return [arrays[f"{prefix}_{name}"].copy() for name in names]


def _read_covariance(arrays: Arrays, prefix: str) -> Covariance:
    matrix, factors = _read_arrays(arrays, prefix, COVARIANCE_NAMES)
    return Covariance(
        copy_aligned(matrix), factors, _join_records(arrays, prefix, COVARIANCE_RECORD)
    )


def _read_examples(arrays: Arrays, prefix: str) -> ExampleBuffer:
    columns = [arrays[f"{prefix}_{name}"] for name in EXAMPLE_NAMES]
    return copy_buffer(ExampleBuffer._make([*columns, np.array([len(columns[-1])])]))


def _split_records(prefix: str, records: NDArray[Any]) -> Arrays:
    return {f"{prefix}_{name}": records[name] for name in records.dtype.names or ()}


def _join_records(arrays: Arrays, prefix: str, dtype: np.dtype[Any]) -> NDArray[Any]:
    names = dtype.names or ()
    records = np.zeros(len(arrays[f"{prefix}_{names[0]}"]), dtype)
    for name in names:
        records[name] = arrays[f"{prefix}_{name}"]
    return records
