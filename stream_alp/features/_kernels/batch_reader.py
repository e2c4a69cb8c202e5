"""Hashes a batch of texts and named features to CSR arrays, in one kernel call."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_alp._native.cpython import (
    BUFFER_VIEW_SIZE,
    OutParameters,
    copy_bytes,
    get_dict_size,
    get_string_size,
    list_item,
    list_size,
)
from stream_alp._native.jit import copy_array, jit_inline, jit_kernel, jit_no_alloc
from stream_alp.array_types import Bytes, Codes, Flags, Floats, Hashes, Integers
from stream_alp.features._kernels.dict_reader import read_dict
from stream_alp.features._kernels.json_reader import MIN_FEATURE_BYTES, read_json
from stream_alp.features._kernels.normalization import (
    CHARACTER_TABLE,
    NEEDS_NORMALIZATION,
    normalize_where_needed,
)
from stream_alp.features._kernels.row_builder import (
    FeaturizerWorkspace,
    allocate_featurizer_workspace,
    write_row,
)

# The first three arrays of a `FeatureMatrix`, and which rows need validation.
HashedRows = tuple[Integers, Hashes, Floats, Flags]
# A `Py_buffer`, and the copy of one JSON document that `read_json` needs for its terminator.
_JsonWorkspace = tuple[OutParameters, Bytes]

_TYPICAL_FEATURE_BYTES = len(',"word":1')
_NO_ROWS = np.empty(0, np.int64), np.empty(0, np.uint32), np.empty(0, np.float32), np.empty(0, bool)


def hash_dict_rows(texts: list[str | None], dicts: list[Any]) -> HashedRows:
    """Hash `texts` with the features in `dicts`, which is empty or of the same length."""
    return _hash_rows(texts, id(dicts) if dicts else None, None)


def hash_json_rows(texts: list[str | None], documents: list[Any]) -> HashedRows:
    """Hash `texts` with the features in as many JSON `documents`. Any value is safe to pass."""
    return _hash_rows(texts, None, id(documents))


def _hash_rows(texts: list[str | None], dicts: int | None, json: int | None) -> HashedRows:
    row, rows = _hash_from_row(0, _NO_ROWS, id(texts), dicts, json, CHARACTER_TABLE, False)
    if row < len(texts):
        texts = texts[:row] + normalize_where_needed(texts[row:])
        _, rows = _hash_from_row(row, rows, id(texts), dicts, json, CHARACTER_TABLE, True)
    return rows


@jit_kernel(nogil=False)
def _hash_from_row(
    row: int,
    rows: HashedRows,
    texts: int,
    dicts: int | None,
    json: int | None,
    character_table: Codes,
    is_normalized: bool,
) -> tuple[int, HashedRows]:
    """Hash from `row` to the end, or to a text that needs normalization. Return the row reached.

    `texts`, `dicts` and `json` are the addresses of lists. The reader of an input that is None is
    not compiled.
    """
    offsets, hashes, values, needs_validation = rows
    if not row:
        row_count = list_size(texts)
        offsets, needs_validation = np.zeros(row_count + 1, np.int64), np.zeros(row_count, np.bool_)
    view = np.empty(BUFFER_VIEW_SIZE, np.intp)
    sizes = _measure_inputs(texts, dicts, json, row, (view, np.empty(0, np.uint8)))
    estimated_size, max_text_length, max_feature_count = sizes
    json_workspace = view, np.empty(MIN_FEATURE_BYTES * max_feature_count, np.uint8)
    workspace = allocate_featurizer_workspace(character_table, max_text_length, max_feature_count)
    max_row_size = 2 * max_text_length + max_feature_count
    while row < len(needs_validation):
        if offsets[row] + max_row_size > len(hashes):
            capacity = 2 * len(hashes) + max_row_size + (0 if len(hashes) else estimated_size)
            hashes = _grow_array(hashes[: offsets[row]], capacity)
            values = _grow_array(values[: offsets[row]], capacity)
        rows = offsets, hashes, values, needs_validation
        row = _fill_rows(
            row, rows, max_row_size, texts, dicts, json, workspace, json_workspace, is_normalized
        )
        if offsets[row] + max_row_size <= len(hashes):
            break
    end = offsets[row] if row == len(needs_validation) else len(hashes)
    return row, (offsets, hashes[:end], values[:end], needs_validation)


@jit_kernel(forceinline=True)
def _grow_array(array: NDArray[Any], capacity: int) -> NDArray[Any]:
    larger = np.empty(capacity, array.dtype)
    copy_array(array, larger)
    return larger


@jit_inline
def _measure_inputs(
    texts: int, dicts: int | None, json: int | None, first_row: int, workspace: _JsonWorkspace
) -> tuple[int, int, int]:
    """Return the estimated entry count, and the maximum text length and feature count of a row."""
    estimated_size = max_text_length = max_feature_count = 0
    for row in range(first_row, list_size(texts)):
        text_length = get_string_size(list_item(texts, row))
        feature_count = 0 if dicts is None else get_dict_size(list_item(dicts, row))
        estimated_size += feature_count
        if json is not None:
            byte_count = copy_bytes(list_item(json, row), *workspace)
            feature_count = byte_count // MIN_FEATURE_BYTES + 1
            estimated_size += byte_count // _TYPICAL_FEATURE_BYTES
        max_text_length = max(max_text_length, text_length)
        max_feature_count = max(max_feature_count, feature_count)
        # A three-letter word and a space yield two entries.
        estimated_size += text_length // 2
    return estimated_size, max_text_length, max_feature_count


@jit_no_alloc(nogil=False)
def _fill_rows(
    first_row: int,
    rows: HashedRows,
    max_row_size: int,
    texts: int,
    dicts: int | None,
    json: int | None,
    workspace: FeaturizerWorkspace,
    json_workspace: _JsonWorkspace,
    is_normalized: bool,
) -> int:
    """Hash as `_hash_from_row` does, but also stop when `max_row_size` entries would not fit."""
    offsets, hashes, values, needs_validation = rows
    outputs = workspace.feature_hashes, workspace.feature_values
    for row in range(first_row, len(needs_validation)):
        start = offsets[row]
        if start + max_row_size > len(hashes):
            return row
        feature_count, is_valid = 0, True
        if dicts is not None:
            features, out_parameters = list_item(dicts, row), workspace.out_parameters
            feature_count, is_valid = read_dict(features, False, out_parameters, *outputs)
        if json is not None:
            byte_count = copy_bytes(list_item(json, row), *json_workspace)
            document = json_workspace[1][: byte_count + 1]
            document[-1] = 0
            feature_count, is_valid = read_json(document, *outputs)
        text, row_hashes, row_values = list_item(texts, row), hashes[start:], values[start:]
        size = write_row(workspace, text, is_normalized, feature_count, row_hashes, row_values)
        if size == NEEDS_NORMALIZATION:
            return row
        offsets[row + 1], needs_validation[row] = start + size, not is_valid
    return len(needs_validation)
