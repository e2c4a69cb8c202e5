"""Runs the engine on labeled events, with the event count as time and the labels as the oracle."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from math import inf
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from stream_alp.accuracy.costs import CostTable
from stream_alp.array_types import ClassIndices
from stream_alp.budget import PROPOSAL_TTL_TOKENS, FractionalBudget
from stream_alp.decoding.validation import raise_first_error, validate_and_featurize
from stream_alp.errors import InvalidSettingsError, StreamAlpError
from stream_alp.features.embedding import LoadEmbedder, get_embedder, pin_table, reject_embedder
from stream_alp.messages.class_index import deduplicate_labels, find_probable_typo
from stream_alp.messages.commands import Configure
from stream_alp.messages.proposals import Proposal
from stream_alp.messages.records import DatasetRow, Label
from stream_alp.replay.batch_sizer import MAX_BATCH_SIZE, ReplayBatchSizer
from stream_alp.replay.evaluation import (
    Baseline,
    ClassMetrics,
    LabelRunCounter,
    compute_baseline,
    compute_class_metrics,
)
from stream_alp.replay.simulated_oracle import SimulatedOracle, UnlabeledEventView
from stream_alp.runtime.engine import Engine
from stream_alp.scoring import ScoredBatch
from stream_alp.settings import DEFAULT_GROUP, Settings, Teacher

_END_OF_TIME = 1e12
_UNKNOWN = -1


class ReplayBatch(NamedTuple):
    """One batch of a replay."""

    scored: ScoredBatch
    # Each event's true class, as an index into `scored.classes`.
    true_indices: ClassIndices


@dataclass(frozen=True)
class Plan:
    """Replay options. `budget` is a fraction of the events, and `delay` is an event count.

    Raises `InvalidSettingsError` if either is negative, or if `budget` is not finite.
    """

    budget: float = 0.05
    delay: int = 0
    # Answers come from each row's `teachers`, and not from its `label`.
    use_teacher_votes: bool = False
    # Whether an unknown label is an error. Otherwise it is added as a class.
    has_fixed_classes: bool = False
    # Replaces the learner's query priorities with random ones, as a baseline.
    use_random_sampling: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.budget < inf:
            raise InvalidSettingsError(f"budget must be finite and >= 0, got {self.budget!r}")
        if self.delay < 0:
            raise InvalidSettingsError(f"delay must be >= 0 events, got {self.delay!r}")


class Replay:
    """Simulates a service with `settings` and `plan`. Exhaust `run`, then read the results."""

    def __init__(
        self, settings: Settings, plan: Plan, load_embedder: LoadEmbedder = reject_embedder
    ) -> None:
        self.plan = plan
        self._budget = FractionalBudget(plan.budget)
        self._batch_sizer = ReplayBatchSizer(plan.budget)
        self._oracle = SimulatedOracle(plan.use_teacher_votes)
        get_reachable = self._oracle.list_teachers if plan.use_teacher_votes else None
        # With no journal to hold a static table, it is loaded by name.
        if settings.features == "static":
            pin_table(settings, get_embedder(settings, load_embedder))
        settings = replace(settings, request_seconds=_END_OF_TIME, static_pin=None)
        self.engine = Engine.create_in_memory(settings, self._budget, load_embedder, get_reachable)
        self.ledger = self.engine.state
        self.event_count = 0
        self.abstention_count = 0
        self._correct_abstention_count = 0
        # True class by predicted class.
        self.confusion = np.zeros((len(settings.all_classes),) * 2, np.int64)
        # The true classes of the rows that are not yet scored.
        self._pending_class_indices: list[int] = []
        self._label_runs = LabelRunCounter()

    @property
    def accuracy(self) -> float:
        return float(self.confusion.trace() / self.confusion.sum())

    @property
    def balanced_accuracy(self) -> float:
        class_counts = self.confusion.sum(axis=1)
        is_seen = class_counts > 0
        return float(np.mean(self.confusion.diagonal()[is_seen] / class_counts[is_seen]))

    @property
    def prediction_coverage(self) -> float:
        """The fraction of predictions that did not abstain."""
        return 1 - self.abstention_count / self.event_count

    @property
    def covered_accuracy(self) -> float | None:
        """The accuracy of the predictions that did not abstain."""
        count = self.event_count - self.abstention_count
        correct_count = int(self.confusion.trace()) - self._correct_abstention_count
        return correct_count / count if count else None

    @property
    def mean_cost(self) -> float:
        """The cost of the served predictions for each event, by the `costs` setting."""
        cells = self.confusion.nonzero()
        costs = CostTable(self.ledger.settings).get_costs(*cells)
        return float(costs @ self.confusion[cells] / self.event_count)

    @property
    def is_sorted_by_label(self) -> bool:
        return self._label_runs.is_sorted(self.confusion.sum(axis=1))

    def compute_baseline(self) -> Baseline:
        """Return the scores of always predicting the most frequent class."""
        return compute_baseline(self.ledger.settings.all_classes, self.confusion)

    def compute_class_metrics(self) -> list[ClassMetrics]:
        """Return the precision and recall of each class."""
        return compute_class_metrics(self.ledger.settings.all_classes, self.confusion)

    def run(self, chunks: Iterable[Sequence[DatasetRow]]) -> Iterator[ReplayBatch]:
        """Score the rows of `chunks` in order, and yield each batch. Chunk sizes have no effect.

        Raise `BadRecord` for an invalid row, and `StreamAlpError` for no rows or an invalid label.
        """
        pending_rows: list[DatasetRow] = []
        for chunk in chunks:
            class_indices = self._register_labels(chunk)
            self._pending_class_indices += class_indices
            self._label_runs.add(class_indices)
            pending_rows += chunk
            yield from self._process_rows(pending_rows, min_row_count=MAX_BATCH_SIZE)
        yield from self._process_rows(pending_rows, min_row_count=1)
        if not self.event_count:
            raise StreamAlpError("there are no events to replay")
        self._reject_label_typos()
        self._finish()

    def _process_rows(self, rows: list[DatasetRow], min_row_count: int) -> Iterator[ReplayBatch]:
        """Process and remove leading `rows` until fewer than `min_row_count` remain."""
        start = 0
        while len(rows) - start >= min_row_count:
            batch = self._process_batch(rows, start)
            start += len(batch.true_indices)
            yield batch
        del rows[:start]

    def _reject_label_typos(self) -> None:
        counts = dict(
            zip(self.ledger.settings.all_classes, self.confusion.sum(axis=1), strict=True)
        )
        if not self.plan.has_fixed_classes and (pair := find_probable_typo(counts)):
            raise StreamAlpError(
                f"the label {pair[0]!r} is on only {counts[pair[0]]} of the rows and looks like a "
                f"typo for {pair[1]!r}; correct it, or list the classes with --classes"
            )

    def _predict(
        self, pending_rows: list[DatasetRow], start: int
    ) -> tuple[ScoredBatch, UnlabeledEventView]:
        mode = self.engine.models.serving.learner(DEFAULT_GROUP).batching_mode
        can_query = self._budget.get_available_tokens(self.ledger, self.event_count + 1) > 0
        size = self._batch_sizer.choose_size(mode, pending_rows, start, self.event_count, can_query)
        rows = pending_rows[start : start + size]
        batch, errors = validate_and_featurize(rows)
        raise_first_error(rows, errors)
        events = UnlabeledEventView(rows)
        scored = self.engine.predictor.predict(batch._replace(events=events))
        if self.plan.use_random_sampling:
            priority = 1 - self.engine.rng.random(len(rows))
            scored = scored._replace(scores=scored.scores._replace(priority=priority))
        size = self._batch_sizer.choose_prefix_size(mode, scored.scores, can_query)
        if size < len(rows):
            events = UnlabeledEventView(rows[:size])
            scored = scored.truncate(events)
        return scored, events

    def _process_batch(self, pending_rows: list[DatasetRow], start: int) -> ReplayBatch:
        scored, events = self._predict(pending_rows, start)
        self._budget.set_batch_size(len(events), self.event_count)
        proposals = self.engine.proposer.propose(scored, self.event_count, len(events))
        true_indices = np.array(self._pending_class_indices[: len(events)], np.int32)
        del self._pending_class_indices[: len(events)]
        np.add.at(self.confusion, (true_indices, scored.scores.labels), 1)
        self.event_count += len(events)
        if scored.abstained is not None:
            self.abstention_count += int(scored.abstained.sum())
            is_correct = true_indices == scored.scores.labels
            self._correct_abstention_count += int(is_correct[scored.abstained].sum())

        self._oracle.store_rows(proposals, events)
        self._run_coordinator(self.event_count, proposals)
        self._oracle.evict_unreferenced_rows(self.engine.coordinator.get_pending_events)
        return ReplayBatch(scored, true_indices)

    def _run_coordinator(self, answer_time: float, proposals: Sequence[Proposal] = ()) -> None:
        """Deliver the answers due at `answer_time`. The coordinator's time is the event count."""
        answers = self._oracle.pop_due_answers(answer_time)
        while True:
            for position in self.engine.coordinator.step(
                self.event_count, proposals, answers
            ).request_positions:
                self._oracle.schedule_answer(
                    self.ledger, position, self.event_count + self.plan.delay
                )
            proposals, answers = (), self._oracle.pop_due_answers(answer_time)
            if not answers:
                break
        self.engine.trainer.catch_up()

    def _finish(self) -> None:
        """Shrink the TTL to release the withheld tokens, deliver all answers, resolve all items."""
        initial_ttl = self._budget.ttl_event_count
        for remaining in range(PROPOSAL_TTL_TOKENS, -1, -1):
            self._budget.ttl_event_count = initial_ttl * remaining / (PROPOSAL_TTL_TOKENS + 1)
            self._run_coordinator(_END_OF_TIME)
        self.engine.coordinator.step(self.event_count, last=True)

    def _register_labels(self, rows: Sequence[DatasetRow]) -> list[int]:
        """Add the new classes and teachers of `rows`, and return each row's class index."""
        settings = self.ledger.settings
        changes: dict[str, object] = {}
        if self.plan.use_teacher_votes:
            names = {name: Teacher() for row in rows for name in row.teachers or ()}
            if rows and not names and not settings.teachers:
                raise StreamAlpError("these events have no `teachers` to query")
            if names.keys() - settings.teachers.keys():
                changes["teachers"] = settings.teachers | names | settings.teachers
        indices = self._index_labels(rows)
        if new_rows := [row for row, index in zip(rows, indices, strict=True) if index == _UNKNOWN]:
            row, new_labels = new_rows[0], {row.label for row in new_rows}
            if (
                None in new_labels
                or self.plan.has_fixed_classes
                or settings.group_classes
                or settings.classes == (False, True)
            ):
                raise StreamAlpError(
                    f"event {row.id!r} has the label {row.label!r}, which is not among the classes "
                    f"{list(settings.get_classes(row.task))}; list them all with --classes"
                )
            changes["classes"] = settings.classes + deduplicate_labels(
                label for label in new_labels if label is not None
            )
        if changes:
            self._configure(changes)
            indices = self._index_labels(rows)
        return indices

    def _index_labels(self, rows: Sequence[DatasetRow]) -> list[int]:
        """Return the index of each row's label in `all_classes`, or `_UNKNOWN`."""
        settings = self.ledger.settings
        catalog, labels = settings.class_catalog, [row.label for row in rows]

        @cache
        def find_index(label: Label | None, group: str = DEFAULT_GROUP) -> int:
            code = catalog.find_code(label, group)
            return _UNKNOWN if code is None else code

        if not settings.group_classes:
            return list(map(find_index, labels))
        return list(map(find_index, labels, (settings.get_group(row.task) for row in rows)))

    def _configure(self, changes: dict[str, object]) -> None:
        command = f"at-{self.ledger.position}"
        self.engine.coordinator.step(
            self.event_count, [Configure(command, msgspec.to_builtins(changes))]
        )
        if rejection := self.ledger.command_log.get_error(command):
            raise StreamAlpError(rejection)
        self.engine.trainer.catch_up()
        classes = self.ledger.settings.all_classes
        self.confusion = np.pad(self.confusion, (0, len(classes) - len(self.confusion)))
