"""Accuracy estimates from random audits."""

from stream_alp.accuracy.audit_table import AuditTable, estimate_accuracy
from stream_alp.accuracy.comparison import ShadowComparison
from stream_alp.accuracy.intervals import Estimate
from stream_alp.accuracy.metrics import LOW_COVERAGE, ClassificationMetrics

__all__ = [
    "LOW_COVERAGE",
    "AuditTable",
    "ClassificationMetrics",
    "Estimate",
    "ShadowComparison",
    "estimate_accuracy",
]
