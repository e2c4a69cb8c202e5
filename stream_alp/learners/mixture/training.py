"""Learns examples one by one, and stops when there is work that a kernel cannot do."""

import math
from typing import Any

import numpy as np

from stream_alp._native.jit import jit_inline, jit_kernel, jit_no_alloc
from stream_alp.array_types import ClassIndices, Floats, Hashes, Integers
from stream_alp.learners.mixture import hyperparameters as hp
from stream_alp.learners.mixture.drift import (
    compute_probe_weight,
    compute_surprise,
    compute_threshold,
    is_novel,
    limit_contribution,
    record_probe,
    update_detector,
    update_novelty,
)
from stream_alp.learners.mixture.examples import read_embedding
from stream_alp.learners.mixture.history import (
    History,
    can_refit,
    has_excess_labels,
    has_excess_unlabeled,
    is_over_share,
    is_refit_due,
    is_unlabeled_excess,
    record_example,
    record_private_label,
)
from stream_alp.learners.mixture.inference import (
    compute_margins,
    compute_probabilities,
    compute_salt,
    is_sampled,
    update_weights,
)
from stream_alp.learners.mixture.scoring import compute_reducible_variance
from stream_alp.learners.mixture.state import (
    EVENT_RATES,
    LABEL_RATES,
    ROLE_COUNT,
    Model,
    Workspace,
    allocate_workspace,
)
from stream_alp.learners.mixture.transform.encoder import count_known_words

# Why `train_examples` stopped.
FINISHED, OTHER_MODEL, REFIT_DUE, TASK_DRIFT, GROUP_DRIFT, NEW_VOCABULARY, DEFERRAL_ENDED = range(7)
EXCESS_LABELS, EXCESS_UNLABELED = range(7, 9)
# How `train_stored` learns: in a refit, the same while recalibrating, or into private weights.
REFIT, CALIBRATING_REFIT, PRIVATE = range(3)
NO_PROBABILITIES = np.empty(0, np.float32)

# Every workspace for training holds an example of this length.
MAX_REHEARSED_FEATURES = 2**13


@jit_inline
def _update_role_likelihoods(likelihoods: Any, label: int, workspace: Workspace) -> None:
    largest = 0.0
    for role in range(ROLE_COUNT):
        likelihoods[role] *= workspace.role_probabilities[role, label] + hp.LIKELIHOOD_FLOOR
        largest = max(largest, likelihoods[role])
    for role in range(ROLE_COUNT):
        likelihoods[role] = max(likelihoods[role] / largest, hp.MIN_ROLE_LIKELIHOOD)


@jit_inline
def _update_role_counts(model: Model, task: int, label: int, workspace: Workspace) -> None:
    """Keep the group's count of each role, which is the prior of every task."""
    counts = model.group[0].role_counts
    for role in range(ROLE_COUNT):
        before = workspace.roles[role]
        after = before * workspace.role_probabilities[role, label] / workspace.probabilities[label]
        change = after - before if model.tasks[task].label_count else after
        counts[role] = max(counts[role] + change, min(counts[role], 0.05))


@jit_inline
def _calibrate(
    model: Model, label: int, index: int, label_count: int, workspace: Workspace
) -> None:
    """Take a Newton step on the inverse temperature, after `label_count` labels of this concept."""
    if label_count > hp.LARGE_MODEL_LABELS and not is_sampled(index):
        return
    slope = curvature = 0.0
    # A label of low probability is no outlier if its class is rare, or one of many.
    floor = 2 * hp.LIKELIHOOD_FLOOR * model.rates[LABEL_RATES, label]
    for role in range(ROLE_COUNT):
        mean = squares = 0.0
        for probability in workspace.role_probabilities[role]:
            log = math.log(probability)
            mean, squares = mean + probability * log, squares + probability * log * log
        probability = workspace.role_probabilities[role, label]
        posterior = workspace.roles[role] * probability / (workspace.probabilities[label] + floor)
        slope += posterior * (math.log(probability) - mean)
        curvature += workspace.roles[role] * (squares - mean * mean)
    group = model.group[0]
    # Early labels decay, since they judged a model that knew much less.
    precision = (1 - 2 / (label_count + 20)) * group.temperature_precision + curvature
    group.temperature_precision = min(
        max(precision, hp.MIN_TEMPERATURE_PRECISION), hp.MAX_TEMPERATURE_PRECISION
    )
    inverse = group.inverse_temperature * math.exp(slope / group.temperature_precision)
    inverse = min(max(inverse, hp.MIN_INVERSE_TEMPERATURE), hp.MAX_INVERSE_TEMPERATURE)
    # Sharper predictions make a rare class rarer, and the decision must not move with them.
    for other in range(len(workspace.probabilities)):
        model.rates[EVENT_RATES, other] **= inverse / group.inverse_temperature
    group.inverse_temperature = inverse


@jit_inline
def _is_stable(history: History, task: int, index: int) -> bool:
    change_index = history.usage[task].change_index
    return bool(not change_index or index - change_index > hp.STABLE_GROUP_LABELS)


@jit_inline
def _detect_drift(
    model: Model, history: History, task: int, label: int, index: int, workspace: Workspace
) -> int:
    """Return GROUP_DRIFT, TASK_DRIFT or FINISHED."""
    group, record, schedule = model.group[0], model.tasks[task], history.schedule[0]
    surprise = compute_surprise(workspace.probabilities[label], model.rates[LABEL_RATES, label])
    threshold = compute_threshold(index - schedule.change_index)
    if schedule.labeled_task_count == 1:
        return GROUP_DRIFT * update_detector(group, index, label, surprise, threshold)
    # A task that keeps changing, or gives most of the labels, is no evidence about the others.
    if _is_stable(history, task, index) and not is_over_share(history, task):
        threshold -= hp.SEVERAL_TASKS_DISCOUNT
        contribution = limit_contribution(group, record, index, surprise, threshold)
        if update_detector(group, index, label, contribution, threshold):
            return GROUP_DRIFT
    threshold = compute_threshold(min(index - history.usage[task].change_index, record.label_count))
    return TASK_DRIFT * update_detector(record, index, label, surprise, threshold)


@jit_inline
def _register_task(model: Model, task: int) -> None:
    """Prepare `task` for its first label."""
    group, record = model.group[0], model.tasks[task]
    group.labeled_task_count += 1
    group.has_single_task = group.labeled_task_count == 1
    record.salt = compute_salt(group.labeled_task_count)
    steps = group.labeled_task_count // hp.TASKS_PER_THRESHOLD_STEP
    record.own_weights_threshold = min(steps, hp.MAX_OWN_WEIGHTS_THRESHOLD)


@jit_inline
def _update_group_statistics(
    model: Model, history: History, task: int, label: int, index: int, workspace: Workspace
) -> None:
    group, rates, schedule = model.group[0], model.rates, history.schedule[0]
    class_count = rates.shape[1]
    for other in range(class_count):
        error = (other == label) - rates[LABEL_RATES, other]
        rates[LABEL_RATES, other] += error / (group.label_count + class_count)
    # Flatter predictions would hide a change of concept.
    if group.error_cusum < hp.LOW_WARNING_CUSUM:
        _calibrate(model, label, index, index - schedule.change_index, workspace)
    if not schedule.unlabeled_weight:
        for other in range(class_count):
            rates[EVENT_RATES, other] = rates[LABEL_RATES, other]
    error = compute_reducible_variance(model, task, label, workspace) - group.mean_variance
    group.mean_variance += error / min(group.label_count + 1, 20)


@jit_no_alloc
def _learn_stored(
    model: Model, history: History, task: int, index: int, mode: int, workspace: Workspace
) -> float:
    """Learn the stored label at `index` as one of `task`. Return its probability beforehand."""
    labeled, record = history.labeled, model.tasks[task]
    start, end, label = (
        labeled.row_offsets[index],
        labeled.row_offsets[index + 1],
        labeled.labels[index],
    )
    hashes, values = labeled.hashes[start:end], labeled.values[start:end]
    read_embedding(labeled, index, workspace.embedding)
    count = compute_margins(model, task, hashes, values, workspace.embedding, workspace)
    compute_probabilities(model, task, 0.0, workspace)
    probability = workspace.probabilities[label]
    likelihoods = record.role_likelihoods if mode == PRIVATE else record.refit_likelihoods
    _update_role_likelihoods(likelihoods, label, workspace)
    if mode == CALIBRATING_REFIT:
        _calibrate(model, label, index, model.group[0].label_count, workspace)
    update_weights(model, task, label, index, count, mode == PRIVATE, workspace)
    return float(probability)


@jit_no_alloc
def _rehearse(model: Model, history: History, index: int, workspace: Workspace) -> None:
    """Offset the label at `index`, which is in a run of one class, with its task's other classes.

    Drawing until its own class comes up keeps the classes in their stored proportions.
    """
    labeled, count = history.labeled, 0
    task, label = labeled.tasks[index], labeled.labels[index]
    first = max(history.schedule[0].change_index, history.usage[task].change_index)
    for draw in range(hp.MAX_REHEARSAL_DRAWS if index > first else 0):
        other = first + compute_salt(index * hp.MAX_REHEARSAL_DRAWS + draw) % (index - first)
        if labeled.tasks[other] != task:
            continue
        if labeled.labels[other] == label or count == hp.MAX_REHEARSALS:
            return
        if labeled.row_offsets[other + 1] - labeled.row_offsets[other] <= MAX_REHEARSED_FEATURES:
            _learn_stored(model, history, task, other, PRIVATE, workspace)
        count += 1


@jit_inline
def _is_of_new_vocabulary(model: Model, history: History, hashes: Hashes) -> bool:
    schedule = history.schedule[0]
    if schedule.novelty_cusum <= hp.NOVELTY_THRESHOLD:
        return False
    known_count, word_count = count_known_words(model.transform, hashes)
    return is_novel(schedule, known_count, word_count)


@jit_inline
def _learn_label(
    model: Model,
    history: History,
    task: int,
    label: int,
    hashes: Hashes,
    count: int,
    workspace: Workspace,
) -> int:
    """Learn the newest label, whose prediction is in `workspace`. Return the drift it shows."""
    group, record, schedule = model.group[0], model.tasks[task], history.schedule[0]
    index, is_sorted = (
        history.labeled.size[0] - 1,
        schedule.sorted_cusum >= hp.SORTED_CUSUM_THRESHOLD,
    )
    is_suspect = record.error_cusum >= hp.HIGH_WARNING_CUSUM
    is_private = is_sorted or is_suspect or is_over_share(history, task)
    # A change of role would hide a change of concept.
    is_established = record.label_count >= hp.ESTABLISHED_LABELS and _is_stable(
        history, task, index
    )
    surprise = compute_surprise(workspace.probabilities[label], model.rates[LABEL_RATES, label])
    is_warned = record.error_cusum >= hp.LOW_WARNING_CUSUM or surprise >= hp.FREEZING_SURPRISE
    is_frozen = is_established and is_warned
    if not is_frozen:
        _update_role_counts(model, task, label, workspace)
        _update_role_likelihoods(record.role_likelihoods, label, workspace)
    if is_private:
        record_private_label(history, task, index)
    else:
        _update_group_statistics(model, history, task, label, index, workspace)
    predicted = 0
    for other, probability in enumerate(workspace.probabilities):
        predicted = other if probability > workspace.probabilities[predicted] else predicted
    base_rate = model.rates[LABEL_RATES, predicted]
    record_probe(group, record, compute_probe_weight(workspace.probabilities[predicted], base_rate))
    record.label_count += 1
    group.label_count += 1
    drift = FINISHED
    if _is_of_new_vocabulary(model, history, hashes):
        # The model is ignorant of such events, so its errors are no evidence of a new concept.
        # Unlabeled events have shown that they are common, and this label that they matter.
        if not is_private and can_refit(history):
            drift = NEW_VOCABULARY
        elif not is_private:
            schedule.private_label_count += 1
    elif not is_sorted:
        drift = _detect_drift(model, history, task, label, index, workspace)
    update_weights(model, task, label, index, count, is_private, workspace)
    if is_sorted:
        _rehearse(model, history, index, workspace)
    return drift


@jit_inline
def _learn_unlabeled(
    model: Model, history: History, task: int, hashes: Hashes, workspace: Workspace
) -> None:
    """Use an unlabeled event, whose prediction is in `workspace`."""
    if not is_unlabeled_excess(history, task):
        rates = model.rates[EVENT_RATES]
        for index, probability in enumerate(workspace.probabilities):
            rates[index] += (probability - rates[index]) / hp.RATE_WINDOW_EVENTS
    known_count, word_count = count_known_words(model.transform, hashes)
    update_novelty(history.schedule[0], task, known_count, word_count)


@jit_inline
def _find_excess(history: History) -> int:
    """Return EXCESS_LABELS, EXCESS_UNLABELED or FINISHED."""
    if has_excess_labels(history):
        return EXCESS_LABELS
    return EXCESS_UNLABELED if has_excess_unlabeled(history) else FINISHED


@jit_no_alloc
def train_each(
    model: Model,
    history: History,
    model_index: int,
    examples: Any,
    first: int,
    workspace: Workspace,
) -> tuple[int, int]:
    """The body of `train_examples`, which the single-event path shares."""
    row_offsets, hashes, values, embeddings, tasks, labels = examples
    schedule = history.schedule[0]
    for row in range(first, len(tasks)):
        task, label, start, end = tasks[row], labels[row], row_offsets[row], row_offsets[row + 1]
        if history.usage[task].model_index != model_index and not schedule.is_deferring:
            return row, OTHER_MODEL
        record_example(history, hashes[start:end], values[start:end], embeddings[row], task, label)
        excess = _find_excess(history)
        if schedule.is_deferring:
            if label >= 0:
                record_private_label(history, task, history.labeled.size[0] - 1)
            if schedule.sorted_cusum == 0:
                return row + 1, DEFERRAL_ENDED
            if excess:
                return row + 1, excess
            continue
        if label >= 0 and not model.tasks[task].label_count:
            _register_task(model, task)
        count = compute_margins(
            model, task, hashes[start:end], values[start:end], embeddings[row], workspace
        )
        compute_probabilities(model, task, 0.0, workspace)
        if label >= 0:
            drift = _learn_label(model, history, task, label, hashes[start:end], count, workspace)
            if drift:
                return row + 1, drift
        else:
            _learn_unlabeled(model, history, task, hashes[start:end], workspace)
        if is_refit_due(history, label >= 0):
            return row + 1, REFIT_DUE
        if excess:
            return row + 1, excess
    return len(tasks), FINISHED


@jit_kernel
def train_examples(
    handle: Any,
    other: Any,
    row_offsets: Integers,
    hashes: Hashes,
    values: Floats,
    embeddings: Floats,
    tasks: Integers,
    labels: ClassIndices,
    first: int,
    max_feature_count: int,
) -> tuple[int, int]:
    """Store and learn the rows from `first` on. Return the next row, and why it stopped.

    The history needs capacity for them. `max_feature_count` bounds the length of a row. It also
    learns the rows of the model `other`, since a call costs as much as several rows.
    """
    examples = row_offsets, hashes, values, embeddings, tasks, labels
    capacity = max(max_feature_count, MAX_REHEARSED_FEATURES)
    workspace = allocate_workspace(handle.model, capacity)
    other_workspace = allocate_workspace(other.model, capacity)
    history, row, stop = handle.history, first, OTHER_MODEL
    while stop == OTHER_MODEL:
        index = history.usage[tasks[row]].model_index
        if index == handle.model_index:
            row, stop = train_each(handle.model, history, index, examples, row, workspace)
        elif index == other.model_index:
            row, stop = train_each(other.model, history, index, examples, row, other_workspace)
        else:
            break
    return row, stop


@jit_kernel
def train_stored(handle: Any, indices: Integers, mode: int, probabilities: Floats) -> None:
    """Learn the stored labels at `indices`.

    In a refit, sets `probabilities[indices]` to each label's probability before it was learned.
    """
    model, history, row_offsets = handle.model, handle.history, handle.history.labeled.row_offsets
    max_feature_count = MAX_REHEARSED_FEATURES
    for index in indices:
        max_feature_count = max(max_feature_count, row_offsets[index + 1] - row_offsets[index])
    workspace = allocate_workspace(model, max_feature_count)
    for index in indices:
        task = history.labeled.tasks[index]
        if not model.tasks[task].label_count:
            _register_task(model, task)
            model.tasks[task].label_count = 1
        probability = _learn_stored(model, history, task, index, mode, workspace)
        if mode == PRIVATE:
            _rehearse(model, history, index, workspace)
        else:
            probabilities[index] = probability


@jit_kernel
def register_tasks(handle: Any) -> None:
    """Register anew the tasks that have labels."""
    model = handle.model
    model.group[0].labeled_task_count = 0
    for task in range(len(model.tasks)):
        model.tasks[task].salt = 0
        if model.tasks[task].label_count:
            _register_task(model, task)
