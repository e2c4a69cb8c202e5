"""Embeds texts as the normalized sum of a static table's rows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_alp._native.cpython import get_string_size, list_item
from stream_alp._native.integer_simd import BLOCK_WIDTH, sum_scaled_rows
from stream_alp._native.jit import jit_kernel, jit_no_alloc, prefetch
from stream_alp._native.simd import CACHE_LINE_BYTES
from stream_alp.array_types import Codes, Floats
from stream_alp.features._kernels.normalization import (
    CHARACTER_TABLE,
    normalize_where_needed,
)
from stream_alp.features._kernels.row_builder import (
    FeaturizerWorkspace,
    allocate_featurizer_workspace,
    read_text,
)
from stream_alp.features._kernels.wordpiece import (
    Vocabulary,
    WordpieceWorkspace,
    allocate_wordpiece_workspace,
    find_pieces,
)


class TableArrays(NamedTuple):
    """A static table in the form that kernels read."""

    vocabulary: Vocabulary
    # The width is a multiple of BLOCK_WIDTH.
    rows: NDArray[np.int8]
    scales: NDArray[np.uint16]


# For a kernel whose table is optional. It has the same types as any other.
NO_TABLE = TableArrays(
    Vocabulary(np.empty(0, np.uint32), np.empty(0, np.uint64), 0, 0, 0),
    np.frombuffer(b"", np.int8).reshape(0, 0),
    np.empty(0, np.uint16),
)


def embed_texts(texts: list[str | None], table: TableArrays) -> Floats:
    """Return a row for each text, as wide as `table.rows`."""
    out = np.empty((len(texts), table.rows.shape[1]), np.float32)
    row = _embed_from_row(id(texts), 0, False, CHARACTER_TABLE, table, out)
    if row < len(texts):
        texts = texts[:row] + normalize_where_needed(texts[row:])
        _embed_from_row(id(texts), row, True, CHARACTER_TABLE, table, out)
    return out


@jit_no_alloc
def write_embedding(
    code_points: Codes, table: TableArrays, workspace: WordpieceWorkspace, out: Floats
) -> None:
    """Write the embedding of the text `code_points` to `out`, which is as wide as the table."""
    row_indices = workspace.row_indices[: find_pieces(code_points, table.vocabulary, workspace)]
    for i in range(len(row_indices)):
        row = table.rows[row_indices[i]]
        # A row need not start on a cache line, so it may span one more.
        for offset in range(0, len(row) + 1, CACHE_LINE_BYTES):
            prefetch(row, np.uint64(offset))
    squared_norm = np.float32(0)
    for first in range(0, len(out), BLOCK_WIDTH):
        squared_norm += sum_scaled_rows(table.rows, table.scales, row_indices, first, out)
    factor = np.float32(1) / np.sqrt(max(squared_norm, np.float32(1)))
    for i in range(len(out)):
        out[i] *= factor


@jit_kernel(nogil=False)
def _embed_from_row(
    texts: int,
    first_row: int,
    is_normalized: bool,
    character_table: Codes,
    table: TableArrays,
    out: Floats,
) -> int:
    """Embed from `first_row` to the end, or to a text that needs normalization. Return that row."""
    max_length = 0
    for row in range(first_row, len(out)):
        max_length = max(max_length, get_string_size(list_item(texts, row)))
    text_workspace = allocate_featurizer_workspace(character_table, max_length, 0)
    workspace = allocate_wordpiece_workspace()
    return _fill_rows(texts, first_row, is_normalized, table, text_workspace, workspace, out)


@jit_no_alloc(nogil=False)
def _fill_rows(
    texts: int,
    first_row: int,
    is_normalized: bool,
    table: TableArrays,
    text_workspace: FeaturizerWorkspace,
    workspace: WordpieceWorkspace,
    out: Floats,
) -> int:
    for row in range(first_row, len(out)):
        code_points, is_read = read_text(
            text_workspace, list_item(texts, row), is_normalized, False
        )
        if not is_read:
            return row
        write_embedding(code_points, table, workspace, out[row])
    return len(out)
