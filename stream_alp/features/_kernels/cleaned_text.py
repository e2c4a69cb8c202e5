"""Returns a text as the tokenizer reads it, for display."""

import re

import numpy as np

from stream_alp._native.jit import jit_kernel
from stream_alp.array_types import Bytes, Codes
from stream_alp.features._kernels.characters import (
    CLASS_MASK,
    LETTER,
    MARK,
    SINGLE_CHARACTER_TOKEN,
)
from stream_alp.features._kernels.normalization import (
    CHARACTER_TABLE,
    CODE_SHIFT,
    get_character_entry,
    normalize_text,
)
from stream_alp.features._kernels.row_builder import allocate_featurizer_workspace, read_text

# Matches a token in a byte string of character classes.
_TOKEN = re.compile(
    rb"\x%02x[\x%02x\x%02x]*|\x%02x\x%02x*" % (LETTER, LETTER, MARK, SINGLE_CHARACTER_TOKEN, MARK)
)


def split_tokens(text: str) -> list[str]:
    """Split the cleaned, case-folded `text`: separators at even indices, and tokens at odd."""
    text = text if text.isascii() else normalize_text(text)
    folded, classes = np.empty(2 * len(text), np.uint32), np.empty(2 * len(text), np.uint8)
    size = _read_characters(id(text), CHARACTER_TABLE, folded, classes)
    cleaned = folded[:size].tobytes().decode("utf-32-le", "replace")
    pieces: list[str] = []
    end = 0
    for match in _TOKEN.finditer(classes[:size].tobytes()):
        previous_end, (start, end) = end, match.span()
        pieces += cleaned[previous_end:start], cleaned[start:end]
    return [*pieces, cleaned[end:]]


@jit_kernel(nogil=False)
def _read_characters(text: int, table: Codes, folded: Codes, classes: Bytes) -> int:
    """Fill `folded` and `classes`, and return the number of characters."""
    workspace = allocate_featurizer_workspace(table, len(folded) // 2, 0)
    code_points = read_text(workspace, text, True, True)[0]
    for index in range(len(code_points)):
        entry = get_character_entry(table, code_points[index])
        folded[index], classes[index] = entry >> CODE_SHIFT, entry & CLASS_MASK
    return len(code_points)
