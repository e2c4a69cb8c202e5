"""Reads many feature paths from JSON documents, without building an object for each value."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from msgspec import Raw

from stream_alp._native.byte_buffer import HEADER_BYTES, join_documents, split_documents
from stream_alp.decoding._kernels.json_collector import (
    DEAD_STATE,
    ROOT_STATE,
    Trie,
    collect_scalars,
)
from stream_alp.decoding.base import Column
from stream_alp.decoding.projection import JsonProjection, Path
from stream_alp.messages.records import encode

# Bounds the trie, whose states take 512 bytes each.
_MAX_TRIE_STATES = 2**15


class FeatureProjection:
    """As `JsonProjection`, but it merges the columns whose indices are keys of `feature_names`.

    The first of them holds each document's features, by those names, as one undecoded object. The
    others hold None. Raises OverflowError if the paths are too long.
    """

    def __init__(
        self, paths: Sequence[Path], raw_paths: Sequence[Path], feature_names: Mapping[int, str]
    ) -> None:
        self._column_count, self._feature_index = len(paths), next(iter(feature_names))
        self._other_indices = [index for index in range(len(paths)) if index not in feature_names]
        self._others = JsonProjection([paths[i] for i in self._other_indices], raw_paths)
        self._trie = _build_trie([paths[index] for index in feature_names])
        names = [b",%b:" % encode(name) for name in feature_names.values()]
        self._names = np.frombuffer(b"".join(names), np.uint8)
        self._name_offsets = np.array([0, *accumulate(map(len, names))], np.int64)

    def read_columns(self, documents: Column) -> tuple[list[list[Any]], list[int]]:
        """See `JsonProjection`. A document is also skipped if a feature is not a scalar."""
        objects = self._collect([x or b"" for x in documents] if None in documents else documents)
        if None in objects:
            documents = [x and document for x, document in zip(objects, documents, strict=True)]
        # This validates the JSON too.
        others, skipped = self._others.read_columns(documents)
        # The caller writes to the columns only at the indices that were skipped.
        empty: list[Any] = [None] * len(documents)
        columns = [empty.copy() if skipped else empty for _ in range(self._column_count)]
        for index, column in zip(self._other_indices, others, strict=True):
            columns[index] = column
        columns[self._feature_index] = [x and Raw(x) for x in objects]
        return columns, skipped

    def _collect(self, documents: Sequence[bytes]) -> list[bytes | None]:
        data, lengths = join_documents(documents)
        row_size = HEADER_BYTES + len(self._names) + len("null")
        output = np.empty(len(data) + row_size * (len(documents) + 1), np.uint8)
        workspace = np.zeros((4, len(self._trie[1])), np.int64)
        size = collect_scalars(
            data, lengths, self._trie, self._names, self._name_offsets, workspace, output
        )
        return split_documents(output[:size])


def _build_trie(paths: Sequence[Path]) -> Trie:
    """`paths` must be distinct, and supported by `JsonProjection`."""
    edges: dict[tuple[int, int], int] = {}
    final_states = []
    for path in paths:
        state = ROOT_STATE
        for byte in "".join(f'{name}"' for name in path).encode():
            state = edges.setdefault((state, byte), ROOT_STATE + 1 + len(edges))
        final_states.append(state)
    if (state_count := ROOT_STATE + 1 + len(edges)) > _MAX_TRIE_STATES:
        raise OverflowError(f"the paths need {state_count} states")
    transitions = np.full((state_count, 256), DEAD_STATE, np.uint16)
    for edge, state in edges.items():
        transitions[edge] = state
    path_indices = np.full(state_count, -1, np.int64)
    path_indices[final_states] = np.arange(len(paths))
    return transitions, path_indices
