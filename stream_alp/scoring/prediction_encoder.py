"""Encodes a batch's predictions as JSON, several times faster than building their records."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from stream_alp._native.byte_buffer import (
    HEADER_BYTES,
    MAX_INTEGER_BYTES,
    split_documents,
)
from stream_alp.array_types import Doubles, Integers, to_integers
from stream_alp.messages.records import Label, encode, encode_lines
from stream_alp.scoring._row_writer import (
    INTEGER,
    LINE,
    MILLION,
    MILLIONTHS,
    TOKEN,
    WORD,
    write_rows,
)
from stream_alp.scoring.probabilities import format_class_names
from stream_alp.scoring.scored_batch import SOURCES, ScoredBatch

_OMITTED = -1
_EMPTY_TOKEN = 0
# A prefix, a kind, and one value or a value for each event.
_Column = tuple[bytes, int, Any]


class PredictionEncoder:
    """Gives the JSON of `ScoredBatch.build_predictions`, for batches that have `classes`."""

    def __init__(self, classes: tuple[Label, ...]) -> None:
        self.classes = classes
        names = format_class_names(classes)
        self._tokens = [b"", *map(encode, (*SOURCES, *classes, *names))]
        self._first_source = _EMPTY_TOKEN + 1
        self._first_label = self._first_source + len(SOURCES)
        self._first_name = self._first_label + len(classes)
        self._max_value_bytes = max(MAX_INTEGER_BYTES, *map(len, self._tokens))
        self._prefix_indices: dict[bytes, int] = {}
        self._join_tokens()

    def encode_batch(
        self,
        scored: ScoredBatch,
        event_refs: NDArray[np.uint64],
        fields: Sequence[dict[str, Any] | None] | None,
        timestamps: Integers,
    ) -> list[bytes]:
        """`event_refs` has the words of each reference. A timestamp is omitted unless positive."""
        scores, words = scored.scores, event_refs.view(np.int64)
        line_columns: list[Sequence[Any]] = [[event.id for event in scored.events], scored.tasks]
        columns: list[_Column] = [
            (b'{"id":', LINE, 0),
            (b',"task":', LINE, 0),
            (b',"label":', TOKEN, scores.labels + self._first_label),
            (b',"probability":', MILLIONTHS, _to_millionths(scores.confidence)),
            (b',"source":', TOKEN, scored.get_source_indices() + self._first_source),
            (b',"model":', INTEGER, to_integers(scored.positions)),
        ]
        if scored.abstained is not None:
            abstained = np.where(scored.abstained, _EMPTY_TOKEN, _OMITTED)
            columns.append((b',"abstain":true', TOKEN, abstained))
        columns += self._list_probability_columns(scored)
        columns += [(b'},"event_ref":"', WORD, words[:, 0])]
        columns += [(b"", WORD, column) for column in words.T[1:]]
        columns += [
            (b'"', TOKEN, _EMPTY_TOKEN),
            (b',"timestamp":', INTEGER, np.where(timestamps > 0, timestamps, _OMITTED)),
        ]
        if fields:
            line_columns.append(fields)
            columns.append((b',"fields":', LINE, [_OMITTED * (x is None) for x in fields]))
        return self._write([*columns, (b"}", TOKEN, _EMPTY_TOKEN)], line_columns)

    def _list_probability_columns(self, scored: ScoredBatch) -> list[_Column]:
        probabilities, indices = scored.likeliest
        columns: list[_Column] = []
        for rank, values in enumerate(_to_millionths(probabilities).T):
            names: Any = self._first_name + (rank if indices is None else indices[:, rank])
            if rank and indices is not None:
                # A group with few classes repeats its last one.
                is_repeated = indices[:, rank] == indices[:, rank - 1]
                names, values = np.where(is_repeated, _OMITTED, (names, values))
            prefix = b"," if rank else b',"probabilities":{'
            columns += (prefix, TOKEN, names), (b":", MILLIONTHS, values)
        return columns

    def _write(self, columns: list[_Column], line_columns: Sequence[Sequence[Any]]) -> list[bytes]:
        row_count, stride = len(line_columns[0]), len(line_columns)
        line_values: list[Any] = [None] * (row_count * stride)
        for index, column in enumerate(line_columns):
            line_values[index::stride] = column
        lines = np.frombuffer(encode_lines(line_values), np.uint8)
        formats = np.array([(self._intern_prefix(prefix), kind) for prefix, kind, _ in columns])
        matrix = np.empty((len(columns), row_count), np.int64)
        for index, (_, _, values) in enumerate(columns):
            matrix[index] = values
        row_size = HEADER_BYTES + sum(
            len(prefix) + (self._max_value_bytes if kind == TOKEN else MAX_INTEGER_BYTES)
            for prefix, kind, _ in columns
        )
        output = np.empty(HEADER_BYTES + len(lines) + row_size * row_count, np.uint8)
        size = write_rows(formats, matrix, self._token_bytes, self._token_offsets, lines, output)
        return cast(list[bytes], split_documents(output[:size]))

    def _intern_prefix(self, prefix: bytes) -> int:
        """Return the index of `prefix` among the tokens."""
        if prefix not in self._prefix_indices:
            self._prefix_indices[prefix] = len(self._tokens)
            self._tokens.append(prefix)
            self._join_tokens()
        return self._prefix_indices[prefix]

    def _join_tokens(self) -> None:
        self._token_bytes = np.frombuffer(b"".join(self._tokens), np.uint8)
        self._token_offsets = to_integers([0, *accumulate(map(len, self._tokens))])


def load_encoder_kernel() -> None:
    """Compile or load the kernel, so that no transaction waits for it."""
    PredictionEncoder(())._write([(b"", LINE, 0)], [[0]])


def _to_millionths(probabilities: Doubles) -> Integers:
    # `fmin` replaces NaN.
    return np.fmin(np.rint(probabilities * MILLION), MILLION + 1).clip(0).astype(np.int64)
