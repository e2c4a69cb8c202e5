"""Detects a change of concept from labels, by Page's cumulative-sum test.

River's detectors watch an error rate. Labels here are chosen for being uncertain, so their error
rate is near a half before and after a change. This test sums how much better the base rate
explains the labels than the model does, which only confident errors raise. So a few labels must
be *probes* of confident predictions. They are spaced evenly, which halves the wait for one.
"""

import math
from typing import Any

from stream_alp._native.jit import jit_inline
from stream_alp.learners.mixture import hyperparameters as hp

_SEVERAL_CLASSES = -1


@jit_inline
def compute_probe_weight(probability: float, base_rate: float) -> float:
    """Return 0 to 1. A prediction that only repeats the base rate proves nothing by being right."""
    others = 1 - base_rate
    return max(1 - 2 * (1 - probability) / others, 0.0) * min(3 * others, 1.0)


@jit_inline
def record_probe(group: Any, task: Any, weight: float) -> None:
    """Count a label as `weight` of a probe."""
    deficit = group.probe_deficit + hp.PROBE_SHARE - weight
    group.probe_deficit = min(max(deficit, -hp.MAX_PROBE_SURPLUS), 1.0)
    wait = max(group.label_count - task.last_probe, 0.0)
    group.mean_probe_interval += (wait - group.mean_probe_interval) / min(group.label_count + 1, 20)
    task.last_probe += weight * weight * wait


@jit_inline
def _compute_warning_boost(detector: Any, label: int) -> float:
    boost = min(hp.PROBE_CUSUM_SLOPE * detector.error_cusum, hp.MAX_PROBE_BOOST)
    # An alarm needs errors of a second class, and more of the first would not bring it nearer.
    is_redundant = (
        detector.error_cusum > hp.HIGH_WARNING_CUSUM and 0 < detector.error_class != label + 1
    )
    return float(boost / 2 if is_redundant else boost)


@jit_inline
def compute_probe_log_boost(group: Any, task: Any, label: int) -> float:
    """Return the log of how many times likelier than usual a probe of `task` should be."""
    boost = max(_compute_warning_boost(group, label), _compute_warning_boost(task, label))
    if boost > hp.MAX_ROUTINE_PROBE_BOOST:
        return boost
    wait = (max(group.label_count - task.last_probe, 0.0) + 1) / (group.mean_probe_interval + 1)
    routine = hp.PROBE_WAIT_SLOPE * math.log(wait) + hp.PROBE_DEFICIT_SLOPE * group.probe_deficit
    return float(boost + min(routine, hp.MAX_ROUTINE_PROBE_BOOST))


@jit_inline
def compute_surprise(probability: float, base_rate: float) -> float:
    """Return how much better the base rate explains a label than the model does, in nats."""
    return (
        -math.log(hp.LABEL_NOISE + (1 - hp.LABEL_NOISE) * probability / base_rate)
        - hp.CUSUM_ALLOWANCE
    )


@jit_inline
def compute_threshold(label_count: int) -> float:
    """It rises with the labels since the last change, or a long stream would cross it by chance."""
    return hp.THRESHOLD_OFFSET + hp.THRESHOLD_SLOPE * math.log(
        max(label_count, hp.MIN_THRESHOLD_LABELS)
    )


@jit_inline
def limit_contribution(
    group: Any, task: Any, index: int, surprise: float, threshold: float
) -> float:
    """Return the part of `surprise` that `task` may add to the group's sum."""
    onset_index = group.onset_index if group.error_cusum else index
    if task.group_onset_index != onset_index:
        task.group_onset_index, task.group_cusum = onset_index, 0.0
    surprise = min(surprise, max(hp.MAX_TASK_CONTRIBUTION * threshold - task.group_cusum, 0.0))
    task.group_cusum += surprise
    return surprise


@jit_inline
def update_detector(
    detector: Any, index: int, label: int, surprise: float, threshold: float
) -> bool:
    """Add the label at `index` to the sum of a task or the group. Return whether it alarms."""
    if detector.error_cusum == 0:
        detector.onset_index, detector.error_class = index, 0
    if surprise > hp.MIN_ERROR_SURPRISE:
        is_same = detector.error_class in (0, label + 1)
        detector.error_class = label + 1 if is_same else _SEVERAL_CLASSES
    detector.error_cusum = min(max(detector.error_cusum + surprise, 0.0), threshold)
    # Errors of one class are what a changed base rate, or reports of missed spam, look like.
    is_full = detector.error_cusum > threshold - 1e-9
    return bool(is_full and detector.error_class == _SEVERAL_CLASSES)


@jit_inline
def update_novelty(schedule: Any, task: int, known_count: int, word_count: int) -> None:
    """Add an unlabeled event to the evidence that several tasks have turned to other words."""
    if not word_count:
        return
    known_share = known_count / word_count
    if schedule.novelty_cusum == 0:
        # The mean starts from 0 with each transform, so that a few events cannot set it too high.
        window = min(
            schedule.new_example_weight + hp.MIN_KNOWN_SHARE_WINDOW, hp.MAX_KNOWN_SHARE_WINDOW
        )
        schedule.mean_known_share += (known_share - schedule.mean_known_share) / window
    shortfall = hp.MIN_RELATIVE_KNOWN_SHARE * schedule.mean_known_share - known_share
    if shortfall > 0:
        if task == schedule.novelty_task and schedule.task_count > 1:
            return
        schedule.novelty_task = task
    evidence = min(shortfall, hp.MAX_KNOWN_SHARE_SHORTFALL) * min(
        word_count / hp.FULL_WORD_COUNT, 1.0
    )
    schedule.novelty_cusum = min(
        max(schedule.novelty_cusum + evidence, 0.0), 2 * hp.NOVELTY_THRESHOLD
    )


@jit_inline
def is_novel(schedule: Any, known_count: int, word_count: int) -> bool:
    """Return whether far fewer than usual of `word_count` words are known."""
    return bool(known_count < hp.MIN_RELATIVE_KNOWN_SHARE * schedule.mean_known_share * word_count)
