"""The models of one group: fits them, and assigns each task to one."""

from typing import NamedTuple

import numpy as np

from stream_alp.array_types import Integers
from stream_alp.learners.mixture import hyperparameters as hp
from stream_alp.learners.mixture.examples import trim_buffer
from stream_alp.learners.mixture.history import History, get_share_limit
from stream_alp.learners.mixture.isolation import (
    Exclusion,
    choose_models,
    exclude_examples,
    find_outlier_task,
    list_candidates,
)
from stream_alp.learners.mixture.priors import EMPTY_TRANSFORM
from stream_alp.learners.mixture.refit import (
    Fit,
    Selection,
    cross_validate,
    fit_new_model,
    fit_transform,
    order_labels,
    refit_model,
)
from stream_alp.learners.mixture.state import Model
from stream_alp.learners.mixture.steps import Steps
from stream_alp.learners.mixture.training import CALIBRATING_REFIT, REFIT

# The first model excludes nothing.
NO_EXCLUSION = Exclusion(0, -1)

Models = dict[Exclusion, Model]


class Ensemble(NamedTuple):
    """The result of a refit: the models that serve, and which task each serves."""

    models: Models
    # For each task row, the position in `models` of the one that serves it.
    model_indices: Integers
    # For each task whose labels are not all admitted to the shared weights, the first that is not.
    pending: list[Exclusion]
    is_change_refuted: bool


def fit_ensemble(
    history: History,
    label_count: int,
    unlabeled_count: int,
    previous: Models,
    needs_transform: bool,
    is_balanced: bool,
) -> Steps[Ensemble]:
    """Fit to the first `label_count` labels and `unlabeled_count` unlabeled examples.

    With no `previous` models, the result depends only on the history, which it leaves unchanged.
    """
    schedule, serving = history.schedule[0], list(previous)
    selection = Selection(np.arange(label_count), np.arange(unlabeled_count))
    is_check_due = len(previous) != 1 or label_count >= hp.CHECK_GROWTH * schedule["check_index"]
    if is_check_due and previous:
        schedule["check_index"] = label_count
    share = hp.MAX_TASK_SHARE if is_check_due else get_share_limit(schedule["task_count"])
    candidates = list(list_candidates(history, selection, share, serving))
    needs_shuffle = bool(candidates) or not previous
    order = order_labels(trim_buffer(history.labeled, label_count), needs_shuffle)
    selection = selection._replace(labeled=order)

    if previous:
        transform = previous[NO_EXCLUSION].transform
        if needs_transform or candidates:
            transform = yield from fit_transform(history, selection, transform)
        is_uncalibrated = schedule["private_label_count"] > hp.MAX_UNCALIBRATED_SHARE * label_count
        mode = CALIBRATING_REFIT if candidates or is_uncalibrated else REFIT
        baseline = yield from refit_model(
            previous[NO_EXCLUSION], history, selection, transform, mode
        )
    else:
        transform = yield from fit_transform(
            history, selection, EMPTY_TRANSFORM, hp.NEW_TOPIC_ROUNDS
        )
        baseline = yield from fit_new_model(history, selection, transform, is_balanced)

    outlier = find_outlier_task(history, order, baseline) if is_check_due else None
    if outlier is not None and outlier not in dict(candidates):
        candidates.append(Exclusion(outlier, 0))
    fits = {}
    for exclusion in candidates:
        if fit := (yield from _fit_candidate(history, selection, exclusion, previous, baseline)):
            fits[exclusion] = fit
    choices, pending = choose_models(history, order, baseline, fits, serving)
    choices[history.usage["owner"] != np.arange(len(choices))] = 0
    used = np.union1d(choices, 0)
    numbered_fits = enumerate(({NO_EXCLUSION: baseline} | fits).items())
    models = {key: fit.model for position, (key, fit) in numbered_fits if position in used}
    return Ensemble(models, np.searchsorted(used, choices), pending, baseline.is_change_refuted)


def _fit_candidate(
    history: History, selection: Selection, exclusion: Exclusion, previous: Models, baseline: Fit
) -> Steps[Fit | None]:
    """Return the model with `exclusion`, or None if part of the labels shows that it would lose."""
    source, kept = previous.get(exclusion), exclude_examples(history, selection, exclusion)
    if source is None and exclusion.first_index and previous:
        source = previous[NO_EXCLUSION]._replace(tasks=previous[NO_EXCLUSION].tasks.copy())
        # The labels that are left out must not set the task's role either.
        record = source.tasks[exclusion.task]
        record["role_likelihoods"] = record["refit_likelihoods"]
    if source is None:
        transform = yield from fit_transform(
            history, kept, baseline.model.transform, hp.CANDIDATE_TOPIC_ROUNDS
        )
    else:
        transform = yield from fit_transform(history, kept, source.transform)

    def fit_to(examples: Selection) -> Steps[Fit]:
        if source is not None:
            return refit_model(source, history, examples, transform, CALIBRATING_REFIT)
        return fit_new_model(
            history, examples, transform, bool(baseline.model.group["is_balanced"][0])
        )

    owners = history.usage["owner"][history.labeled.tasks[selection.labeled]]
    size = np.searchsorted(np.cumsum(owners != exclusion.task), hp.SCREENING_PEER_LABELS)
    if exclusion not in previous and 2 * size < len(owners):
        prefix = selection._replace(labeled=selection.labeled[:size])
        fit = yield from fit_to(exclude_examples(history, prefix, exclusion))
        if not choose_models(history, prefix.labeled, baseline, {exclusion: fit}, [])[0].any():
            return None
        source = fit.model
    fit = yield from fit_to(kept)
    # With few labels, predictions made along the way understate how good the final model is.
    if not exclusion.first_index and len(kept.labeled) < hp.MAX_CROSS_VALIDATED_LABELS:
        fit = yield from cross_validate(fit, history, kept)
    return fit
