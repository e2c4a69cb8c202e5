"""Builds a `StaticTable` from a vocabulary and its vectors."""

import unicodedata
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_alp._native.integer_simd import BLOCK_WIDTH, MAX_SCALE
from stream_alp.errors import InvalidSettingsError
from stream_alp.features._kernels.normalization import normalize_text
from stream_alp.features._kernels.wordpiece import CONTINUATION_PREFIX, PIECE_TERMINATOR
from stream_alp.features.static_table import StaticTable, TableHeader, compute_row_width
from stream_alp.limits import MAX_TABLE_BYTES, MAX_TABLE_DIMENSION

_MAX_INT8 = 127
# Bounds the floating-point temporaries.
_BLOCK_ROW_COUNT = 2048
# Latin to kana. Later blocks have no accents to strip.
_ACCENT_CODE_LIMIT = 0x3100


class Piece(NamedTuple):
    """A vocabulary entry, whose vector is `weight` times row `row` of the model's matrix."""

    text: str
    is_continuation: bool
    row: int
    weight: float = 1.0


def build_table(
    pieces: Iterable[Piece], vectors: NDArray[Any], strips_accents: bool, splits_punctuation: bool
) -> StaticTable:
    """Quantize `vectors`. Raises InvalidSettingsError if they are too large, zero or not finite."""
    accent_map = _build_accent_map() if strips_accents else {}
    selected = _select_pieces(pieces)
    dimension = vectors.shape[1]
    if not selected or not 0 < dimension <= MAX_TABLE_DIMENSION:
        raise InvalidSettingsError(
            f"a static table needs tokens and 1 to {MAX_TABLE_DIMENSION:,} dimensions, "
            f"got {len(selected):,} tokens and {dimension:,} dimensions"
        )
    header = msgspec.json.encode(
        TableHeader(
            dimension=dimension,
            splits_punctuation=splits_punctuation,
            accent_map=accent_map,
            pieces=PIECE_TERMINATOR.join([*selected, ""]),
        )
    )
    header += b" " * (-(len(header) + 1) % BLOCK_WIDTH) + b"\n"
    size = len(header) + len(selected) * (compute_row_width(dimension) + 2)
    if size > MAX_TABLE_BYTES:
        raise InvalidSettingsError(
            f"the static table would take {size:,} bytes, and the limit is {MAX_TABLE_BYTES:,}"
        )
    rows, scales = _quantize(list(selected.values()), vectors)
    return StaticTable(b"".join([header, rows.data, scales.data]))


def _build_accent_map() -> dict[int, int]:
    accent_map = {}
    for code in range(_ACCENT_CODE_LIMIT):
        decomposed = unicodedata.normalize("NFD", chr(code))
        base = [ord(x) for x in decomposed if unicodedata.category(x) != "Mn"] or [0]
        if len(base) == 1 and base != [code]:
            accent_map[code] = base[0]
    return accent_map


def _select_pieces(pieces: Iterable[Piece]) -> dict[str, Piece]:
    """Key `pieces` by stored text. One that is already normalized wins, and then the first."""
    selected: dict[str, Piece] = {}
    for piece in pieces:
        text = normalize_text(piece.text)
        if text.split() == [text]:
            key = CONTINUATION_PREFIX * piece.is_continuation + text
            if key not in selected or piece.text == text != selected[key].text:
                selected[key] = piece
    return selected


def _quantize(
    pieces: list[Piece], vectors: NDArray[Any]
) -> tuple[NDArray[np.int8], NDArray[np.uint16]]:
    """Return rows and integer scales whose products are proportional to the pieces' vectors."""
    indices = np.array([piece.row for piece in pieces])
    weights = np.array([piece.weight for piece in pieces], np.float64)
    extremes = np.array([vectors.max(axis=1), vectors.min(axis=1)], np.float64)
    magnitudes = np.abs(extremes[:, indices] * weights).max(axis=0)
    largest = magnitudes.max()
    if not 0 < largest < np.inf:
        raise InvalidSettingsError("a static table's vectors must be finite, and not all zero")
    scales = np.ceil(magnitudes / largest * MAX_SCALE).clip(1, MAX_SCALE)
    factors = weights * (_MAX_INT8 * MAX_SCALE / largest) / scales
    rows = np.zeros((len(pieces), compute_row_width(vectors.shape[1])), np.int8)
    for start in range(0, len(pieces), _BLOCK_ROW_COUNT):
        block = slice(start, start + _BLOCK_ROW_COUNT)
        rows[block, : vectors.shape[1]] = np.rint(vectors[indices[block]] * factors[block, None])
    return rows, scales.astype("<u2")
