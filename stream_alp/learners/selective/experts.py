"""Selects the candidate experts for an event, and tests whether their mean is uncertain."""

import numpy as np

from stream_alp._native.jit import jit_kernel, jit_no_alloc
from stream_alp.array_types import Doubles, Flags


@jit_kernel
def select_teachers(
    margins: Doubles, widths: Doubles, tolerance: float
) -> tuple[Doubles, Doubles, Flags]:
    """Return, for each event, the candidates' mean margin, the priority and the candidates.

    `widths` are the paper's thetas. With one teacher, this queries if |margin| <= theta.
    """
    row_count, teacher_count = margins.shape
    means, priority = np.zeros(row_count), np.zeros(row_count)
    candidates = np.zeros((row_count, teacher_count), np.bool_)
    for row in range(row_count):
        margin, width, best = margins[row], widths[row], 0
        for teacher in range(teacher_count):
            if abs(margin[teacher]) > abs(margin[best]):
                best = teacher
        threshold = abs(margin[best]) - tolerance
        candidate_count, total, total_width, max_width = 0, 0.0, 0.0, 0.0
        for teacher in range(teacher_count):
            if abs(margin[teacher]) >= threshold - width[teacher] - width[best]:
                candidates[row, teacher] = True
                candidate_count, total = candidate_count + 1, total + margin[teacher]
                total_width, max_width = (
                    total_width + width[teacher],
                    max(max_width, width[teacher]),
                )
        means[row] = total / candidate_count
        sign = 1.0 if total >= 0 else -1.0
        if _is_uncertain(margin, width, candidates[row], threshold + max_width, sign):
            priority[row] = (total_width + 1e-12) / (total_width + abs(total) + 1e-12)
    return means, priority, candidates


@jit_no_alloc
def _is_uncertain(
    margin: Doubles, width: Doubles, candidates: Flags, threshold: float, sign: float
) -> bool:
    """Test whether the confident experts, plus any borderline ones, oppose `sign` or are uncertain.

    Either holds if the set's slacks, sign * margin - width, sum to at most 0. The worst set thus
    has the borderline teachers of negative slack, so no search over subsets is needed.
    """
    has_confident, worst_sum, min_slack = False, 0.0, np.inf
    for teacher in range(len(margin)):
        if candidates[teacher]:
            slack = sign * margin[teacher] - width[teacher]
            is_confident = abs(margin[teacher]) >= threshold + width[teacher]
            has_confident = has_confident or is_confident
            worst_sum += slack if is_confident else min(slack, 0.0)
            min_slack = min(min_slack, slack)
    return (worst_sum if has_confident else min_slack) <= 0
