"""Checks at a refit whether a dominant task harms the others, and shields them if so.

The first model learns every example. For each dominant task, candidates leave out its examples
that no check has admitted yet, or all of them. Each of the other tasks is then served by the model
that predicted their labels best, each label before it was learned.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stream_alp.array_types import ClassIndices, Doubles, Flags, Integers
from stream_alp.learners.mixture import hyperparameters as hp
from stream_alp.learners.mixture.examples import trim_buffer
from stream_alp.learners.mixture.history import History, count_earlier_labels
from stream_alp.learners.mixture.refit import Fit, Selection


class Exclusion(NamedTuple):
    """The examples of `task` that a model leaves out: those from label `first_index` on."""

    task: int
    first_index: int


def _exceeds_share(tasks: Integers, sizes: Integers, task_count: int, share: float) -> Flags:
    """Return which tasks have more than `share` of the examples' `sizes`, beyond chance."""
    totals = np.bincount(tasks, sizes, task_count)
    return totals > float(share * totals.sum() + np.sqrt(np.sum(sizes**2)))


def _find_dominant_tasks(history: History, selection: Selection, share: float) -> dict[int, bool]:
    """Return the tasks with too many labels, examples or features; True if not only recently."""
    label_count, task_count = len(selection.labeled), len(history.usage)
    labeled = trim_buffer(history.labeled, label_count)
    unlabeled = trim_buffer(history.unlabeled, len(selection.unlabeled))
    tasks = history.usage["owner"][np.append(labeled.tasks, unlabeled.tasks)]
    is_label = np.arange(len(tasks)) < label_count
    lengths = np.append(np.diff(labeled.row_offsets), np.diff(unlabeled.row_offsets))
    indices = np.append(labeled.label_indices, unlabeled.label_indices)
    is_new = indices >= count_earlier_labels(history, history.schedule["refit_index"][0])
    overall, recently = np.zeros((2, task_count), np.bool_)
    for sizes in is_label.astype(np.int64), np.ones_like(lengths), lengths:
        overall |= _exceeds_share(tasks, sizes, task_count, share)
        if is_new.sum() >= hp.MIN_NEW_EXAMPLES:
            new_share = max(share, hp.NEW_EXAMPLE_SHARE)
            recently |= _exceeds_share(tasks, sizes * is_new, task_count, new_share)
    peer_counts = label_count - np.bincount(tasks[is_label], minlength=task_count)
    dominant = np.flatnonzero((overall | recently) & (peer_counts >= hp.MIN_PEER_LABELS))
    return {task: bool(overall[task]) for task in dominant.tolist()}


def find_outlier_task(history: History, order: Integers, baseline: Fit) -> int | None:
    """Return the sizable task whose labels `baseline` predicted clearly worse than the others'.

    Such a task may contradict the rest, and so do harm with less than a dominant share.
    """
    order = order[order >= history.schedule["change_index"][0]]
    owners = history.usage["owner"][history.labeled.tasks[order]]
    counts = np.bincount(owners)
    is_sizable = (counts > hp.MIN_OUTLIER_SHARE * len(order)) & (counts < len(order) / 2)
    if not is_sizable.any():
        return None
    losses = -np.log(baseline.probabilities[order] + hp.LIKELIHOOD_FLOOR)
    excess = np.bincount(owners, losses - losses.mean()) / np.maximum(counts, 1)
    excess *= np.sqrt(np.minimum(counts, hp.MAX_OUTLIER_LABELS))
    task = int(np.argmax(excess * is_sizable))
    return task if is_sizable[task] and excess[task] > hp.OUTLIER_Z * losses.std() else None


def exclude_examples(history: History, selection: Selection, exclusion: Exclusion) -> Selection:
    """Return `selection` without the examples that `exclusion` leaves out."""
    task, first_index = exclusion
    labeled, unlabeled = selection
    is_own_label = history.usage["owner"][history.labeled.tasks[labeled]] == task
    late_index = min(first_index, history.schedule["refit_index"][0])
    is_late = history.unlabeled.label_indices[unlabeled] >= count_earlier_labels(
        history, late_index
    )
    return Selection(
        labeled[~(is_own_label & (labeled >= first_index))],
        unlabeled[~((history.unlabeled.tasks[unlabeled] == task) & is_late)],
    )


def _is_clearly_smaller(part: Selection, whole: Selection) -> bool:
    pairs = zip(part, whole, strict=True)
    return any(
        len(subset) < (1 - hp.MIN_CANDIDATE_DIFFERENCE) * len(others) for subset, others in pairs
    )


def list_candidates(
    history: History, selection: Selection, share: float, serving: list[Exclusion]
) -> Iterator[Exclusion]:
    """Yield the exclusions worth trying, each task's mildest first.

    They are for the tasks above `share`, and for those that a `serving` model already limits.
    """
    if np.count_nonzero(np.bincount(history.labeled.labels[selection.labeled])) < 2:
        return
    tasks = {task: not first_index for task, first_index in serving if first_index >= 0}
    for task, is_overall in _find_dominant_tasks(history, selection, share).items():
        tasks[task] = is_overall or tasks.get(task, False)
    for task, is_overall in tasks.items():
        first_index = min(history.usage["first_private_index"][task], len(selection.labeled))
        recent, complete = Exclusion(task, int(first_index)), Exclusion(task, 0)
        kept = exclude_examples(history, selection, recent)
        if _is_clearly_smaller(kept, selection):
            yield recent
        else:
            kept = selection
        if is_overall and _is_clearly_smaller(exclude_examples(history, selection, complete), kept):
            yield complete


def _weigh_labels(labels: ClassIndices, is_own: Flags, is_admitted: Flags) -> Doubles:
    """Return how much each label, in training order, counts in judging the task that `is_own`.

    Its admitted labels count too, since its peers rely on them, but only in the peers' class
    proportions: otherwise the first class of a sorted file would outvote the second.
    """
    is_witness = is_own & is_admitted
    peer_counts = np.bincount(labels[~is_own], minlength=labels.max(initial=0) + 1)
    own_counts = np.bincount(labels[is_witness], minlength=len(peer_counts))
    ratios = own_counts / np.maximum(peer_counts, 1)
    by_class = (
        ratios[peer_counts > 0].min(initial=len(labels))
        / np.maximum(ratios, 1e-9)
        * (peer_counts > 0)
    )
    weights: Doubles = np.where(is_own, by_class[labels] * is_witness, 1)
    # Later predictions come from a model that is closer to the final one.
    return weights * np.linspace(0, 1, len(labels))


def _measure_advantage(
    owners: Integers, task: int, gains: Doubles, head_starts: Doubles
) -> Doubles:
    """Return for each task row the evidence for a candidate that limits `task`, in nats.

    `gains` has its weighted log-likelihood ratio for each label, and `owners` each label's task.
    `head_starts` are in standard errors, by task row.
    """
    by_task = np.bincount(owners, gains, len(head_starts))
    admitted_gain, by_task[task] = by_task[task], 0
    # No peer counts for more than the second strongest, so none can move another by itself.
    limit = np.sort(np.abs(by_task))[-2]
    limited = by_task.clip(-limit, limit)
    advantage: Doubles = admitted_gain + limited.sum() - limited + by_task
    advantage += head_starts * np.sqrt(np.sum(gains**2))
    advantage[task] = -np.inf
    return advantage


def choose_models(
    history: History,
    order: Integers,
    baseline: Fit,
    fits: dict[Exclusion, Fit],
    serving: list[Exclusion],
) -> tuple[Integers, list[Exclusion]]:
    """Choose among `baseline` and the candidates `fits`, which learned the labels `order`.

    Returns for each task row 0, or 1 + a position in `fits`. Also returns, for each task that some
    peer rejects, its mildest exclusion that a peer preferred to the baseline.
    """
    usage, owners = history.usage, history.usage["owner"][history.labeled.tasks[order]]
    choices = np.zeros(len(usage), np.int64)
    pending: list[Exclusion] = []
    limited_tasks = [0, *(exclusion.task for exclusion in fits)]
    probabilities = np.array([fit.probabilities[order] for fit in (baseline, *fits.values())])
    scores = np.log(probabilities.astype(np.float64) + hp.LIKELIHOOD_FLOOR)
    for position, exclusion in enumerate(fits, 1):
        task, first_index = exclusion
        # Leaving out only what is not yet admitted keeps what has been serving.
        is_current = first_index > 0 or usage["first_private_index"][task] == 0
        is_incumbent = np.full(len(usage), is_current)
        weights = _weigh_labels(history.labeled.labels[order], owners == task, order < first_index)
        if exclusion in serving:
            is_incumbent |= usage["model_index"] == serving.index(exclusion)
        for rival in np.unique(choices):
            gains = weights * (scores[position] - scores[rival])
            if limited_tasks[rival] != task:
                gains[owners == limited_tasks[rival]] = 0
            # The baseline has no head start: it is the one that may do harm.
            head_starts = hp.HYSTERESIS * np.where(is_incumbent, 1.0, -1.0 if rival else 0.0)
            advantage = _measure_advantage(owners, task, gains, head_starts)
            choices[(choices == rival) & (advantage > 0)] = position
        if position in choices and task not in dict(pending):
            pending.append(exclusion)
    return choices, pending
