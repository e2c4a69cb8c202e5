"""Reduces an item's votes to one label."""

from collections.abc import Iterator

from msgspec.structs import replace

from stream_alp.messages.records import Label
from stream_alp.state import JournalState, StoredItem
from stream_alp.teachers.reliability import Epoch, ReliabilityCache, compute_epoch

# Changing a label rebuilds a model, so the new label must be more probable by this factor.
MIN_RELABEL_ODDS = 1.25
# Labels are aggregated again when the vote count has grown by this fraction.
REAGGREGATION_GROWTH = 0.5
# Votes with log-odds below this come from an inverted teacher, not from a random one.
_INVERSION_LOG_ODDS = -0.5


class LabelAggregator:
    """Weights votes by their teachers' reliability. It only reads `state`."""

    def __init__(self, state: JournalState, reliability: ReliabilityCache) -> None:
        self._state = state
        self._reliability = reliability
        self._epoch: Epoch | None = None
        # The command count and vote count at the last reaggregation.
        self._input_counts: tuple[int, int] | None = None

    def aggregate_votes(self, item: StoredItem) -> Label | None:
        """Return the most probable class that a vote supports, or None if there is no such vote."""
        settings = self._state.settings
        if override := item.find_override(settings.authoritative_teachers):
            return override.label
        labels = {vote.label for vote in item.votes} - {None}
        if not labels or (len(labels) == 1 and len(settings.teachers) < 2):
            return next(iter(labels), None)
        model = self._reliability.get_model(item.event.task)
        evidence = model.compute_evidence(item)
        is_inverted = min(evidence.values(), default=0) < _INVERSION_LOG_ODDS
        candidates = set(range(len(model.classes)) if is_inverted else evidence)
        if len(candidates) < 2:
            return next(iter(labels))
        posterior = model.compute_posterior(item)
        if item.label is not None and (index := model.get_class_index(item.label)) in candidates:
            posterior[index] *= MIN_RELABEL_ODDS
        best_index = max(sorted(candidates), key=posterior.__getitem__)
        matching = (label for label in labels if model.get_class_index(label) == best_index)
        return next(matching, model.classes[best_index])

    def aggregate_without_label(self, item_id: int) -> Label | None:
        """As `aggregate_votes`, with no preference for the label that the item has."""
        return self.aggregate_votes(replace(self._state.item_store.get(item_id), label=None))

    def reaggregate_labels(self, force: bool) -> Iterator[tuple[int, Label | None]]:
        """Yield the id and new label of each labeled item whose label a new fit changes.

        Unless `force` is set it runs once in an epoch, so that many changes share one rebuild.
        """
        state = self._state
        epoch = compute_epoch(state, REAGGREGATION_GROWTH)
        if not force and epoch == self._epoch:
            return
        input_counts = epoch.command_count, state.vote_count
        has_new_input = input_counts != self._input_counts
        self._epoch, self._input_counts = epoch, input_counts
        can_change = state.item_store.has_conflicting_votes or len(state.settings.teachers) > 1
        if not (has_new_input and can_change):
            return
        for item_id in self._reliability.list_fitted_ids():
            item = state.item_store.get(item_id)
            if item.label is not None and (label := self.aggregate_votes(item)) != item.label:
                yield item_id, label
