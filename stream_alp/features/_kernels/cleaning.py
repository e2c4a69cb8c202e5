"""Removes the disguises of a text, so that it has the tokens that a reader sees.

Each step rewrites code points in place, in linear time, and never lengthens the text. It compares
characters by their normal forms, so its result does not depend on whether Python normalized them.
"""

from stream_alp._native.jit import jit_inline, jit_no_alloc
from stream_alp.array_types import Codes
from stream_alp.features._kernels.characters import INVISIBLE, MARK
from stream_alp.features._kernels.look_alikes import replace_look_alikes
from stream_alp.features._kernels.marks import strip_decorative_marks
from stream_alp.features._kernels.markup import strip_markup
from stream_alp.features._kernels.normalization import LOOK_ALIKE, SPECIAL, get_character_entry
from stream_alp.features._kernels.screening import MARKUP, SPACING, screen_text
from stream_alp.features._kernels.spacing import join_spaced_letters


@jit_no_alloc
def clean_text(codes: Codes, table: Codes, findings: int, keeps_hosts: bool) -> int:
    """Apply the steps that the screening's `findings` call for, and return the new length."""
    size = original_size = len(codes)
    if findings & MARKUP:
        size = strip_markup(codes, table, keeps_hosts)
        if size < original_size:
            findings = screen_text(codes[:size], table)
    if findings & INVISIBLE:
        size = _remove_invisible(codes[:size], table)
    # The marks outside the class MARK are all SPECIAL.
    if findings & (MARK | SPECIAL):
        size = strip_decorative_marks(codes[:size], table)
    if findings & SPACING or size < original_size:
        size = join_spaced_letters(codes[:size], table)
    if findings & LOOK_ALIKE:
        replace_look_alikes(codes[:size], table)
    return size


@jit_inline
def _remove_invisible(codes: Codes, table: Codes) -> int:
    size = 0
    for code in codes:
        codes[size] = code
        size += get_character_entry(table, code) & INVISIBLE == 0
    return size
