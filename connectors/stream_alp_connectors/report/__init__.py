"""A replay as one self-contained HTML page."""

from stream_alp_connectors.report.budget_sweep import sweep_budgets
from stream_alp_connectors.report.recorder import Recorder
from stream_alp_connectors.report.renderer import render_report

__all__ = ["Recorder", "render_report", "sweep_budgets"]
