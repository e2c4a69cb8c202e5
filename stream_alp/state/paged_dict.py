"""A mapping from ascending integers to rows, which keeps all but the latest rows compressed."""

from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from itertools import chain, groupby
from typing import Any, ClassVar, Generic, TypeVar

import msgspec
import zstandard
from msgspec import field

from stream_alp.messages.records import encode, encode_lines
from stream_alp.state.base import BlobPart

V = TypeVar("V")

# The keys of one page. A journal has an item in at most every third position.
DEFAULT_PAGE_SPAN = 1024
# Bounds the memory of a change to many old rows.
_MAX_UPDATE_COUNT = 20_000
_CACHED_PAGE_COUNT = 16
_EMPTY_PAGE = bytes(2)


class PagedDict(BlobPart, Generic[V]):
    """A page holds the keys in one range of `_span`: their count, offsets and compressed rows.

    Pages are immutable, so a copy shares them. A subclass sets `row_type`.
    """

    row_type: ClassVar[Any]

    _span: int = DEFAULT_PAGE_SPAN
    _size: int = 0
    # Keys below this are in pages, and the others in `_recent`.
    _sealed_end: int = 0
    _recent: dict[int, V] = field(default_factory=dict)
    # Changes to pages that `flush` has yet to write. None is a removal.
    _updates: dict[int, V | None] = field(default_factory=dict)

    def __len__(self) -> int:
        return self._size

    def __contains__(self, key: int | None) -> bool:
        if key is None or key >= self._sealed_end:
            return key in self._recent
        if key in self._updates:
            return self._updates[key] is not None
        number, offset = divmod(key, self._span)
        offsets = _read_offsets(self._blobs.get(number, _EMPTY_PAGE))
        index = bisect_left(offsets, offset)
        return index < len(offsets) and offsets[index] == offset

    def __getitem__(self, key: int) -> V:
        if key >= self._sealed_end:
            return self._recent[key]
        if (row := self.find(key)) is None:
            raise KeyError(key)
        return row

    def find(self, key: int) -> V | None:
        if key >= self._sealed_end:
            return self._recent.get(key)
        if key in self._updates:
            return self._updates[key]
        page = self._blobs.get(key // self._span)
        line = page and _read_lines(page).get(key % self._span)
        return _get_decoder(self.row_type).decode(line) if line else None

    def find_many(self, keys: Iterable[int]) -> list[V | None]:
        """As `find` for each key. It is faster if consecutive keys are in the same page."""
        rows: list[V | None] = []
        decode = _get_decoder(self.row_type).decode
        for number, page_keys in groupby(keys, self._span.__rfloordiv__):
            if self._updates or not (page := self._blobs.get(number)):
                rows += map(self.find, page_keys)
            else:
                lines = map(_read_lines(page).get, map(self._span.__rmod__, page_keys))
                rows += [decode(line) if line else None for line in lines]
        return rows

    def iter_items(self) -> Iterator[tuple[int, V]]:
        """Yield in ascending order, if the keys were added in it."""
        pages = (self.read_page(number).items() for number in self._list_page_numbers())
        return chain(chain.from_iterable(pages), self._recent.items())

    def search(self, text: str) -> Iterator[tuple[int, V]]:
        """As `iter_items`, but skip, without decoding it, a page that lacks the string `text`."""
        needle, updated_numbers = encode(text), set(map(self.get_page_number, self._updates))
        for number in self._list_page_numbers():
            if number in updated_numbers or needle in _decompress(self._blobs[number]):
                yield from self.read_page(number).items()
        yield from self._recent.items()

    def iter_reversed(self) -> Iterator[tuple[int, V]]:
        yield from reversed(self._recent.items())
        for number in reversed(self._list_page_numbers()):
            yield from reversed(self.read_page(number).items())

    def get_page_number(self, key: int) -> int:
        return key // self._span

    def read_page(self, number: int) -> dict[int, V]:
        """Return the current rows of a page, in ascending order."""
        keys = range(number * self._span, (number + 1) * self._span)
        if keys.start >= self._sealed_end:
            return {key: self._recent[key] for key in filter(self._recent.__contains__, keys)}
        rows: dict[int, V | None] = {}
        if page := self._blobs.get(number):
            values = _get_decoder(self.row_type).decode_lines(_decompress(page))
            rows = dict(zip(map(keys.__getitem__, _read_offsets(page)), values, strict=True))
        if updated_keys := self._updates and [key for key in keys if key in self._updates]:
            rows |= {key: self._updates[key] for key in updated_keys}
            return {key: row for key in sorted(rows) if (row := rows[key]) is not None}
        return rows  # type: ignore[return-value]

    def _list_page_numbers(self) -> list[int]:
        return sorted(self._blobs.keys() | map(self.get_page_number, self._updates))

    # Mutators

    def add(self, key: int, row: V) -> None:
        """`key` must be absent."""
        self._size += 1
        if key >= self._sealed_end:
            self._recent[key] = row
        else:
            self._defer(key, row)

    def update(self, key: int, row: V) -> None:
        """`key` must be present."""
        if key >= self._sealed_end:
            self._recent[key] = row
        else:
            self._defer(key, row)

    def remove(self, key: int) -> None:
        """`key` must be present. Its page holds the row until `flush`."""
        self._size -= 1
        if key >= self._sealed_end:
            del self._recent[key]
        else:
            self._defer(key, None)

    def seal(self, end: int) -> None:
        """Compress the pages whose keys are all below `end`, and flush."""
        for number in range(self._sealed_end // self._span, end // self._span):
            rows = self.read_page(number)
            self._write_page(number, rows)
            for key in rows:
                del self._recent[key]
            self._sealed_end += self._span
        self.flush()

    def flush(self) -> None:
        for number in sorted(set(map(self.get_page_number, self._updates))):
            self._write_page(number, self.read_page(number))
        self._updates = {}

    def _defer(self, key: int, row: V | None) -> None:
        self._updates[key] = row
        if len(self._updates) >= _MAX_UPDATE_COUNT:
            self.flush()

    def _write_page(self, number: int, rows: dict[int, V]) -> None:
        if number in self._blobs:
            # The cache must not keep the text of an erased row.
            _read_lines.cache_clear()
        if rows:
            header = array("H", [len(rows), *map(self._span.__rmod__, rows)])
            self._blobs[number] = header.tobytes() + zstandard.compress(encode_lines(rows.values()))
        else:
            self._blobs.pop(number, None)


@cache
def _get_decoder(row_type: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(row_type)


def _read_offsets(page: bytes) -> memoryview:
    view = memoryview(page)
    return view[2 : 2 + 2 * view[:2].cast("H")[0]].cast("H")


def _decompress(page: bytes) -> bytes:
    return zstandard.decompress(memoryview(page)[2 + _read_offsets(page).nbytes :])


@lru_cache(_CACHED_PAGE_COUNT)
def _read_lines(page: bytes) -> dict[int, bytes]:
    return dict(zip(_read_offsets(page), _decompress(page).split(b"\n"), strict=False))
