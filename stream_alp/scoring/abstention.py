"""Decides whether a group's model abstains, and which class it then predicts."""

from collections import Counter
from dataclasses import dataclass, field

from stream_alp.learners.base import Learner
from stream_alp.models import ModelSet
from stream_alp.state import JournalState


@dataclass
class _LabelCounts:
    """The labels that `learner` was trained on, scanned until they span two classes."""

    learner: Learner
    next_example_index: int = 0
    class_indices: set[int | None] = field(default_factory=set)
    answer_counts: Counter[int | None] = field(default_factory=Counter)


class AbstentionPolicy:
    """A group abstains until its learner is trained on two classes.

    This is derived from `state`, so it applies to every learner and is never stored.
    """

    def __init__(self, state: JournalState) -> None:
        self._state = state
        self._counts_by_group: dict[str, _LabelCounts] = {}

    def get_default_index(self, model_set: ModelSet, group: str) -> int | None:
        """Return the class of most answers while `group` abstains, and None once it predicts."""
        learner, counts = model_set.learner(group), self._counts_by_group.get(group)
        # Only a rebuild withdraws a label, and a rebuild replaces the learner.
        if counts is None or counts.learner is not learner:
            counts = self._counts_by_group[group] = _LabelCounts(learner)
        if len(counts.class_indices) < 2:
            self._scan_examples(model_set, group, counts)
        if len(counts.class_indices) >= 2:
            return None
        # Answers sample the stream. Submitted examples do not: they may all have one class.
        class_count = len(model_set.get_classes(group).labels)
        return max(range(class_count), key=counts.answer_counts.__getitem__)

    def _scan_examples(self, model_set: ModelSet, group: str, counts: _LabelCounts) -> None:
        state, get_index = self._state, model_set.get_classes(group).get_index
        trained_position = model_set.positions[group]
        is_rebuild_pending = group in state.training_log.find_revised_groups(trained_position)
        for index, example, item in state.iter_training_examples(counts.next_example_index):
            if example.label is None or model_set.get_group(item.event.task) != group:
                continue
            if example.position <= trained_position:
                counts.class_indices.add(get_index(example.label))
                answers = [vote.label for vote in example.votes if vote.request_position]
                counts.answer_counts.update(get_index(x) for x in answers if x is not None)
                if len(counts.class_indices) >= 2:
                    return
            elif not is_rebuild_pending:
                # This learner trains on the example next, so resume the scan here.
                counts.next_example_index = index
                return
        counts.next_example_index = len(state.training_log)
