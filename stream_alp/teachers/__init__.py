"""Teacher reliability, request routing and vote aggregation."""

from stream_alp.teachers.summary import TeacherSummary, summarize_teachers

__all__ = ["TeacherSummary", "summarize_teachers"]
