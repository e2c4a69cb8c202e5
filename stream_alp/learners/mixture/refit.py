"""Learns stored labels again, on a better transform and with what is now known of roles."""

from typing import NamedTuple

import numpy as np

from stream_alp.array_types import Doubles, Flags, Floats, Integers
from stream_alp.learners.mixture import hyperparameters as hp
from stream_alp.learners.mixture.examples import (
    ExampleBuffer,
    concatenate_examples,
    dequantize_embeddings,
    get_sparse_rows,
    limit_copies,
    rank_within_groups,
    sample_fairly,
    select_examples,
    select_fairly,
)
from stream_alp.learners.mixture.history import History
from stream_alp.learners.mixture.priors import (
    EMPTY_TRANSFORM,
    compute_dense_covariance,
    compute_role_prior,
    create_biases,
    create_embedding_covariance,
    create_model,
    create_weights,
    estimate_gains,
)
from stream_alp.learners.mixture.prototypes import (
    DESCRIPTION,
    PROTOTYPE,
    Prototypes,
    create_prototypes,
    scale_prototypes,
)
from stream_alp.learners.mixture.scoring import NO_DRAWS, allocate_scores, score_rows
from stream_alp.learners.mixture.state import (
    EVENT_RATES,
    LABEL_RATES,
    MEAN,
    OPPOSED,
    PEERS,
    PEERS_AND_SELF,
    PRIVATE_MEAN,
    VARIANCE_REDUCTION,
    Handle,
    Model,
    create_handle,
)
from stream_alp.learners.mixture.steps import Steps
from stream_alp.learners.mixture.training import (
    CALIBRATING_REFIT,
    REFIT,
    register_tasks,
    train_stored,
)
from stream_alp.learners.mixture.transform.embeddings import fit_embeddings
from stream_alp.learners.mixture.transform.encoder import FeatureTransform
from stream_alp.learners.mixture.transform.numeric import fit_columns
from stream_alp.learners.mixture.transform.topics import fit_topics

# Between kernel calls, Python handles signals and a worker scores events. A call learns this many
# labels, divided by the number of classes.
_CLASS_LABELS_PER_STEP = 2_048


class Selection(NamedTuple):
    """The examples that a model is fitted to, as indices into the history's buffers."""

    # In training order.
    labeled: Integers
    unlabeled: Integers


class Fit(NamedTuple):
    """A fitted model, with what its training pass showed."""

    model: Model
    # By label index: each label's probability before it was learned; 1 where it was not.
    probabilities: Floats
    # Whether the labels since the group's last change show that nothing changed.
    is_change_refuted: bool


def order_labels(labeled: ExampleBuffer, needs_shuffle: bool) -> Integers:
    """Return a training order for all of the trimmed buffer `labeled`.

    A young model chose each label for what the earlier ones left open, which a shuffle would lose.
    So it keeps the order of arrival and only spreads each class evenly, unless tasks came in runs.
    """
    tasks, labels = labeled.tasks, labeled.labels
    if len(tasks) > 64:
        by_chance = np.sum((np.bincount(tasks) / len(tasks)) ** 2)
        needs_shuffle |= bool(np.mean(tasks[1:] == tasks[:-1]) > (1 + by_chance) / 2)
    if needs_shuffle or len(tasks) > 2 * hp.MAX_TRANSFORM_LABEL_WEIGHT:
        return np.random.default_rng(0).permutation(len(tasks))
    ranks = rank_within_groups(labels.astype(np.int64))
    return np.argsort((ranks + 0.5) / np.bincount(labels)[labels], kind="stable")


def fit_transform(
    history: History, selection: Selection, previous: FeatureTransform, round_count: int = 1
) -> Steps[FeatureTransform]:
    """Return the transform of a fair sample of `selection`.

    Its topics start from `previous`, and improve with each of `round_count` rounds.
    """
    indices = np.sort(selection.labeled)
    if len(selection.unlabeled):
        indices = indices[indices >= history.schedule["change_index"][0]]
    indices = limit_copies(history.labeled, indices, hp.MAX_TRANSFORM_COPIES)
    indices = select_fairly(history.labeled, indices, hp.MAX_TRANSFORM_LABEL_WEIGHT)
    # An earlier vocabulary keeps its words, but the topics go to the current one.
    is_earlier = indices < history.schedule["vocabulary_index"][0]
    labeled = select_examples(history.labeled, np.append(indices[~is_earlier], indices[is_earlier]))
    sample = limit_copies(history.unlabeled, selection.unlabeled, hp.MAX_TRANSFORM_COPIES)
    unlabeled = sample_fairly(history.unlabeled, sample, hp.MAX_UNLABELED_WEIGHT)
    examples = concatenate_examples(unlabeled, labeled)
    rows, tasks = get_sparse_rows(examples), history.usage["owner"][examples.tasks]
    yield
    transform = fit_columns(fit_embeddings(EMPTY_TRANSFORM, examples.embeddings), rows, tasks)
    for _ in range(round_count):
        yield
        previous = yield from fit_topics(
            transform, rows, rows.size - int(is_earlier.sum()) or rows.size, previous
        )
    yield
    return previous


def fit_new_model(
    history: History, selection: Selection, transform: FeatureTransform, is_balanced: bool
) -> Steps[Fit]:
    """Return a model that depends on no earlier one."""
    model = create_model(history.descriptions, is_balanced, len(history.usage))
    size = hp.FIRST_PREFIX_LABELS
    while 2 * size < len(selection.labeled):
        prefix = selection._replace(labeled=selection.labeled[:size])
        model = (yield from refit_model(model, history, prefix, transform, CALIBRATING_REFIT)).model
        size *= hp.PREFIX_GROWTH
    return (yield from refit_model(model, history, selection, transform, CALIBRATING_REFIT))


def refit_model(
    previous: Model, history: History, selection: Selection, transform: FeatureTransform, mode: int
) -> Steps[Fit]:
    """Return a model with new weights, and the roles and gains of `previous` to start from."""
    schedule, indices = history.schedule[0], selection.labeled
    is_old = indices < schedule["change_index"]
    old, new = indices[is_old], indices[~is_old]
    if len(old):
        recent = np.sort(old[old >= schedule["previous_change_index"]])
        old = old[
            np.isin(old, select_fairly(history.labeled, recent, hp.MAX_TRANSFORM_LABEL_WEIGHT))
        ]
    trained = np.append(old, new)
    model = _reset_model(previous, history, trained, transform)
    handle = create_handle(model, history, 0)
    probabilities = np.ones(history.labeled.size.item(), np.float32)
    is_change_refuted = False
    if len(old):
        yield from train_in_steps(handle, history, old, REFIT, probabilities)
        probabilities[old] = 1
        sample = sample_fairly(history.labeled, new, hp.MAX_TRANSFORM_LABEL_WEIGHT)
        factor = _estimate_carry_over(model, history, sample)
        is_change_refuted = (
            factor >= hp.MIN_CANCELING_FACTOR and len(new) >= hp.MIN_CANCELING_LABELS
        )
        _scale_weights(model, factor, _count_spanned_labels(trained))
        scale_prototypes(model.prototypes, _create_prototypes(history, new, transform), factor)
    yield from train_in_steps(handle, history, new, mode, probabilities)
    _estimate_roles(model, history.usage["owner"] == np.arange(len(history.usage)))

    if not len(selection.unlabeled):
        model.rates[EVENT_RATES] = model.rates[LABEL_RATES]
    elif model.group["is_balanced"][0] or mode == CALIBRATING_REFIT:
        sample = sample_fairly(history.unlabeled, selection.unlabeled, hp.RATE_SAMPLE_WEIGHT)
        model.rates[EVENT_RATES] = _predict_probabilities(model, history, sample).mean(axis=0)
    return Fit(model, probabilities, is_change_refuted)


def cross_validate(fit: Fit, history: History, selection: Selection) -> Steps[Fit]:
    """Return `fit` with each label's probability under a model of most of the other labels."""
    probabilities, labels = fit.probabilities.copy(), selection.labeled
    for fold in range(hp.FOLD_COUNT):
        is_held_out = np.arange(len(labels)) % hp.FOLD_COUNT == fold
        rest = Selection(labels[~is_held_out], selection.unlabeled[:0])
        model = (yield from refit_model(fit.model, history, rest, fit.model.transform, REFIT)).model
        held_out = select_examples(history.labeled, labels[is_held_out])
        predicted = _predict_probabilities(model, history, held_out)
        probabilities[labels[is_held_out]] = predicted[np.arange(len(predicted)), held_out.labels]
    probabilities[: history.schedule["change_index"][0]] = 1
    return fit._replace(probabilities=probabilities)


def train_in_steps(
    handle: Handle, history: History, indices: Integers, mode: int, probabilities: Floats
) -> Steps[None]:
    """Run `train_stored` on the labels at `indices`, and yield between calls."""
    step_size = 1 + _CLASS_LABELS_PER_STEP // len(history.class_counts)
    for start in range(0, len(indices), step_size):
        train_stored(handle, indices[start : start + step_size], mode, probabilities)
        yield


def _reset_model(
    previous: Model, history: History, indices: Integers, transform: FeatureTransform
) -> Model:
    """Return a copy of `previous` with untrained weights, counting the labels at `indices`."""
    labeled, class_count = history.labeled, len(history.class_counts)
    tasks, group, rates = previous.tasks.copy(), previous.group.copy(), previous.rates.copy()
    if class_count > rates.shape[1]:
        group["role_counts"] = compute_role_prior(class_count, bool(group["is_balanced"][0]))
        rates = np.pad(rates, [(0, 0), (0, class_count - rates.shape[1])], "minimum") / 2
    _orient_roles(tasks["role_likelihoods"], group["role_counts"][0])
    counts = np.bincount(labeled.labels[indices], minlength=class_count) + 1 - 1 / class_count
    rates[LABEL_RATES] = counts / counts.sum()
    tasks["label_count"] = np.bincount(labeled.tasks[indices], minlength=len(tasks))
    tasks["refit_likelihoods"], tasks["has_private_weights"] = 1, False
    group["label_count"], group["base_rate_limit"] = len(indices), hp.BASE_RATE_LIMIT

    feature_count = int(np.sum(labeled.row_offsets[indices + 1] - labeled.row_offsets[indices]))
    slot_count = hp.SLOTS_PER_FEATURE * (feature_count + 16 * len(indices))
    slot_count = min(max(slot_count, hp.MIN_TOTAL_SLOTS), hp.MAX_SLOTS_PER_MARGIN)
    gains = estimate_gains(previous)
    weights = create_weights(transform, class_count, gains, slot_count, len(tasks))
    covariance = create_embedding_covariance(
        transform, weights.prior_stds, _count_spanned_labels(indices)
    )
    prototypes = _create_prototypes(history, indices, transform)
    # Otherwise a misleading similarity would distort the first labels of every refit.
    if len(previous.prototypes.descriptions):
        prototypes.means[DESCRIPTION] = previous.prototypes.means[DESCRIPTION]
    # A new language that the embedding does not know would lower this weight for the old one too.
    if len(previous.prototypes.sums) == class_count and not history.schedule["vocabulary_index"][0]:
        prototypes.means[PROTOTYPE] = previous.prototypes.means[PROTOTYPE]
    biases = create_biases(len(tasks), class_count)
    model = Model(transform, weights, covariance, prototypes, tasks, biases, group, rates)
    register_tasks(create_handle(model, history, 0))
    return model


def _count_spanned_labels(indices: Integers) -> int:
    """Return the number of labels up to the last of `indices`, which times the next refit."""
    return int(indices.max(initial=-1)) + 1


def _create_prototypes(
    history: History, indices: Integers, transform: FeatureTransform
) -> Prototypes:
    labeled, center = history.labeled, transform.embedding_center
    indices = indices[: hp.MAX_SAMPLE_ROWS * (labeled.embeddings.shape[1] == len(center))]
    stored = labeled.embeddings[indices].reshape(len(indices), len(center))
    embeddings = dequantize_embeddings(stored)
    return create_prototypes(history.descriptions, center, embeddings, labeled.labels[indices])


def _orient_roles(likelihoods: Doubles, counts: Doubles) -> None:
    """The sign of the shared weights is arbitrary. Choose the one that most tasks agree with."""
    agreeing = [PEERS, PEERS_AND_SELF]
    if counts[OPPOSED] > counts[agreeing].sum() + 0.5:
        opposed = likelihoods[:, [OPPOSED]]
        likelihoods[:, OPPOSED] = likelihoods[:, agreeing].max(axis=1)
        likelihoods[:, agreeing] = opposed
        counts[[PEERS, OPPOSED]] = counts[[OPPOSED, PEERS]]


def _predict_probabilities(model: Model, history: History, examples: ExampleBuffer) -> Doubles:
    rows = get_sparse_rows(examples)._replace(embeddings=dequantize_embeddings(examples.embeddings))
    out = allocate_scores(rows.size, 0, (rows.size, model.rates.shape[1]))
    score_rows(create_handle(model, history, 0), tuple(rows), examples.tasks, NO_DRAWS, out)
    return out[-1]


def _estimate_carry_over(model: Model, history: History, new: ExampleBuffer) -> float:
    """Return the multiple of the old model's margins that best explains the labels `new`.

    No task counts for more than the second largest, so that one alone cannot decide.
    """
    if not len(new.tasks):
        return 1.0
    counts = np.bincount(new.tasks)
    weights = np.minimum(np.sort(counts[counts > 0])[-2:][0] / counts[new.tasks], 1)
    probabilities, rows = _predict_probabilities(model, history, new), np.arange(len(new.tasks))
    scores = []
    for factor in hp.CARRY_OVER_FACTORS:
        odds = probabilities**factor
        likelihoods = odds[rows, new.labels] / odds.sum(axis=1)
        scores.append(np.sum(weights * np.log(likelihoods + hp.LIKELIHOOD_FLOOR)))
    # A tie keeps the old model.
    return float(hp.CARRY_OVER_FACTORS[::-1][np.argmax(scores[::-1])])


def _scale_weights(model: Model, factor: float, label_count: int) -> None:
    """Multiply every weight by `factor`, and restore its prior variance."""
    weights, transform = model.weights, model.transform
    for table in weights.shared, weights.own, weights.own_dense.swapaxes(2, 3), model.biases:
        table[..., MEAN] *= factor
        table[..., VARIANCE_REDUCTION] = 0
    weights.dense_mean[:] *= factor
    weights.own_dense[:, :, PRIVATE_MEAN] *= factor
    weights.dense_covariance[:] = compute_dense_covariance(
        transform, weights.prior_stds, len(weights.dense_mean)
    )
    prior = create_embedding_covariance(transform, weights.prior_stds, label_count)
    for target, source in zip(model.embedding_covariance, prior, strict=True):
        target[:] = source
    model.tasks["refit_likelihoods"] **= abs(factor) / 2


def _estimate_roles(model: Model, is_current: Flags) -> None:
    """Adopt the new likelihoods, and fit the role counts to those of the rows `is_current`."""
    tasks, counts = model.tasks, model.group["role_counts"][0]
    tasks["role_likelihoods"] = tasks["refit_likelihoods"]
    likelihoods = tasks["role_likelihoods"][(tasks["label_count"] > 0) & is_current]
    is_balanced = bool(model.group["is_balanced"][0])
    prior = compute_role_prior(model.rates.shape[1], is_balanced, model.transform)
    for _ in range(min(hp.ROLE_ITERATIONS, 3 + hp.MAX_ROLE_ROWS // (len(likelihoods) + 1))):
        totals = np.einsum("tr,r->t", likelihoods, counts)
        counts[:] = prior + counts * np.einsum("tr,t->r", likelihoods, 1 / totals)
