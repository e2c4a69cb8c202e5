"""Splits a text into tokens and hashes them."""

import numpy as np
from numpy.typing import NDArray

from stream_alp._native.jit import jit_inline
from stream_alp.array_types import Codes
from stream_alp.features._kernels.characters import MARK, SINGLE_CHARACTER_TOKEN
from stream_alp.features._kernels.normalization import CODE_SHIFT, get_character_entry
from stream_alp.features.hashing import INITIAL_STATE, update_hash, update_or_start_hash


@jit_inline
def tokenize_and_hash(
    code_points: Codes, table: Codes, token_states: NDArray[np.uint64], is_ascii: bool
) -> int:
    """Fill `token_states`. Return the token count. A constant `is_ascii` removes two branches."""
    # Token boundaries are unpredictable, so the loop uses masks instead of branches: `in_token` is
    # 1 inside a token, and `previous_letter_mask` is all ones after a letter.
    state, token_count, in_token, previous_letter_mask = INITIAL_STATE, 0, 0, 0
    for i in range(len(code_points)):
        code = code_points[i]
        entry = int(table[code]) if is_ascii else get_character_entry(table, code)
        if not is_ascii and entry & MARK:
            state = update_hash(state, entry >> CODE_SHIFT)
            continue
        letter_mask = -(entry >> 1 & 1)
        continuation_mask = letter_mask & previous_letter_mask
        token_states[np.uint64(token_count)] = state
        token_count += in_token & ~continuation_mask
        state = update_or_start_hash(state, entry >> CODE_SHIFT, continuation_mask)
        in_token, previous_letter_mask = entry & SINGLE_CHARACTER_TOKEN, letter_mask
    token_states[token_count] = state
    return token_count + in_token
