"""A pretrained static embedding table: its stored form, and the embedder that reads it.

The stored form is a line of JSON, then an int8 row for each piece, then a uint16 scale for each.
"""

from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct, field

from stream_alp._native.integer_simd import BLOCK_WIDTH
from stream_alp.array_types import Floats
from stream_alp.errors import InvalidSettingsError
from stream_alp.features._kernels.pooling import TableArrays, embed_texts
from stream_alp.features._kernels.wordpiece import (
    MAX_PIECE_COUNT,
    PIECE_TERMINATOR,
    build_vocabulary,
)
from stream_alp.limits import MAX_TABLE_BYTES, MAX_TABLE_DIMENSION
from stream_alp.messages.table_chunks import compute_pin

TABLE_VERSION = 1

_Code = Annotated[int, Meta(ge=0, le=0xFFFF)]


class TableHeader(Struct, frozen=True, kw_only=True):
    """Everything in a stored table but its numbers."""

    version: Annotated[int, Meta(le=TABLE_VERSION)] = field(name="version", default=TABLE_VERSION)
    dimension: Annotated[int, Meta(gt=0, le=MAX_TABLE_DIMENSION)] = field(name="dimension")
    # Whether each punctuation mark is a word. Otherwise only whitespace separates words.
    splits_punctuation: bool = field(name="splits_punctuation")
    # Maps an accented code point to its base, and an accent to 0.
    accent_map: dict[_Code, _Code] = field(name="accent_map")
    # The normalized pieces in row order, in the syntax of `build_vocabulary`.
    pieces: str = field(name="pieces")


def compute_row_width(dimension: int) -> int:
    """Return the length of a stored row, which is padded with zeros."""
    return dimension + -dimension % BLOCK_WIDTH


class StaticTable:
    """An `Embedder` on the stored table `data`, which it does not copy. Thread-safe.

    A text's embedding is the same in every batch and on every platform. Raises
    InvalidSettingsError if `data` is not a table.
    """

    def __init__(self, data: bytes) -> None:
        start = data.find(b"\n") + 1
        try:
            header = msgspec.json.decode(data[:start], type=TableHeader)
        except ValueError as error:
            raise InvalidSettingsError(f"the static table is damaged or too new: {error}") from None
        count, width = header.pieces.count(PIECE_TERMINATOR), compute_row_width(header.dimension)
        expected_size = start + count * (width + 2)
        if len(data) != expected_size or len(data) > MAX_TABLE_BYTES or count > MAX_PIECE_COUNT:
            raise InvalidSettingsError(
                f"the static table is damaged: it has {len(data):,} bytes for {count:,} pieces"
            )
        self.data = data
        self.pin = compute_pin(data)
        self.dimension = header.dimension
        self.arrays = TableArrays(
            build_vocabulary(header.pieces, header.accent_map, header.splits_punctuation),
            np.frombuffer(data, np.int8, count * width, start).reshape(count, width),
            np.frombuffer(data, "<u2", count, start + count * width).astype(np.uint16),
        )

    def __call__(self, texts: Sequence[str | None]) -> Floats:
        """Return a unit row for each text, or zeros for one without a known piece."""
        if not any(texts):
            return np.zeros((len(texts), self.dimension), np.float32)
        return np.ascontiguousarray(embed_texts(list(texts), self.arrays)[:, : self.dimension])

    def __reduce__(self) -> tuple[Any, ...]:
        return StaticTable, (self.data,)

    def __deepcopy__(self, _: object) -> "StaticTable":
        return self

    def __repr__(self) -> str:
        return f"<StaticTable {self.pin[:19]}>"
