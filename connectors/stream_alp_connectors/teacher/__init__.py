"""Answers requests from a program, and submits labeled files as examples."""

from stream_alp_connectors.teacher.runner import answer_requests

__all__ = ["answer_requests"]
