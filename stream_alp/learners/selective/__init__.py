"""Robust selective sampling from one teacher or many (Dekel, Gentile and Sridharan)."""

from stream_alp.learners.selective.sampler import MultiTeacherLearner, SelectiveLearner

__all__ = ["MultiTeacherLearner", "SelectiveLearner"]
