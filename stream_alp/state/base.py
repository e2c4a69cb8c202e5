"""Base classes of the state's rows and parts."""

from copy import copy
from typing import Self, TypeVar

from msgspec import Struct, field
from msgspec.structs import astuple

K = TypeVar("K")


class Row(Struct, frozen=True, array_like=True, gc=False):
    """An immutable value, which copies of a state share."""


class Part(Struct):
    """Private containers with query methods. Only the reducer calls the methods that mutate."""

    def __copy__(self) -> Self:
        return type(self)(*map(copy, astuple(self)))


class BlobPart(Part):
    """A part that keeps most of its data in large byte strings, which a snapshot stores raw."""

    _blobs: dict[int, bytes] = field(default_factory=dict)


def list_blob_tables(part: Part) -> list[dict[int, bytes]]:
    """Return the blobs of each BlobPart within `part`, in a fixed order, to store or to load."""
    if isinstance(part, BlobPart):
        return [part._blobs]
    return [
        x for value in astuple(part) if isinstance(value, Part) for x in list_blob_tables(value)
    ]


def share_blobs(part: Part, source: Part) -> None:
    """Replace each blob of `part` with the equal one of `source`, so that it is stored once.

    Another thread may be changing `source`.
    """
    for table, source_table in zip(list_blob_tables(part), list_blob_tables(source), strict=True):
        for key, blob in table.items():
            if (other := source_table.get(key, blob)) is not blob and other == blob:
                table[key] = other


def add_count(counts: dict[K, int], key: K, change: int) -> None:
    """Add `change` to the count of `key`. A count of 0 has no entry."""
    if count := counts.get(key, 0) + change:
        counts[key] = count
    else:
        del counts[key]
