"""Builds one row at a time in reusable buffers, which stay in the CPU cache."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_alp._native.ascii_simd import BLOCK_SIZE
from stream_alp._native.cpython import OutParameters, copy_code_points
from stream_alp._native.jit import jit_inline, jit_kernel, jit_no_alloc
from stream_alp.array_types import Codes, Floats, Hashes, Integers
from stream_alp.features._kernels.cleaning import clean_text
from stream_alp.features._kernels.deduplication import compute_table_size, deduplicate_row
from stream_alp.features._kernels.dict_reader import OUT_PARAMETER_COUNT
from stream_alp.features._kernels.normalization import (
    NEEDS_NORMALIZATION,
    SPECIAL,
    expand_text,
)
from stream_alp.features._kernels.screening import (
    NON_ASCII,
    SPACING,
    screen_ascii_text,
    screen_text,
)
from stream_alp.features._kernels.tokenizer import tokenize_and_hash

_MAX_ROW_GENERATION = 2**31 - 1


class FeaturizerWorkspace(NamedTuple):
    """The buffers for hashing one event."""

    character_table: Codes
    code_points: Codes
    expanded_code_points: Codes
    token_states: NDArray[np.uint64]
    out_parameters: OutParameters
    feature_hashes: Hashes
    feature_values: Floats
    slots: Integers
    row_generation: Integers


@jit_kernel
def allocate_featurizer_workspace(
    character_table: Codes, max_text_length: int, max_feature_count: int
) -> FeaturizerWorkspace:
    """Allocate for up to `max_text_length` characters and `max_feature_count` named features."""
    return FeaturizerWorkspace(
        character_table,
        np.empty(max_text_length + BLOCK_SIZE, np.uint32),
        np.empty(2 * max_text_length, np.uint32),
        np.empty(max_text_length + 1, np.uint64),
        np.empty(OUT_PARAMETER_COUNT, np.intp),
        np.empty(max_feature_count, np.uint32),
        np.empty(max_feature_count, np.float32),
        np.zeros(compute_table_size(2 * max_text_length + max_feature_count), np.int64),
        np.zeros(1, np.int64),
    )


@jit_inline
def read_text(
    workspace: FeaturizerWorkspace, text: int, is_normalized: bool, keeps_hosts: bool
) -> tuple[Codes, bool]:
    """Return the code points to tokenize for the string at address `text`, and a success flag.

    The flag is False for NEEDS_NORMALIZATION. The code points are a view of `workspace`, at most
    twice as long as the string. `get_character_entry` gives the class and folded form of each.
    An embedding omits the hosts of links, whose pieces would be read as ordinary words.
    """
    code_points, is_read, _ = _read_text(workspace, text, is_normalized, keeps_hosts)
    return code_points, is_read


@jit_no_alloc
def _read_text(
    workspace: FeaturizerWorkspace, text: int, is_normalized: bool, keeps_hosts: bool
) -> tuple[Codes, bool, bool]:
    """Return the result of `read_text`, and whether the code points are known to be ASCII."""
    table, buffer = workspace.character_table, workspace.code_points
    size = copy_code_points(text, buffer[:-BLOCK_SIZE])
    findings = screen_ascii_text(buffer, size)
    code_points = buffer[:size]
    if not findings:
        return code_points, True, True
    if findings & NON_ASCII:
        findings = screen_text(code_points, table)
    if findings & SPECIAL:
        size = expand_text(code_points, table, workspace.expanded_code_points)
        if size != NEEDS_NORMALIZATION:
            # An expansion that ends in a mark can isolate the next letter.
            findings |= SPACING * (size > len(code_points))
            code_points = workspace.expanded_code_points[:size]
        elif not is_normalized:
            return code_points, False, False
    return code_points[: clean_text(code_points, table, findings, keeps_hosts)], True, False


@jit_no_alloc
def write_row(
    workspace: FeaturizerWorkspace,
    text: int,
    is_normalized: bool,
    feature_count: int,
    hashes: Hashes,
    values: Floats,
) -> int:
    """Write the row for the string at address `text` and `feature_count` features in `workspace`.

    Returns the row's length, or NEEDS_NORMALIZATION. `hashes` and `values` need two entries for
    each character and one for each feature.
    """
    code_points, is_read, is_ascii = _read_text(workspace, text, is_normalized, True)
    if not is_read:
        return NEEDS_NORMALIZATION
    table, tokens = workspace.character_table, workspace.token_states
    if is_ascii:
        token_count = tokenize_and_hash(code_points, table, tokens, True)
    else:
        token_count = tokenize_and_hash(code_points, table, tokens, False)
    slots = workspace.slots[: compute_table_size(2 * token_count + feature_count)]
    generation = workspace.row_generation[0] = workspace.row_generation[0] % _MAX_ROW_GENERATION + 1
    features = workspace.feature_hashes[:feature_count], workspace.feature_values[:feature_count]
    return deduplicate_row(tokens[:token_count], *features, slots, generation, hashes, values)
