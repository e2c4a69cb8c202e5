"""The items whose votes or label changed most recently, for indexes outside the state."""

from msgspec import field

from stream_alp.state.base import Part

MIN_RETAINED_CHANGES = 50_000


class ChangeLog(Part):
    """An item id for each vote, resolution, retraction and erasure. Old ones are dropped."""

    _item_ids: list[int] = field(default_factory=list)
    _dropped_count: int = 0

    def __len__(self) -> int:
        """The number of changes in the whole journal."""
        return self._dropped_count + len(self._item_ids)

    def list_from(self, start_index: int) -> list[int] | None:
        """Return the item ids from `start_index`, or None if some of them were dropped."""
        offset = start_index - self._dropped_count
        return None if offset < 0 else self._item_ids[offset:]

    # Mutators

    def append(self, item_id: int) -> None:
        self._item_ids.append(item_id)
        if len(self._item_ids) == 2 * MIN_RETAINED_CHANGES:
            del self._item_ids[:MIN_RETAINED_CHANGES]
            self._dropped_count += MIN_RETAINED_CHANGES
