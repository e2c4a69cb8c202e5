"""The served predictions that were sampled to estimate accuracy."""

from collections.abc import Callable, Mapping

from msgspec import field
from msgspec.structs import replace

from stream_alp.messages.records import Label, ShadowPrediction
from stream_alp.state.base import Part, Row
from stream_alp.state.items import StoredItem


class Audit(Row, frozen=True):
    """A sampled prediction that represents `weight` events."""

    # None if no label could be requested, or if the item expired without one.
    item_id: int | None
    # None if it expired unanswered, and a renaming may have applied to it.
    predicted: Label | None
    confidence: float
    weight: float
    time: float
    abstained: bool = False
    shadow: ShadowPrediction | None = None


class AuditLog(Part):
    """The audits, oldest first. Indices change only when items are erased or expire."""

    _audits: list[Audit] = field(default_factory=list)
    # Whether a renaming has applied to only some groups.
    _is_partly_renamed: bool = False

    def __len__(self) -> int:
        return len(self._audits)

    def get(self, index: int) -> Audit:
        return self._audits[index]

    def list_from(self, start_index: int = 0) -> list[Audit]:
        return self._audits[start_index:]

    # Mutators

    def append(self, audit: Audit) -> None:
        self._audits.append(audit)

    def remove(self, erased_items: Mapping[int, StoredItem]) -> None:
        self._audits = [audit for audit in self._audits if audit.item_id not in erased_items]

    def expire(self, expired_items: Mapping[int, StoredItem], label_cutoff: float) -> None:
        """Unanswered audits stay as long as answered ones, or coverage would be overstated."""
        answered_ids = {item_id for item_id, item in expired_items.items() if item.is_answered}
        # A process that found the item compacted could not tell whether to rename its audit.
        changes = dict.fromkeys(
            ["item_id", "predicted"] if self._is_partly_renamed else ["item_id"]
        )
        audits = (
            replace(audit, **changes) if audit.item_id in expired_items else audit
            for audit in self._audits
            if audit.item_id not in answered_ids
        )
        self._audits = [
            audit for audit in audits if audit.item_id is not None or audit.time >= label_cutoff
        ]

    def rename_classes(self, rename: Callable[[Audit], Label | None], is_partial: bool) -> None:
        self._audits = [replace(audit, predicted=rename(audit)) for audit in self._audits]
        self._is_partly_renamed |= is_partial

    def clamp_times(self, now: float) -> None:
        self._audits = [
            replace(audit, time=now) if audit.time > now else audit for audit in self._audits
        ]
