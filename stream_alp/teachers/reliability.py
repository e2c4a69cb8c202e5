"""Each teacher's reliability, overall and by task, fitted to the votes in a JournalState."""

from bisect import bisect
from collections import Counter
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import islice
from math import log
from typing import NamedTuple

import numpy as np

from stream_alp.array_types import Doubles
from stream_alp.messages.class_index import ClassIndex
from stream_alp.settings import Settings
from stream_alp.state import JournalState, StoredItem
from stream_alp.state.clock import HOUR
from stream_alp.teachers.gold import select_gold_labels
from stream_alp.teachers.skill import (
    NO_GOLD,
    SKILL_GRID,
    VoteTable,
    compute_vote_probabilities,
    fit_skills,
    softmax,
)

# Fitting only the latest items bounds the time of a fit, and lets a teacher's skill change.
MAX_FITTED_ITEMS = 20_000
_MAX_ITEMS_TIMES_CLASSES = 200_000
# The model is refitted when the vote count has grown by this fraction.
REFIT_GROWTH = 0.05
_VOTE_COUNT_OFFSET = 50
# The served prediction is one more voter for each confidence band. A band's skill is fitted like a
# teacher's, so miscalibrated confidence does no harm.
_BAND_EDGES = (0.6, 0.75, 0.9)
_BAND_COUNT = len(_BAND_EDGES) + 1
_RESPONSE_PSEUDOCOUNT = 5

# A teacher's name, or the index of a confidence band.
Voter = str | int


class TeacherEstimates(NamedTuple):
    """Estimates for some teachers on one task, with one row for each teacher."""

    skill: Doubles
    skill_std: Doubles
    guess_distribution: Doubles
    # The fraction of their replies that are not skips.
    response_rate: Doubles


class VoteCounts(NamedTuple):
    """A teacher's votes: those expected to be correct, all, and those with another to compare."""

    correct: float = 0.0
    total: float = 0.0
    compared: float = 0.0


class TeacherReliabilityModel:
    """One fit to the votes on `items`, whose tasks all have `classes`."""

    def __init__(
        self, settings: Settings, classes: ClassIndex, items: Sequence[StoredItem]
    ) -> None:
        self.classes = classes.labels
        self.get_class_index = cache(classes.get_index)
        self._class_count = len(classes.labels)
        self._is_balanced = settings.metric == "balanced"
        self._authoritative_teachers = settings.authoritative_teachers
        self._voter_indices: dict[Voter, int] = {band: band for band in range(_BAND_COUNT)}
        self._task_indices: dict[str, int] = {}
        self._cell_indices: dict[tuple[int, int], int] = {}
        self._skip_counts: Counter[tuple[str, str]] = Counter()
        self._votes = self._build_vote_table(items)
        self._cell_vote_counts = np.bincount(self._votes.cells)
        self._fit = fit_skills(self._votes)
        self._get_weights = lru_cache(2**14)(self._compute_weights)
        self.estimate_teachers = lru_cache(2**8)(self._estimate_teachers)

    def compute_evidence(self, item: StoredItem) -> dict[int, float]:
        """Return, for each class index that teachers voted for, the log-odds that they add."""
        evidence: dict[int, float] = {}
        for teacher, index in self._list_teacher_votes(item):
            weight = self._get_weights(teacher, item.event.task)[index]
            evidence[index] = evidence.get(index, 0.0) + weight
        return evidence

    def compute_posterior(self, item: StoredItem) -> Doubles:
        """Return each class's probability. The served prediction is ignored for an audited item."""
        task = item.event.task
        logits = np.log(self._fit.class_priors[self._task_indices.get(task, -1)])
        if self._is_balanced:
            logits[:] = 0
        if not item.audited:
            for band, index in self._list_model_votes(item):
                logits[index] += self._get_weights(band, task)[index]
        for index, weight in self.compute_evidence(item).items():
            logits[index] += weight
        return softmax(logits)

    def count_correct_votes(self) -> dict[tuple[str, str | None], VoteCounts]:
        """Return the counts by teacher and task. A task of None is overall."""
        votes = self._votes
        voters = votes.voter_by_cell[votes.cells]
        teacher_counts = np.bincount(votes.items, voters >= _BAND_COUNT)
        teacher_counts += votes.gold_by_item[: len(teacher_counts)] != NO_GOLD
        is_compared = (voters >= _BAND_COUNT) & (teacher_counts[votes.items] > 1)
        names, tasks = list(map(str, self._voter_indices)), list(self._task_indices)
        counts: dict[tuple[str, str | None], VoteCounts] = {}
        for groups, keys in (
            (voters, [(name, None) for name in names]),
            (votes.cells, [(names[voter], tasks[task]) for voter, task in self._cell_indices]),
        ):
            correct_counts = np.bincount(groups, self._fit.correct_probabilities)
            vote_counts, compared_counts = np.bincount(groups), np.bincount(groups, is_compared)
            for group in np.flatnonzero(compared_counts):
                columns = correct_counts, vote_counts, compared_counts
                counts[keys[group]] = VoteCounts(*(float(column[group]) for column in columns))
        return counts

    def _build_vote_table(self, items: Sequence[StoredItem]) -> VoteTable:
        voters, tasks, cells = self._voter_indices, self._task_indices, self._cell_indices
        rows, task_by_item = [], []
        for item_index, item in enumerate(items):
            task_index = tasks.setdefault(item.event.task, len(tasks))
            task_by_item.append(task_index)
            votes: list[tuple[Voter, int]] = [*self._list_teacher_votes(item)]
            if len(votes) < len(item.votes):
                names = (vote.teacher or "" for vote in item.votes if vote.label is None)
                self._skip_counts.update((name, item.event.task) for name in names)
            if votes:
                votes += self._list_model_votes(item)
            for voter, class_index in votes:
                cell = voters.setdefault(voter, len(voters)), task_index
                rows.append((item_index, cells.setdefault(cell, len(cells)), class_index))
        table = np.array(rows, np.intp).reshape(-1, 3)
        gold_labels = select_gold_labels(items, self._authoritative_teachers)
        gold = [None if label is None else self.get_class_index(label) for label in gold_labels]
        columns = table[np.argsort(table[:, 1], kind="stable")].T.copy()
        return VoteTable(
            items=columns[0],
            cells=columns[1],
            labels=columns[2],
            task_by_item=np.array(task_by_item, np.intp),
            gold_by_item=np.array([NO_GOLD if x is None else x for x in gold], np.intp),
            voter_by_cell=np.array([voter for voter, _ in cells], np.intp),
            first_teacher_index=_BAND_COUNT,
            voter_count=len(voters),
            class_count=self._class_count,
        )

    def _list_teacher_votes(self, item: StoredItem) -> list[tuple[str, int]]:
        """Authoritative teachers are excluded, because their skill is given."""
        return [
            (vote.teacher or "", index)
            for vote in item.votes
            if vote.teacher not in self._authoritative_teachers
            and vote.label is not None
            and (index := self.get_class_index(vote.label)) is not None
        ]

    def _list_model_votes(self, item: StoredItem) -> list[tuple[int, int]]:
        prediction = item.prediction
        if prediction is None or (index := self.get_class_index(prediction.label)) is None:
            return []
        return [(bisect(_BAND_EDGES, prediction.confidence), index)]

    def _get_cell(self, voter: Voter, task: str) -> tuple[Doubles, Doubles, int]:
        """Return the voter's skill distribution, guess distributions and vote count on `task`."""
        voter_index = self._voter_indices.get(voter, -1)
        guesses = self._fit.guess_distributions[voter_index]
        cell = self._cell_indices.get((voter_index, self._task_indices.get(task, -1)))
        if voter in self._authoritative_teachers:
            return np.eye(len(SKILL_GRID))[-1], guesses, 0
        if cell is None:
            return self._fit.voter_skills[voter_index], guesses, 0
        return self._fit.cell_skills[cell], guesses, self._cell_vote_counts[cell]

    def _compute_weights(self, voter: Voter, task: str) -> list[float]:
        skills, guesses, _ = self._get_cell(voter, task)
        if_correct, if_wrong = compute_vote_probabilities(guesses.T, self._class_count)
        return list(np.log((if_correct @ skills) / (if_wrong @ skills)).tolist())

    def _estimate_teachers(self, teachers: tuple[str, ...], task: str) -> TeacherEstimates:
        cells = (self._get_cell(name, task) for name in teachers)
        skills, guesses, vote_counts = map(np.array, zip(*cells, strict=True))
        mean = skills @ SKILL_GRID
        skip_counts = np.array([self._skip_counts[name, task] for name in teachers])
        response_counts = vote_counts + _RESPONSE_PSEUDOCOUNT
        return TeacherEstimates(
            mean,
            np.sqrt(np.maximum(skills @ SKILL_GRID**2 - mean**2, 0)),
            np.einsum("ts,tsk->tk", skills, guesses),
            response_counts / (response_counts + skip_counts),
        )


class Epoch(NamedTuple):
    """A cache key that changes with each command, each hour and each growth of the vote count."""

    command_count: int
    hour: int
    growth_step: int


def compute_epoch(state: JournalState, growth: float) -> Epoch:
    """`growth` is the fraction of new votes in a fit that starts a new epoch."""
    vote_count = state.vote_count
    log_count = log(min(vote_count, MAX_FITTED_ITEMS) + _VOTE_COUNT_OFFSET)
    log_count += max(vote_count / MAX_FITTED_ITEMS - 1, 0)
    return Epoch(len(state.command_log), int(state.time // HOUR), int(log_count / log(1 + growth)))


class ReliabilityCache:
    """The fits that routing and aggregation share: one for each class list, made on first use.

    They use the votes that `state` holds, which exclude retracted and erased ones.
    """

    def __init__(self, state: JournalState) -> None:
        self._state = state
        self._epoch: Epoch | None = None
        self._vote_count = 0
        self._items: dict[ClassIndex, dict[int, StoredItem]] = {}
        self._models: dict[ClassIndex, TeacherReliabilityModel] = {}

    def get_model(self, task: str) -> TeacherReliabilityModel:
        """Return this epoch's model for the classes of `task`. It may lack the latest votes."""
        self._synchronize()
        return self._fit(self._state.settings.get_class_index(task))

    def list_models(self) -> list[TeacherReliabilityModel]:
        """Return the model of each class list that has votes."""
        self._synchronize()
        return list(map(self._fit, self._items))

    def list_fitted_ids(self) -> list[int]:
        """Include the latest votes in the models, and return the items that they are fitted to."""
        self._synchronize(is_forced=self._state.vote_count != self._vote_count)
        return [item_id for items in self._items.values() for item_id in items]

    def _synchronize(self, is_forced: bool = False) -> None:
        state = self._state
        epoch = compute_epoch(state, REFIT_GROWTH)
        if epoch == self._epoch and not is_forced:
            return
        self._epoch, self._vote_count, self._items, self._models = epoch, state.vote_count, {}, {}
        cell_count = 0
        for item_id, item in islice(state.item_store.iter_voted_newest_first(), MAX_FITTED_ITEMS):
            classes = state.settings.get_class_index(item.event.task)
            if (cell_count := cell_count + len(classes.labels)) > _MAX_ITEMS_TIMES_CLASSES:
                break
            self._items.setdefault(classes, {})[item_id] = item

    def _fit(self, classes: ClassIndex) -> TeacherReliabilityModel:
        if classes not in self._models:
            items = list(self._items.get(classes, {}).values())
            self._models[classes] = TeacherReliabilityModel(self._state.settings, classes, items)
        return self._models[classes]
