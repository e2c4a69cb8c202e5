"""Converts data frames to batches, and results to series.

pandas is read directly, because River's data frame abstraction costs more per call than scoring
100 rows. Other libraries go through that abstraction, which provides the methods used here.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray
from river.utils.dataframe import into_frame, to_native_series

from stream_alp.array_types import Hashes
from stream_alp.classifiers.dict_input import RESERVED_KEYS, merge_free_text, normalize_task
from stream_alp.errors import BadRecord
from stream_alp.features import FeatureMatrix, rows_of_dicts
from stream_alp.features.batch import Batch
from stream_alp.features.embedding import Embedder
from stream_alp.features.free_text import has_free_text
from stream_alp.features.matrix import MAX_VALUE

# A chunk of this size fits in the CPU cache.
_CHUNK_ROW_COUNT = 2048
_STRING_TYPES = frozenset({str})

FeatureChunk = tuple[list[str | None], FeatureMatrix]


def generate_batches(
    X: Any,
    task: Any,
    embedder: Embedder | None,
    merges_free_text: bool = False,
    chunk_row_count: int = _CHUNK_ROW_COUNT,
) -> Iterator[Batch]:
    """Yield the rows of `X` in batches of `chunk_row_count`, with empty `Batch.events`.

    Raises BadRecord if `X` is not a data frame, repeats a column name or has an invalid value.
    """
    frame = X if _is_pandas(X) else _wrap_frame(X)
    columns, row_count = _to_list(frame.columns), len(frame)
    if len(set(columns)) < len(columns):
        raise BadRecord("bad_frame", "two columns have the same name")
    if task is None and "task" in columns:
        task = [value if isinstance(value, str) else None for value in frame["task"].to_list()]
    tasks = expand_to_rows(task, row_count, "task")
    if not _STRING_TYPES.issuperset(map(type, tasks)):
        tasks = list(map(normalize_task, tasks))
    names = tuple(name for name in columns if name not in RESERVED_KEYS)
    chunks = _featurize_numeric_frame(frame, names, chunk_row_count)
    chunks = chunks or _featurize_mixed_frame(frame, names, chunk_row_count, merges_free_text)
    start = 0
    for texts, rows in chunks:
        if embedder:
            rows = rows._replace(embeddings=embedder([t or "" for t in texts] or [""] * rows.size))
        yield Batch((), tasks[start : start + rows.size], rows)
        start += rows.size


def expand_to_rows(values: Any, row_count: int, name: str) -> list[Any]:
    """Return a column or a repeated scalar as `row_count` values, or raise BadRecord."""
    if isinstance(values, str) or not hasattr(values, "__len__"):
        return [values] * row_count
    if len(values) != row_count:
        raise BadRecord("bad_frame", f"{name} has {len(values):,} values for {row_count:,} rows")
    dtype = getattr(values, "dtype", None)
    if (
        row_count > _CHUNK_ROW_COUNT
        and getattr(dtype, "storage", None) == "pyarrow"
        and dtype == "str"
    ):
        # One string for each distinct task or label is created, and hashed, only once.
        codes, distinct = values.factorize(use_na_sentinel=False)
        values = np.asarray(distinct, object)[codes]
    return _to_list(values)


def _to_list(values: Any) -> list[Any]:
    """Convert a column with its own method, which is several times faster than iteration."""
    if getattr(getattr(values, "dtype", None), "storage", None) == "pyarrow":
        # On 100 rows, pandas spends most of `tolist` on inferring a type and on missing values.
        array = getattr(values, "array", values).__arrow_array__()
        if not array.null_count:
            return list(array.to_pylist())
    for method in ("tolist", "to_list", "to_pylist"):
        if hasattr(values, method):
            return list(getattr(values, method)())
    return list(values)


def create_series_like(X: Any, values: NDArray[Any]) -> Any:
    """Return `values` as a series of the same library as `X`, with the index of `X`."""
    if _is_pandas(X):
        from pandas import Series

        return Series(values, X.index, copy=False)
    native_values = values.tolist() if values.dtype == object else values
    return to_native_series(native_values, name=None, like=into_frame(X))


def _is_pandas(frame: Any) -> bool:
    return hasattr(frame, "iloc") and frame.ndim == 2


def _wrap_frame(X: Any) -> Any:
    try:
        return into_frame(X)
    except TypeError:
        raise BadRecord("bad_frame", f"X must be a data frame, not a {type(X).__name__}") from None


def _featurize_mixed_frame(
    frame: Any, names: tuple[Any, ...], chunk_size: int, merges_free_text: bool
) -> Iterator[FeatureChunk]:
    for start in range(0, len(frame), chunk_size):
        columns = _read_columns(frame, names, start, chunk_size)
        texts = columns.pop("text", [])
        if not _STRING_TYPES.issuperset(map(type, texts)):
            # As in a dict, a non-string value under "text" is a feature, or is missing.
            columns["text"] = [None if isinstance(text, str) else text for text in texts]
            texts = [text if isinstance(text, str) else None for text in texts]
        rows = zip(*columns.values(), strict=True)
        features = tuple(map(dict, map(zip, repeat(columns), rows)))
        texts = texts or [None] * min(chunk_size, len(frame) - start)
        if has_free_text({x for column in columns.values() for x in column if isinstance(x, str)}):
            merged = list(map(merge_free_text, texts, features, repeat(merges_free_text)))
            texts, features = (
                [text for text, _ in merged],
                tuple(remaining for _, remaining in merged),
            )
        yield texts, rows_of_dicts(texts, features)


def _read_columns(
    frame: Any, names: tuple[Any, ...], start: int, chunk_size: int
) -> dict[Any, list[Any]]:
    if len(frame) > chunk_size:
        frame = getattr(frame, "iloc", frame)[start : start + chunk_size]
    if _is_pandas(frame) and len(names) == len(frame.columns):
        # Creating a series per column costs as much as converting 100 of its values.
        return dict(zip(names, frame.to_numpy(object).T.tolist(), strict=True))
    return {name: frame[name].to_list() for name in names}


def _featurize_numeric_frame(
    frame: Any, names: tuple[Any, ...], chunk_size: int
) -> Iterator[FeatureChunk] | None:
    """Return the chunks of an all-numeric frame, hashing each name once; None for other frames."""
    if not names or ("text" in names and (len(names) == 1 or not _is_sparse(frame))):
        return None
    hashes = _hash_column_names(*names)
    if len(hashes) < len(names):
        return None
    if len(names) < len(frame.columns):
        frame = frame[list(names)]
    if _is_sparse(frame):
        # River's vectorizers produce these. An absent word is not a feature, as in their dicts.
        matrix = frame.sparse.to_coo().tocsr()
        return iter([_create_numeric_chunk(matrix.indptr, hashes[matrix.indices], matrix.data)])
    # Other libraries convert booleans to numbers in `to_numpy`.
    if not _is_pandas(frame) and not all(dtype.is_numeric() for dtype in frame.schema.values()):
        return None
    numbers = frame.to_numpy()
    if numbers.dtype.kind not in "iuf":
        return None
    parts = (numbers[start : start + chunk_size] for start in range(0, len(numbers), chunk_size))
    return (
        _create_numeric_chunk(
            np.arange(0, part.size + 1, len(names)), np.tile(hashes, len(part)), part
        )
        for part in parts
    )


def _is_sparse(frame: Any) -> bool:
    # Looking up the `sparse` accessor is slow on a dense frame, so the dtype is tested first.
    return (
        _is_pandas(frame)
        and hasattr(next(frame.items())[1].dtype, "fill_value")
        and hasattr(frame, "sparse")
    )


@lru_cache(maxsize=8, typed=True)
def _hash_column_names(*names: Any) -> Hashes:
    """Return the hash of each numeric column name. Colliding hashes appear once."""
    return rows_of_dicts((), (dict.fromkeys(names, 1),)).hashes


def _create_numeric_chunk(row_offsets: Any, hashes: Any, numbers: Any) -> FeatureChunk:
    numbers = numbers.astype(np.float64, copy=False).ravel()
    is_finite = np.isfinite(numbers)
    if not is_finite.all():
        row_offsets = np.append(0, is_finite.cumsum())[row_offsets]
        hashes, numbers = hashes[is_finite], numbers[is_finite]
    values = numbers.clip(-MAX_VALUE, MAX_VALUE).astype(np.float32)
    embeddings = np.empty((len(row_offsets) - 1, 0), np.float32)
    return [], FeatureMatrix(row_offsets.astype(np.int64), hashes, values, embeddings)
