"""Fits each voter's skill from the agreement between voters, and from any gold labels.

A voter of skill s knows the class with probability s, and otherwise samples from their guess
distribution. If s is negative, a voter who knows gives another class. With two classes this covers
any confusion matrix.

A skill is a distribution over `SKILL_GRID`, so it can be bimodal: accurate or inverted. Each vote
is evaluated against the other votes on its item (leave-one-out).
"""

from typing import NamedTuple

import numpy as np

from stream_alp.array_types import Doubles, Flags, Integers

SKILL_GRID = np.array(
    [-0.95, -0.75, -0.5, -0.25, 0, 0.15, 0.3, 0.45, 0.58, 0.7, 0.8, 0.88, 0.94, 0.98]
)
_KNOW_PROBABILITIES = np.maximum(SKILL_GRID, 0)
_INVERT_PROBABILITIES = np.maximum(-SKILL_GRID, 0)
_GUESS_PROBABILITIES = 1 - np.abs(SKILL_GRID)
_ITERATION_COUNT = 8
# For each class, in a voter's guess distribution and in the class priors.
_GUESS_PSEUDOCOUNT = 3.0
_CLASS_PSEUDOCOUNT = 10.0
NO_GOLD = -1
_GOLD_LOG_ODDS = 100.0


def _normalize(weights: Doubles) -> Doubles:
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def _build_gaussian_kernel(width: float) -> Doubles:
    return _normalize(np.exp(-0.5 * ((SKILL_GRID[:, None] - SKILL_GRID) / width) ** 2))


# Agreement cannot distinguish two accurate voters from two inverted ones, so the priors do:
# teachers are mostly accurate, and the model may be uninformative or inverted on a whole task.
_TEACHER_PRIOR = _normalize(np.array([1, 1, 0.5, 0.5, 5, 4, 5, 8, 12, 16, 16, 13, 10, 8]))
_MODEL_PRIOR = _normalize(np.array([3, 3, 4, 6, 14, 12, 11, 10, 9, 8, 7, 5, 4, 4.0]))
# From a voter's overall skill (row) to their skill on one task (column).
_TEACHER_TRANSITIONS = _normalize(
    (0.75 * _build_gaussian_kernel(0.06) + 0.25 * _build_gaussian_kernel(0.4))
    * ((SKILL_GRID == 0) | ((SKILL_GRID[:, None] < 0) == (SKILL_GRID < 0)))
)
_MODEL_TRANSITIONS = 0.7 * _build_gaussian_kernel(0.15) + 0.3 * _MODEL_PRIOR


class VoteTable(NamedTuple):
    """Votes as columns of indices, sorted by cell. A cell is one voter on one task."""

    items: Integers
    cells: Integers
    labels: Integers
    task_by_item: Integers
    # The known class index, or NO_GOLD.
    gold_by_item: Integers
    voter_by_cell: Integers
    # The voters before this index are the model's confidence bands.
    first_teacher_index: int
    voter_count: int
    class_count: int


class SkillFit(NamedTuple):
    """The fitted parameters. The last voter and the last task are ones that have no votes."""

    # Distributions over `SKILL_GRID`: for each cell, and for each voter on an unseen task.
    cell_skills: Doubles
    voter_skills: Doubles
    # By voter, skill and class.
    guess_distributions: Doubles
    # By task and class.
    class_priors: Doubles
    # The probability that each vote is correct.
    correct_probabilities: Doubles


def fit_skills(votes: VoteTable) -> SkillFit:
    """Alternate between the items' posteriors and the voters' skills."""
    items, cells, labels, class_count = votes.items, votes.cells, votes.labels, votes.class_count
    voters, voter_count = votes.voter_by_cell[cells], votes.voter_count + 1
    cell_offsets = np.flatnonzero(np.diff(cells, prepend=-1))
    task_count = int(votes.task_by_item.max(initial=-1)) + 2
    vote_indices = np.arange(len(items))
    label_counts = np.zeros((voter_count, class_count))
    np.add.at(label_counts, (voters, labels), 1)

    class_priors = np.full((task_count, class_count), 1 / class_count)
    gold_items = np.flatnonzero(votes.gold_by_item != NO_GOLD)
    weights = np.where(voters < votes.first_teacher_index, 0.3, 1.5)
    for _ in range(_ITERATION_COUNT):
        logits = np.log(class_priors)[votes.task_by_item]
        np.add.at(logits, (items, labels), weights)
        logits[gold_items, votes.gold_by_item[gold_items]] += _GOLD_LOG_ODDS
        posteriors = softmax(logits)
        held_out_logits = logits[items]
        held_out_logits[vote_indices, labels] -= weights
        held_out_posteriors = softmax(held_out_logits)

        task_counts = _sum_by_group(votes.task_by_item, posteriors, task_count)
        overall_prior = _normalize(task_counts.sum(axis=0) + _CLASS_PSEUDOCOUNT)
        class_priors = _normalize(task_counts + _CLASS_PSEUDOCOUNT * class_count * overall_prior)
        expected_counts = _sum_by_group(voters, held_out_posteriors, voter_count)
        guesses = _fit_guess_distributions(label_counts, expected_counts)
        if_correct, if_wrong = compute_vote_probabilities(guesses[voters, :, labels], class_count)
        support = held_out_posteriors[vote_indices, labels][:, None]
        likelihoods = support * if_correct + (1 - support) * if_wrong
        cell_log_likelihoods = np.add.reduceat(np.log(likelihoods), cell_offsets)
        cell_skills, voter_skills = _pool_tasks(cell_log_likelihoods, votes)
        held_out_skills = cell_skills[cells] / likelihoods
        weights = np.log(
            np.vecdot(held_out_skills, if_correct) / np.vecdot(held_out_skills, if_wrong)
        )
    return SkillFit(cell_skills, voter_skills, guesses, class_priors, posteriors[items, labels])


def compute_vote_probabilities(guesses: Doubles, class_count: int) -> tuple[Doubles, Doubles]:
    """Return, by skill, the probability of a vote if it is the true class, and if it is not.

    `guesses` is the probability of that vote under the voter's guess distribution.
    """
    guessed = _GUESS_PROBABILITIES * guesses
    return guessed + _KNOW_PROBABILITIES, guessed + _INVERT_PROBABILITIES / (class_count - 1)


def softmax(logits: Doubles) -> Doubles:
    """Return probabilities from `logits`, along the last axis."""
    return _normalize(np.exp(logits - logits.max(axis=-1, keepdims=True)))


def _fit_guess_distributions(label_counts: Doubles, expected_counts: Doubles) -> Doubles:
    """Return the distribution of the votes that knowing the class does not explain."""
    totals, class_count = expected_counts.sum(axis=1, keepdims=True), expected_counts.shape[1]
    inverted_counts = (totals - expected_counts) / (class_count - 1)
    explained_counts = (
        _KNOW_PROBABILITIES[:, None] * expected_counts[:, None]
        + _INVERT_PROBABILITIES[:, None] * inverted_counts[:, None]
    )
    return _normalize(np.maximum(label_counts[:, None] - explained_counts, 0) + _GUESS_PSEUDOCOUNT)


def _pool_tasks(cell_log_likelihoods: Doubles, votes: VoteTable) -> tuple[Doubles, Doubles]:
    """Return the cells' and the voters' skills, partially pooled across each voter's tasks."""
    likelihoods = softmax(cell_log_likelihoods)
    is_model = np.arange(votes.voter_count + 1)[:, None] < votes.first_teacher_index
    is_model_cell = is_model[votes.voter_by_cell]
    cell_evidence = np.log(
        np.where(
            is_model_cell, likelihoods @ _MODEL_TRANSITIONS.T, likelihoods @ _TEACHER_TRANSITIONS.T
        )
        + 1e-300
    )
    voter_logits = np.log(np.where(is_model, _MODEL_PRIOR, _TEACHER_PRIOR))
    voter_logits += _sum_by_group(votes.voter_by_cell, cell_evidence, votes.voter_count + 1)

    def predict_task_skills(logits: Doubles, is_model_row: Flags) -> Doubles:
        skills = softmax(logits)
        return np.where(is_model_row, skills @ _MODEL_TRANSITIONS, skills @ _TEACHER_TRANSITIONS)

    priors = predict_task_skills(voter_logits[votes.voter_by_cell] - cell_evidence, is_model_cell)
    return _normalize(priors * likelihoods + 1e-300), predict_task_skills(voter_logits, is_model)


def _sum_by_group(groups: Integers, rows: Doubles, group_count: int) -> Doubles:
    return np.column_stack([np.bincount(groups, column, group_count) for column in rows.T])
