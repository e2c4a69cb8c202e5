"""Cheap replacements for the numerical and reporting code, which no invariant depends on."""

import os
import random
from contextlib import ExitStack, contextmanager
from functools import cache
from unittest.mock import patch

import numpy as np

from stream_alp import journal
from stream_alp.learners.registry import LEARNERS
from stream_alp.teachers import reliability
from stream_alp.teachers.skill import SKILL_GRID, SkillFit
from stream_alp_connectors.kafka.purging import Purger
from stream_alp_connectors.worker import context
from stream_alp_connectors.worker.pipeline import WorkerPipeline

# Mostly accurate, and sometimes random or inverted.
_SKILLS = np.eye(len(SKILL_GRID))[[1, 4, 8, 9, 10, 11, 12, 13]]


def draw_skills(votes):
    """A test double for `fit_skills`. The skills change with the number of votes."""
    voter_count, class_count = votes.voter_count + 1, votes.class_count
    voter_skills = np.array(random.Random(len(votes.items)).choices(_SKILLS, k=voter_count))
    return SkillFit(
        voter_skills[votes.voter_by_cell],
        voter_skills,
        np.full((voter_count, len(SKILL_GRID), class_count), 1 / class_count),
        np.full((len(votes.task_by_item) + 1, class_count), 1 / class_count),
        np.full(len(votes.items), 0.9),
    )


class NullMetrics:
    """A test double for WorkerMetrics."""

    replica = None

    def __init__(self, *_):
        pass

    def attach_replica(self, replica, _):
        self.replica = replica

    def record_step(self, *_):
        pass

    record_predictions = record_latency = record_throttling = record_step
    record_dead_letters = record_lag = record_open_transactions = record_step


@contextmanager
def install_test_doubles(is_complete):
    """With `is_complete`, each worker has real metrics, warm-up and teacher skills.

    Otherwise they also share decoded entries, which nothing modifies.
    """
    with ExitStack() as stack:
        learner = "tests.simulation.recording_learner:RecordingLearner"
        stack.enter_context(patch.dict(LEARNERS, recording=learner))
        # The simulated broker has no segments, and the checks read every label that was sent.
        replacements = [(Purger, "_purge_labels", lambda _: None), (os, "fsync", lambda _: None)]
        if not is_complete:
            replacements += [
                (reliability, "fit_skills", draw_skills),
                (journal, "decode_entry", cache(journal.decode_entry)),
                (context, "WorkerMetrics", NullMetrics),
                (WorkerPipeline, "load_kernels", lambda _: None),
            ]
        for replacement in replacements:
            stack.enter_context(patch.object(*replacement))
        yield
