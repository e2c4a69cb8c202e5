"""Splits a text into the pieces of a static table's vocabulary, by greedy longest match."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_alp._native.integer_simd import MAX_TERM_COUNT
from stream_alp._native.jit import jit_inline, jit_kernel, jit_no_alloc, prefetch
from stream_alp.array_types import Codes
from stream_alp.features._kernels.characters import (
    CLASS_MASK,
    INVISIBLE,
    LETTER,
    MARK,
    SEPARATOR,
    SINGLE_CHARACTER_TOKEN,
)
from stream_alp.features._kernels.normalization import (
    CHARACTER_TABLE,
    CODE_SHIFT,
    get_character_entry,
    normalize_text,
)
from stream_alp.features.hash_table import create_probe
from stream_alp.features.hashing import INITIAL_STATE, update_hash, update_or_start_hash

Slots = NDArray[np.uint64]
RowIndices = NDArray[np.uint32]

# Precedes a piece that continues a word. No word contains it.
CONTINUATION_PREFIX = " "
PIECE_TERMINATOR = "\n"
MAX_PIECE_COUNT = 2**22 - 1
# Enough for MAX_TERM_COUNT pieces of ordinary text.
MAX_TEXT_LENGTH = 4096
# As in WordPiece, a longer word is unknown. It is usually encoded data.
_MAX_WORD_LENGTH = 100
_WHITESPACE = [*range(0x21), *range(0x7F, 0xA1), 0x1680, 0x2028, 0x2029]
_PREFIX_CODE, _TERMINATOR_CODE = ord(CONTINUATION_PREFIX), ord(PIECE_TERMINATOR)
# A slot holds the high bits of a piece's hash, and in these bits its row index plus one.
_ROW_MASK = np.uint64(MAX_PIECE_COUNT)
_HALF_WIDTH = np.uint64(32)


class Vocabulary(NamedTuple):
    """The lookup tables of one vocabulary."""

    # As `CHARACTER_TABLE`, with the vocabulary's word boundaries and accent stripping.
    character_table: Codes
    slots: Slots
    max_initial_length: int
    max_continuation_length: int
    max_word_length: int


class WordpieceWorkspace(NamedTuple):
    """The buffers for splitting one text."""

    # The characters of one word.
    letters: Codes
    # Indices into the text.
    word_ends: NDArray[np.uint32]
    word_states: Slots
    prefix_states: Slots
    row_indices: RowIndices


def fold_piece(text: str) -> str:
    """Return `text` as `find_pieces` reads it, but with its accents."""
    if text.isascii():
        return text.lower()
    return "".join(
        chr(CHARACTER_TABLE[code] >> CODE_SHIFT if code < len(CHARACTER_TABLE) else code)
        for code in map(ord, normalize_text(text))
    )


def build_vocabulary(
    pieces: str, accent_map: dict[int, int], splits_punctuation: bool
) -> Vocabulary:
    """Index `pieces`, each of which ends in PIECE_TERMINATOR. See `StaticTable` for the rest."""
    slots = np.zeros(1 << (3 * pieces.count(PIECE_TERMINATOR)).bit_length(), np.uint64)
    lengths = _index_pieces(np.frombuffer(pieces.encode("utf-32-le"), "<u4"), slots)
    max_word_length = _MAX_WORD_LENGTH if splits_punctuation else MAX_TEXT_LENGTH
    table = _build_character_table(accent_map, splits_punctuation)
    return Vocabulary(table, slots, *lengths, max_word_length)


def _build_character_table(accent_map: dict[int, int], splits_punctuation: bool) -> Codes:
    codes, classes = CHARACTER_TABLE >> CODE_SHIFT, CHARACTER_TABLE & CLASS_MASK
    classes[classes == MARK] = LETTER
    is_isolated = classes <= SINGLE_CHARACTER_TOKEN
    classes[is_isolated] = SINGLE_CHARACTER_TOKEN if splits_punctuation else LETTER
    classes[np.isin(codes, _WHITESPACE, kind="table")] = SEPARATOR
    base_codes = np.arange(len(codes), dtype=np.uint32)
    base_codes[list(accent_map)] = list(accent_map.values())
    stripped_codes = base_codes[codes]
    classes[(stripped_codes == 0) & (codes != 0)] = INVISIBLE
    table: Codes = stripped_codes << CODE_SHIFT | classes
    return table


@jit_kernel
def allocate_wordpiece_workspace() -> WordpieceWorkspace:
    """Allocate for a text of any length."""
    return WordpieceWorkspace(
        np.empty(MAX_TEXT_LENGTH, np.uint32),
        np.empty(MAX_TEXT_LENGTH + 1, np.uint32),
        np.empty(MAX_TEXT_LENGTH + 1, np.uint64),
        np.empty(MAX_TEXT_LENGTH, np.uint64),
        np.empty(MAX_TERM_COUNT, np.uint32),
    )


@jit_inline
def _holds_other_piece(slots: Slots, slot: np.uint64, key: np.uint64) -> bool:
    return bool((slots[slot] != 0) & ((slots[slot] ^ key) > _ROW_MASK))


_probe = create_probe(_holds_other_piece)


@jit_inline
def _find_slot(slots: Slots, key: np.uint64) -> np.uint64:
    return _probe(slots, len(slots), key, key >> _HALF_WIDTH)


@jit_inline
def _prefetch_slot(slots: Slots, key: np.uint64) -> None:
    prefetch(slots, key >> _HALF_WIDTH & np.uint64(len(slots) - 1))


@jit_inline
def _find_row(slots: Slots, state: np.uint64) -> int:
    """Return the row index of the piece with the hash `state`, or -1."""
    return int(np.int64(slots[_find_slot(slots, state)] & _ROW_MASK)) - 1


@jit_kernel
def _index_pieces(codes: Codes, slots: Slots) -> tuple[int, int]:
    """Fill `slots`. Return the lengths of the longest initial piece and continuation piece."""
    state, start, row_count, max_initial_length, max_continuation_length = INITIAL_STATE, 0, 0, 0, 0
    for i in range(len(codes)):
        if codes[i] != _TERMINATOR_CODE:
            state = update_hash(state, codes[i])
            continue
        row_count += 1
        slots[_find_slot(slots, state)] = state & ~_ROW_MASK | np.uint64(row_count)
        if codes[start] == _PREFIX_CODE:
            max_continuation_length = max(max_continuation_length, i - start - 1)
        else:
            max_initial_length = max(max_initial_length, i - start)
        state, start = INITIAL_STATE, i + 1
    return max_initial_length, max_continuation_length


# Not inlined, so that the loop has every register to itself.
@jit_no_alloc
def _split_words(code_points: Codes, table: Codes, workspace: WordpieceWorkspace) -> int:
    """Fill the words of `workspace`, and return their count."""
    word_ends, word_states = workspace.word_ends, workspace.word_states
    # Branch-free, as `tokenize_and_hash` is.
    state, word_count, in_word, previous_letter_mask = INITIAL_STATE, 0, 0, 0
    size = min(len(code_points), MAX_TEXT_LENGTH)
    for i in range(size):
        entry = get_character_entry(table, code_points[i])
        if entry & INVISIBLE:
            continue
        letter_mask = -(entry >> 1 & 1)
        continuation_mask = letter_mask & previous_letter_mask
        word_states[np.uint64(word_count)], word_ends[np.uint64(word_count)] = state, i
        word_count += in_word & ~continuation_mask
        state = update_or_start_hash(state, entry >> CODE_SHIFT, continuation_mask)
        in_word, previous_letter_mask = entry & SINGLE_CHARACTER_TOKEN, letter_mask
    word_states[word_count], word_ends[word_count] = state, size
    return word_count + in_word


@jit_inline
def _fold_word(code_points: Codes, table: Codes, buffer: Codes) -> int:
    """Fold `code_points` into `buffer`, without separators and invisible ones. Return the size."""
    size = 0
    for i in range(len(code_points)):
        entry = get_character_entry(table, code_points[i])
        buffer[np.uint64(size)] = entry >> CODE_SHIFT
        size += entry & SINGLE_CHARACTER_TOKEN
    return size


@jit_inline
def _append_pieces(
    word: Codes, vocabulary: Vocabulary, workspace: WordpieceWorkspace, piece_count: int
) -> int:
    """Append the pieces of `word`, skipping characters that none covers. Return the new count."""
    states, slots = workspace.prefix_states, vocabulary.slots
    start, is_initial = 0, True
    while start < len(word) and piece_count < MAX_TERM_COUNT:
        state, length = INITIAL_STATE, vocabulary.max_initial_length
        if not is_initial:
            state, length = update_hash(state, _PREFIX_CODE), vocabulary.max_continuation_length
        length = min(length, len(word) - start)
        for i in range(length):
            state = states[np.uint64(i)] = update_hash(state, word[np.uint64(start + i)])
            _prefetch_slot(slots, state)
        while length:
            row = _find_row(slots, states[np.uint64(length - 1)])
            if row >= 0:
                workspace.row_indices[np.uint64(piece_count)] = row
                piece_count += 1
                break
            length -= 1
        # Without an initial piece, the first character is tried again as a continuation.
        start, is_initial = start + max(length, not is_initial), False
    return piece_count


@jit_no_alloc
def find_pieces(code_points: Codes, vocabulary: Vocabulary, workspace: WordpieceWorkspace) -> int:
    """Fill `workspace.row_indices` with the text's first pieces, and return their count."""
    piece_count = start = 0
    slots, table = vocabulary.slots, vocabulary.character_table
    word_count = _split_words(code_points, table, workspace)
    for word in range(word_count):
        _prefetch_slot(slots, workspace.word_states[word])
    for word in range(word_count):
        if piece_count == MAX_TERM_COUNT:
            break
        end, row = workspace.word_ends[word], _find_row(slots, workspace.word_states[word])
        if row >= 0:
            workspace.row_indices[np.uint64(piece_count)] = row
            piece_count += 1
        else:
            length = _fold_word(code_points[start:end], table, workspace.letters)
            if length <= vocabulary.max_word_length:
                letters = workspace.letters[:length]
                piece_count = _append_pieces(letters, vocabulary, workspace, piece_count)
        start = end
    return piece_count
