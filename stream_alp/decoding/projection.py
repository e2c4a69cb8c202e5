"""Reads a few paths from JSON documents, without building the objects of other fields."""

from collections.abc import Collection, Sequence
from itertools import repeat
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Raw

from stream_alp.decoding.base import Column
from stream_alp.decoding.json_parsing import DECODE_ERRORS

Path = tuple[str, ...]


class JsonProjection:
    """A decoder that is generated for `paths`. It leaves those in `raw_paths` undecoded."""

    def __init__(self, paths: Sequence[Path], raw_paths: Collection[Path] = ()) -> None:
        # A JSON name need not be an identifier.
        names = dict.fromkeys(name for path in paths for name in path)
        self._attributes = {name: f"field_{index}" for index, name in enumerate(names)}
        self._paths = paths
        self._raw_paths = raw_paths
        self._decode = msgspec.json.Decoder(self._define_struct(paths, 0)).decode

    @staticmethod
    def supports(paths: Sequence[Path]) -> bool:
        """Return whether no path is a prefix of another or has an index, and names are plain."""
        prefixes = {path[:length] for path in paths for length in range(len(path))}
        names = [name for path in paths for name in path]
        text = "".join(names)
        is_plain = text.isprintable() and not {*'"\\'} & {*text}
        return is_plain and prefixes.isdisjoint(paths) and not any(map(str.isdecimal, names))

    def read_columns(self, documents: Column) -> tuple[list[list[Any]], list[int]]:
        """Return each document's value or None at each path, and the indices of skipped documents.

        It skips one that is None or invalid, or has a list or a scalar before the end of a path.
        """
        decoded: list[Any] = []
        remaining, skipped = map(self._decode, documents), []
        while len(decoded) < len(documents):
            try:
                decoded.extend(remaining)
            except (TypeError, *DECODE_ERRORS):
                skipped.append(len(decoded))
                decoded.append(None)
        columns: dict[Path, list[Any]] = {(): decoded}
        for path in self._paths:
            for depth, name in enumerate(path, 1):
                if path[:depth] not in columns:
                    columns[path[:depth]] = _get_all(
                        columns[path[: depth - 1]], self._attributes[name]
                    )
        return [columns[path] for path in self._paths], skipped

    def _define_struct(self, paths: Sequence[Path], depth: int) -> Any:
        fields = []
        for name in dict.fromkeys(path[depth] for path in paths):
            group = [path for path in paths if path[depth] == name]
            kind: Any = Raw if group[0] in self._raw_paths else Any
            if len(group[0]) > depth + 1:
                kind = self._define_struct(group, depth + 1) | None
            fields.append((self._attributes[name], kind, msgspec.field(name=name, default=None)))
        return msgspec.defstruct("Projection", fields, gc=False)


def _get_all(parents: list[Any], attribute: str) -> list[Any]:
    try:
        return list(map(attrgetter(attribute), parents))
    except AttributeError:
        return list(map(getattr, parents, repeat(attribute), repeat(None)))
